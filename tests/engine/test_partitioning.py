"""`merged`, `emit ... with body`, classes that are called, and matches that give way to native ones."""

import random

import numpy as np
import onnx
import pytest

import matcher
from matcher.report.text import summary
from tests.language.rewriting import feeds_for, graph, normal
from tests.support import assert_same, run_plain

REGION = """class Supported = Relu | Add | Neg | MatMul
rule region() merged { yield Supported(...)  emit my.npu.Region(..., target="v2") with body }"""


def groups(proto, *texts):
    rules = [text if text == "shipped:" else matcher.RuleText(text) for text in texts]
    return [[node.op for node in group.nodes] for group in matcher.match(proto, rules).groups]


def partitioned(proto, text=REGION, *more):
    fused, report = matcher.fuse_model(proto, [matcher.RuleText(text), *more])
    assert report.verification.status == "agreed"
    onnx.checker.check_model(fused, full_check=True)
    assert_same(run_plain(fused, feeds_for(proto)), run_plain(proto, feeds_for(proto)))
    return fused


def bodies(fused):
    functions = {(f.domain, f.name, f.overload): f for f in fused.functions}
    calls = [node for node in fused.graph.node if node.domain == "my.npu"]
    return [[op.op_type for op in functions[n.domain, n.op_type, n.overload].node] for n in calls]


def test_a_region_is_one_call_with_its_inputs_in_order_and_every_result_that_is_read():
    text = "h = MatMul(x, w) s = Add(b, h) r = Relu(s) t = Tanh(s) y = Mul(r, t)"
    fused = partitioned(graph(text, w=normal(4, 4), b=normal(4)))
    call = fused.graph.node[0]
    assert (call.op_type, call.input, call.output) == ("Region", ["x", "w", "b"], ["s", "r"])
    assert call.attribute == [onnx.helper.make_attribute("target", "v2")]
    assert bodies(fused) == [["MatMul", "Add", "Relu"]]


def test_a_path_that_leaves_and_returns_splits_a_region_and_equal_regions_share_a_function():
    fused = partitioned(graph("a = Relu(x) t = Tanh(a) b = Add(a, t) u = Sin(b) c = Relu(u) y = Cos(c)"))
    assert bodies(fused) == [["Relu"], ["Add"], ["Relu"]]
    assert [function.name for function in fused.functions] == ["Region", "Region_1"]


def test_a_region_ends_at_a_body_and_another_lies_inside_it():
    text = """a = Relu(x) m = ReduceMax <keepdims = 0> (x) c = Cast <to = 9> (m) y = If(c) <
        then_branch = t () => (float[2,4] u) { n = Neg(a) u = Add(n, x) },
        else_branch = e () => (float[2,4] v) { v = Tanh(a) }>"""
    assert groups(graph(text), REGION) == [["Relu"], ["Neg", "Add"]]
    partitioned(graph(text))


def test_regions_and_native_groups_read_each_other():
    text = "n = Neg(x) s = Sigmoid(n) m = Mul(s, n) r = Add(m, n) y = Relu(r)"
    fused = partitioned(graph(text), REGION, "shipped:")
    assert [node.domain for node in fused.graph.node] == ["my.npu", "fusematch", "my.npu"]


def test_a_merged_group_that_emits_nothing_runs_natively():
    rule = "rule run() merged { yield Elementwise(...) }"
    [node] = partitioned(graph("a = Exp(x) b = Tanh(x) y = Mul(a, b)"), rule).graph.node
    assert node.op_type == "Fused0"


def test_only_matches_that_emit_the_same_attributes_merge():
    rule = "rule a(x, k) merged { yield Elu(x, alpha=k) emit my.npu.Elus(..., slope=k) with body }"
    text = "a = Elu <alpha = 0.5> (x) b = Elu <alpha = 0.5> (a) y = Elu <alpha = 2.0> (b)"
    assert bodies(partitioned(graph(text), rule)) == [["Elu", "Elu"], ["Elu"]]


def test_named_inputs_come_first_and_must_cover_all_but_small_constants():
    rule = """rule a(x, w, b = none) {{
        yield Gemm(x, w, b) then Elementwise*  emit my.npu.Dense(w, b, x{}) with body }}"""
    text = "h = Gemm(x, w) s = Mul(h, two) y = Add(s, z)"
    proto = graph(text, "float[2,4] x, float[4] z", w=normal(4, 4), two=2.0)
    assert partitioned(proto, rule.format(", ...")).graph.node[0].input == ["w", "", "x", "two", "z"]
    assert partitioned(proto, rule.format("").replace("Elementwise*", "Mul")).graph.node[0].input == [
        "w",
        "",
        "x",
    ]
    assert groups(proto, rule.format("")) == []


