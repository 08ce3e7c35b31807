"""What makes the search fast must not change what it finds, and every search has a limit."""

import pytest

from matcher.engine.search import completion, find, replay
from matcher.engine.search.compiler import compile_rules
from matcher.engine.search.find import find_matches
from matcher.engine.search.terms import Terms, virtual_term
from matcher.load import load
from matcher.normalize import normalize, opset_of
from matcher.ops import OPS
from matcher.support.errors import InputError
from tests.graphs import analysed, groups, model, rules
from tests.support import ZOO


def found_in(source, rule_set):
    graph = load(source).model
    normalize(graph)
    terms = Terms(graph.graph, opset_of(graph))
    return lambda **options: [
        (rule.name, match.root, match.core, match.slack, dict(match.bindings), match.respellings)
        for rule, matches in find_matches(terms, rule_set, **options).items()
        for match in matches
    ]


def roots(graph, text):
    return [root.name for _, root, *_ in found_in(graph, rules(text))()]


@pytest.fixture
def searches(monkeypatch):
    """The roots at which the search itself ran."""
    searched, original = [], replay.Trace.__init__
    monkeypatch.setattr(
        replay.Trace,
        "__init__",
        lambda self, root, *rest: searched.append(root) or original(self, root, *rest),
    )
    return searched


@pytest.mark.parametrize("name", ["gpt2_eager_ts14", "llama_sdpa_dynamo18", "torch_encoder_dynamo18"])
def test_replayed_searches_find_what_searches_find(name, searches, monkeypatch):
    matches = found_in(ZOO / f"{name}.onnx", analysed(model("y = Relu(x)")).rules)
    searches.clear()
    replayed, count = matches(), len(searches)
    monkeypatch.setattr(find, "_MAX_TRACES", 0)
    assert matches() == replayed
    assert count < len(searches) - count


def layers(count, layer, constants=""):
    body = " ".join(layer.format(n=n, x=f"y{n - 1}" if n else "x") for n in range(count))
    return model(body, outputs=f"float[2,4] y{count - 1}", constants=constants)


def test_more_layers_take_no_more_searches(searches):
    text = "rule r(x) { yield x * Tanh(Softplus(x)) }"
    layer = "a{n} = Softplus({x}) b{n} = Tanh(a{n}) c{n} = Mul({x}, b{n}) y{n} = Softmax(c{n})"
    assert len(roots(layers(50, layer), text)) == 50
    assert len(searches) <= 2


# Three layers that look alike up to one detail of the last, so that a replay there would be wrong.
ALIKE = "p = Softmax(x) q = Softmax(z) r = Softmax(p) s = Softmax(q) t = Softmax(r)"
VECTORS = (
    "float[4] u = {1,1,1,1}, float[4] v = {1,1,1,1}, float[4] w = {1,1,1,2}, float one = {1}, float two = {2}"
)


