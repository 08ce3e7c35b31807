"""Under bfloat16, attention is rounded on AMX alone, and verification allows for it only there."""

import onnx
import pytest

import matcher
from matcher.quantize import notes
from matcher.runtime.session import instruction_sets
from tests.io.models import normal, parse
from tests.precision.support import Narrowed, floats, weight


def attention(scale=0.25):
    text = """g (float[1, n, 32] x) => (float[1, n, 32] y) { v = MatMul(x, w)
        k = Transpose <perm = [0, 2, 1]> (x)
        s = MatMul(x, k)  z = Mul(s, scale)  p = Softmax(z)  y = MatMul(p, v) }"""
    return parse(text, w=weight(32, 32), scale=floats(scale))


def programs_of(path):
    nodes = onnx.load(path).graph.node
    return b"\n".join(each.s for node in nodes for each in node.attribute if each.name == "program")


@pytest.mark.skipif("amxmodel" not in instruction_sets(), reason="the model of AMX needs AVX2")
def test_attention_on_tiles_verifies_and_a_wrong_scale_does_not(tmp_path, monkeypatch):
    inputs = {"x": normal(1, 70, 32) * 0.6}
    in_floats = Narrowed(attention(), tmp_path, "bfloat16", inputs=inputs)
    assert b"round_attention : 2" in programs_of(in_floats.path)
    monkeypatch.setenv("FUSEMATCH_ISA", "amxmodel")
    on_tiles = matcher.verify(attention(), in_floats.path, inputs=inputs)
    assert on_tiles.status == "agreed" and in_floats.verdict.loss["y"] < on_tiles.loss["y"] < 0.01
    assert matcher.verify(attention(0.26), in_floats.path, inputs=inputs).status == "differs"


def test_a_limit_of_the_users_keeps_attention_in_floats(tmp_path):
    assert b"round_attention" not in programs_of(
        Narrowed(attention(), tmp_path, "bfloat16", max_error=0.1).path
    )


@pytest.mark.parametrize(("sets", "told"), [(("avx2",), True), (("avx512bf16", "avx2"), False)])
def test_a_cpu_without_a_bfloat16_unit_is_told_what_it_gains(sets, told, tmp_path, monkeypatch):
    monkeypatch.setattr(notes, "instruction_sets", lambda: sets)
    report = matcher.fuse(attention(), tmp_path / "fused.onnx", precision="bfloat16", verify=False)
    assert any("no faster than float32" in note for note in report.notes) == told