def test_a_class_matches_nodes_of_its_ops_and_no_other_spelling():
    proto = graph("g = Gemm(x, w, b) s = Sub(g, x) r = Relu(s) y = Add(r, x)", w=normal(4, 4), b=normal(4))
    assert groups(proto, REGION) == [["Relu", "Add"]]
    assert groups(proto, "class C = Add | Relu | Conv  rule a(x) { yield C(C(x), _) }") == [["Relu", "Add"]]


def test_then_with_a_plain_emit_loads_but_never_deletes_ops():
    rule = matcher.RuleText("rule a(x) { yield Max(x, 0) then Elementwise* emit Relu(x) }")
    fused, _ = matcher.fuse_model(graph("m = Max(x, zero) y = Softmax(m)", zero=0.0), rule)
    assert [node.op_type for node in fused.graph.node] == ["Relu", "Softmax"]
    with pytest.raises(matcher.RuleError, match=r"would delete the Tanh .* with body"):
        matcher.fuse_model(graph("m = Max(x, zero) y = Tanh(m)", zero=0.0), rule, verify=False)


def plainly_merged(sources, supported):
    """The definition, with a whole search for each edge."""
    union = {node: {node} for node in range(len(sources))}

    def before(nodes):
        return {member for node in nodes for source in sources[node] for member in union[source]} - nodes

    for node in supported:
        for source in sorted(set(supported).intersection(sources[node])):
            reached = before(union[node]) - union[source]
            while more := before(reached) - reached:
                reached |= more
            if reached.isdisjoint(union[source]):
                joined = union[node] | union[source]
                union.update(dict.fromkeys(joined, joined))
    return {frozenset(union[node]) for node in supported}


@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_merge_as_the_definition_says(seed):
    dice, sources = random.Random(seed), []
    for node in range(60):
        near = range(max(0, node - dice.choice([3, 8, 60])), node)
        sources.append(dice.sample(near, min(len(near), dice.choice([0, 1, 1, 2, 2, 3]))))
    supported = [node for node in range(60) if dice.random() < 0.7]
    text = " ".join(
        f"v{node} = {'Max' if node in supported else 'Min'}(x{node}, x{''.join(f', v{s}' for s in reads)})"
        for node, reads in enumerate(sources)
    )
    inputs, outputs = (", ".join(f"float[2] {kind}{node}" for node in range(60)) for kind in "xv")
    report = matcher.match(
        graph(text, f"float[2] x, {inputs}", outputs), matcher.RuleText("rule a() merged { yield Max(...) }")
    )
    assert {frozenset(node.order for node in group.nodes) for group in report.groups} == plainly_merged(
        sources, supported
    )


def test_a_larger_match_without_a_kernel_is_shown_and_leaves_native_ones_their_nodes():
    text = "p = MatMul(x, w) h = Add(p, b) r = Relu(h) o = MatMul(r, v) y = CumSum(o, axis)"
    proto = graph(text, w=normal(4, 8), b=normal(8), v=normal(8, 4), axis=np.int64(1))
    mine = "rule total(x) { yield CumSum(linear(Relu(linear(x, ...)), ...), 1) }"
    before, after = matcher.match(proto), matcher.match(proto, ["shipped:", matcher.RuleText(mine)])
    *native, own = after.groups
    assert native == before.groups and after.native_share == before.native_share
    assert (own.rule, [node.op for node in own.nodes], after.counts["total"]) == ("total", ["CumSum"], 1)
    assert own.kernel.startswith("none: no kernel for CumSum")
    assert partitioned(proto, mine, "shipped:").graph.node[-1].op_type == "CumSum"
    assert groups(proto, mine) == [["MatMul", "Add", "Relu", "MatMul", "CumSum"]]


def test_the_summary_has_only_rules_that_match_and_counts_what_runs_inside_native_groups():
    proto = graph("p = MatMul(x, w) s = Sigmoid(p) y = Mul(p, s)", w=normal(4, 4))
    table = summary(matcher.match(proto)).partition("\n\n")[0]
    rows = {row.split()[0]: row.split()[1:] for row in table.splitlines()[1:]}
    assert rows["silu"] == ["1", "0", "1"] and all(row[0] != "0" for row in rows.values())
