"""With no inputs given, what generated ones cannot vouch for stays wide, and the rest still shrinks."""

import numpy as np
import pytest

from tests.io.models import normal, parse
from tests.precision.support import Narrowed, floats, weight

TWO_LAYERS = "g (float[n, 48] x) => (float[n, 32] y) { p = Gemm(x, w, b)  h = Tanh(p)  y = MatMul(h, v) }"
UNITS = floats(10.0 ** (np.arange(48) % 4))
MEANS = floats(np.linspace(200, 400, 48))


def centred(w):
    return w - w.mean(0)


@pytest.mark.parametrize(
    ("precision", "w", "b", "x"),
    [
        ("int8", weight(48, 64) / UNITS[:, None], np.zeros(64), normal(50, 48) * UNITS),
        ("int4", weight(48, 64) / UNITS[:, None], np.zeros(64), normal(50, 48) * UNITS),
        ("int8", weight(48, 64), -MEANS @ weight(48, 64), normal(50, 48) + MEANS),
        ("bfloat16", weight(48, 64), -MEANS @ weight(48, 64), normal(50, 48) + MEANS),
        ("int8", centred(weight(48, 64)), np.zeros(64), normal(50, 48) + 100),
    ],
    ids=["units", "units in int4", "means", "means in bfloat16", "columns that cancel an offset"],
)
def test_raw_features_are_judged_on_harsh_inputs(precision, w, b, x, tmp_path):
    fused = Narrowed(parse(TWO_LAYERS, w=w, b=floats(b), v=weight(64, 32)), tmp_path, precision)
    assert fused.error(x=x) < {"bfloat16": 0.01, "int8": 0.03, "int4": 0.15}[precision]
    assert "stayed in float32 because its raw inputs" in fused.notes and f"1 in {precision}" in fused.notes


def test_given_inputs_vouch_for_a_raw_product(tmp_path):
    model = parse(TWO_LAYERS, w=centred(weight(48, 64)), b=floats(np.zeros(64)), v=weight(64, 32))
    assert "2 in int8" in Narrowed(model, tmp_path, inputs={"x": normal(50, 48)}).notes


def test_a_product_after_a_norm_is_not_raw(tmp_path):
    text = "g (float[n, 48] x) => (float[n, 64] y) { z = LayerNormalization(x, gain)  y = MatMul(z, w) }"
    assert (
        "1 in int8" in Narrowed(parse(text, gain=floats([1] * 48), w=centred(weight(48, 64))), tmp_path).notes
    )


@pytest.mark.parametrize("inputs", [None, {"t": np.arange(4)[:, None]}])
def test_angles_stay_exact_however_late_the_position(inputs, tmp_path):
    text = """g (int64[n, 1] t) => (float[n, 32] y) { f = Cast <to = 1> (t)  a = MatMul(f, rates)
        half = Mul(a, k)  s = Cos(half)  p = MatMul(s, w)  y = Relu(p) }"""
    model = parse(text, rates=floats([0.8 ** np.arange(32)]), k=floats(0.5), w=weight(32, 32))
    fused = Narrowed(model, tmp_path, "bfloat16", inputs=inputs)
    assert fused.error(t=np.arange(3001, 3011)[:, None]) < 0.01
    assert "makes angles" in fused.notes and "1 in bfloat16" in fused.notes


def test_a_sine_inside_an_activation_makes_no_angles(tmp_path):
    text = """g (float[n, 32] x) => (float[n, 32] y) { t = Tanh(x)  p = MatMul(t, w)
        s = Sin(p)  q = Mul(s, s)  y = Add(p, q) }"""
    assert "1 in int8" in Narrowed(parse(text, w=weight(32, 32)), tmp_path).notes


