"""The fuzzer passes sound rules, and fails unsound ones with a small case."""

from pathlib import Path

import hypothesis
import pytest

from matcher import fuzz
from matcher.fuzz.findings.record import record_of
from matcher.fuzz.findings.text import explanation
from tests.support import ROOT

HERE = Path(__file__).parent
SHIPPED = [
    *fuzz.load_rules(None),
    *fuzz.load_rules([ROOT / f"rules/policies/{name}.fuse" for name in ("chain", "region", "standard_ops")]),
]
SOUND = [*fuzz.load_rules(HERE / "sound.fuse"), *fuzz.load_rules(HERE / "design.fuse")]
NAMED = {rule.name: rule for rule in (*SOUND, *fuzz.load_rules(HERE / "unsound.fuse"))}


@pytest.mark.parametrize(
    "rule", [*SHIPPED, *SOUND], ids=lambda rule: f"{Path(rule.head.file).stem}.{rule.name}"
)
def test_a_sound_rule_passes(rule):
    assert fuzz.assert_sound(rule, examples=6, trust=["com.example"]).checked["instances"] >= 6


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("wrong_constant", "the spellings joined by '~' differ"),
        ("only_negative", "the spellings joined by '~' differ"),
        ("only_undefined", "the other nan"),
        ("only_large", "1000"),
        ("only_tiny", "differ"),
        ("only_broadcast", "differ"),
        ("nearly_gelu", "the spellings joined by '~' differ"),
        ("wrong_op", "the emitted op differs from the original"),
        ("forgotten_epsilon", "the emitted op differs from the original"),
        ("forgotten_guard", "the emitted op"),
        ("never_emitted", "its op was never emitted"),
        ("never_comparable", "could never be computed on the same operands"),
        ("impossible", "no instance could be made: MatMul cannot take float32 [2, 3] and float32 [4, 5]"),
        ("removed", "normalization removes Dropout before rules are matched"),
        ("folded", "no instance could be made: Add reads only constants"),
    ],
)
def test_an_unsound_rule_fails_and_says_why(name, message):
    outcome = fuzz.fuzz_rule(NAMED[name], examples=40, shrink=False)
    assert not outcome.passed
    assert message in explanation(record_of(outcome))


@pytest.mark.parametrize("seed", range(3))
def test_a_failure_shrinks_to_one_element(seed):
    trial = fuzz.fuzz_rule(NAMED["wrong_constant"], seed=seed).violation.trial
    assert trial.formula.splitlines()[0] == "yield x * Sigmoid(x) ~ x * Sigmoid(1.702 * x)"
    assert trial.feeds["x"].size == 1


def test_a_seed_repeats_its_run_and_another_does_not():
    first, again, *others = (
        fuzz.fuzz_rule(NAMED["wrong_constant"], seed=seed, shrink=False).violation.trial.model
        for seed in (1, 1, 2, 3, 4)
    )
    assert first == again and any(other != first for other in others)


def test_results_are_compared_on_the_native_kernel():
    checked = fuzz.assert_sound(NAMED["swish"], examples=30).checked
    assert min(checked["native"], checked["claims"], checked["near misses"]) >= 20


def test_an_emitted_op_is_run_only_if_onnxruntime_has_it():
    assert fuzz.assert_sound(NAMED["fast_gelu"], examples=25).checked["emitted"] >= 15
    unknown = fuzz.assert_sound(NAMED["own_back_end"], examples=25, trust=["com.example"]).checked
    assert (unknown["instances"], unknown["emitted"]) == (25, 0)


def test_the_pytest_entry_point_raises_with_the_case_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)unsound.fuse:\d+:6: rule 'only_negative'.*x: float32"):
        fuzz.assert_sound(NAMED["only_negative"])
    assert not list(tmp_path.iterdir())


def test_a_crash_in_the_engine_is_a_finding(monkeypatch):
    monkeypatch.setattr("matcher.fuzz.properties.examine.fuse_groups", lambda analysis: 1 / 0)
    assert "ZeroDivisionError" in explanation(record_of(fuzz.fuzz_rule(NAMED["swish"], shrink=False)))


def test_a_spelling_that_the_engine_forgets_is_found(monkeypatch):
    monkeypatch.setattr("matcher.engine.search.terms._DERIVED", {})  # Pow(x, 0.5) is no longer a Sqrt
    assert "an instance does not match" in explanation(
        record_of(fuzz.fuzz_rule(NAMED["l2_normalize"], shrink=False))
    )


def test_the_strategy_serves_a_test_of_ones_own():
    seen = []

    @hypothesis.settings(max_examples=5, database=None, deadline=None, derandomize=True)
    @hypothesis.given(fuzz.cases(NAMED["swish"]))
    def holds(trials):
        seen.extend(fuzz.check(NAMED["swish"], trial)["instances"] for trial in trials)

    holds()
    assert sum(seen) == 5
