"""Try a model in another process first, since some of onnxruntime's kernels crash on an empty or odd tensor.

That process runs this file as a script, which needs little but onnxruntime.
"""

import atexit
import pickle
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import onnxruntime as ort

from matcher.support.system import crash_quietly, start_python


@cache
def _canary() -> "subprocess.Popen[bytes]":
    process = start_python(__file__, stderr=subprocess.DEVNULL)
    atexit.register(_stop, process)
    return process


def _stop(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:
        process.kill()


def crashes(model: bytes, feeds: Mapping[str, Any]) -> bool:
    process = _canary()
    assert process.stdin and process.stdout
    with suppress(OSError):
        pickle.dump((model, dict(feeds)), process.stdin)
        process.stdin.flush()
        if process.stdout.readline():
            return False
    _stop(process)
    _canary.cache_clear()
    return True


if __name__ == "__main__":
    crash_quietly()
    _options = ort.SessionOptions()
    _options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    _options.intra_op_num_threads = 1
    while True:
        _model, _feeds = pickle.load(sys.stdin.buffer)
        with suppress(Exception):  # the caller will see it too
            ort.InferenceSession(_model, _options, ["CPUExecutionProvider"]).run(None, _feeds)
        print(flush=True)