def test_a_transform_and_a_filter_bank_before_a_log_stay_wide(tmp_path):
    text = """g (float[n, 64] x) => (float[n, 16] y) { c = MatMul(x, waves)  power = Mul(c, c)
        bands = MatMul(power, bank)  lifted = Max(bands, floor)  l = Log(lifted)  y = MatMul(l, w) }"""
    waves = floats(np.cos(np.pi * np.outer(np.arange(64) + 0.5, np.arange(64)) / 64))
    bank = floats(np.arange(64)[:, None] // 4 == np.arange(16))
    fused = Narrowed(parse(text, waves=waves, bank=bank, floor=floats(1e-9), w=weight(16, 16)), tmp_path)
    assert "2 left in float32; 1 in int8" in fused.notes and "feeds a Log" in fused.notes
    assert fused.error(x=waves[:, [5]].T + 1e-3 * normal(20, 64)) < 0.04


def test_the_log_of_probabilities_keeps_nothing_wide(tmp_path):
    text = "g (float[n, 64] x) => (float[n, 32] y) { p = MatMul(x, w)  s = Softmax(p)  y = Log(s) }"
    assert "1 in int8" in Narrowed(parse(text, w=weight(64, 32)), tmp_path).notes


def test_a_router_stays_wide_and_its_experts_shrink(tmp_path):
    text = """g (float[n, 1, 64] x) => (float[n, 1, 64] y) { scores = MatMul(x, router)  p = Sigmoid(scores)
        row = Flatten(p)  best = ArgMax <axis = 1, keepdims = 0> (row)
        w = Gather(experts, best)  y = MatMul(x, w) }"""
    fused = Narrowed(parse(text, router=weight(64, 16), experts=weight(16, 64, 64)), tmp_path)
    assert "decides a TopK or an ArgMax" in fused.notes and fused.share < 0.35
    assert fused.error(-1, x=normal(500, 1, 64)) < 0.02


@pytest.mark.parametrize("rows", ["n, 64", "1, n, 64", "4, n, 64", "e, n, 64", "2, 1, n, 64"])
def test_stacked_experts_are_quantized(rows, tmp_path):
    model = parse(
        f"g (float[{rows}] x) => (y) {{ p = MatMul(x, experts)  y = Relu(p) }}", experts=weight(4, 64, 128)
    )
    model.graph.output[0].type.tensor_type.elem_type = 1
    fused = Narrowed(model, tmp_path)
    assert fused.share < 0.4
    for experts in (1, 4):
        shape = [int(size) for size in rows.replace("n", "5").replace("e", str(experts)).split(",")]
        assert fused.error(x=normal(*shape)) < 0.03


@pytest.mark.parametrize(
    "taking",
    [
        "a = Gather(experts, zero)  b = Gather(experts, one)",
        "c, d = Split(experts)  a = Squeeze(c, first)  b = Squeeze(d, first)",
    ],
)
def test_sliced_experts_are_quantized(taking, tmp_path):
    text = f"""g (float[n, 64] x) => (float[n, 128] y) {{ {taking}
        p = MatMul(x, a)  q = MatMul(x, b)  y = Mul(p, q) }}"""
    model = parse(text, experts=weight(2, 64, 128), zero=np.array(0), one=np.array(1), first=np.array([0]))
    fused = Narrowed(model, tmp_path)
    assert fused.share < 0.4 and fused.error(x=normal(9, 64)) < 0.04


def test_small_columns_of_a_table_are_not_lost(tmp_path):
    text = "g (int64[n] ids) => (float[n, 32] y) { y = Gather(table, ids) }"
    fused = Narrowed(parse(text, table=normal(200, 32) * UNITS[:32]), tmp_path)
    assert fused.error(0, ids=np.arange(200)) < 0.05 and "small columns" in fused.notes


@pytest.mark.parametrize("scale", [1e-4, 1e-7, 1e-20, 1e9])
def test_rows_of_another_scale_keep_their_digits_in_a_table(scale, tmp_path):
    table = normal(256, 32)
    table[77] *= scale
    fused = Narrowed(
        parse("g (int64[n] ids) => (float[n, 32] y) { y = Gather(table, ids) }", table=table), tmp_path
    )
    assert fused.error(1, ids=np.arange(256)) < 0.02
    assert "1 in int8" in fused.notes


def test_the_report_says_how_much_has_no_format(tmp_path):
    model = parse(
        "g (float[1, n, 64] x) => (float[1, 1, n, 64] y) { y = RNN <hidden_size = 64> (x, w, r) }",
        w=weight(1, 64, 64),
        r=weight(1, 64, 64),
    )
    model.graph.output[0].type.tensor_type.ClearField("shape")
    assert "32.8 kB stayed in float32 because int8 has no format" in Narrowed(model, tmp_path).notes
