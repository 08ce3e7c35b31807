"""Choose each weight's format: start narrow, measure the outputs, widen the guilty, and measure again."""

import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from matcher.quantize.budget import Budget
from matcher.quantize.caution import Caution, decides, feeds_a_logarithm, harsh_inputs, is_output
from matcher.quantize.ladder import FLOAT32_COST, Ladder, Why
from matcher.quantize.simulation import Simulation, Trial
from matcher.support.errors import InputError
from matcher.support.progress import announce

_ACCEPTED, _AIM = 0.85, 0.7  # of the squared budget, since other inputs will differ a little
_HARSH, _ALONE = 0.6, 2  # of the budget: for one product on harsh inputs, and on those that it was seen with
_SPARE = 0.016  # of a decoder's int4 weights, which may take int8 although the budget is met
_MAX_SPLITS = 12  # of a search for the guilty. Each takes two runs
_INNOCENT = 0.05  # of the excess: a set of weights that causes less is not split
_SURPRISE = 1.5  # an excess this much above the one predicted starts a new search


def keep_wide(ladders: Sequence[Ladder], caution: Caution, vouched: bool) -> None:
    """By the graph alone. Inputs that were given vouch for all but angles, which grow with time."""
    for ladder in ladders:
        weight, products = ladder.weight, ladder.weight.products
        columns = weight.columns()
        if not (np.isfinite(columns.min()) and np.isfinite(columns.max())):
            ladder.widen(len(ladder.schemes), Why.NOT_FINITE)
        elif any(map(caution.makes_angles, weight.readers)):
            ladder.widen(len(ladder.schemes), Why.ANGLES)
        elif any(map(caution.sets_durations, weight.readers)):
            ladder.widen(len(ladder.schemes), Why.DURATIONS)
        elif any(caution.makes_sound(reader, vouched) for reader in products):
            ladder.widen_to_floats(Why.SOUND)
        elif not vouched and any(map(decides, products)):
            ladder.widen(len(ladder.schemes), Why.CHOICE)
        elif not vouched and any(map(feeds_a_logarithm, weight.readers)):
            ladder.widen(len(ladder.schemes), Why.LOGARITHM)


def judge_alone(ladders: Sequence[Ladder], caution: Caution, budget: Budget, vouched: bool) -> None:
    """Guards against what the samples may not show in the outputs."""
    for ladder in ladders:
        weight = ladder.weight
        if not ladder.scheme or not weight.is_matrix:
            continue
        if weight.products and not ladder.rows:
            ladder.without_rounded_activations()
        columns = np.array(weight.columns()[ladder.sampled])
        if not vouched and any(map(caution.is_raw, weight.products)):
            for x, bias in harsh_inputs(weight, columns, ladder.sampled):
                _widen_until(ladder, ladder.errors_on(x, bias), _HARSH * budget.rms, Why.HARSH)
        if any(map(is_output, weight.lookups)):
            sizes = np.square(columns, dtype=np.float64).sum(0) + 1e-300
            misses = (
                np.square(s.rounded(columns) - columns, dtype=np.float64).sum(0) for s in ladder.schemes
            )
            errors = [float(np.sqrt(miss / sizes).max()) for miss in misses]
            _widen_until(ladder, [*errors, 0], _ALONE * budget.rms, Why.COLUMNS)
        if not weight.is_vocabulary:  # a head is judged by its probabilities
            _widen_until(ladder, ladder.errors, _ALONE * budget.rms, Why.BUDGET)
    seen = [ladder for ladder in ladders if ladder.rows and not ladder.weight.is_vocabulary]
    while seen and np.mean(list(map(_own, seen))) > budget.typical**2:
        worst = max(seen, key=_own)
        worst.widen(worst.rung + 1, Why.BUDGET)


def widen_the_cheapest(ladders: Sequence[Ladder]) -> None:
    """In int4, a small matrix such as that of shared values loses about as much as a large one."""
    narrow = [each for each in ladders if each.scheme and each.scheme.bits == 4]
    room = _SPARE * sum(ladder.weight.size for ladder in narrow)
    for ladder in sorted(narrow, key=lambda each: -_own(each) / each.weight.size):
        if (room := room - ladder.weight.size) < 0:
            return
        ladder.widen(ladder.rung + 1, Why.CHEAP)


