"""Test rules on graphs that are generated from their own text (docs/fuzzing.md)."""

from collections.abc import Collection
from pathlib import Path

from matcher.engine.rulebook import load_rules
from matcher.fuzz.findings.record import record_of
from matcher.fuzz.findings.text import explanation
from matcher.fuzz.properties.examine import check
from matcher.fuzz.search import DEFAULT_EXAMPLES, Outcome, cases, fuzz_rule
from patterns import Rule
from patterns.loader import PathLike

__all__ = ["Outcome", "assert_sound", "cases", "check", "fuzz_rule", "load_rules"]


def assert_sound(
    rule: Rule,
    examples: int = DEFAULT_EXAMPLES,
    seed: int = 0,
    save: PathLike | None = None,
    *,
    opset: int | None = None,
    trust: Collection[str] = (),
) -> Outcome:
    """For test suites: raises AssertionError with the shrunk case, and saves that in the folder `save`."""
    __tracebackhide__ = True
    outcome = fuzz_rule(rule, examples, seed, opset=opset, trust=trust)
    if not outcome.passed:
        folder = None if save is None else Path(save)
        raise AssertionError(explanation(record_of(outcome, folder, [rule.head.file])))
    return outcome
