"""Check each group, and what lies between the groups, on the values that reach it in the original.

A value that has one name in both models is a checkpoint. Both are cut at the checkpoints, and each piece
starts from the original's values, so that no piece inherits the rounding of an earlier one.
"""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from matcher.graph.region import DOMAIN
from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.verify.bound import NoiseBound, within
from matcher.verify.dataflow import Dataflow, Piece, Step
from matcher.verify.distance import Distance, distance
from matcher.verify.divergence import Divergence, divergence_in
from matcher.verify.padding import row_masks, without_dead_rows

_MAX_STEPS, _MAX_WEIGHT_BYTES = 32, 2**25  # of a run of ungrouped nodes that is checked at once
_MAX_DOUBTS = 8


class UnrelatedError(Exception):
    """The two models use the same names for other values."""


class _Comparison(NamedTuple):
    old: Piece
    new: Piece
    expected: Outputs
    bounds: dict[Way, NoiseBound]
    distances: dict[Way, dict[str, Distance]]


def _total_error(distances: Mapping[str, Distance]) -> float:
    return sum(found.rms + found.unequal if found.fits else math.inf for found in distances.values())


class GroupCheck:
    """One pass over both graphs. It holds one piece's weights, and the values that later pieces read."""

    def __init__(
        self, before: Dataflow, after: Dataflow, feeds: Mapping[str, Any], lossy: bool, limited: bool = False
    ) -> None:
        self._before, self._after, self._feeds = before, after, feeds
        self._lossy, self._limited = lossy, limited
        self._values = dict(feeds)
        shared = before.variables & after.variables & before.types.keys()
        self._checkpoints = {name for step in after.steps for name in step.writes if name in shared}
        self._named = frozenset(self._checkpoints)
        self._results = set(after.source.outputs)
        self._kept = set(feeds)
        self.checked: set[Step] = set()  # of the fused model
        self.largest_error = 0.0  # as a share of its value's largest element
        self.doubts: dict[str, Divergence] = {}  # inner values that differ, but may only share a name

    def first_divergence(self, results: Sequence[str] = ()) -> Divergence | None:
        """Up to `results`, or through the whole model."""
        self._results.update(results)
        steps = self._after.piece(results, ()).steps if results else self._after.steps
        stages = list(self._stages(steps))
        planned = {name for stage in stages for name in stage}
        for stage, finished in zip(stages, self._last_reads(stages), strict=True):
            pending = deque([stage])
            while pending:
                if found := self._check(pending):
                    return found
            planned -= finished
            self._values = {n: v for n, v in self._values.items() if n in planned or n in self._kept}
        return None

    def _maker_of(self, step: Step) -> Step:
        """A native node stands for the Transposes that give its images their original layout and names."""
        if step.node.op_type != "Transpose" or step.reads[0] in self._named:
            return step
        maker = self._after.producers.get(step.reads[0])
        return maker if maker and maker.node.domain == DOMAIN else step

    def _units(self, steps: Sequence[Step]) -> list[list[Step]]:
        """What no cut may part."""
        units: dict[Step, list[Step]] = {}
        for step in steps:
            units.setdefault(self._maker_of(step), []).append(step)
        return list(units.values())

    def _stages(self, steps: Sequence[Step]) -> Iterator[list[str]]:
        """The checkpoints to compute together: a group's, or those that leave a run of other nodes."""
        runs: list[list[Step]] = []
        weight, closed = 0, True
        for step, *turning in self._units(steps):
            if self._after.variables.isdisjoint(step.writes):
                continue
            alone = bool(step.groups) or step in self._after.random_steps
            weight += self._after.weight_bytes(step)
            if alone or closed or len(runs[-1]) == _MAX_STEPS or weight > _MAX_WEIGHT_BYTES:
                runs.append([])
                weight = self._after.weight_bytes(step)
            runs[-1] += [step, *turning]
            closed = alone
        last_run = {name: number for number, run in enumerate(runs) for step in run for name in step.reads}
        for number, run in enumerate(runs):
            written = (name for step in run for name in step.writes if name in self._checkpoints)
            if names := [name for name in written if name in self._results or last_run.get(name, 0) > number]:
                yield names

    def _last_reads(self, stages: Sequence[Sequence[str]]) -> list[set[str]]:
        """For each stage, the values that no later one needs."""
        known, last = set(self._feeds), dict[str, int]()
        for number, stage in enumerate(stages):
            for flow in (self._before, self._after):
                last |= dict.fromkeys([*flow.piece(stage, known).inputs, *stage], number)
            known.update(stage)
        finished = [set[str]() for _ in stages]
        for name, number in last.items():
            finished[number].add(name)
        return finished

    def _compare(self, names: Sequence[str], values: Mapping[str, Any]) -> _Comparison:
        before, after = self._before, self._after
        old, new = before.piece(names, values), after.piece(names, values)
        expected = before.run(old, values, Way.PLAIN, self._limited)
        random = before.random_values(old.steps) | after.random_values(new.steps)

        masks = row_masks(new.steps)

        def measure(way: Way) -> dict[str, Distance]:
            actual = after.run(replace(new, outputs=[*new.outputs, *masks]), values, way, self._limited)
            actual = without_dead_rows(
                actual, {n: expected[n] for n in names if n not in self._results}, masks
            )
            return {name: distance(actual[name], expected[name]) for name in names if name not in random}

        if any(step.groups for step in new.steps):
            distances = {Way.KERNELS: measure(Way.KERNELS), Way.PLAIN: measure(Way.PLAIN)}
            if not all(within(d, Distance()) for d in distances[Way.PLAIN].values()):
                with suppress(OnnxruntimeError):
                    folded = measure(Way.FOLDED)
                    distances[Way.PLAIN] = min(distances[Way.PLAIN], folded, key=_total_error)
        else:
            distances = {Way.PLAIN: measure(Way.PLAIN)}
        bounds = dict.fromkeys(distances, NoiseBound(before, old, values, expected))
        if self._lossy:
            bounds[Way.PLAIN] = NoiseBound(before, old, values, expected, kernels=False)
        return _Comparison(old, new, expected, bounds, distances)

    def _check(self, pending: deque[list[str]]) -> Divergence | None:
        names = [name for name in pending.popleft() if name not in self._values]
        if not names:
            return None
        piece = self._after.piece(names, self._values)
        if sum(bool(step.groups) for step in piece.steps) > 1 and len(parts := self._split(piece)) > 1:
            pending.extendleft(reversed(parts))  # or a later group could mask an earlier one's fault
            return None
        compared = old, new, expected, bounds, distances = self._compare(names, self._values)
        every = [(name, found) for each in distances.values() for name, found in each.items()]
        if not all(within(found, Distance()) for _, found in every) and len(parts := self._split(new)) > 1:
            pending.extendleft(reversed(parts))  # node by node, so that rounding hides nothing
            return None

        # An inner value may have been narrowed to the one row that is read. Its readers are the test then.
        dropped = {name for name, found in every if not found.fits and name not in self._results}
        for way, each in distances.items():
            bound = bounds[way]
            for name in bound.exceeded_by({n: found for n, found in each.items() if n not in dropped}):
                found = divergence_in(new, old, name, bound.describe(name, each[name]), way)
                if self._is_fault(name, compared):
                    made = {value for step in new.steps for value in step.writes}
                    return next((doubt for value, doubt in self.doubts.items() if value in made), found)
                self.doubts[name] = found
                dropped.add(name)
        if len(self.doubts) > _MAX_DOUBTS:
            raise UnrelatedError
        if dropped:
            self._checkpoints -= dropped
            self._kept.update(old.inputs, new.inputs)
        elif every:
            self.checked.update(new.steps)
            self.largest_error = max(self.largest_error, *(found.max_relative for _, found in every))
        self._values.update((name, value) for name, value in expected.items() if name not in dropped)
        return None

    def _split(self, piece: Piece) -> list[list[str]]:
        """Its checkpoints, step by step."""
        steps = (
            [n for step in unit for n in step.writes if n in self._checkpoints and n not in self._values]
            for unit in self._units(piece.steps)
        )
        return [names for names in steps if names]

    def _is_fault(self, name: str, compared: _Comparison) -> bool:
        """Another tool may reuse a name. Then the readers go wrong when they get the original's value."""
        if name in self._results or self._maker_of(self._after.producers[name]).node.domain == DOMAIN:
            return True
        reached, following = {name}, list[str]()
        for step in self._after.steps:
            if not reached.isdisjoint(step.reads):
                following += (value for value in step.writes if value in self._checkpoints)
                reached.update(value for value in step.writes if value not in self._checkpoints)
        values = self._values | compared.expected
        if not (following := [value for value in following if value not in values]):
            return True
        *_, bounds, distances = self._compare(following, values)
        return not any(
            bounds[way].exceeded_by({n: d for n, d in each.items() if d.fits})
            for way, each in distances.items()
        )
