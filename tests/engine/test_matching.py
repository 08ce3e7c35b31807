"""One line a case: a rule, a graph that ends in y, and the nodes that it must take."""

import pytest

from matcher.support.errors import InputError
from tests.graphs import analysed, groups, model

NUMBERS = (
    "float half = {0.5}, float two = {2}, float three = {3}, float minus = {-1}, float root = {1.4142135},"
    "float near = {1.4143}, float[4] v = {1, 2, 3, 4}, float[2,1] column = {1, 2}, int64[1] last = {1},"
    "float[4,4] w = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,2}, float negative_half = {-0.5}, float one = {1}"
)

CASES = [
    # Order and grouping
    ("(x, z)", "x * Tanh(z)", "a = Tanh(z) y = Mul(a, x)", "a y"),
    ("(x)", "0.5 * x * Tanh(x)", "a = Tanh(x) b = Mul(half, a) y = Mul(b, x)", "a b y"),
    ("(x, z)", "x + Relu(z) + v", "a = Relu(z) b = Add(x, v) y = Add(a, b)", "a b y"),
    ("(x, z)", "x + Relu(z) + v", "a = Relu(z) y = Sum(v, a, x)", "a y"),
    ("(x, z)", "Relu(x) - z", "a = Relu(x) y = Sub(z, a)", None),
    ("(x, z)", "Relu(x) - z", "a = Relu(x) b = Neg(z) y = Add(b, a)", "a b y"),
    ("(x, z)", "Relu(x) - 2 * z", "a = Relu(x) b = Mul(z, two) c = Mul(b, minus) y = Add(a, c)", "a b c y"),
    ("(x, z)", "Max(Relu(x), z)", "a = Relu(x) y = Max(z, a)", "a y"),
    ("(x, z)", "Pow(Relu(x), z)", "a = Relu(x) y = Pow(z, a)", None),
    ("(x)", "x * Tanh(x)", "s = Mul(x, z) a = Tanh(s) y = Mul(a, s)", "a y"),
    ("(x)", "x * Tanh(x)", "a = Tanh(z) y = Mul(a, x)", None),
    # Spellings
    ("(x)", "Relu(x) / 2", "a = Relu(x) y = Mul(a, half)", "a y"),
    ("(x, c: const)", "Relu(x) * c", "a = Relu(x) y = Div(a, three)", "a y"),
    ("(x)", "x ** 2", "y = Mul(x, x)", "y"),
    ("(x)", "x * x * x", "y = Pow(x, three)", "y"),
    ("(x)", "x ** 2", "y = Pow(x, three)", None),
    ("(x, z)", "x / Sqrt(z)", "a = Sqrt(z) b = Reciprocal(a) y = Mul(b, x)", "a b y"),
    ("(x, z)", "x / Sqrt(z)", "a = Sqrt(z) b = Div(one, a) y = Mul(x, b)", "a b y"),
    ("(x, z)", "x / Sqrt(z)", "a = Pow(z, negative_half) y = Mul(a, x)", "a y"),
    ("(x)", "x / sqrt(2)", "y = Div(x, root)", "y"),
    ("(x)", "x / sqrt(2)", "y = Div(x, near)", None),
    ("(x, w, b)", "Relu(x @ w + b)", "a = Gemm<transB=1>(x, w, v) y = Relu(a)", "a y"),
    ("(x, w, b)", "Relu(x @ w + b)", "a = Gemm<alpha=2.0>(x, w, v) y = Relu(a)", None),
    ("(x, b)", "Relu(x + b)", "a = Gemm(x, w, v) y = Relu(a)", None),
    ("(x, w)", "Relu(x @ w)", 'a = Einsum<equation="ij,kj->ik">(x, w) y = Relu(a)', "a y"),
    ("(x)", "Relu(Tanh(x))", "a = Tanh(x) b = Identity(a) c = Cast<to=1>(b) y = Relu(c)", "a y"),
    # Attributes
    ("(x)", "LeakyRelu(x)", "y = LeakyRelu<alpha=0.01>(x)", "y"),
    ("(x)", "LeakyRelu(x)", "y = LeakyRelu<alpha=0.2>(x)", None),
    ("(x)", "LeakyRelu(x, alpha=_)", "y = LeakyRelu<alpha=0.2>(x)", "y"),
    ("(x)", "ReduceMean(x, axes=[-1])", "y = ReduceMean(x, last)", "y"),
    ("(x)", "ReduceMean(x, [1])", "y = ReduceMean(x, last)", "y"),
    ("(x)", "ReduceMean(x)", "y = ReduceMean(x, last)", None),
    ("(x)", "ReduceMean(x, axes=[-1])", "y = ReduceMean<keepdims=0>(x, last)", None),
    ("(x)", "Clip(x, 0.5, 3)", "y = Clip(x, half, three)", "y"),
    ("(x)", "Clip(x, min=0.5)", "y = Clip(x, half, three)", None),
    ("(x)", "Erf(x)", "y = custom.Erf(x)", None),
    ("(x)", "Relu(custom.Erf(x))", "a = custom.Erf(x) y = Relu(a)", "a y"),
    # Guards and optional operands
    ("(x: [..., D], s: [D])", "Relu(x) * s", "a = Relu(x) y = Mul(a, v)", "a y"),
    ("(x: [..., D], s: [D])", "Relu(x) * s", "a = Relu(x) y = Mul(a, column)", None),
    ("(x, s: weight)", "Relu(x) * s", "a = Relu(x) y = Mul(a, z)", None),
    ("(x, s: const)", "Relu(x) * s", "a = Relu(x) y = Mul(a, v)", None),
    ("(x: [_, D])", "x / sqrt(D)", "y = Div(x, two)", "y"),
    ("(x: [D, _])", "x / sqrt(D)", "y = Div(x, two)", None),
    ("(x, b: weight = 0)", "Tanh(Relu(x) + b)", "a = Relu(x) y = Tanh(a)", "a y"),
    ("(x, b: weight = 0)", "Relu(x) + b", "a = Relu(x) y = Add(v, a)", "a y"),
    ("(x, s: const = 2)", "Relu(x) * s", "y = Relu(x)", None),
    ("(x, s = 1)", "Exp(x * s) + Cos(x * s)", "m = Mul(x, v) a = Exp(m) b = Cos(x) y = Add(a, b)", None),
    # Backtracking: the first alternative binds x, and only later turns out wrong.
    ("(x)", "(Relu(x) | Relu(Tanh(x))) * x", "a = Tanh(x) b = Relu(a) y = Mul(b, x)", "a b y"),
    # then
    ("(x, w)", "x @ w then Elementwise+", "a = MatMul(x, w) b = Add(a, v) y = Relu(b)", "a b y"),
    ("(x, w)", "x @ w then Elementwise+", "a = MatMul(x, w) y = Softmax(a)", None),
    ("(x, w)", "x @ w then Elementwise*", "a = MatMul(x, w) b = Relu(a) y = Add(a, b)", "a"),
    ("(x, w)", "x @ w then every Elementwise*", "a = MatMul(x, w) b = Relu(a) y = Add(a, b)", "a b y"),
    ("(x, w)", "x @ w then every Elementwise*", "a = MatMul(x, w) b = Softmax(a) y = Add(a, b)", "a"),
    ("(x, w)", "x @ w then Elementwise* then Relu", "a = MatMul(x, w) b = Relu(a) y = Tanh(b)", "a b"),
    ("(x, w)", "Cos(x @ w then Add*)", "a = MatMul(x, w) m = Add(z, v) b = Add(m, a) y = Cos(b)", "a b y"),
    ("(x)", "x then Elementwise+", "a = Relu(x) b = Tanh(a) y = Softmax(b)", "a b"),
]  # fmt: skip


