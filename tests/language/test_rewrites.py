import numpy as np
import onnx_ir as ir
import pytest
from onnx import helper

from matcher.load import load
from matcher.rewrite.analysis import analyse
from patterns import RuleError
from tests.graphs import analysed, rules
from tests.language.rewriting import graph, normal, ops_after, refusals, rewritten

SCALE_INTO_CONV = """
rule scale_into_conv(x, w: weight, s: const, rest) {
  yield Conv(x, w, ...rest) * s
  rewrite Conv(x, w * s, ...rest)
}"""
TWO_LEAKS = """
rule two_leaks(x, a: const, b: const) {
  yield LeakyRelu(LeakyRelu(x, alpha=a), alpha=b)
  where a > 0
  rewrite LeakyRelu(x, alpha=a * b)
}"""
TWO_PRODUCTS = "rule two_products(x, a: weight, b: weight) { yield x @ a @ b  rewrite x @ (a @ b) }"
SIDE_BY_SIDE = """
rule side_by_side(x, a: weight [K, N], b: weight [K, N]) {
  yield x @ a, x @ b
  p, q = Split(x @ Concat(a, b, axis=1), axis=-1, num_outputs=2)
  rewrite p, q
}"""
TIMES_ONE = "rule times_one(x) { yield x * 1  rewrite x }"
RELUS = "rule relus(x) { yield Relu(Relu(x))  rewrite Relu(x) }"
TWO = "float[?,?] y, float[?,?] z"
IMAGE = {"inputs": "float[1,32,6,6] x", "outputs": "float[?,?,?,?] y"}


def scaled_conv(tail="", outputs=IMAGE["outputs"]):
    body = f"c = Conv<strides=[2,2], pads=[1,0,1,0]>(x, w) y = Mul(s, c) {tail}"
    return graph(body, IMAGE["inputs"], outputs, w=normal(32, 32, 3, 3), s=0.5)


def attributes(node):
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def test_a_scale_folds_into_a_large_weight_and_the_attributes_stay():
    [conv] = rewritten(scaled_conv(), SCALE_INTO_CONV).graph.node
    assert attributes(conv) == {"pads": [1, 0, 1, 0], "strides": [2, 2]}


def test_the_rest_holds_no_inputs():
    proto = graph("c = Conv(x, w, b) y = Mul(c, s)", **IMAGE, w=normal(2, 32, 1, 1), b=normal(2), s=0.5)
    assert ops_after(proto, SCALE_INTO_CONV) == "Conv Mul"


@pytest.mark.parametrize(("first", "left"), [(0.2, "LeakyRelu"), (-0.2, "LeakyRelu LeakyRelu")])
def test_a_condition_decides_on_an_attribute(first, left):
    assert ops_after(graph(f"t = LeakyRelu<alpha={first}>(x) y = LeakyRelu(t)"), TWO_LEAKS) == left


def test_the_result_is_offered_to_the_rules_again():
    weights = {"a": normal(4, 80), "b": normal(80, 80), "c": normal(80, 3)}
    proto = graph("p = MatMul(x, a) q = MatMul(p, b) y = MatMul(q, c)", **weights)
    assert ops_after(proto, TWO_PRODUCTS) == "MatMul"
    assert analysed(proto, TWO_PRODUCTS).counts == {"two_products": 2}


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_two_roots_become_two_results_though_one_is_read_between_them(opset):
    body = "p = MatMul(x, a) y = Relu(p) z = MatMul(x, b)"
    proto = graph(body, "float[B,70] x", TWO, opset, a=normal(70, 64), b=-normal(70, 64))
    assert ops_after(proto, SIDE_BY_SIDE) == "MatMul Split Relu"


def test_roots_of_which_one_needs_the_other_are_left_alone():
    text = SIDE_BY_SIDE.replace("weight ", "")
    proto = graph("y = MatMul(x, a) b = Relu(y) z = MatMul(x, b)", "float[4,4] x", TWO, a=normal(4, 4))
    assert ops_after(proto, text) == "MatMul Relu MatMul"
    assert "depend on a value that it replaces" in refusals(proto, text)


