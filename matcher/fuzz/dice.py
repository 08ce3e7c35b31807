"""The source of every choice in a case. The first option is the simplest, which is what shrinks."""

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

# Around the vector widths and tile sizes of the kernels.
_SIZES = (1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 70)
_OUTER_SIZES = (1, 2, 3, 2, 3, 4, 7, 19)


class Dice:
    def __init__(self, below: Callable[[int], int]) -> None:
        self._below = below

    @classmethod
    def seeded(cls, seed: int) -> "Dice":
        return cls(random.Random(seed).randrange)

    def below(self, count: int) -> int:
        return self._below(count) if count > 1 else 0

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def one_in(self, count: int) -> bool:
        return self.below(count) == count - 1

    def rotated(self, options: Sequence[T]) -> list[T]:
        start = self.below(len(options))
        return [*options[start:], *options[:start]]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    def size(self, outer: bool = False) -> int:
        return self.pick(_OUTER_SIZES if outer else _SIZES)


class PlainDice(Dice):
    """Always the first option, and the given sizes in turn: a formula just as it is written."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__(lambda count: 0)
        self._sizes = list(sizes)

    def size(self, outer: bool = False) -> int:
        self._sizes.append(self._sizes.pop(0))
        return self._sizes[-1]
