"""Legality, the choice among matches, counting, and what `~` and `emit` write."""

import numpy as np
import onnx
import pytest

from tests.graphs import analysed, assert_fuses_faithfully, fused, groups, model
from tests.support import ROOT, ZOO, arrays_beside, assert_same, run_plain

FEEDS = {name: np.random.default_rng(n).standard_normal((2, 4), np.float32) for n, name in enumerate("xz")}
PAIR = "rule pair(x) { yield Tanh(Relu(x)) }"
STANDARD_OPS = (ROOT / "rules/policies/standard_ops.fuse").read_text()
NORM = """
    m = ReduceMean(x, last) c = Sub(x, m) q = Mul(c, c) v = ReduceMean(q, last)
    e = Add(v, eps) s = Sqrt(e) n = Div(c, s)
"""
NORM_CONSTANTS = "int64[1] last = {-1}, float eps = {1e-5}, float[4] g = {1,2,3,4}, float[4] h = {4,3,2,1}"


def ops_of(proto):
    return [node.op_type for node in proto.graph.node]


def test_the_larger_match_wins_then_priority_and_file_order_decides_nothing():
    graph = model("a = Relu(x) y = Tanh(a)")
    small = "rule a_small(x) priority 9 { yield Relu(x) }"
    urgent = "rule urgent(x) priority 1 { yield Tanh(Relu(x)) }"
    for text in (f"{small} {PAIR} {urgent}", f"{urgent} {PAIR} {small}"):
        assert groups(graph, text) == [("urgent", "a y")]
        assert analysed(graph, text).counts == {"a_small": 1, "pair": 1, "urgent": 1}


def test_an_interior_value_that_is_read_outside_becomes_an_output():
    graph = model("a = Relu(x) y = Tanh(a)", outputs="float[2,4] y, float[2,4] a")
    [node] = assert_fuses_faithfully(graph, FEEDS, PAIR).graph.node
    assert sorted(node.output) == ["a", "y"]


def test_a_match_that_would_feed_itself_is_ruled_out():
    graph = model("a = Relu(x) b = Softmax(a) y = Add(a, b)")
    assert groups(graph, "rule r(x, z) { yield Relu(x) + z }") == []


def test_two_matches_that_would_feed_each_other_are_not_both_taken():
    body = "a = Relu(x) b = Tanh(z) c = Add(a, b) d = Mul(b, a) y = Max(c, d)"
    text = "rule r(x, z) { yield Relu(x) + z } rule s(x, z) { yield Tanh(x) * z }"
    assert groups(model(body), text) == [("r", "a c")]
    assert_fuses_faithfully(model(body), FEEDS, text)


def test_a_chain_gives_up_what_a_larger_group_has_taken():
    graph = model("a = Softmax(x) b = Exp(a) c = Relu(b) d = Tanh(c) e = Softmax(d) f = Abs(e) y = Neg(f)")
    text = "rule r(x) { yield Exp(x) then Elementwise* } rule s(x) { yield -Abs(Softmax(Tanh(x))) }"
    assert groups(graph, text) == [("r", "b c"), ("s", "d e f y")]


def test_norms_that_share_their_statistics_count_each_and_their_tails_do_not():
    graph = model(f"{NORM} a = Mul(n, g) b = Mul(n, h) y = Max(a, b)", constants=NORM_CONSTANTS)
    counts = analysed(graph).counts
    assert (counts["layer_norm"], counts["rms_norm"]) == (2, 0)
    assert_fuses_faithfully(graph, FEEDS)


def test_twins_count_each_though_they_run_once():
    graph = model("a = Relu(x) b = Tanh(a) c = Relu(x) d = Tanh(c) y = Max(b, d)")
    assert analysed(graph, PAIR).counts["pair"] == 2
    assert len(fused(graph, PAIR).graph.node) == 2