def test_costly_work_that_others_read_is_not_done_twice():
    proto = scaled_conv("z = Relu(c)", "float[?,?,?,?] y, float[?,?,?,?] z")
    assert ops_after(proto, SCALE_INTO_CONV) == "Conv Mul Relu"
    assert "computed twice" in refusals(proto, SCALE_INTO_CONV)


def test_cheap_work_that_others_read_stays_for_them():
    body = "t = Relu(x) u = Relu(t) y = Exp(u) z = Sin(t)"
    assert ops_after(graph(body, outputs=TWO), RELUS) == "Relu Exp Sin"


def test_a_value_that_holds_other_numbers_has_another_name():
    text = "rule r(x, s: const) { yield Transpose(x) * s  rewrite Transpose(x * s) }"
    result = rewritten(graph("t = Transpose(x) u = Mul(t, s) y = Exp(u)", s=3.0), text)
    assert [node.op_type for node in result.graph.node] == ["Mul", "Transpose", "Exp"]
    assert [node.output[0] in ("t", "u") for node in result.graph.node] == [False, True, False]
    assert result.graph.node[1].output == ["u"]


@pytest.mark.parametrize(
    ("x", "ones", "left"),
    [
        ("2,4", (4,), "Exp"),
        ("80,80", (80, 80), "Exp"),
        ("4", (2, 4), "Exp Mul"),
        ("2,N", (4,), "Exp Mul"),
        ("4", (1, 1), "Exp Mul"),
    ],
)
def test_a_uniform_tensor_is_a_literal_but_what_it_broadcasts_is_kept(x, ones, left):
    proto = graph("e = Exp(x) y = Mul(e, ones)", f"float[{x}] x", ones=np.ones(ones, "f"))
    assert ops_after(proto, TIMES_ONE) == left


def test_a_tensor_that_is_almost_uniform_is_no_literal():
    almost = np.ones((80, 80), "f")
    almost[-1, -1] = 2
    assert ops_after(graph("y = Mul(x, w)", "float[80,80] x", w=almost), TIMES_ONE) == "Mul"


def test_an_output_that_becomes_an_input_keeps_its_name():
    assert ops_after(graph("y = Mul(x, one)", one=1.0), TIMES_ONE) == "Identity"


def test_a_rewrite_may_not_change_the_type():
    text = "rule r(x) { yield Cast(x, to=_)  rewrite x }"
    assert "another type or shape" in refusals(graph("y = Cast<to=11>(x)", outputs="double[?,?] y"), text)


def test_a_fold_that_overflows_is_refused():
    text = "rule r(x, a: weight, b: weight) { yield x * a * b  rewrite x * (a * b) }"
    proto = graph("t = Mul(x, a) y = Mul(t, a)", "float16[2,4] x", "float16[?,?] y", a=np.float16(300))
    assert "not finite" in refusals(proto, text)


def test_a_fold_that_loses_one_weight_among_larger_ones_is_refused():
    text = "rule r(x, w: weight, s: const) { yield x @ w * s  rewrite x @ (w * s) }"
    constants = {"w": np.float16([[1, 2**-14], [1, 1]]), "s": np.float16(2**-12)}
    proto = graph("t = MatMul(x, w) y = Mul(t, s)", "float16[3,2] x", "float16[?,?] y", **constants)
    assert "too small for float16" in refusals(proto, text)


def test_weights_that_are_not_computed_with_are_not_read():
    def unreadable():
        raise AssertionError("a weight was read")

    proto = graph(
        "y = MatMul(x, a) z = MatMul(x, b)", "float[2,70] x", TWO, a=normal(70, 64), b=normal(70, 64)
    )
    source = load(proto)
    for weight in source.model.graph.initializers.values():
        weight.const_value = ir.LazyTensor(unreadable, ir.DataType.FLOAT, weight.const_value.shape)
    assert analyse(source, rules(SIDE_BY_SIDE + TWO_PRODUCTS)).counts["side_by_side"] == 1


