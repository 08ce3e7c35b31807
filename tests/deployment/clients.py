"""Runs in the clients' environment: python clients.py FOLDER, with the recipes as JSON on stdin."""

import contextlib
import ctypes
import json
import sys
from pathlib import Path

import numpy as np


def run(root):
    """Each recipe's result on both folders, and how many nodes the library planned for the fused one."""
    import matcher

    plans, findings = [], {}
    watcher = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(plans.append)
    for client, recipe in json.load(sys.stdin).items():
        results = []
        copy = root / "after" / client / "fused" / matcher.library_path().name
        ctypes.CDLL(str(copy if copy.exists() else matcher.library_path())).fusematch_watch_plans(watcher)
        plans.clear()
        for side in ("before", "after"):
            with contextlib.chdir(root / side / client):
                exec(recipe, names := {})
            results.append(np.asarray(names["result"]).tolist())
        findings[client] = {"results": results, "plans": len(plans)}
    (root / "findings.json").write_text(json.dumps(findings))


if __name__ == "__main__":
    run(Path(sys.argv[1]))