def _widen_until(ladder: Ladder, errors: Sequence[float], limit: float, why: Why) -> None:
    ladder.widen(next(rung for rung in range(ladder.rung, len(errors)) if errors[rung] <= limit), why)


def meet_budget(model: Simulation, ladders: Sequence[Ladder], budget: Budget) -> None:
    """Each round widens some weight, so it ends, in float32 at the latest."""
    gains: dict[Ladder, float] = {}  # from a weight's own squared error to the outputs' excess
    predicted = 0.0
    for turn in itertools.count(1):
        if not (narrow := [ladder for ladder in ladders if ladder.scheme]):
            return
        announce(f"Measuring the outputs, round {turn}")
        whole = _trial(model, narrow)
        if (excess := _excess(whole, whole, budget)) <= _ACCEPTED:
            return
        if not gains or excess > _SURPRISE * predicted:
            gains = _gains(model, narrow, budget, whole, excess)
        scale = excess / (sum(gains[ladder] * _own(ladder) for ladder in narrow) or 1)
        gains = {ladder: gains[ladder] * scale for ladder in narrow}
        predicted = _widen_the_guilty(gains, excess, _AIM**turn)  # bolder after each miss, as rounds are dear


def _own(ladder: Ladder, rung: int | None = None) -> float:
    rung = ladder.rung if rung is None else rung
    return 0.0 if rung == len(ladder.schemes) else max(ladder.errors[rung], 1e-6) ** 2


def _trial(model: Simulation, ladders: Sequence[Ladder]) -> Trial | None:
    try:
        return model.trial({ladder.weight: ladder.rounded() for ladder in ladders})
    except InputError:  # rounding has changed a shape that something else depends on
        return None


def _excess(trial: Trial | None, whole: Trial | None, budget: Budget) -> float:
    return budget.excess(trial, whole or trial) if trial else budget.RUINED


def _gains(
    model: Simulation, ladders: list[Ladder], budget: Budget, whole: Trial | None, excess: float
) -> dict[Ladder, float]:
    """Halve the guiltiest set of weights again and again. Within a set, each counts by its own error."""
    serials = itertools.count()
    sets, singles = [(-excess, next(serials), ladders)], []
    splits = 0
    while sets and splits < _MAX_SPLITS and -sets[0][0] > _INNOCENT * min(excess, 4):
        _, _, members = entry = heapq.heappop(sets)
        if len(members) == 1:
            singles.append(entry)
            continue
        splits += 1
        announce(f"Finding the weights that cost the most: {splits}/{_MAX_SPLITS}")
        for half in (members[: len(members) // 2], members[len(members) // 2 :]):
            heapq.heappush(sets, (-_excess(_trial(model, half), whole, budget), next(serials), half))
    return {
        ladder: (1e-9 - caused) / sum(map(_own, members))
        for caused, _, members in sets + singles
        for ladder in members
    }


def _widen_the_guilty(gains: dict[Ladder, float], excess: float, aim: float) -> float:
    """Take the steps that remove the most error for their time first. Returns the excess to expect."""

    def best_step(ladder: Ladder) -> tuple[float, int, int, Ladder]:
        costs = [*(scheme.cost for scheme in ladder.schemes), FLOAT32_COST]
        rates = {
            rung: (_own(ladder, rung) - _own(ladder)) / (costs[rung] - costs[ladder.rung])
            for rung in range(ladder.rung + 1, len(costs))
        }
        rung = min(rates, key=rates.__getitem__)
        return rates[rung] * gains[ladder] / ladder.weight.size, next(serials), rung, ladder

    serials = itertools.count()
    steps = sorted(map(best_step, gains))
    while steps and excess > aim:
        _, _, rung, ladder = heapq.heappop(steps)
        excess -= gains[ladder] * (_own(ladder) - _own(ladder, rung))
        ladder.widen(rung, Why.BUDGET)
        if ladder.scheme:
            heapq.heappush(steps, best_step(ladder))
    return max(excess, aim)
