"""Rules that are wrong at only a few inputs or settings fail, and sound rewrites of every form pass."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

from benchmarks.mutants import KINDS, alone, mutants
from benchmarks.mutation import Subject
from matcher import fuzz
from matcher.fuzz.findings.record import record_of
from matcher.fuzz.findings.text import explanation
from matcher.fuzz.graphs.formula import DiscardError
from matcher.fuzz.instances.cases import Kind, Trial, draw_trials
from matcher.ops.sampling.choices import Choices
from tests.support import ROOT

HERE = Path(__file__).parent
SLIPPERY = fuzz.load_rules(ROOT / "tests/data/rewrites/unsound.fuse")
WRONG = fuzz.load_rules(HERE / "wrong_kinds.fuse")
SOUND = {rule.name: rule for rule in fuzz.load_rules(HERE / "rewrites.fuse")}
UNTESTABLE = {
    "never_a_number": "no result is a number",
    "one_spelling_never_fits": "could never be computed on the same operands",
    "never_true": "never holds",
    "no_kernel": "no result could be compared",
    "misspelt_op": "onnxruntime has no op com.microsoft.QuickGleu",
    "unknown_domain": "give --trust nobody",
    "unknown_spelling": "onnxruntime has no op nobody.Swish",
}


def named(rule):
    return rule.name


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", SLIPPERY, ids=named)
def test_a_rule_that_is_wrong_at_one_point_fails_within_a_few_cases_of_any_seed(rule, seed):
    assert "differ" in fuzz.fuzz_rule(rule, examples=6, seed=seed, shrink=False).violation.headline


@pytest.mark.parametrize("rule", WRONG, ids=named)
def test_a_wrong_rule_of_each_kind_fails_for_its_reason(rule, monkeypatch):
    monkeypatch.setattr("matcher.fuzz.search._ENOUGH_TO_TELL", 6)
    outcome = fuzz.fuzz_rule(rule, examples=1 if rule.name in UNTESTABLE else 100, shrink=False)
    assert outcome.status == ("not tested" if rule.name in UNTESTABLE else "failed")
    assert UNTESTABLE.get(rule.name, "differ") in explanation(record_of(outcome)).splitlines()[0]


def test_two_seeds_share_the_cases_of_the_survey(monkeypatch):
    def models(seed):
        seen = []
        monkeypatch.setattr(
            "matcher.fuzz.search.examine", lambda *pair: seen.append(pair[1]) or examine(*pair)
        )
        fuzz.assert_sound(SOUND["upper_bound"], examples=6, seed=seed)
        return {trial.model.SerializeToString() for trial in seen if trial.kind == Kind.instance}

    examine = fuzz.search.examine
    assert len(models(1) & models(2)) == 4


@pytest.mark.parametrize("rule", SOUND.values(), ids=named)
def test_a_sound_rewrite_passes_and_is_compared(rule):
    assert fuzz.assert_sound(rule, examples=4).checked["compared"]


def test_cases_lie_on_both_sides_of_a_condition():
    checked = fuzz.assert_sound(SOUND["two_leaks"], examples=20).checked
    assert checked["conditions false"] >= 2 and checked["rewritten"] >= 10


@pytest.mark.parametrize("opset", [9, 12, 19])
def test_every_model_has_the_opset_that_is_asked_for(opset):
    trials = []
    for seed in range(6):
        with suppress(DiscardError):
            trials += draw_trials(SOUND["scale_into_conv"], Choices.seeded(seed), opset)
    assert {trial.model.opset_import[0].version for trial in trials} == {opset}
    assert fuzz.assert_sound(SOUND["two_leaks"], examples=2, opset=opset).checked["rewritten"]


def test_a_near_miss_that_is_an_invalid_model_raises_no_alarm():
    text = """<ir_version: 10, opset_import: ["": 18]> g (float[2, 3] x) => (float[2, 3] y)
        <float[2] high = {1, 2}> { low = Relu(x) y = Min(low, high) }"""
    trial = Trial(Kind.near_miss, onnx.parser.parse_model(text), {"x": np.ones((2, 3), "f")})
    assert not fuzz.check(SOUND["upper_bound"], trial)["near misses run"]
    assert not fuzz.check(SOUND["upper_bound"], replace(trial, kind=Kind.instance))


def test_the_mutation_benchmark_tells_unsound_mutants_from_sound_ones(tmp_path):
    subject = Subject(SOUND["two_leaks"], tmp_path)
    assert subject.text == alone("two_leaks", (HERE / "rewrites.fuse").read_text())
    assert {mutant.kind for mutant in mutants(subject.text.replace("a * b", "1 * a * b"))} == set(KINDS)
    assert subject.is_unsound(subject.loaded(subject.text.replace("a * b", "a / b")))
    assert not subject.is_unsound(subject.loaded(subject.text.replace("a > 0", "a > 1")))
