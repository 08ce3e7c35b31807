"""No text crashes or hangs the language. The fixed cases are what longer runs have found."""

import random

import pytest

from matcher.engine.rulebook import VOCABULARY
from patterns import RuleError
from patterns.loader import load_texts
from patterns.parser import parse
from tests.graphs import analysed, model, rules
from tests.workbench.texts import derived_tokens, mutated, sample_tokens, scattered


def lines(template, count):
    return "".join(template.format(n=n, next=n + 1) + "\n" for n in range(count))


@pytest.mark.parametrize(
    ("make", "count"),
    [
        (lambda chance: scattered(chance, derived_tokens(chance)), 300),
        (lambda chance: mutated(chance, sample_tokens(chance)), 100),
    ],
    ids=["derived", "mutated"],
)
def test_any_text_gives_rules_or_faults_that_point_into_it(make, count):
    chance, faults = random.Random(0), []
    for text in (make(chance) for _ in range(count)):
        found = load_texts((("a.fuse", text),), (), VOCABULARY).faults
        assert all(0 <= fault.span.start <= fault.span.end <= len(text) for fault in found), text
        faults += map(str, found)
    syntax_errors = sum("syntax error" in fault for fault in faults)
    assert 0 < syntax_errors < len(faults) / 2, "the texts should reach the later stages too"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("yield ai.onnx.Pow(x)", "Pow takes 2 inputs"),
        ("yield ai.onnx.Rellu(x)", "did you mean 'Relu'"),
        ("yield " + "(" * 1_000_000, "nested more than 192"),
        ("yield x" + " + x" * 200, "each operator of a long sum"),
        ("a0 = Relu(x)\n" + lines("a{next} = a{n} | a{n}", 40) + "yield a40", "over 50000 parts"),
        ("a0 = [1]\n" + lines("a{next} = [a{n}, a{n}]", 40) + "yield x * a40", "over 50000 parts"),
        ("a0 = D\n" + lines("a{next} = a{n} + a{n}", 40) + "yield x / a40", "over 50000 parts"),
        ("a0 = [1]\n" + lines("a{next} = [a{n}]", 200) + "yield x * a200", "nested over 192"),
        ("a0 = D\n" + lines("a{next} = a{n} + 1", 200) + "yield x / a200", "nested over 192"),
    ],
    ids=["arity", "op", "brackets", "sum", "choices", "lists", "dimensions", "deep list", "deep dimension"],
)
def test_a_rule_that_would_crash_or_hang_the_engine_is_refused(body, message):
    with pytest.raises(RuleError, match=message):
        rules(f"rule a(x: [..., D]) {{ {body} }}")


def test_brackets_in_comments_and_strings_are_no_nesting():
    brackets = "(" * 200
    assert parse(f"# {brackets}\ndef a(x) = b.C(x, d='{brackets}')", "a.fuse")[1] == ()


def test_an_as_written_rule_cannot_emit():
    with pytest.raises(RuleError, match="cannot emit"):
        rules("rule a(x) as written { yield Relu(x) emit Abs(x) }")


def test_classes_may_be_built_from_each_other_without_bound():
    classes = "class C0 = Relu\n" + lines("class C{next} = C{n} | C{n}", 1100)
    [rule] = rules(classes + "rule a(x) { yield Exp(x) then C1100 }")
    assert rule.pattern.ops == {"Relu"}


def test_an_attribute_that_cannot_hold_its_value_stops_the_emit():
    analysis = analysed(model("y = Relu(x)"), "rule a(x) { yield Relu(x) emit Softmax(x, axis=inf) }")
    assert [loss.reason for loss in analysis.losses] == [
        "its op is not emitted: the attribute 'axis' cannot hold inf"
    ]
