"""An installed wheel, used as a user would. `make test-windows` and `make test-arm` run this."""

import json
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import matcher
from tests.native.toolchain import run
from tests.support import ROOT

TEXT = {"encoding": "utf-8", "errors": "replace"}
MISH = "rule mish(x) { yield x * Tanh(Softplus(x)) }\n"


def match(*arguments):
    return run(Path(sysconfig.get_path("scripts"), "match"), *arguments, **TEXT)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "Büro 2").mkdir()
    monkeypatch.chdir(tmp_path / "Büro 2")


@pytest.fixture
def demo():
    run(sys.executable, ROOT / "examples/tiny_transformer.py", "model.onnx", **TEXT)
    return "model.onnx"


def test_the_package_is_the_installed_one():
    assert matcher.library_path().is_relative_to(Path(sysconfig.get_path("platlib")).resolve())


def test_the_demo_is_fused_and_verified(demo):
    match("fuse", demo, "-o", "fused.onnx")
    assert "Agrees" in match("verify", demo, "fused.onnx")


def test_every_command_works(demo):
    Path("mish.fuse").write_text(MISH)
    assert json.loads(match(demo, "--format", "json"))["counts"]["attention"] > 0
    match("check", "--rules", "*.fuse")
    assert "mish" in match("fuzz", "--rules", "mish.fuse", "--examples", 10)
    assert " ms" in match("bench", demo, "--seconds", 0.1)


@pytest.mark.parametrize(("precision", "least_cosine"), [("float32", 0.999999), ("int8", 0.99)])
def test_minilms_folder_is_fused(precision, least_cosine):
    shutil.copytree(ROOT / "minilm", "original")
    match("fuse", "original", "-o", "fused", "--precision", precision)
    ids = np.array([[101, 1996, 4937, 2938, 2006, 1996, 13523, 102]])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    before, after = (
        matcher.session(f"{name}/onnx/model.onnx").run(None, feeds)[0].ravel()
        for name in ("original", "fused")
    )
    assert before @ after / np.linalg.norm(before) / np.linalg.norm(after) > least_cosine


def test_a_session_outlives_the_options_that_loaded_the_library():
    script = """if True:
        import gc, sys, numpy, onnxruntime
        options = onnxruntime.SessionOptions()
        options.register_custom_ops_library(sys.argv[1])
        session = onnxruntime.InferenceSession(sys.argv[2], options)._sess
        del options
        gc.collect()
        print(len(session.run([session.outputs_meta[0].name], dict(numpy.load(sys.argv[3])), None)))"""
    model = min(ROOT.glob("tests/data/format_1/*.onnx"))
    arguments = matcher.library_path(), model, model.with_suffix(".inputs.npz")
    assert run(sys.executable, "-c", script, *arguments).strip() == "1"
