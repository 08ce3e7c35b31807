"""Shapes that differ at run time from what a file declares or suggests, in an optimizing session."""

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import pytest

import matcher
from benchmarks.synthetic import recurrence
from tests.graphs import fused, groups, model
from tests.support import run_plain

rng = np.random.default_rng(0)
WEIGHT = f"float[4,4] w = {{{', '.join(map(str, np.linspace(-1, 1, 16)))}}}, int64[1] rest = {{-1}}"
PRODUCT = "p = MatMul(x, w) q = Relu(p)"
RESHAPED = "t = Concat<axis=0>(s, rest) r = Reshape(x, t) h = Shape(r) y = ConstantOfShape(h)"
LOOP = """go = Constant<value=bool{1}>()
    y = Loop(n, go, x) <body = b (int64 i, bool c, float[1,4] a) => (bool d, float[?,4] o) { d = Identity(c)
        %s }>"""


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


# fmt: off
CASES = {
    "a carried value that outgrows its declared shape": (
        LOOP % "s = Shape<end=1>(a) f = Cast<to=1>(s) e = Div(x, f) o = Concat<axis=0>(a, e)",
        "float[1,4] x, int64 n", {"x": normal(1, 4), "n": np.array(3)}),
    "a malformed Slice in a body that never runs": (
        LOOP % f"{PRODUCT} one = Constant<value_int=1>() o = Slice(q, one, rest)",
        "float[1,4] x, int64 n", {"x": normal(1, 4), "n": np.array(0)}),
    "a length of 0 that copies the input's": (
        f"s = Shape(z) {RESHAPED}",
        "float[a,b] x, float[c] z", {"x": normal(2, 6), "z": normal(0)}),
    "a length of 0 that copies another of the same input": (
        f"s = Shape<start=1>(x) {RESHAPED}",
        "float[a,b] x", {"x": normal(2, 0)}),
    "a -1 that stands for an empty batch": (
        f"""{PRODUCT} s = Shape<start=1,end=2>(q) four = Constant<value_ints=[4]>() c = Mul(s, four)
            t = Concat<axis=0>(rest, c) r = Reshape(q, t) y = Tanh(r)""",
        "float[b,s,4] x", {"x": normal(0, 3, 4)}),
    "a -1 beside an empty batch": (
        f"""{PRODUCT} b = Shape<end=1>(q) s = Shape<start=1,end=2>(q) c = Mul(b, s)
            t = Concat<axis=0>(c, rest) r = Reshape<allowzero=1>(q, t) y = Tanh(r)""",
        "float[b,s,4] x", {"x": normal(0, 3, 4)}),
    "a transposed batch times a vector": (
        f"{PRODUCT} t = Transpose<perm=[0,2,1]>(q) y = MatMul(t, z)",
        "float[2,5,4] x, float[5] z", {"x": normal(2, 5, 4), "z": normal(5)}),
}
# fmt: on


@pytest.mark.parametrize("name", CASES)
def test_a_session_gives_the_originals_result(name):
    body, inputs, feeds = CASES[name]
    original = model(body, inputs, constants=WEIGHT)
    [actual], [expected] = (
        matcher.session(fused(original)).run(None, feeds),
        run_plain(original, feeds).values(),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


def test_a_group_in_a_sequence_map_keeps_its_nodes():
    body = """y = SequenceMap(x) <body = each (float[n,4] a) => (float[n,4] o) {
        s = Sigmoid(a) o = Mul(a, s) }>"""
    original, feeds = model(body, "seq(float[n,4]) x", "seq(float[n,4]) y"), {"x": [normal(2, 4)]}
    [actual], [expected] = (
        matcher.session(fused(original)).run(None, feeds),
        run_plain(original, feeds).values(),
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_a_session_refuses_another_layout_of_the_cache():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.gqa_value_layout", "BNHS")
    with pytest.raises(matcher.InputError, match="gqa_value_layout"):
        matcher.session_options(options=options)


@pytest.mark.parametrize(
    ("rule", "count"),
    [
        ("rule r(x: [N, 4], z: [N, 4]) { yield x + z }", 1),
        ("rule r(x: [N, 4], z: [N, 4]) { yield x + z emit my.Pair(x, z) }", 0),
        (
            "rule r(x: [N, 4], z: [M, 4]) { yield x + z where declared(N - M) == 0 emit my.Pair(x, z) }",
            1,
        ),
    ],
)
def test_axes_of_one_name_are_equal_only_for_a_rule_that_replaces_nothing_or_asks(rule, count):
    assert len(groups(model("y = Add(x, z)", "float[n,4] x, float[n,4] z"), rule)) == count


def test_a_spelling_does_not_replace_one_whose_shape_only_has_the_same_name():
    rule = "rule r(x: [N, 4], z: [N, 4]) { yield Exp(x) ~ Exp(x) * z ** 0 }"
    body, feeds = "e = Exp(x) p = Pow(z, zero) y = Mul(e, p)", {"x": normal(1, 4), "z": normal(3, 4)}
    original = model(body, "float[n,4] x, float[n,4] z", constants="float zero = {0}")
    assert groups(original, rule)
    assert run_plain(fused(original, rule), feeds)["y"].shape == (3, 4)


@pytest.mark.parametrize(
    "result",
    [
        "y = Div(d, spread)",
        "n = Div(d, spread) h = Cast<to=10>(n) y = Cast<to=1>(h)",
        "i = Reciprocal(spread) c = Cast<to=10>(i) h = Mul(narrow, c) y = Cast<to=1>(h)",
    ],
)
def test_a_layer_norm_may_be_widened_after_it_is_centred(result):
    body = f"""centre = ReduceMean<axes=[1]>(x) narrow = Sub(x, centre) d = Cast<to=1>(narrow)
        square = Mul(d, d) variance = ReduceMean<axes=[1]>(square) spread = Sqrt(variance) {result}"""
    counts = matcher.match(model(body, "float16[n,24] x", opset=17)).counts
    assert (counts["layer_norm"], counts["rms_norm"]) == (1, 0)


@pytest.mark.parametrize("rules", [None, ["shipped:policies/simplify.fuse"]])
def test_no_step_goes_through_all_readers_of_a_shared_weight(rules, tmp_path, monkeypatch):
    visits = []

    def counting(method):
        return lambda value: visits.append(len(found := method(value))) or found

    for name in ("uses", "consumers"):
        monkeypatch.setattr(ir.Value, name, counting(getattr(ir.Value, name)))

    def visits_for(nodes):
        visits.clear()
        matcher.fuse(
            recurrence(tmp_path / "shared.onnx", nodes), tmp_path / "fused.onnx", rules, verify=False
        )
        return sum(visits)

    assert visits_for(400) < 11 * visits_for(40)