@pytest.mark.parametrize("flag", [True, False])
def test_rules_apply_inside_the_branches_of_an_if(flag):
    body = """y = If(flag) <
        then_branch = t () => (float[2,4] b) { a = Relu(x) b = Tanh(a) },
        else_branch = e () => (float[2,4] d) { c = Relu(z) d = Tanh(c) }>"""
    graph = model(body, "float[2,4] x, float[2,4] z, bool flag")
    assert analysed(graph, PAIR).counts["pair"] == 2
    assert_fuses_faithfully(graph, {**FEEDS, "flag": np.array(flag)}, PAIR)


@pytest.mark.parametrize(
    "body",
    [
        """y = Loop(three, , x) <body = b (int64 i, bool go, float[2,4] s) => (bool on, float[2,4] t) {
            on = Identity(go) u = Add(s, z) a = Relu(u) t = Tanh(a) }>""",
        """y = Scan(x) <num_scan_inputs = 1, body = b (float[4] s) => (float[4] t) {
            a = Relu(s) t = Tanh(a) }>""",
    ],
    ids=["Loop", "Scan"],
)
def test_rules_apply_inside_loops(body):
    graph = model(body, constants="int64 three = {3}")
    assert analysed(graph, PAIR).counts["pair"] == 1
    assert_fuses_faithfully(graph, FEEDS, PAIR)


def test_a_match_does_not_reach_out_of_a_body():
    body = """a = Relu(x) y = If(flag) <
        then_branch = t () => (float[2,4] b) { b = Tanh(a) },
        else_branch = e () => (float[2,4] d) { d = Neg(a) }>"""
    assert groups(model(body, "float[2,4] x, bool flag"), PAIR) == []


def test_a_later_spelling_runs_as_the_first():
    graph = model("n = Neg(x) e = Exp(n) d = Add(e, one) y = Div(x, d)", constants="float one = {1}")
    [function] = assert_fuses_faithfully(graph, FEEDS).functions
    assert [node.op_type for node in function.node] == ["Sigmoid", "Mul"]


def test_emit_writes_its_op_and_keeps_what_others_read():
    graph = model(
        "a = Mul(x, c) y = Max(x, a)", outputs="float[2,4] y, float[2,4] a", constants="float c = {0.25}"
    )
    text = "rule r(x, c: const) { yield Max(x, x * c) emit LeakyRelu(x, alpha=c) }"
    assert ops_of(assert_fuses_faithfully(graph, FEEDS, text)) == ["Mul", "LeakyRelu"]


def test_emit_can_target_another_domain():
    text = 'rule r(x: [_, D]) { yield Tanh(Relu(x)) emit my.backend.Pair(x, width=D, mode="a b") }'
    result = fused(model("a = Relu(x) y = Tanh(a)"), text)
    [node] = result.graph.node
    assert (node.domain, node.op_type) == ("my.backend", "Pair")
    assert {a.name: a.i or a.s for a in node.attribute} == {"width": 4, "mode": b"a b"}
    assert "my.backend" in [entry.domain for entry in result.opset_import]


@pytest.mark.parametrize("tail", ["y = Identity(n)", "a = Mul(n, g) y = Add(a, h)"])
def test_the_standard_pack_emits_a_norm_with_or_without_its_scale(tail):
    graph = model(f"{NORM} {tail}", constants=NORM_CONSTANTS)
    assert set(ops_of(assert_fuses_faithfully(graph, FEEDS, STANDARD_OPS))) - {"Identity"} == {
        "LayerNormalization"
    }


@pytest.mark.parametrize(("opset", "norms", "gelus"), [(14, 0, 0), (17, 5, 0), (20, 5, 2)])
def test_the_standard_pack_emits_only_what_the_opset_has(opset, norms, gelus):
    path = ZOO / "bert_eager_ts14.onnx"
    result = fused(onnx.version_converter.convert_version(onnx.load(path), opset), STANDARD_OPS)
    assert (ops_of(result).count("LayerNormalization"), ops_of(result).count("Gelu")) == (norms, gelus)
    assert not result.functions
    assert_same(run_plain(result, arrays_beside(path)), run_plain(path, arrays_beside(path)))
