"""Rules that are wrong only at an edge fail, and sound rules that are hard to reach pass."""

import re
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from matcher import RuleText, fuzz
from matcher.fuzz.findings.record import record_of
from matcher.fuzz.findings.text import explanation
from matcher.fuzz.graphs.canary import crashes
from matcher.fuzz.graphs.execute import CannotRunError
from matcher.fuzz.properties.side import Side

HERE = Path(__file__).parent
WRONG, SOUND = (fuzz.load_rules(HERE / f"{name}.fuse") for name in ("edges", "reach"))
QUOTIENT = onnx.parser.parse_model(
    '<ir_version: 10, opset_import: ["": 18]> g (int32[1] a, int32[1] b) => (int32[1] y) { y = Div(a, b) }'
)
TRAP = {"a": np.int32([-(2**31)]), "b": np.int32([-1])}


@pytest.mark.parametrize("rule", WRONG, ids=lambda rule: rule.name)
def test_a_rule_that_is_wrong_at_an_edge_fails(rule):
    assert "differs" in fuzz.fuzz_rule(rule, examples=20, shrink=False).violation.headline


@pytest.mark.parametrize("rule", SOUND, ids=lambda rule: rule.name)
def test_a_sound_rule_is_reached_and_passes(rule):
    checked = fuzz.assert_sound(rule, examples=4).checked
    assert checked["compared"] or checked["edge cases run"]


def test_an_example_is_a_seed_where_the_rule_gives_no_instance(monkeypatch):
    monkeypatch.setattr("matcher.fuzz.search._ENOUGH_TO_TELL", 2)
    monkeypatch.setattr("matcher.fuzz.instances.scheduler._FIRST_STEPS", 1)
    text = "rule r(x: float32) { yield Relu(x) where size(x) * size(x) %% 1009 == 289 rewrite Abs(x) %s }"
    without, seeded = (
        fuzz.fuzz_rule(*fuzz.load_rules(RuleText(text % example)), examples=2, shrink=False)
        for example in ("", "match Relu(x) with (x: [2, 513])")
    )
    assert seeded.status == "failed" and seeded.violation.trial.feeds["x"].size in (17, 992, 1026)
    assert without.status != "passed"


def test_a_rule_that_fails_only_on_nan_is_told_what_to_assume():
    text = "rule r(a: float32, b) %s { yield Not(Less(a, b)) rewrite GreaterOrEqual(a, b) }"
    with pytest.raises(AssertionError, match=r"(?s)nan.*write 'assumes finite'"):
        fuzz.assert_sound(*fuzz.load_rules(RuleText(text % "")), examples=2)
    assert fuzz.assert_sound(*fuzz.load_rules(RuleText(text % "assumes finite")), examples=2).checked["swept"]


@pytest.mark.parametrize("guards", ["x: float16, w: const []", "x: float16, w: weight [_, _]"])
def test_constants_whose_product_underflows_would_be_caught_if_the_engine_folded_them(guards, monkeypatch):
    times = "*" if "const" in guards else "@"
    text = (
        f"rule r({guards}, s: const []) {{ yield x {times} w * s where 0 < s < 1 rewrite x {times} (w * s) }}"
    )
    monkeypatch.setattr("matcher.rewrite.constants._check_digits", lambda exact: None)
    assert fuzz.fuzz_rule(*fuzz.load_rules(RuleText(text)), examples=10, shrink=False).status == "failed"


def test_a_fold_that_loses_only_some_weights_of_each_channel_would_be_caught(monkeypatch):
    def keeps_the_largest(exact):
        if np.abs(exact).max() < 1e-5:
            raise ArithmeticError

    text = "rule r(x: float16, w: weight [4, 4], s: const []) { yield x @ w * s where 0 < s < 1 %s }"
    (rule,) = fuzz.load_rules(RuleText(text % "rewrite x @ (w * s)"))
    monkeypatch.setattr("matcher.rewrite.constants._check_digits", keeps_the_largest)
    violation = fuzz.fuzz_rule(rule, examples=20, shrink=False).violation
    assert "differs" in violation.headline


def test_a_pass_says_for_which_constants_the_rewrite_was_withheld():
    text = "rule r(x: float16, a: const, b: const) { yield x / a / b  rewrite x / (a * b) }"
    record = record_of(fuzz.assert_sound(*fuzz.load_rules(RuleText(text)), examples=10))
    assert re.search(r"withheld in \d+ cases?: Mul .* too small for float16", explanation(record))


def test_a_division_that_would_end_the_process_is_not_run():
    with pytest.raises(CannotRunError, match="the lowest one by -1"):
        Side(QUOTIENT).run(TRAP)


def test_the_canary_outlives_a_model_that_ends_it():
    crashes(QUOTIENT.SerializeToString(), TRAP)  # on x86, at least
    assert not crashes(QUOTIENT.SerializeToString(), TRAP | {"b": np.int32([2])})
