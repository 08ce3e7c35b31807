"""Decide which case comes next, so that every option of every open choice is seen to matter or not.

A case tells something only if the rule fired and results were compared. The options of a choice are drawn
in even shares. Every other case also starts from one that told, and changes it to take the option that has
been in the fewest such cases.
"""

import random
from collections import Counter
from collections.abc import Hashable, Sequence

from matcher.fuzz.dice import Dice, Key, Rolls
from matcher.fuzz.formula import MisfitError
from matcher.fuzz.instances import Instance, draw_instance
from patterns import pattern as p

_Option = tuple[Key, int]

_STEPS = 6  # towards satisfying the conditions
_FIRST_STEPS = 150  # the same in the first few cases, until that has once been done
_FALSE_EVERY = 6  # cases, one has a condition that fails


class Explorer:
    def __init__(self, rule: p.Rule, source: random.Random, typical: bool, opset: int | None) -> None:
        self._rule, self._source, self._typical, self._opset = rule, source, typical, opset
        self._drawn, self._tried, self._told = (Counter[_Option]() for _ in range(3))
        self._options: dict[Key, set[int]] = {}
        self._telling: list[Rolls] = []
        self._satisfying: list[Rolls] = []
        self._fewest_doubts = 0  # some conditions can only ever be judged by the engine
        self._turn = 0

    def dice(self, rolls: Rolls | None = None) -> Dice:
        return Dice(self._source.randrange, rolls, self._typical, self._weigh)

    def _weigh(self, key: Key, positions: Sequence[int]) -> int:
        self._options.setdefault(key, set()).update(positions)
        shares = Counter(positions)
        weights = [(1 + self._drawn[key, position] / shares[position]) ** -3 for position in positions]
        (position,) = self._source.choices(positions, weights)
        self._drawn[key, position] += 1
        return position

    def next_rolls(self) -> Rolls:
        """Those of an instance. Raises MisfitError."""
        self._turn += 1
        if self._satisfying and self._turn % _FALSE_EVERY == 0:
            return self._falsified(self._turn // _FALSE_EVERY % len(self._rule.conditions))
        start, fixed = self._neglected() if self._turn % 2 and self._telling else ({}, {})
        rolls, instance = self._climb(start, fixed)
        if instance.doubts > self._fewest_doubts and self._satisfying and not fixed:
            rolls, instance = self._climb(self._loosened(self._source.choice(self._satisfying), 3), {})
        if self._rule.conditions and False not in instance.verdicts:
            earlier = self._fewest_doubts if self._satisfying else instance.doubts
            self._fewest_doubts = min(earlier, instance.doubts)
            self._satisfying.append(rolls)
        return rolls

    def record(self, rolls: Rolls, told: bool) -> None:
        options = [(key, roll) for key, roll in rolls.items() if key.topic]
        self._tried.update(options)
        if told:
            self._told.update(options)
            self._telling.append(rolls)

    def _neglected(self) -> tuple[Rolls, Rolls]:
        """A case that told, and an option to take in it."""
        start = self._source.choice(self._telling)
        options = [(key, roll) for key in start for roll in sorted(self._options.get(key, ()))]
        if not options:
            return {}, {}
        key, roll = min(
            options, key=lambda option: (2 * self._told[option] + self._tried[option], self._source.random())
        )
        self._tried[key, roll] += 1  # it may not fit, and then is in no case
        return self._loosened(start, 2), {key: roll}

    def _loosened(self, rolls: Rolls, count: int) -> Rolls:
        """Without a few rolls, or without all those of a place, which are then thrown anew."""
        keys = list(rolls)
        weights = [3 if key.topic else 1 for key in keys]
        gone: set[Hashable] = set()
        for key in self._source.choices(keys, weights, k=count) if keys else ():
            gone.add(key if self._source.randrange(3) else key.place)
        return {key: roll for key, roll in rolls.items() if key not in gone and key.place not in gone}

    def _draw(self, rolls: Rolls) -> tuple[Rolls, Instance]:
        dice = self.dice(rolls)
        instance = draw_instance(self._rule, dice, self._opset)
        return dice.rolls, instance

    def _climb(self, start: Rolls, fixed: Rolls) -> tuple[Rolls, Instance]:
        """Change a little at a time, and keep what satisfies no fewer conditions."""
        rolls, instance = self._draw({**start, **fixed})
        for _ in range(_FIRST_STEPS if self._turn < _FALSE_EVERY and not self._satisfying else _STEPS):
            if instance.doubts <= self._fewest_doubts:
                break
            try:
                other = self._draw({**self._loosened(rolls, 1 + self._source.randrange(3)), **fixed})
            except MisfitError:
                continue
            if other[1].doubts <= instance.doubts:
                rolls, instance = other
        return rolls, instance

    def _falsified(self, position: int) -> Rolls:
        """A neighbour of a case that satisfies the conditions, on the other side of one of them."""
        rolls = start = self._source.choice(self._satisfying)
        for step in range(2 * _STEPS):
            rolls, instance = self._draw(self._loosened(start, 1 + step // 3))
            if instance.verdicts[position] is False:
                break
        return rolls
