"""Let hypothesis draw the cases of a rule, and shrink one that fails."""

import random
import unittest
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase

from matcher.fuzz.cases import Trial, draw_trials
from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import MisfitError
from matcher.fuzz.properties import ViolationError, check
from patterns import Rule
from patterns import pattern as p

DEFAULT_EXAMPLES = 100
_MAX_SHRINKS = 400  # cases tried after the first failure: a count, so that a seed gives one result
_MAX_MISFITS = 300  # before the first instance
_MAX_MISFITS_A_CASE = 20
_ENOUGH_TO_TELL = 20  # instances, among which some must reach a `~` or an `emit`
_CASE_BYTES = 8192


@dataclass
class Outcome:
    """`checked` counts instances, claims, near misses, and results compared, native or emitted."""

    rule: Rule
    cases: int = 0
    checked: Counter[str] = field(default_factory=Counter)
    violation: ViolationError | None = None
    untested: str = ""  # why a rule without a violation fails all the same

    @property
    def passed(self) -> bool:
        return self.violation is None and not self.untested


class _EnoughError(BaseException):
    """Not an Exception, which hypothesis would take for one more failure."""


@cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def cases(
    rule: Rule, on_misfit: Callable[[str], None] = lambda reason: None
) -> st.SearchStrategy[list[Trial]]:
    """The hypothesis strategy for a rule. Give each trial of a case to `check`."""

    @st.composite
    def case(draw: st.DrawFn) -> list[Trial]:
        try:
            return draw_trials(rule, Dice(lambda count: draw(_below(count))))
        except MisfitError as fault:
            on_misfit(str(fault))
            hypothesis.reject()

    return case()


@contextmanager
def _no_files_left() -> Iterator[None]:
    """Hypothesis would keep a cache in the working directory."""
    before: Any = configuration.storage_directory(intent_to_write=False)
    with TemporaryDirectory(prefix="fusematch-") as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(getattr(before, "path", before))  # a Path in older versions


def fuzz_rule(
    rule: Rule,
    examples: int = DEFAULT_EXAMPLES,
    seed: int = 0,
    shrink: bool = True,
    on_case: Callable[[], None] = lambda: None,
) -> Outcome:
    search = _Search(rule, on_case)
    with _no_files_left():
        search.run(examples, seed, shrink)
    outcome = search.outcome
    outcome.untested = "" if outcome.violation else _why_untested(outcome, search.misfits)
    return outcome


class _Search:
    def __init__(self, rule: Rule, on_case: Callable[[], None]) -> None:
        self.outcome, self.misfits = Outcome(rule), Counter[str]()
        self._on_case = on_case
        self._shrinks = 0

    def run(self, examples: int, seed: int, shrink: bool) -> None:
        """Random bytes drive the strategy. Hypothesis's own search spends most cases on close variants."""
        outcome = self.outcome

        @hypothesis.settings(
            hypothesis.settings.get_profile("default"),
            database=InMemoryExampleDatabase(),
            deadline=None,
            derandomize=False,
            phases=[hypothesis.Phase.reuse, hypothesis.Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        @hypothesis.seed(seed)
        @hypothesis.given(cases(outcome.rule, lambda reason: self.misfits.update([reason])), st.data())
        def holds(trials: list[Trial], data: st.DataObject) -> None:
            if outcome.violation:
                data.draw(st.booleans())  # a stored failure that replays exactly is taken as shrunk already
                self._shrink(trials, outcome.violation)
            else:
                self._try(trials)

        source = random.Random(f"{seed} {outcome.rule.name}")
        try:
            for attempt in range(_MAX_MISFITS + _MAX_MISFITS_A_CASE * examples):
                if outcome.cases == examples or (attempt == _MAX_MISFITS and not outcome.cases):
                    break
                holds.hypothesis.fuzz_one_input(source.randbytes(_CASE_BYTES))  # type: ignore[attr-defined]
        except ViolationError:
            with suppress(ViolationError, _EnoughError, hypothesis.errors.Flaky, unittest.SkipTest):
                if shrink:
                    holds()

    def _try(self, trials: list[Trial]) -> None:
        self.outcome.cases += 1
        self._on_case()
        try:
            for trial in trials:
                self.outcome.checked += check(self.outcome.rule, trial)
        except ViolationError as violation:
            self.outcome.violation = violation
            raise

    def _shrink(self, trials: list[Trial], smallest: ViolationError) -> None:
        self._shrinks += 1
        if self._shrinks > _MAX_SHRINKS:
            raise _EnoughError
        try:
            for trial in trials:
                if trial.kind == smallest.trial.kind:
                    check(self.outcome.rule, trial)
        except ViolationError as violation:
            self.outcome.violation = min(violation, smallest, key=_size)
            raise


def _why_untested(outcome: Outcome, misfits: Counter[str]) -> str:
    checked = outcome.checked
    if not checked["instances"]:
        return ": ".join(["no instance could be made", *(reason for reason, _ in misfits.most_common(1))])
    if checked["instances"] < _ENOUGH_TO_TELL:
        return ""
    if not checked["claims"] and _always_claims(outcome.rule.pattern):
        return "the spellings joined by '~' could never be computed on the same operands"
    if outcome.rule.emit and not checked["replaced"]:
        return "its op was never emitted; `match explain` on a model says why"
    return ""


def _size(violation: ViolationError) -> tuple[int, int]:
    trial = violation.trial
    return len(trial.model.graph.node), sum(array.size for array in trial.feeds.values())


def _always_claims(pattern: p.Pattern) -> bool:
    """Whether every instance passes through a `~`."""
    if isinstance(pattern, p.Choice):
        return pattern.same or all(map(_always_claims, pattern.options))
    return not isinstance(pattern, p.Optional) and any(map(_always_claims, p.children(pattern)))
