"""The source of every choice in a case. The first option is the simplest, which is what shrinks.

A choice is filed under the place in the rule that asked for it. So a case can be drawn again with one
choice changed and the others kept, which is how conditions are solved and failures are shrunk.
"""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

T = TypeVar("T")

# Around the vector widths and tile sizes of the kernels.
_SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 70)
_OUTER_SIZES = (1, 2, 3, 2, 3, 4, 7, 19)
_TYPICAL_SIZES = (2, 3, 4, 4, 5, 6, 8)
_TYPICAL_OUTER_SIZES = (2, 3, 2, 3, 4)
_EQUAL_SIZE = 3
_EDGE = "edge: "
RANK = "shape of another rank"  # the topic of an edge


class Key(NamedTuple):
    place: Hashable
    topic: str  # empty unless each option is worth a case of its own
    turn: int

    @property
    def is_edge(self) -> bool:
        return self.topic.startswith(_EDGE)


Trace = Mapping[Key, int]
Strategy = Callable[[Key, Sequence[int]], int]  # picks among the positions of options


class Choices:
    """Repeats the `given` trace. `typical` choices avoid the sizes and values that hide a difference."""

    retries = 2  # of a part that does not fit

    def __init__(
        self,
        below: Callable[[int], int],
        given: Trace | None = None,
        typical: bool = False,
        strategy: Strategy | None = None,
    ) -> None:
        # An edge stays taken when the choices around it are drawn anew.
        self._taken = {key: at for key, at in (given or {}).items() if at and key.is_edge}
        self.edges: dict[Key, int] = {}  # those on offer, and how many options each has
        self._below, self._given, self._strategy = below, dict(given or {}), strategy
        self.typical = typical
        self.trace: dict[Key, int] = {}
        self._turns = Counter[tuple[Hashable, str]]()
        self.place: Hashable = None

    @classmethod
    def seeded(cls, seed: int) -> "Choices":
        return cls(random.Random(seed).randrange)

    @contextmanager
    def at(self, place: Hashable) -> Iterator[None]:
        outer, self.place = self.place, place
        try:
            yield
        finally:
            self.place = outer

    def undo(self, count: int) -> None:
        """Keep the first `count` choices. The others are drawn anew when they are asked for again."""
        while len(self.trace) > count:
            key, _ = self.trace.popitem()
            self._given.pop(key, None)
            self.edges.pop(key, None)
            self._turns[key.place, key.topic] -= 1

    def _key(self, topic: str) -> Key:
        self._turns[self.place, topic] += 1
        return Key(self.place, topic, self._turns[self.place, topic])

    def below(self, count: int) -> int:
        if count < 2:
            return 0
        choice = self._given.get(key := self._key(""), count)
        self.trace[key] = choice = choice if choice < count else self._below(count)
        return choice

    def vary(self, topic: str, options: Sequence[T], rather: int | None = None) -> T:
        """Like `pick`, for a choice on which a rule's truth may hang: a run sees to each option.

        `rather` is the position to take instead of drawing one.
        """
        if len(options) < 2:
            return options[0]
        key = self._key(topic)
        if (choice := self._given.get(key, len(options) if rather is None else rather)) >= len(options):
            positions = [options.index(option) for option in options]
            choice = (
                self._strategy(key, positions) if self._strategy else positions[self._below(len(options))]
            )
        self.trace[key] = choice
        return options[choice]

    def edge(self, topic: str, options: Sequence[T]) -> T | None:
        """An extreme, the most telling first. It is never drawn: None, unless the given trace takes it."""
        key = self._key(_EDGE + topic)
        self.edges[key] = len(options)
        self.trace[key] = taken = at if (at := self._taken.get(key, 0)) <= len(options) else 0
        return options[taken - 1] if taken else None

    @property
    def taken_edges(self) -> list[str]:
        return [key.topic.removeprefix(_EDGE) for key in self._taken if self.trace.get(key)]

    def in_turn(self, topic: str, options: Sequence[T], rather: int | None = None) -> Iterator[T]:
        """A varied option and then, for a caller that asks again, the others. The last one is recorded."""
        before = len(self.trace)
        start = self.vary(topic, range(len(options)), rather)
        yield options[start]
        for position in (*range(start + 1, len(options)), *range(start)):
            self.undo(before)
            self.trace[self._key(topic)] = position
            yield options[position]

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    def size(self, outer: bool = False) -> int:
        """At the edge of another rank all sizes are equal, or shapes alone would turn most cases away."""
        typical = _TYPICAL_OUTER_SIZES if outer else _TYPICAL_SIZES
        size = self.pick(typical if self.typical else _OUTER_SIZES if outer else _SIZES)
        return _EQUAL_SIZE if any(key.topic == _EDGE + RANK for key in self._taken) else size


class FirstChoices(Choices):
    """Always the first option, and the given sizes in turn: a formula just as it is written."""

    retries = 0

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(lambda count: 0)
        self._sizes = list(sizes)

    def size(self, outer: bool = False) -> int:
        self._sizes.append(self._sizes.pop(0))
        return self._sizes[-1]
