import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import matcher
from matcher.export import fusion
from matcher.runtime.isolated import IsolatedSession, Limits, OnnxruntimeError
from matcher.runtime.ways import Opening, Way
from tests.io.models import linear, normal, parse, saved
from tests.support import ROOT, linux_only, posix_only, run_plain

DISABLED = "optimization.disable_specified_optimizers"
XY = "g (float[n, 32] x) => (float[n, 32] y)"
ENDLESS = parse("""g (float x) => (float y) <bool go = {1}> { y = Loop ("", go, x) <
    body = b (int64 i, bool on, float s) => (bool more, float r) { more = Identity(on)  r = Neg(s) }> }""")
ONE = {"x": np.array(1, np.float32)}

DIVISION = parse(
    "g (int64[n] x) => (int64[n] y) <int64 one = {1}> { q = Div(one, x)  p = Mul(q, x)  y = Neg(p) }"
)
REWRITTEN = {
    "integer division": DIVISION,
    "two quantizers": parse(
        XY
        + """ <float coarse = {0.1}, float fine = {0.01}, uint8 z = {128}> { h = Neg(x)
        q = QuantizeLinear(h, coarse, z)  d = DequantizeLinear(q, coarse, z)
        r = QuantizeLinear(d, fine, z)  e = DequantizeLinear(r, fine, z)  y = Neg(e) }"""
    ),
    "a float weight between quantizers": parse(
        XY
        + """ <float s = {0.02}, float t = {0.1}, uint8 z = {128}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  h = Gemm(d, w, b)
        r = QuantizeLinear(h, t, z)  y = DequantizeLinear(r, t, z) }""",
        w=normal(32, 32),
        b=normal(32),
    ),
    "float activations and an int8 weight": parse(
        XY + " <float s = {0.02}> { d = DequantizeLinear(w, s)  y = MatMul(x, d) }",
        w=(normal(32, 32) * 30).astype(np.int8),
    ),
}


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_session_keeps_results_that_onnxruntime_would_change(name):
    model = REWRITTEN[name]
    feeds = {"x": np.arange(2, 9) if model is DIVISION else normal(4, 32)}
    expected = run_plain(model, feeds)["y"]
    session = matcher.session(model)
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-5)
    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, feeds)[0], expected, atol=1e-5)


def test_the_callers_own_disabled_optimizers_are_kept_once():
    options = ort.SessionOptions()
    options.add_session_config_entry(DISABLED, "ConstantFolding")
    for _ in range(2):
        matcher.session(linear(), options=options)
    names = options.get_session_config_entry(DISABLED).split(";")
    assert {"ConstantFolding", "DivMulFusion"} <= set(names)
    assert len(names) == len(set(names))


def test_session_options_have_the_library(tmp_path):
    matcher.fuse(linear(), tmp_path / "fused.onnx", verify=False)
    model = onnx.load(tmp_path / "fused.onnx")
    model.ClearField("functions")
    session = ort.InferenceSession(model.SerializeToString(), matcher.session_options())
    assert session.run(None, {"x": normal(2, 32)})[0].shape == (2, 32)


@pytest.mark.parametrize("verify", [True, False])
def test_an_original_that_cannot_be_loaded_is_unusable_input(verify, tmp_path):
    model = parse(XY + " { y = acme.Thing(x) }", imports=', "acme": 1')
    with pytest.raises(matcher.InputError, match="onnxruntime cannot load it"):
        matcher.fuse(model, tmp_path / "fused.onnx", verify=verify)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("verify", [True, False])
def test_a_model_that_does_not_load_is_not_written_though_nothing_can_be_run(verify, tmp_path, monkeypatch):
    def without_functions(plan, fused_model=fusion.fused_model):
        model = fused_model(plan)
        model.functions.clear()
        return model

    text = XY + " { h = MatMul(x, w)  r = Relu(h)  zero = Sub(r, r)  y = Div(zero, zero) }"
    monkeypatch.setattr(fusion, "fused_model", without_functions)
    with pytest.raises(matcher.VerificationError, match="without the library, onnxruntime cannot load it"):
        matcher.fuse(parse(text, w=normal(32, 32)), tmp_path / "fused.onnx", verify=verify)
    assert not list(tmp_path.iterdir())


@posix_only
def test_a_child_that_dies_is_an_error_and_the_next_run_has_a_new_one():
    with IsolatedSession(Opening(linear().SerializeToString(), Way.PLAIN)) as run:
        run._child._process.send_signal(signal.SIGSEGV)
        with pytest.raises(OnnxruntimeError, match=r"the process dies \(Segmentation fault"):
            run({"x": normal(2, 32)})
        assert run({"x": normal(2, 32)})["y"].shape == (2, 32)


def test_a_run_is_stopped_at_its_limit_of_time():
    session = IsolatedSession(Opening(ENDLESS.SerializeToString(), Way.PLAIN), Limits(0.05, 2**30))
    with session as run, pytest.raises(OnnxruntimeError, match="takes more than"):
        run(ONE)


@linux_only
def test_a_run_is_stopped_at_its_limit_of_memory():
    text = """g (float x) => (float y) <int64[1] size = {1000000000}> {
        wide = Expand(x, size)  y = ReduceMax <keepdims = 0> (wide) }"""
    session = IsolatedSession(Opening(parse(text).SerializeToString(), Way.PLAIN), Limits(60, 2**28))
    with session as run, pytest.raises(OnnxruntimeError, match="alloc"):
        run(ONE)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@linux_only
@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
def test_a_busy_child_ends_with_its_parent_whose_script_runs_once(ending, tmp_path):
    (tmp_path / "unguarded.py").write_text(
        "import pathlib, numpy\n"
        "from matcher.runtime import isolated, ways\n"
        "run = isolated.IsolatedSession(ways.Opening(pathlib.Path('endless.onnx'), ways.Way.PLAIN))\n"
        "print(run._child._process.pid, flush=True)\n"
        "run({'x': numpy.array(1, numpy.float32)})\n"
    )
    saved(ENDLESS, tmp_path / "endless.onnx")
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "unguarded.py"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        time.sleep(0.1)
        parent.send_signal(signal.Signals[ending])
        assert parent.stdout.read() == b""
    deadline = time.monotonic() + 20
    while is_running(child) and time.monotonic() < deadline:
        time.sleep(0.01)
    if survived := is_running(child):
        os.kill(child, signal.SIGKILL)
    assert not survived


@pytest.mark.parametrize(
    ("at_start_up", "first"),
    [
        ("import os; print('Welcome', flush=True); os.write(1, b'\\x80 no end of line'); print('late')", ""),
        ("", "os.close(0)"),
        ("", "os.closerange(0, 3)"),
    ],
    ids=["a banner", "no stdin", "no streams"],
)
def test_a_child_answers_whatever_became_of_the_standard_streams(at_start_up, first, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(at_start_up)
    saved(linear(), tmp_path / "m.onnx")
    script = f"""if True:
        import contextlib, os, pathlib, numpy
        from matcher.runtime import isolated, ways
        {first}
        with isolated.IsolatedSession(ways.Opening(pathlib.Path("m.onnx"), ways.Way.PLAIN)) as run:
            with contextlib.suppress(OSError):
                os.write(1, b"a line of the log")
            assert run({{"x": numpy.ones((2, 32), "f")}})["y"].shape == (2, 32)"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path), str(ROOT)])}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True, timeout=120)