def test_a_chain_of_any_length_is_folded_link_by_link():
    body = "t0 = Exp(x) " + " ".join(f"t{n + 1} = Relu(t{n})" for n in range(150)) + " y = Sin(t150)"
    text = RELUS + "rule lone(x) { yield Relu(Exp(x))  rewrite Exp(x) }"
    assert ops_after(graph(body), text) == "Exp Sin"
    text = "rule r(x, s: const) { yield Relu(Exp(x) * s)  rewrite Exp(x) * s }"
    assert (
        ops_after(graph(body.replace("t0 = Exp(x)", "e = Exp(x) t0 = Mul(e, s)"), s=2.0), text)
        == "Exp Mul Sin"
    )


def test_rules_that_undo_each_other_are_named():
    text = """
    rule doubled(x) { yield x + x  rewrite 2 * x }
    rule summed(x) { yield 2 * x  rewrite x + x }
    rule bystander(x) { yield Exp(Log(x))  rewrite x }"""
    with pytest.raises(RuleError, match="rules 'doubled' and 'summed' undo each other") as raised:
        analysed(graph("y = Add(x, x)"), text)
    assert [fault.span.line for fault in raised.value.diagnostics] == [2, 3]


def test_a_rule_that_only_grows_the_graph_is_named():
    with pytest.raises(RuleError, match="rule 'more' matches its own result"):
        analysed(graph("y = Relu(x)"), "rule more(x) { yield Relu(x)  rewrite Relu(Relu(x)) }")


@pytest.mark.parametrize(
    ("text", "body", "left"),
    [
        ("yield x + w  rewrite w + x", "y = Add(x, w)", "Add"),
        ("yield x @ w + b  rewrite Gemm(x, w, b)", "t = MatMul(x, w) y = Add(t, b)", "Gemm"),
        ("yield x @ w + b  rewrite Gemm(x, w, b)", "y = Gemm<transA=1>(x, w, b)", "Gemm"),
        ("yield x / s  rewrite x * (1 / s)", "y = Div(x, s)", "Mul"),
        ("yield x - w  rewrite x + -w", "e = Exp(x) y = Sub(e, x)", "Exp Neg Add"),
    ],
)
def test_a_rewrite_that_gives_back_its_match_is_no_circle(text, body, left):
    proto = graph(body, "float[4,4] x", w=normal(4, 4), b=normal(4), s=3.0)
    assert ops_after(proto, f"rule r(x, w, b, s: const) {{ {text} }}") == left


def test_rewrites_come_before_groups_and_know_the_nodes_of_the_file():
    text = TWO_LEAKS + "rule leak(x) { yield Exp(LeakyRelu(x, alpha=_)) }"
    analysis = analysed(graph("t = LeakyRelu(x) u = LeakyRelu(t) y = Exp(u)"), text)
    assert analysis.counts == {"leak": 1, "two_leaks": 1}
    assert [[node.name for node in rewrite.nodes] for rewrite in analysis.rewrites] == [["t", "u"]]


def test_rewrites_apply_inside_bodies():
    branch = "g () => (float[2,4] {0}) {{ {0}1 = Relu(x) {0} = Relu({0}1) }}"
    body = f"y = If<then_branch = {branch.format('a')}, else_branch = {branch.format('b')}>(c)"
    [node] = rewritten(graph(body, "float[2,4] x, bool c"), RELUS).graph.node
    assert [len(body.node) for body in attributes(node).values()] == [1, 1]


BATCH_NORM = """
rule r(x, w: weight, b: weight = 0, g: weight, s: weight, m: weight, v: weight, eps, rest) {
  yield BatchNormalization(Conv(x, w, b, ...rest), g, s, m, v, epsilon=eps, momentum=_)
  k = g / Sqrt(v + eps)
  rewrite Conv(x, w * Reshape(k, [-1, *repeat(1, rank(w) - 1)]), (b - m) * k + s, ...rest)
}"""
PAD_INTO_CONV = """
rule r(x, w, b = none, new, old, rest) {
  yield Conv(Pad(x, new), w, b, pads=old, ...rest)
  n = rank(x)
  where new >= 0 and [*new[:2], *new[n:n + 2]] == 0
  rewrite Conv(x, w, b, pads=old + [*new[2:n], *new[n + 2:]], ...rest)
}"""


