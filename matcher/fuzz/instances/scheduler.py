"""Decide which case comes next, so that every option of every open choice is seen to matter or not.

A case tells something only if the rule fired and results were compared. The options of a choice are drawn
in even shares. Every other case also starts from one that told, and changes it to take the option that has
been in the fewest such cases.
"""

import random
from collections import Counter
from collections.abc import Hashable, Sequence

from matcher.fuzz.graphs.formula import DiscardError
from matcher.fuzz.instances.cases import Trial, draw_trials
from matcher.fuzz.instances.instance import Instance, draw_instance
from matcher.ops.sampling.choices import Choices, Key, Trace
from patterns import pattern as p

_Option = tuple[Key, int]

_STEPS = 6  # towards satisfying the conditions
_FIRST_STEPS = 150  # the same in the first few cases, until that has once been done
_FALSE_EVERY = 6  # cases, one has a condition that fails


class Scheduler:
    """With `is_example`, the formula of `rule` is a `match` example of the rule that is tested."""

    def __init__(
        self, rule: p.Rule, source: random.Random, typical: bool, opset: int | None, is_example: bool = False
    ) -> None:
        self._is_example = is_example
        self._rule, self._source, self._typical, self._opset = rule, source, typical, opset
        self._drawn, self._tried, self._told = (Counter[_Option]() for _ in range(3))
        self._options: dict[Key, set[int]] = {}
        self._telling: list[Trace] = []
        self._satisfying: list[Trace] = []
        self._fewest_doubts = 0  # some conditions can only ever be judged by the engine
        self._turn = 0

    def choices(self, trace: Trace | None = None) -> Choices:
        return Choices(self._source.randrange, trace, self._typical, self._strategy)

    def trials(self, choices: Choices) -> list[Trial]:
        """Raises DiscardError."""
        return draw_trials(self._rule, choices, self._opset, self._is_example)

    def _strategy(self, key: Key, positions: Sequence[int]) -> int:
        self._options.setdefault(key, set()).update(positions)
        shares = Counter(positions)
        weights = [(1 + self._drawn[key, position] / shares[position]) ** -3 for position in positions]
        (position,) = self._source.choices(positions, weights)
        self._drawn[key, position] += 1
        return position

    def next_trace(self) -> Trace:
        """Those of an instance. Raises DiscardError."""
        self._turn += 1
        if self._satisfying and self._turn % _FALSE_EVERY == 0:
            return self._falsified(self._turn // _FALSE_EVERY)
        start, fixed = self._neglected() if self._turn % 2 and self._telling else ({}, {})
        trace, instance = self._climb(start, fixed)
        if instance.doubts > self._fewest_doubts and self._satisfying and not fixed:
            trace, instance = self._climb(self._loosened(self._source.choice(self._satisfying), 3), {})
        if self._rule.conditions and not instance.failed:
            earlier = self._fewest_doubts if self._satisfying else instance.doubts
            self._fewest_doubts = min(earlier, instance.doubts)
            self._satisfying.append(trace)
        return trace

    def record(self, trace: Trace, told: bool) -> None:
        options = [(key, choice) for key, choice in trace.items() if key.topic and not key.is_edge]
        self._tried.update(options)
        if told:
            self._told.update(options)
            self._telling.append(trace)

    def _neglected(self) -> tuple[Trace, Trace]:
        """A case that told, and an option to take in it."""
        start = self._source.choice(self._telling)
        options = [(key, choice) for key in start for choice in sorted(self._options.get(key, ()))]
        if not options:
            return {}, {}
        key, choice = min(
            options, key=lambda option: (2 * self._told[option] + self._tried[option], self._source.random())
        )
        self._tried[key, choice] += 1  # it may not fit, and then is in no case
        return self._loosened(start, 2), {key: choice}

    def _loosened(self, trace: Trace, count: int) -> Trace:
        """Without a few choices, or without all those of a place, which are then drawn anew."""
        keys = [key for key in trace if not key.is_edge]
        weights = [3 if key.topic else 1 for key in keys]
        gone: set[Hashable] = set()
        for key in self._source.choices(keys, weights, k=count) if keys else ():
            gone.add(key if self._source.randrange(3) else key.place)
        return {key: choice for key, choice in trace.items() if key not in gone and key.place not in gone}

    def _draw(self, trace: Trace) -> tuple[Trace, Instance]:
        choices = self.choices(trace)
        instance = draw_instance(self._rule, choices, self._opset)
        return choices.trace, instance

    def _climb(self, start: Trace, fixed: Trace) -> tuple[Trace, Instance]:
        """Change a little at a time, and keep what satisfies no fewer conditions."""
        trace, instance = self._draw({**start, **fixed})
        for step in range(_FIRST_STEPS if self._turn < _FALSE_EVERY and not self._satisfying else _STEPS):
            if instance.doubts <= self._fewest_doubts or (step >= _STEPS and not instance.failed):
                break
            try:
                other = self._draw({**self._loosened(trace, 1 + self._source.randrange(3)), **fixed})
            except DiscardError:
                continue
            if other[1].doubts <= instance.doubts:
                trace, instance = other
        return trace, instance

    def _falsified(self, position: int) -> Trace:
        """A neighbour of a case that satisfies the conditions, on the other side of one of them."""
        trace = start = self._source.choice(self._satisfying)
        for step in range(2 * _STEPS):
            trace, instance = self._draw(self._loosened(start, 1 + step // 3))
            if instance.verdicts[position % len(instance.verdicts)][1] is False:
                break
        return trace
