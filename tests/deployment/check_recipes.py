"""The code of docs/deploying.md, against the real packages. `make test-clients` runs this."""

import json
import os
import re
import shutil

import numpy as np
import pytest

import matcher
from tests.native.toolchain import run
from tests.support import ROOT

CLIENTS = ("optimum", "sentence-transformers", "onnxruntime-genai")


def recipe_for(client):
    page = (ROOT / "docs/deploying.md").read_text("utf-8")
    return re.search(rf"^### {client}\n.*?```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    root = tmp_path_factory.mktemp("clients")
    library = root / "built/matcher/runtime" / matcher.library_path().name
    library.parent.mkdir(parents=True)
    library.symlink_to(matcher.library_path())
    settings = {"PYTHONPATH": f"{ROOT}:{root / 'built'}", "HF_HUB_OFFLINE": "1", "CI": "1"}
    script = (os.environ["FUSEMATCH_CLIENTS_PYTHON"], ROOT / "tests/deployment/clients.py")
    for client in CLIENTS:
        for side in ("before", "after"):
            (root / side / client).mkdir(parents=True)
        original = root / "before" / client / "fused"  # the name in the recipes
        shutil.copytree(ROOT / "tests/data/folders" / client, original)
        reports = matcher.fuse_folder(original, root / "written")
        assert [report.verification.status for report in reports.values()] == ["agreed"]
        (root / "written").rename(root / "after" / client / "fused")
    recipes = json.dumps({client: recipe_for(client) for client in CLIENTS})
    run(*script, root, input=recipes, env=os.environ | settings)
    return json.loads((root / "findings.json").read_text())


@pytest.mark.parametrize("client", CLIENTS)
def test_a_recipe_gives_the_originals_results_on_our_kernels(findings, client):
    before, after = findings[client]["results"]
    assert np.size(before) >= 12 and findings[client]["plans"] > 0
    np.testing.assert_allclose(after, before, rtol=1e-4, atol=1e-5)