@pytest.mark.parametrize(("signature", "formula", "body", "expected"), CASES)
def test_a_formula_takes_these_nodes(signature, formula, body, expected):
    signature = signature.replace(")", ", v)") if formula.endswith("+ v") else signature
    found = groups(model(body, constants=NUMBERS), f"rule r{signature} {{ yield {formula} }}")
    assert found == ([("r", expected)] if expected else [])


def test_integer_division_is_no_product():
    graph = model("a = Div(x, two) y = Mul(a, z)", "int32[4] x, int32[4] z", "int32[4] y", "int32 two = {2}")
    assert groups(graph, "rule r(x, z) { yield x * z / 2 }") == []
    assert groups(graph, "rule r(x, z) { yield z * (x / 2) }") == [("r", "a y")]


def test_an_initializer_that_can_be_fed_is_no_constant():
    graph = model("y = Mul(x, c)", "float[2,4] x, float c", constants="float c = {2}")
    assert groups(graph, "rule r(x) { yield x * 2 } rule s(x, c: weight) { yield x * c }") == []


@pytest.mark.parametrize(("first", "second", "count"), [("n", "n", 1), ("n", "m", 0), ("?", "?", 0)])
def test_unknown_dimensions_are_equal_only_by_name(first, second, count):
    graph = model("y = Add(x, z)", f"float[{first},4] x, float[{second},4] z")
    assert analysed(graph, "rule r(x: [N, _], z: [N, _]) { yield x + z }").counts["r"] == count


