"""Test data and helpers that many test files share."""

import os
import platform
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import yaml

ROOT = Path(__file__).parent.parent
ZOO = ROOT / "tests/data/zoo"
TRAPS = ROOT / "tests/data/traps"

ON_ARM = platform.machine() in ("aarch64", "arm64")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and /proc")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes, devices or signals")


def manifest(folder):
    return yaml.safe_load((folder / "manifest.yaml").read_text(encoding="utf-8"))


def require(present, why):
    """Skip for want of something that CI provides, and fail there."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)


def listing(name):
    path = ROOT.parent / "shared/listings" / name
    require(path.exists(), f"{name} is outside material, expected in ../shared/listings")
    return path


def arrays_beside(model, kind="inputs"):
    return dict(np.load(model.with_suffix(f".{kind}.npz")))


def run_plain(model, feeds, library=None):
    """Outputs by name from onnxruntime with its own rewrites off."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if library:
        options.register_custom_ops_library(str(library))
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, feeds), strict=True))


def assert_same(actual, expected):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        np.testing.assert_allclose(actual[name], wanted, rtol=1e-3, atol=1e-4, err_msg=name, strict=True)
