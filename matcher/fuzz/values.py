"""The contents of tensors."""

from collections.abc import Callable

import numpy as np

from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import BOOL, FLOATS, HALF, Leaf, Shape, leaf
from matcher.graph.facts import Array

_Draw = Callable[[np.random.Generator, Shape], Array]
_EDGES = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 6.0, -6.0, 20.0, -20.0, 100.0, -100.0, 1e-6, -1e-6)
_SCALARS = (0.5, 1e-5, 2.0, 0.125, 1e-3, 3.0, 1e-12, -1.5)


def _normal(scale: float, centre: float = 0) -> _Draw:
    return lambda random, shape: np.asarray(random.normal(centre, scale, shape))


def _magnitudes(low: float, high: float, signs: tuple[int, ...] = (1, -1)) -> _Draw:
    return lambda random, shape: np.asarray(
        10 ** random.uniform(low, high, shape) * random.choice(signs, shape)
    )


_KINDS: tuple[_Draw, ...] = (
    lambda random, shape: np.asarray(random.choice((1.0, -1.0, 2.0, -2.0, 3.0, -3.0), shape)),
    _normal(1),
    _normal(3),
    _magnitudes(-1, 1, signs=(1,)),
    _magnitudes(-1, 1, signs=(-1,)),
    lambda random, shape: np.asarray(random.choice(_EDGES, shape)),
    _normal(1e-3),
    _normal(1, centre=30),
    _magnitudes(-8, 2),
    _magnitudes(0, 5),
    _magnitudes(3, 12),
)


class Values:
    """One seed serves a whole case, so that a large tensor costs one choice."""

    def __init__(self, dice: Dice) -> None:
        self._dice = dice
        self._random = np.random.default_rng(dice.below(1 << 16))
        self._kind = dice.pick(_KINDS)

    def scalar(self) -> float:
        return self._dice.pick(_SCALARS)

    def indices(self, shape: Shape, bound: int) -> Array:
        return np.asarray(self._random.integers(-bound, max(bound, 1), shape))

    def tensor(self, name: str, role: str, dtype: int, shape: Shape) -> Leaf:
        if dtype == BOOL:
            return leaf(name, role, self._random.random(shape) < self._dice.pick((0.5, 0.9, 0.1)), dtype)
        if dtype not in FLOATS:  # never 0, by which integers cannot be divided
            return leaf(name, role, self._random.integers(1, 9, shape), dtype)
        kind = self._dice.pick((self._kind, self._kind, _KINDS[1], _KINDS[1 if role == "weight" else 5]))
        data = kind(self._random, shape)
        return leaf(name, role, np.clip(data, -6e4, 6e4) if dtype == HALF else data, dtype)
