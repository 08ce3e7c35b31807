import numpy as np
import pytest

from tests.graphs import analysed
from tests.language.rewriting import count, graph, normal

SUBJECT = graph(
    "t = Transpose<perm=[0,2,1]>(x) m = Mul(t, w) s = Softmax<axis=1>(m)"
    " y = LeakyRelu<alpha=0.1>(s) z = Relu(t)",
    "float[B,80,64] x",
    "float[?,?,?] y, float[?,?,?] z",
    w=np.abs(normal(64, 80)) + 1,
)
RULE = """rule r(x: [B, N, _], w, p, k, a, spare = none) {{
  t = Transpose(x, perm=p)
  m = t * w
  yield LeakyRelu(Softmax(m, axis=k), alpha=a)
  where {}
}}"""

TRUE = [
    "a == 0.1 and 0 < a <= 0.2",
    "k == 1 and k == -2 and k + 1 == 2",
    "rank(x) == 3 and N % 16 == 0 and N // 3 == 26",
    "shape(t)[1:] == [64, N] and shape(t)[0] == B and size(w) == 64 * N",
    "dtype(x) in [float16, float32] and dtype(x) not in [int8]",
    "p[p] == range(3) and argsort(p) == p and p[-1] == 1 and position(p, 2) == 1",
    "[*p[:1], 7, *reversed(p)] == [0, 7, 1, 2, 0] and p + 1 == [1, 3, 2] and p != [0, 1, 2]",
    "all(w >= 1) and any(w > 2) and not all(w > 2) and w > 0 and min(w) >= 1",
    "readers(t) == 2 and readers(m) == 1",
    "constant(w) and not constant(x) and present(w) and not present(spare)",
    "not fixed(B) and fixed(N)",
    "B > 1 or N == 80",
    "not proven(B > 1)",
    "(1 if a > 1 else 2) == 2",
    "lossless(float16, dtype(x)) and not lossless(int32, dtype(x)) and highest(int8) == 127",
    "broadcast(shape(t), shape(w)) == shape(m) and without(p, [0]) == [2, 1]",
    "opset() == 18",
    "spare is N + 1  where spare == 81",
    "t is not Relu(_)",
]
NOT_PROVEN = [
    "a > 0.2",
    "k == 2",
    "B == 1",
    "B != 1",
    "not (B > 1)",
    "x > 0",
    "p[7] == 0",
    "1 / (N - 80) > 0",
    "w > 2",
    "N == 80  where N == 81",
    "(1 | 2) is N",
    "t is not Transpose(_, perm=_)",
]


@pytest.mark.parametrize("condition", TRUE + NOT_PROVEN)
def test_a_condition_holds_only_where_it_is_proven(condition):
    assert count(SUBJECT, RULE.format(condition)) == (condition in TRUE)


def test_the_condition_of_a_def_applies_only_where_the_def_matched():
    text = """
    def steep(x, a) { yield LeakyRelu(x, alpha=a)  where a > 0.5 }
    rule r(x) { yield Exp(steep(x, _) | Relu(x)) }"""
    bodies = ["LeakyRelu<alpha=0.7>(x)", "LeakyRelu<alpha=0.2>(x)", "Relu(x)"]
    assert [count(graph(f"t = {body} y = Exp(t)"), text) for body in bodies] == [1, 0, 1]


def test_a_condition_makes_the_search_try_the_other_order():
    text = "rule r(x, y) { yield Max(x, y)  where rank(x) < rank(y) }"
    for body in ("y = Max(x, z)", "y = Max(z, x)"):
        assert count(graph(body, "float[2,4] x, float[4] z"), text) == 1


@pytest.mark.parametrize(
    ("perm", "found"),
    [("[0, i, j, 3]", 1), ("[0, i, i, 3]", 0), ("[i, j]", 0), ("[*i, j, 3]", 1), ("[0, i, i - 1, _]", 1)],
)
def test_names_bind_inside_lists(perm, found):
    proto = graph("y = Transpose<perm=[0,2,1,3]>(x)", "float[2,3,4,5] x", "float[?,?,?,?] y")
    assert count(proto, f"rule r(x, i, j) {{ yield Transpose(x, perm={perm}) }}") == found


def test_an_attribute_can_be_computed_from_another():
    text = "rule r(x, a) { yield Elu(LeakyRelu(x, alpha=a), alpha=2 * a) }"
    body = "t = LeakyRelu<alpha=0.3>(x) y = Elu<alpha={}>(t)"
    assert [count(graph(body.format(alpha)), text) for alpha in (0.6, 0.7)] == [1, 0]


def test_one_rest_in_two_places_means_equal_attributes():
    text = "rule r(x, rest) { yield Selu(Selu(x, ...rest), ...rest) }"
    body = "t = Selu<alpha=2.0>(x) y = Selu<alpha={}>(t)"
    assert [count(graph(body.format(alpha)), text) for alpha in (2.0, 3.0)] == [1, 0]


def test_a_blank_before_a_later_input_may_be_absent():
    proto = graph("y = Resize(x, , s)", s=np.float32([1, 2]))
    assert count(proto, "rule r(x, s) { yield Resize(x, _, s) }") == 1


def test_roots_that_can_trade_places_are_one_instance_and_one_group():
    proto = graph(
        "y = Add(x, a) z = Add(x, b)", outputs="float[?,?] y, float[?,?] z", a=normal(4), b=normal(1, 4)
    )
    analysis = analysed(proto, "rule r(x, a: weight, b: weight) { yield x + a, x + b }")
    assert analysis.counts == {"r": 1}
    assert [len(group.nodes) for group in analysis.groups] == [2]


def test_a_rule_can_count_as_another():
    text = "rule a(x) { yield Relu(x) }  rule b(x) counts as a { yield Max(x, 0) }"
    assert analysed(graph("t = Relu(x) y = Max(t, zero)", zero=0.0), text).counts == {"a": 2, "b": 1}


@pytest.mark.parametrize(
    ("formula", "node", "opset"),
    [
        ("Squeeze(x, axes=[1])", "Squeeze(x)", 13),
        ("Squeeze(x)", "Squeeze<axes=[-2]>(x)", 11),
        ("Squeeze(x, [1])", "Squeeze(x, one)", 13),
        ("ReduceSum(x)", "ReduceSum(x, every)", 13),
        ("ReduceSum(x, axes=[1])", "ReduceSum<noop_with_empty_axes=1>(x, one)", 13),
        ("ReduceMax(x, axes=[0, 1, 2])", "ReduceMax(x)", 11),
        ('Einsum(x, equation="ijk->kji")', 'Einsum<equation="abc -> cba">(x)', 13),
    ],
)
def test_an_op_matches_however_the_opset_spells_it(formula, node, opset):
    proto = graph(f"y = {node}", "float[2,1,4] x", "float[] y", opset, one=[1], every=[2, 0, 1])
    assert count(proto, f"rule r(x) {{ yield {formula} }}") == 1