@pytest.mark.parametrize(
    ("rule", "first", "second"),
    [
        ("(x) { yield Max(Tanh(x), x) }", "a = Tanh(r) m = Max(a, r)", "b = Tanh(s) n = Max(b, t)"),
        ("(x) { yield Tanh(x) + 1 }", "a = Tanh(r) m = Add(a, one)", "b = Tanh(s) n = Add(b, two)"),
        ("(x) { yield Tanh(x) + 1 }", "a = Tanh(r) m = Add(a, u)", "b = Tanh(s) n = Add(b, w)"),
        ("(x) { yield Max(x, [1, 1, 1, 1]) }", "m = Max(r, u)", "n = Max(s, w)"),
        ("(x, c) { yield Min(Max(x, c), c) }", "a = Max(r, u) m = Min(a, v)", "b = Max(s, u) n = Min(b, w)"),
        ("(x) { yield Elu(x, alpha=2) }", "m = Elu<alpha=2.0>(r)", "n = Elu<alpha=3.0>(s)"),
        ("(x, c: weight) { yield Max(x, c) where c < 2 }", "m = Max(r, u)", "n = Max(s, w)"),
        (
            "(x, rest) { yield Elu(Elu(x, ...rest), ...rest) }",
            "a = Elu(r) m = Elu(a)",
            "b = Elu<alpha=3.0>(s) n = Elu(b)",
        ),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_layer_that_differs_in_one_detail_is_searched_anew(rule, first, second, order):
    body = " ".join([ALIKE, *[first, second][::order], "y = Sum(m, n, t)"])
    assert roots(model(body, constants=VECTORS), f"rule r{rule}") == ["m"]


@pytest.mark.parametrize(("guard", "expected"), [("[_, _]", "ab"), ("[_, 4]", "a"), ("[N, N]", "b")])
def test_layers_of_different_widths_share_a_search_unless_a_guard_asks(guard, expected, searches):
    body = "p = Exp(x) a = Relu(p) q = Exp(z) b = Relu(q) y = MatMul(b, a)"
    graph = model(body, "float[2,4] x, float[2,2] z")
    assert roots(graph, f"rule r(x: {guard}) {{ yield Relu(x) }}") == list(expected)
    assert len(searches) == (1 if guard == "[_, _]" else 2)


def test_a_gather_that_is_a_view_is_not_taken_for_one_that_is_not():
    body = "a = Gather(x, i) m = Cos(a) b = Gather(z, first) n = Cos(b) y = Max(m, n)"
    graph = model(body, "float[2,4] x, float[2,4] z, int64 i", "float[4] y", "int64 first = {0}")
    assert groups(graph, "rule r(x) { yield Cos(x then Layout*) }") == [("r", "b n"), ("r", "m")]


def test_a_replayed_match_can_bind_a_node_that_normalization_dropped():
    layer = "s{n} = ReduceMax({x}, last) e{n} = Expand(s{n}, sizes) y{n} = Max({x}, e{n})"
    graph = layers(4, layer, "int64[1] last = {-1}, int64[2] sizes = {2,4}")
    text = "rule r(x, s) { wide: [_, 4] = Expand(s, _) yield Max(x, wide) }"
    assert roots(graph, text) == ["y0", "y1", "y2", "y3"]


def test_a_replayed_match_binds_its_own_weights_even_inside_a_gemm():
    weights = ", ".join(f"float[4,4] w{n} = {{{', '.join([str(n)] + ['1'] * 15)}}}" for n in range(4))
    graph = layers(4, "a{n} = Gemm<transB=1>({x}, w{n}) y{n} = Relu(a{n})", weights)
    matches = found_in(graph, rules("rule r(x, w: weight) { yield Relu(x @ w) }"))()
    bound = [value for *_, bindings, _ in matches for slot, value in bindings.items() if slot.name == "w"]
    assert [virtual_term(value).inputs[0].name for value in bound] == ["w0", "w1", "w2", "w3"]


def test_callers_share_the_body_of_a_call_and_keep_their_own_arguments():
    text = """
        rule plain(x) { yield layer_norm(x, ...) }
        rule after_relu(x) { yield layer_norm(Relu(x), ...) }
        rule after_tanh(x) { yield layer_norm(Tanh(x), ...) | Cos(x) }"""
    variance = "m = ReduceMean(a, last) c = Sub(a, m) q = Mul(c, c) v = ReduceMean(q, last)"
    graph = model(f"a = Tanh(x) {variance} s = Sqrt(v) y = Div(c, s)", constants="int64[1] last = {-1}")
    assert analysed(graph, text).counts == {"plain": 1, "after_relu": 0, "after_tanh": 1}
    entries = compile_rules(tuple(rules(text)), frozenset(OPS)).entries
    bodies = [
        next(e.seed._body for e in entries if e.rule.name == name)
        for name in ("plain", "after_relu", "after_tanh")
    ]
    assert bodies[0] is bodies[1] is bodies[2]


def test_the_condition_of_a_call_costs_nothing_where_the_call_is_not_taken(monkeypatch):
    text = "def leaky(x, a) { yield Elu(x, alpha=a) where a > 1 } rule r(x) { yield Relu(x) | leaky(x, _) }"
    tested, original = [], completion.unmet
    monkeypatch.setattr(completion, "unmet", lambda *given: tested.append(given) or original(*given))
    assert roots(model("a = Relu(x) b = Elu<alpha=2.0>(a) c = Elu(b) y = Relu(c)"), text) == ["a", "b", "y"]
    assert len(tested) == 2


def test_only_the_spellings_that_a_first_graph_can_hold_are_compiled_and_later_graphs_lose_nothing():
    both = tuple(rules("rule one_of_two(x) { yield Cos(Relu(x)) | Sin(Relu(x) | Exp(x)) }"))
    assert len(found_in(model("a = Relu(x) y = Cos(a)"), both)()) == 1
    assert len(compile_rules(both, frozenset(["Cos"])).entries) == 1
    assert len(found_in(model("a = Exp(x) y = Sin(a)"), both)()) == 1


def test_an_unknown_rank_fits_no_shape():
    graph = model("a = custom.Anything(x) y = Relu(a)")
    assert roots(graph, "rule r(x: [..., D]) { yield Relu(x) }") == []


def test_rules_can_be_matched_at_given_nodes_only():
    matches = found_in(
        layers(3, "a{n} = Relu({x}) y{n} = Tanh(a{n})"), rules("rule r(x) { yield Tanh(Relu(x)) }")
    )
    last = matches()[-1]
    assert matches(at=[last[1].producer()]) == [last]


THENS = "rule r(x) { yield Tanh(x) then Elementwise* then (Elementwise | Reshaping)* then Softmax }"


def test_a_last_step_that_never_comes_is_not_sought_by_every_way():
    assert groups(layers(400, "y{n} = Tanh({x})"), THENS) == []


def test_growth_past_the_limit_is_refused_with_the_rule_s_name():
    graph = layers(400, "y{n} = Tanh({x})")
    graph.graph.node.extend(model("a = Softmax(y399) b = Exp(y399) y = Add(a, b)").graph.node)
    graph.graph.output[0].name = "y"
    with pytest.raises(InputError, match="rule 'r' takes over the limit of steps"):
        analysed(graph, THENS)
