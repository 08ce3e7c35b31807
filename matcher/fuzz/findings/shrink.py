"""Make a failing case smaller, by lowering its choices while it still fails in the same way."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from matcher.fuzz.graphs.formula import DiscardError
from matcher.fuzz.instances.cases import Kind, Trial
from matcher.fuzz.properties.examine import examine
from matcher.fuzz.properties.violation import ViolationError
from matcher.ops.sampling.choices import Choices, Key, Trace
from patterns import Rule

Draw = Callable[[Choices], list[Trial]]

_MAX_CASES = 400  # a count, so that a seed gives one result


def shrunk(rule: Rule, draw: Draw, choices: Choices, violation: ViolationError) -> ViolationError:
    """`draw` made the failing case of these `choices`."""
    trace: Trace = choices.trace
    typical, left = choices.typical, _MAX_CASES
    for key in [None, *trace, None, *trace]:
        for lowered, is_typical in _simpler(trace, key, typical):
            if not (left := left - 1):
                return violation
            simpler = Choices(lambda count: 0, lowered, is_typical)
            if (found := _failure(rule, draw, simpler, violation)) and _size(found) <= _size(violation):
                trace, typical, violation = simpler.trace, is_typical, found
                break
    return violation


def _simpler(trace: Trace, key: Key | None, typical: bool) -> Iterator[tuple[Trace, bool]]:
    """Typical choices have no size of 1, so their trace is also tried on the others."""
    if key is None:
        yield {}, False
        yield {key: choice for key, choice in trace.items() if key.is_edge}, False
        yield {key: choice for key, choice in trace.items() if key.topic}, False
        yield from [(trace, False)] * typical
    elif choice := trace.get(key):
        yield from (
            ({**trace, key: lower}, typical)
            for lower in (0, 1, 2)
            if (lower < choice < 100 and not key.is_edge) or not lower
        )


def _failure(rule: Rule, draw: Draw, choices: Choices, like: ViolationError) -> ViolationError | None:
    try:
        with suppress(DiscardError):
            for trial in draw(choices):
                if trial.kind == like.trial.kind or {trial.kind, like.trial.kind} == {
                    Kind.edge,
                    Kind.instance,
                }:
                    examine(rule, replace(trial, extremes=like.trial.extremes, limits=like.trial.limits))
    except ViolationError as violation:
        return violation if violation.headline == like.headline else None
    return None


def _size(violation: ViolationError) -> tuple[int, int]:
    trial = violation.trial
    return len(trial.model.graph.node), sum(array.size for array in trial.feeds.values())
