"""Let hypothesis draw the cases of a rule, and shrink one that fails."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from tempfile import TemporaryDirectory

import hypothesis
from hypothesis import configuration
from hypothesis import strategies as st

from matcher.fuzz.cases import Trial, draw_trials
from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import MisfitError
from matcher.fuzz.properties import ViolationError, check
from patterns import Rule
from patterns import pattern as p

DEFAULT_EXAMPLES = 100
_MAX_SHRINKS = 600  # cases tried after the first failure: a count, so that a seed gives one result
_MAX_MISFITS = 300  # before the first instance


@dataclass
class Outcome:
    """`checked` counts instances, claims, near misses, and results compared, native or emitted."""

    rule: Rule
    cases: int = 0
    checked: Counter[str] = field(default_factory=Counter)
    seconds: float = 0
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
    before = configuration.storage_directory(intent_to_write=False)
    with TemporaryDirectory(prefix="fusematch-") as folder:
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(getattr(before, "path", before))


def fuzz_rule(
    rule: Rule, examples: int = DEFAULT_EXAMPLES, seed: int = 0, on_case: Callable[[], None] = lambda: None
) -> Outcome:
    outcome, misfits, started = Outcome(rule), Counter[str](), time.perf_counter()
    shrinks = 0

    def on_misfit(reason: str) -> None:
        misfits[reason] += 1
        if not outcome.cases and misfits.total() >= _MAX_MISFITS:
            raise _EnoughError

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(cases(rule, on_misfit))
    def holds(trials: list[Trial]) -> None:
        nonlocal shrinks
        first = outcome.violation
        if first is None:
            outcome.cases += 1
            on_case()
        elif (shrinks := shrinks + 1) > _MAX_SHRINKS:
            raise _EnoughError
        for trial in trials:
            try:
                if first is None:
                    outcome.checked += check(rule, trial)
                elif trial.kind == first.trial.kind:
                    check(rule, trial)
            except ViolationError as violation:
                outcome.violation = min(violation, first or violation, key=_size)
                raise

    expected = (ViolationError, _EnoughError, hypothesis.errors.Unsatisfiable, hypothesis.errors.Flaky)
    with _no_files_left(), warnings.catch_warnings(), suppress(*expected):
        warnings.simplefilter("ignore", hypothesis.errors.HypothesisWarning)
        holds()
    outcome.seconds = time.perf_counter() - started
    if not outcome.cases:
        reasons = [reason for reason, _ in misfits.most_common(1)]
        outcome.untested = ": ".join(["no instance could be made", *reasons])
    elif not (outcome.violation or outcome.checked["instances"]):
        outcome.untested = "no valid instance could be made"
    elif not (outcome.violation or outcome.checked["claims"]) and _always_claims(rule.pattern):
        outcome.untested = "the spellings joined by '~' could never be computed on the same operands"
    return outcome


def _size(violation: ViolationError) -> tuple[int, int]:
    trial = violation.trial
    return len(trial.model.graph.node), sum(array.size for array in trial.feeds.values())


def _always_claims(pattern: p.Pattern) -> bool:
    """Whether every instance passes through a `~`."""
    if isinstance(pattern, p.Choice):
        return pattern.same or all(map(_always_claims, pattern.options))
    return not isinstance(pattern, p.Optional) and any(map(_always_claims, p.children(pattern)))