@pytest.mark.parametrize("bias", ["", ", b"])
def test_a_batch_norm_folds_into_a_convolution_with_or_without_a_bias(bias):
    statistics = {name: normal(32) ** 2 + shift for shift, name in enumerate("bgsmv")}
    body = f"c = Conv(x, w{bias}) y = BatchNormalization(c, g, s, m, v)"
    assert ops_after(graph(body, **IMAGE, w=normal(32, 32, 3, 3) / 9, **statistics), BATCH_NORM) == "Conv"


@pytest.mark.parametrize(
    ("pad", "opset", "left"),
    [
        ("Pad<pads=[0,0,1,2,0,0,3,4], value=0.0>(x)", 10, "Conv"),
        ("Pad(x, all, zero)", 13, "Conv"),
        ("Pad(x, some, , last)", 18, "Conv"),
        ("Pad(x, all, one)", 13, "Pad Conv"),
        ('Pad<mode="reflect">(x, all)', 13, "Pad Conv"),
    ],
)
def test_a_pad_matches_however_it_is_spelt(pad, opset, left):
    given = {"all": [0, 0, 1, 2, 0, 0, 3, 4], "some": [2, 1, 4, 3], "last": [-1, 2], "zero": 0.0, "one": 1.0}
    proto = graph(f"p = {pad} y = Conv(p, w)", **IMAGE, opset=opset, w=normal(2, 32, 3, 3), **given)
    assert ops_after(proto, PAD_INTO_CONV) == left


def test_permutations_compose():
    text = (
        "rule r(x, p, q) { yield Transpose(Transpose(x, perm=p), perm=q)  rewrite Transpose(x, perm=p[q]) }"
    )
    body = "t = Transpose<perm=[1,0,2]>(x) u = Transpose(t) y = Exp(u)"
    assert ops_after(graph(body, "float[2,3,4] x", "float[?,?,?] y"), text) == "Transpose Exp"
    assert ops_after(graph("t = Transpose(x) u = Transpose(t) y = Exp(u)"), text) == "Exp"


def test_runs_of_inputs_are_bound_and_spliced():
    text = """rule r(before, inner, after, k) {
      yield Concat(*before, Concat(*inner, axis=k), *after, axis=k)
      rewrite Concat(*before, *inner, *after, axis=k)
    }"""
    body = "e = Exp(x) t = Concat<axis=1>(x, e, x) u = Concat<axis={}>(e, x) y = Concat<axis=-1>(t, e, u)"
    assert ops_after(graph(body.format(1)), text) == "Exp Concat"


@pytest.mark.parametrize(
    ("first", "second", "left"),
    [("Max", "Max", "ReduceMax"), ("Sum", "Sum", "ReduceSum"), ("Sum", "Max", "ReduceSum ReduceMax")],
)
def test_a_parameter_stands_for_the_same_op_in_all_its_places(first, second, left):
    text = """rule r(reduce: ReduceMax | ReduceMin | ReduceSum, x, a, b) {
      yield reduce(reduce(x, axes=a), axes=b)
      where a != b
      rewrite reduce(x, axes=[*a, *b])
    }"""
    assert ops_after(graph(f"t = Reduce{first}(x, a) y = Reduce{second}(t, b)", a=[0], b=[-1]), text) == left


def test_a_bound_that_is_computed_from_tensors_of_one_element_is_a_number():
    text = "rule r(x, a: const, b: const) { yield Max(Max(x, a), b)  rewrite Clip(x, max(a, b)) }"
    assert ops_after(graph("t = Max(x, a) y = Max(t, b)", a=normal(1, 1), b=0.1), text) == "Clip"


