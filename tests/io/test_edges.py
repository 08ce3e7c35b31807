"""Generated inputs reach the edges at which faults hide."""

import numpy as np
import pytest

import matcher
from matcher.api import analyse_model
from matcher.lower.work import work_in
from tests.io.models import normal, parse

NUMBERS = {
    name: np.array(n, np.float32) for name, n in {"zero": 0, "one": 1, "huge": 3e38, "low": -3e38}.items()
}
PAIR = "g (float[b, n] x, float[b, n] z) => (float[?, ?] y)"
MASKED = "g (float[b, n] x, bool[b, n] mask) => (float[?, ?] y)"


@pytest.mark.parametrize(
    ("head", "right", "wrong", "edge"),
    [
        (
            PAIR,
            "y = Neg(x)",
            "s = Shape <end = 1> (x)  t = Concat <axis = 0> (s, rest)  r = Reshape(x, t)  y = Neg(r)",
            "an empty batch",
        ),
        (
            PAIR,
            "s = Shape(z)  y = ConstantOfShape(s)",
            "s = Shape(x)  y = ConstantOfShape(s)",
            "unequal lengths",
        ),
        (PAIR, "y = Abs(x)", "a = Abs(x)  y = Min(a, huge)", "infinities"),
        (
            MASKED,
            "w = Where(mask, x, low)  y = Softmax(w)",
            "f = Cast <to = 1> (mask)  w = Where(mask, x, low)  p = Softmax(w)  y = Mul(p, f)",
            "a fully masked row",
        ),
    ],
)
def test_a_fault_that_shows_only_at_an_edge_is_found(head, right, wrong, edge):
    before, after = (parse(f"{head} {{ {body} }}", rest=np.array([-1]), **NUMBERS) for body in (right, wrong))
    assert edge in matcher.verify(before, before).summary
    verdict = matcher.verify(before, after)
    assert verdict.status == "differs" and edge in verdict.summary


def test_an_infinity_that_the_original_turns_into_nan_on_the_way_is_not_tried():
    model = parse(
        MASKED + " { d = Sub(x, x)  positive = Greater(d, zero)  y = Where(positive, one, zero) }", **NUMBERS
    )
    assert "infinities" not in matcher.verify(model, model).summary


def test_an_optional_input_is_given_a_value(tmp_path):
    text = """g (float[n, 8] x, optional(float[8]) given) => (float[n, 8] y) {
        b = OptionalGetElement(given)  p = MatMul(x, w)  y = Add(p, b) }"""
    assert matcher.fuse(parse(text, 18, w=normal(8, 8)), tmp_path / "f.onnx").verification.status == "agreed"


def test_the_native_share_follows_lengths_that_only_a_run_shows(tmp_path):
    text = """g (float[n, 64] x) => (float[?, 64] y) { p = MatMul(x, w)  h = Relu(p)
        a = Abs(h)  top = ReduceMax <keepdims = 0> (a)  most = Min(top, one)  many = Mul(most, copies)
        count = Cast <to = 7> (many)  long = Tile(h, count)  y = CumSum(long, axis) }"""
    model = parse(text, w=normal(64, 64), copies=np.array([500, 1], np.float32), axis=np.array(0), **NUMBERS)
    guessed, measured = matcher.match(model), matcher.fuse(model, tmp_path / "f.onnx")
    assert not guessed.share_is_measured and measured.share_is_measured
    assert measured.native_share == pytest.approx(80 / (80 + 500 * 8), rel=0.2)


def test_the_estimated_share_follows_upsampling():
    text = """g (float[1, 4, n] x) => (float[1, 1, ?] y) {
        up = ConvTranspose <strides = [300]> (x, k)  y = CumSum(up, axis) }"""
    work = work_in(analyse_model(parse(text, k=normal(4, 1, 300), axis=np.array(2))).source.model)
    assert {node.op_type: cost for node, cost in work.items()}["CumSum"] == pytest.approx(
        8 * 64 * 300, rel=0.1
    )
