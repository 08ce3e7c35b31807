"""Try the cases of a rule, and say whether they were enough to pass it."""

from __future__ import annotations

import math
import random
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from importlib.util import find_spec
from itertools import cycle, islice
from typing import TYPE_CHECKING

from matcher.fuzz.findings.shrink import shrunk
from matcher.fuzz.graphs.formula import DiscardError, in_order
from matcher.fuzz.graphs.schemas import is_known, newest_opset
from matcher.fuzz.instances.bindings import Request
from matcher.fuzz.instances.cases import Kind, Trial, claim_name, draw_trials, trials_of
from matcher.fuzz.instances.edges import Edges
from matcher.fuzz.instances.instance import example_as_rule, instance_of, is_replaced
from matcher.fuzz.instances.scheduler import Scheduler
from matcher.fuzz.properties.examine import examine
from matcher.fuzz.properties.violation import ViolationError
from matcher.fuzz.values.boundaries import parts_of
from matcher.ops.sampling.choices import Choices, FirstChoices
from matcher.support.errors import InputError
from patterns import Rule
from patterns import pattern as p
from patterns.ops import OLDEST_OPSET

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

DEFAULT_EXAMPLES = 100
_MAX_DISCARDS = 200  # before the first instance
_MAX_DISCARDS_A_CASE = 20
_ALL_PROBES = 3  # the first comparisons get the extreme inputs, whatever the choices say
_LOOKS = 8
_ENOUGH_TO_TELL = 60  # cases, after which a rule that is still untested stays so
# Edge cases get so many units of work for each case. One takes a unit, and more if its model is large.
_UNITS_A_CASE, _NODES_A_UNIT, _ELEMENTS_A_UNIT = 4, 6, 2000


class Status(StrEnum):
    proved = "proved"
    passed = "passed"
    failed = "failed"
    untested = "not tested"


@dataclass
class Outcome:
    """`checked` counts instances, claims, near misses, edge cases, and the results that were compared."""

    rule: Rule
    cases: int = 0
    checked: Counter[str] = field(default_factory=Counter)
    withheld: Counter[str] = field(default_factory=Counter)  # the engine's reasons not to replace a match
    violation: ViolationError | None = None
    untested: str = ""  # what stood in the way
    assumed: list[str] | None = None  # by the proof, if there is one

    @property
    def status(self) -> Status:
        if self.violation or self.untested:
            return Status.failed if self.violation else Status.untested
        return Status.passed if self.assumed is None else Status.proved

    @property
    def passed(self) -> bool:
        return self.status in (Status.passed, Status.proved)


def cases(rule: Rule, opset: int | None = None) -> SearchStrategy[list[Trial]]:
    """The hypothesis strategy for a rule. Give each trial of a case to `check`."""
    import hypothesis
    from hypothesis import strategies as st

    @st.composite
    def case(draw: st.DrawFn) -> list[Trial]:
        try:
            return draw_trials(rule, Choices(lambda count: draw(st.integers(0, count - 1))), opset)
        except DiscardError:
            hypothesis.reject()

    return case()


def fuzz_rule(
    rule: Rule,
    examples: int = DEFAULT_EXAMPLES,
    seed: int = 0,
    shrink: bool = True,
    on_case: Callable[[], None] = lambda: None,
    *,
    opset: int | None = None,
    trust: Collection[str] = (),
) -> Outcome:
    """`trust` names the domains whose ops exist, although onnxruntime lacks them."""
    check_opset(opset)
    foreign = _unknown_ops(rule)
    if doubted := [op for op in foreign if op.domain not in trust]:
        return Outcome(rule, untested=_no_such_op(doubted[0]))
    search = _Search(rule, seed, opset, shrink, comparable=not foreign)
    outcome = search.outcome
    for attempt in range(_MAX_DISCARDS + _MAX_DISCARDS_A_CASE * max(examples, _ENOUGH_TO_TELL)):
        enough = outcome.cases >= (max(examples, _ENOUGH_TO_TELL) if search.why_untested() else examples)
        if enough or outcome.violation or (attempt == _MAX_DISCARDS and not outcome.cases):
            break
        if search.try_a_case() and outcome.cases <= examples:
            on_case()
    if not foreign:
        search.try_examples(examples)
        search.try_edges(_UNITS_A_CASE * examples)
        search.try_to_prove()
    outcome.untested = "" if outcome.violation else search.why_untested()
    return outcome