@pytest.mark.parametrize(("opset", "axis", "count"), [(11, "", 0), (11, "<axis=2>", 1), (13, "", 1)])
def test_softmax_is_read_as_its_opset_defines_it(opset, axis, count):
    graph = model(f"y = Softmax{axis}(x)", "float[2,3,4] x", "float[2,3,4] y", opset=opset)
    assert analysed(graph, "rule r(x) { yield Softmax(x) }").counts["r"] == count


def chain(op, terms):
    sums = " ".join(f"s{n} = {op}({f's{n - 1}' if n > 1 else 't0'}, t{n})" for n in range(1, len(terms)))
    body = " ".join(f"t{n} = {term}(i{n})" for n, term in enumerate(terms))
    inputs = ", ".join(f"float[2,4] i{n}" for n in range(len(terms)))
    return model(f"{body} {sums}", inputs, f"float[2,4] s{len(terms) - 1}")


@pytest.mark.parametrize("wrap", ["{}", "Relu({})"])
@pytest.mark.parametrize(("operator", "op"), [("+", "Add"), ("*", "Mul")])
def test_parts_that_can_trade_places_are_not_permuted(wrap, operator, op):
    names = [f"a{n}" for n in range(24)]
    rule = f"rule r({', '.join(names)}) {{ yield {operator.join(map(wrap.format, names))} }}"
    assert len(analysed(chain(op, ["Relu"] * 24), rule).groups) == 1
    assert len(analysed(chain(op, ["Relu"] * 23 + ["Tanh"]), rule).groups) == (wrap == "{}")


def test_a_search_past_the_limit_is_refused_with_the_rule_s_name():
    names = [f"a{n}" for n in range(12)]
    terms = "+".join(names)
    rule = f"rule hard({', '.join(names)}) {{ yield Max({terms}, Tanh({terms.replace('+', '*')})) }}"
    graph = chain("Add", ["Relu"] * 12)
    product = model(" ".join(f"p{n} = Mul({f'p{n - 1}' if n > 1 else 'i0'}, t{n})" for n in range(1, 12)))
    graph.graph.node.extend([*product.graph.node, *model("q = Tanh(p11) y = Max(s11, q)").graph.node])
    graph.graph.output[0].name = "y"
    with pytest.raises(InputError, match="rule 'hard' takes over"):
        analysed(graph, rule)
