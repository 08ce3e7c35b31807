"""One line a case: a rule, a graph that ends in y, and what the explanation must say."""

import pytest

from matcher.report.explain import explanation
from tests.graphs import analysed, model
from tests.support import ROOT

NUMBERS = "float two = {2}, float minus = {-3}, float[4,4] w = {1,0,0,0, 0,1,0,0, 0,0,1,0, 0,0,0,2}"

CASES = [
    ("(x) { yield Tanh(Exp(x)) }", "a = Relu(x) y = Tanh(a)", "expected Exp, found the result of Relu"),
    (
        "(x) { yield Tanh(x * 3) }",
        "a = Mul(x, two) y = Tanh(a)",
        "expected the constant 3, found the constant 2",
    ),
    ("(x) { yield Tanh(x + 3) }", "a = Relu(x) y = Tanh(a)", "expected a sum"),
    ("(x) { yield Tanh(x * 3) }", "a = Relu(x) y = Tanh(a)", "expected an elementwise product"),
    ("(x) { yield Tanh(x ** 3) }", "a = Pow(x, minus) y = Tanh(a)", "expected 3, found the constant -3"),
    ("(x) { yield Max(Tanh(x), x) }", "a = Tanh(x) y = Max(a, z)", "expected the same x as elsewhere"),
    ("(x) { yield Elu(x) }", "y = Elu<alpha=2.0>(x)", "expected the default alpha"),
    ("(x) { yield Elu(x, alpha=3) }", "y = Elu<alpha=2.0>(x)", "expected alpha=3, found alpha=2"),
    ("(x: [_, D]) { yield Tanh(x) / D }", "a = Tanh(x) y = Div(a, two)", "expected D = 4"),
    ("(x) { yield Cos(Exp(x) then Relu) }", "a = Exp(x) y = Cos(a)", "expected one of Relu"),
    (
        "(x, rest) { yield Elu(Elu(x, ...rest), ...rest) }",
        "a = Elu(x) y = Elu<alpha=2.0>(a)",
        "expected the same ...rest as elsewhere, found alpha=2",
    ),
    (
        "(x, c: const) { yield Relu(x) * c where c > 0 }",
        "a = Relu(x) y = Mul(a, minus)",
        "c > 0', found that it does not hold: c is the constant -3",
    ),
    (
        "(x, c) { yield Max(Relu(x), c) where c > 0 }",
        "a = Relu(x) y = Max(a, z)",
        "found that it is not proven",
    ),
    (
        "(x) { yield Tanh(x) where x is not Relu(_) }",
        "a = Relu(x) y = Tanh(a)",
        "is not Relu(_)', found that it does not",
    ),
    (
        "(x) { yield Relu(x), Exp(x) }",
        "a = Relu(x) b = Exp(z) y = Max(a, b)",
        "expected a further root, Exp(x)",
    ),
    (
        "(x) { yield Relu(Relu(x)) rewrite Relu(x) }",
        "a = Relu(x) y = Relu(a)",
        "r: applied 1 time.\n\nrewritten at Relu 'y' (order 1)\n  it replaced Relu 'a' (order 0), Relu 'y'",
    ),
    (
        "(x) { yield Relu(x) rewrite Transpose(x) }",
        "y = Relu(x)",
        "refused at Relu 'y' (order 0)\n  it matches, but it is not rewritten: ",
    ),
]


@pytest.mark.parametrize(("rule", "body", "phrase"), CASES)
def test_the_explanation_names_the_cause(rule, body, phrase):
    analysis = analysed(model(body, constants=NUMBERS), f"rule r{rule}")
    assert phrase in explanation(analysis, analysis.rules[0])


def test_the_search_knows_nothing_of_explanations():
    sources = [path.read_text(encoding="utf-8") for path in ROOT.glob("matcher/engine/search/*.py")]
    assert sources and not [text for text in sources if "engine.explain" in text or "Miss" in text]
