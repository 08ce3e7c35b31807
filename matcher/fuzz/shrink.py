"""Make a failing case smaller, by lowering its rolls while it still fails in the same way."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from matcher.fuzz.cases import draw_trials
from matcher.fuzz.dice import Dice, Key, Rolls
from matcher.fuzz.findings import ViolationError
from matcher.fuzz.formula import MisfitError
from matcher.fuzz.properties import examine
from patterns import Rule

_MAX_CASES = 400  # a count, so that a seed gives one result


def shrunk(rule: Rule, dice: Dice, violation: ViolationError, opset: int | None) -> ViolationError:
    """`dice` drew the failing case."""
    rolls: Rolls = dice.rolls
    typical, left = dice.typical, _MAX_CASES
    for key in [None, *rolls, None, *rolls]:
        for lowered, is_typical in _simpler(rolls, key, typical):
            if not (left := left - 1):
                return violation
            simpler = Dice(lambda count: 0, lowered, is_typical)
            if (found := _failure(rule, simpler, violation, opset)) and _size(found) <= _size(violation):
                rolls, typical, violation = simpler.rolls, is_typical, found
                break
    return violation


def _simpler(rolls: Rolls, key: Key | None, typical: bool) -> Iterator[tuple[Rolls, bool]]:
    """Typical dice have no size of 1, so their rolls are also tried on the others."""
    if key is None:
        yield {}, False
        yield {key: roll for key, roll in rolls.items() if key.topic}, False
        yield from [(rolls, False)] * typical
    elif roll := rolls.get(key):
        yield from (
            ({**rolls, key: lower}, typical) for lower in (0, 1, 2) if lower < roll < 100 or not lower
        )


def _failure(rule: Rule, dice: Dice, like: ViolationError, opset: int | None) -> ViolationError | None:
    try:
        with suppress(MisfitError):
            for trial in draw_trials(rule, dice, opset):
                if trial.kind == like.trial.kind:
                    examine(rule, replace(trial, extremes=like.trial.extremes))
    except ViolationError as violation:
        return violation
    return None


def _size(violation: ViolationError) -> tuple[int, int]:
    trial = violation.trial
    return len(trial.model.graph.node), sum(array.size for array in trial.feeds.values())