def test_sizes_that_vary_are_computed_at_run_time():
    text = "rule r(x: [B, S, D]) { yield Flatten(x, axis=2)  rewrite Reshape(x, [B * S, D]) }"
    assert ops_after(graph("y = Flatten<axis=2>(x)", "float[B,S,4] x"), text).endswith("Reshape")


def test_results_of_one_node_are_matched_by_their_place():
    text = "rule r(x, k) { p, q = Split(x, axis=k, split=_)  yield Concat(p, q, axis=k)  rewrite x }"
    body = "p, q = Split<axis=1, num_outputs=2>(x) c = Concat<axis=-1>({}) y = Exp(c)"
    assert ops_after(graph(body.format("p, q")), text) == "Exp"
    assert ops_after(graph(body.format("q, p")), text) == "Split Concat Exp"


@pytest.mark.parametrize("word", ["emit", "rewrite"])
@pytest.mark.parametrize("reader", ["z = Relu(t)", "z = Relu(x)"])
def test_one_op_replaces_a_root_and_a_root_inside_it(word, reader):
    text = f"""rule r(x, skip, g, eps) {{
      total = x + skip
      yield LayerNormalization(total, g, epsilon=eps), total
      y, _, _, sum = com.microsoft.SkipLayerNormalization(x, skip, g, epsilon=eps)
      {word} y, sum
    }}"""
    body = f"e = Exp(x) t = Add(x, e) {reader} y = LayerNormalization(t, g)"
    proto = graph(body, "float[2,3,4] x", "float[?,?,?] y, float[?,?,?] z", g=normal(4))
    assert sorted(ops_after(proto, text).split()) == ["Exp", "Relu", "SkipLayerNormalization"]


def test_emit_computes_attributes_and_leaves_inputs_out():
    text = "rule r(x, a: const) { yield Min(x, a)  emit Clip(x, _, a) }" + TWO_LEAKS.replace(
        "rewrite", "emit"
    )
    result = rewritten(
        graph("t = LeakyRelu<alpha=0.5>(x) u = LeakyRelu<alpha=0.25>(t) y = Min(u, a)", a=1.0), text
    )
    assert attributes(result.graph.node[0]) == {"alpha": 0.125}
    assert result.graph.node[1].input[1] == ""


@pytest.mark.parametrize("replacement", ["{} emit Softmax(x)", "{} rewrite Softmax(x)", "Softmax(x) ~ {}"])
def test_a_default_axis_is_the_last_also_at_an_opset_with_another_default(replacement):
    text = f"rule r(x) {{ yield {replacement.format('Exp(x) / ReduceSum(Exp(x), axes=[-1])')} }}"
    body = "e = Exp(x) s = ReduceSum<axes=[2]>(e) y = Div(e, s)"
    result = rewritten(graph(body, "float[2,3,4] x", "float[?,?,?] y", opset=11), text)
    assert "Softmax" in str(result)


def test_an_op_that_the_opset_cannot_spell_gives_way_to_the_next_alternative():
    text = """rule r(x) {
      yield x * HardSigmoid(x, alpha=1 / 6)
      rewrite HardSwish(x) | x * Clip(x / 6 + 0.5, 0, 1)
    }"""
    body = "h = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, h)"
    assert ops_after(graph(body), text) == "HardSwish"
    assert ops_after(graph(body, opset=10), text) == "Div Add Clip Mul"


@pytest.mark.parametrize(
    ("first", "opset"),
    [
        ("Slice<starts=[1], ends=[7]>(x)", 9),
        ("Slice(x, one, seven)", 13),
        ("Slice(x, one, seven, back, one)", 13),
    ],
)
def test_a_slice_matches_and_is_written_however_the_opset_spells_it(first, opset):
    text = """rule r(x, a, b, k) {
      yield Relu(Slice(x, a, b, k))
      rewrite Slice(Relu(x), starts=a, ends=b, axes=k, steps=[1])
    }"""
    proto = graph(f"s = {first} y = Relu(s)", "float[8,4] x", opset=opset, one=[1], seven=[7], back=[-2])
    assert ops_after(proto, text) == "Relu Slice"