def check_opset(opset: int | None) -> None:
    if opset is not None and not OLDEST_OPSET <= opset <= newest_opset():
        raise InputError(f"the opset is {opset}, but it must be from {OLDEST_OPSET} to {newest_opset()}")


def _unknown_ops(rule: Rule) -> list[p.Op]:
    parts = parts_of([*rule.roots, *(rule.replacements if is_replaced(rule) else ())])
    return [part for part in parts if isinstance(part, p.Op) and not is_known(part.op, part.domain)]


def _no_such_op(op: p.Op) -> str:
    return (
        f"onnxruntime has no op {op.domain}.{op.op}, so nothing can be compared;"
        f" if your back end has it, give --trust {op.domain}"
    )


class _Search:
    """Two streams of cases take turns. The survey is the same for every seed, and has typical values."""

    def __init__(self, rule: Rule, seed: int, opset: int | None, shrink: bool, comparable: bool) -> None:
        self.outcome = Outcome(rule)
        self._rule, self._opset, self._shrink, self._comparable = rule, opset, shrink, comparable
        survey = Scheduler(rule, random.Random(0), True, opset)
        seeded = Scheduler(rule, random.Random(f"{seed} {rule.name}"), False, opset)
        joins = [part for part in parts_of(rule.roots) if isinstance(part, p.Choice) and part.same]
        self._claims_anything = is_replaced(rule) or bool(joins)
        # A rule that claims nothing tests the engine and the kernels, which odd sizes and values do best.
        self._streams = (seeded, survey, survey) if self._claims_anything else (seeded, seeded, survey)
        self._random = random.Random(0)
        self._edges, self._origins = Edges(self._random), dict[Choices, Scheduler]()
        self._discards, self._obstacles = Counter[str](), Counter[str]()
        self._in_a_row = 0  # discards of the stream whose turn it is
        self._unchecked = {
            claim_name(choice, position): ""
            for choice in joins
            if _lies_in(choice, rule) or any(map(_always_claims, rule.roots))
            for position in range(1, len(choice.options))
        }

    def try_a_case(self) -> bool:
        """False if the choices gave none."""
        outcome = self.outcome
        scheduler = self._streams[
            (outcome.cases + self._in_a_row // _MAX_DISCARDS_A_CASE) % len(self._streams)
        ]
        try:
            choices, trials = self._draw(scheduler)
        except DiscardError as fault:
            self._discards[str(fault)] += 1
            self._in_a_row += 1
            return False
        outcome.cases, self._in_a_row = outcome.cases + 1, 0
        scheduler.record(choices.trace, self._try_all(scheduler, choices, trials))
        if not outcome.violation:
            outcome.cases = outcome.checked["instances"]  # a model that proved to be none is no case
        return True

    def try_examples(self, cases: int) -> None:
        """Each `match` example is an instance to start from: at length, if the rule's text gave none."""
        count = max(cases, _LOOKS) if self.why_untested() else cases // 25
        sources = [example_as_rule(self._rule, example) for example in self._rule.examples if example.matches]
        streams = [Scheduler(source, self._random, True, self._opset, is_example=True) for source in sources]
        for scheduler in islice(cycle(streams), 0 if self.outcome.violation else count):
            with suppress(DiscardError):
                choices = scheduler.choices(scheduler.next_trace())
                scheduler.record(choices.trace, self._try_all(scheduler, choices, scheduler.trials(choices)))
            if self.outcome.violation:
                return

    def try_edges(self, units: int) -> None:
        """Only a rule that claims something can be wrong at an edge."""
        left: float = units * self._claims_anything
        while left > 0 and not self.outcome.violation and (found := self._edges.next()):
            base, key, option = found
            scheduler, trials = self._origins[base], []
            choices = scheduler.choices({**base.trace, key: option})
            choices.retries = 1
            with suppress(DiscardError):
                trials = scheduler.trials(choices)
            told = choices.trace.get(key) and self._try_all(scheduler, choices, trials)
            left -= 1 + sum(map(_work, trials)) if told else 1 / 2

    def try_to_prove(self) -> None:
        if self.outcome.violation or not self._claims_anything or not find_spec("z3"):
            return
        from matcher.fuzz.properties.proof import prove

        proof = prove(self._rule)
        for dtype, witness in proof.witnesses:
            try:
                choices = FirstChoices([2])
                instance = instance_of(
                    self._rule, choices, Request(dtype, (2,)), self._opset, witness=witness
                )
                for trial in trials_of(self._rule, instance, choices, self._opset, plain=True):
                    self._try(trial)
            except DiscardError:
                continue
            except ViolationError as violation:
                self.outcome.violation = violation
                return
        self.outcome.assumed = proof.assumed

    def _try_all(self, scheduler: Scheduler, choices: Choices, trials: list[Trial]) -> bool:
        """Whether results were compared."""
        try:
            told = sum(map(self._try, trials)) > 0
        except ViolationError as violation:
            self.outcome.violation = (
                shrunk(self._rule, scheduler.trials, choices, violation) if self._shrink else violation
            )
            return False
        if told and choices.typical and len(choices.taken_edges) < 2 and not any(map(_is_large, trials)):
            self._origins[choices] = scheduler
            self._edges.add(choices)
        return told

    def _draw(self, scheduler: Scheduler) -> tuple[Choices, list[Trial]]:
        """The first few cases look for the spellings that are yet to be compared."""
        for _ in range(_LOOKS if self._unchecked and self.outcome.cases < _ALL_PROBES else 1):
            choices = scheduler.choices(scheduler.next_trace())
            trials = scheduler.trials(choices)
            if any(trial.kind == Kind.claim and trial.about in self._unchecked for trial in trials):
                break
        return choices, trials

    def _try(self, trial: Trial) -> bool:
        checked = self.outcome.checked
        if trial.kind != Kind.near_miss and max(checked["compared"], checked["claims"]) < _ALL_PROBES:
            trial = replace(trial, extremes=True)
        checks = examine(self._rule, trial)
        self.outcome.checked += checks.counts
        if checks.withheld:
            self.outcome.withheld[checks.withheld] += 1
        if checks.counts["claims"]:
            self._unchecked.pop(trial.about, None)
        elif trial.kind == Kind.claim and trial.about in self._unchecked:
            self._unchecked[trial.about] = checks.obstacle
        elif trial.kind == Kind.instance and checks.obstacle:
            self._obstacles[checks.obstacle] += 1
        return any(checks.counts[name] for name in ("compared", "claims", "edge cases run"))

    def why_untested(self) -> str:
        checked, rule = self.outcome.checked, self._rule
        if checked["edge cases run"] and not self._unchecked:
            return ""
        if not checked["instances"]:
            return _with_reason("no instance could be made", self._obstacles or self._discards)
        if self._unchecked and self._comparable:
            reasons = Counter(filter(None, self._unchecked.values()))
            return _with_reason(
                "the spellings joined by '~' could never be computed on the same operands", reasons
            )
        if not checked["replaced"]:
            what = "its op was never emitted" if rule.emit else "it never fired"
            return _with_reason(what, self._obstacles)
        if not checked["compared"] and not checked["claims"] and self._comparable:
            return _with_reason("no result could be compared", self._obstacles)
        if not checked["compared"] and rule.replacements and self._comparable:
            return _with_reason("its replacement could never be compared", self._obstacles)
        return ""


def _work(trial: Trial) -> float:
    elements = sum(math.prod(value.shape) for value in in_order(trial.outputs))
    return len(trial.model.graph.node) / _NODES_A_UNIT + min(elements / _ELEMENTS_A_UNIT, 10)


def _is_large(trial: Trial) -> bool:
    return bool(
        trial.kind == Kind.edge and sum(array.size for array in trial.feeds.values()) > _ELEMENTS_A_UNIT
    )


def _with_reason(headline: str, reasons: Counter[str]) -> str:
    return ": ".join([headline, *(reason for reason, _ in reasons.most_common(1))])


def _lies_in(pattern: p.Pattern, rule: Rule) -> bool:
    return pattern.span.file == rule.span.file and rule.span.start <= pattern.span.start < rule.span.end


def _always_claims(pattern: p.Pattern) -> bool:
    """Whether every instance passes through a `~`."""
    if isinstance(pattern, p.Choice):
        return pattern.same or all(map(_always_claims, pattern.options))
    return not isinstance(pattern, p.Optional) and any(map(_always_claims, p.children(pattern)))
