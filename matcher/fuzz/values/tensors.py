"""The contents of tensors."""

import math
from collections.abc import Callable, Mapping, Sequence
from zlib import crc32

import numpy as np
from onnx import helper

from matcher.fuzz.graphs.formula import BOOL, DOUBLE, FLOAT, FLOATS, HALF, Leaf, leaf
from matcher.fuzz.values.boundaries import Boundaries, beside, type_limits, whole_boundaries
from matcher.graph.facts import Array
from matcher.ops import op_named
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape
from patterns.pattern import Slot

Witness = Mapping[Slot, tuple[int, int]]
_Draw = Callable[[np.random.Generator, Shape], Array]
_ROUND = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, 3.0, -3.0, 6.0, -6.0, 20.0, -20.0, 100.0, -100.0, 1e-6, -1e-6)
_SCALARS = (0.5, 1e-5, 2.0, 0.125, 1e-3, 3.0, 1e-12, -1.5, 0.0, 1.0, -1.0, -0.25)
_PITFALLS = (0.0, 0.0, -1.5)  # drawn more often
_WHOLE_SCALARS = (2, 3, 1, -1, -3, 5)
_MOST_EXTREMES = 24
_HUGE = 1e15
_BESIDE = 1 / 64  # how far from a number that the rule names its neighbours lie


def _normal(scale: float, centre: float = 0) -> _Draw:
    return lambda random, shape: np.asarray(random.normal(centre, scale, shape))


def _magnitudes(low: float, high: float, signs: tuple[int, ...] = (1, -1)) -> _Draw:
    return lambda random, shape: np.asarray(
        10 ** random.uniform(low, high, shape) * random.choice(signs, shape)
    )


def _among(numbers: Sequence[float]) -> _Draw:
    return lambda random, shape: np.asarray(random.choice(numbers, shape))


def _with_a_zero(random: np.random.Generator, shape: Shape) -> Array:
    data = np.asarray(random.normal(0, 1, shape))
    data.flat[data.size // 2 : data.size // 2 + 1] = 0
    return data


def _positive_with_a_zero(random: np.random.Generator, shape: Shape) -> Array:
    return np.abs(_with_a_zero(random, shape))


_NORMAL, _POSITIVE, _NEGATIVE = _normal(1), _magnitudes(-1, 1, (1,)), _magnitudes(-1, 1, (-1,))
_TYPICAL_WEIGHTS = (_NORMAL, _NORMAL, _NORMAL, _POSITIVE, _NEGATIVE, _with_a_zero, _positive_with_a_zero)
_KINDS: tuple[_Draw, ...] = (
    _among((1.0, -1.0, 2.0, -2.0, 3.0, -3.0)),
    _NORMAL,
    _normal(3),
    _POSITIVE,
    _NEGATIVE,
    _among(_ROUND),
    _normal(1e-3),
    _normal(1, centre=30),
    _magnitudes(-8, 2),
    _magnitudes(0, 5),
    _magnitudes(3, 12),
)


class Values:
    """One seed serves a whole case, so that a large tensor costs one choice.

    Constants are drawn at and around the numbers in the rule's conditions, and a huge one only where a
    condition reads it. A `witness` gives some names their type and value.
    """

    def __init__(
        self, choices: Choices, boundaries: Boundaries, dtype: int, witness: Witness | None = None
    ) -> None:
        self._choices, self.boundaries, self.witness = choices, boundaries, witness or {}
        with choices.at("values"):
            self._seed = choices.below(1 << 16)
            self._kind = _NORMAL if choices.typical else choices.pick(_KINDS)
            # Here all constants of float16 are so small or so large that no product of two is in range.
            half = np.finfo(np.float16)
            small, large = float(half.smallest_subnormal) ** 0.5 / 2, float(half.max) ** 0.5 * 2
            # The second of a pair is the size of every other weight, so that no whole channel is lost.
            pairs = [(small, small), (large, large), (small, 1.0)]
            pair = choices.edge("scale", pairs * (dtype == HALF or HALF in boundaries.types))
        self._scale: float = pair[0] if pair else 0
        self._between: float = pair[1] if pair else 0
        self._earlier: list[float] = []

    def _random(self, name: str) -> np.random.Generator:
        return np.random.default_rng([self._seed, crc32(name.encode()), self._choices.below(1 << 16)])

    def scalar(self, dtype: int = FLOAT, is_setting: bool = False) -> float:
        """None among the options stands for the last one again, since a condition may compare two."""
        if dtype == BOOL:
            return self._choices.vary("number", (1, 0))
        whole, is_tested = dtype not in FLOATS, self._choices.place in self.boundaries.places
        near = [n for n in self.boundaries.tested if abs(n) < _HUGE or (not whole and is_tested)]
        steps = [(n, 1 if whole else _BESIDE * (abs(n) or 1)) for n in near if np.isfinite(n)]
        near += [number + side * step for number, step in steps for side in (1, -1)]
        # Never 0 for integers, which cannot be divided by it.
        numbers = [*_WHOLE_SCALARS, *filter(None, map(int, near))] if whole else [*_SCALARS, *near]
        number = self._choices.vary("number", [*dict.fromkeys(numbers), None, *([] if whole else _PITFALLS)])
        number = (self._earlier or numbers[:1])[-1] if number is None else number
        number = (
            (int(number) or 1) if whole else math.copysign((dtype == HALF and self._scale) or number, number)
        )
        self._earlier.append(number if (extreme := self._extreme(dtype, is_setting)) is None else extreme)
        return self._earlier[-1]

    def _extreme(self, dtype: int, is_setting: bool = False) -> float | None:
        """What a constant is throughout, if the case puts it at an edge."""
        named, types = self.boundaries.numbers, self.boundaries.types
        if dtype not in FLOATS:
            return self._choices.edge(
                f"number of {dtype}", whole_boundaries(dtype, named, types)[:_MOST_EXTREMES]
            )
        _, largest, least = type_limits(dtype if dtype != DOUBLE else FLOAT)
        tested = [near for n in self.boundaries.tested if 0 < abs(n) < largest for near in beside(n, dtype)]
        ends = [] if self.boundaries.finite or is_setting else [-math.inf, math.inf, -largest, largest]
        sizes = [largest**0.25, least**0.25, *named[:3], 0.0, 1.0, 1 / 3, *named[3:]]
        numbers = [*dict.fromkeys([*sizes, *ends[:2], *tested, *(-size for size in sizes), *ends[2:]])]
        return self._choices.edge(f"number of {dtype}", numbers)

    def indices(self, shape: Shape, bound: int) -> Array:
        """Half of them are the first or the last, counted from either end."""
        random = self._random("indices")
        ends = random.choice((0, max(bound - 1, 0), -min(bound, 1), -bound), shape)
        return np.where(random.random(shape) < 0.5, ends, random.integers(-bound, max(bound, 1), shape))

    def tensor(
        self, name: str, role: str, dtype: int, shape: Shape, positive: bool = False, reader: str = ""
    ) -> Leaf:
        choices, random, sampler = self._choices, self._random(name), op_named(reader).sampler
        if dtype == BOOL:
            mask = np.asarray(random.random(shape) < choices.vary("mask", (0.5, 0.5, 0.9, 0.1, 1, 0)))
            if role == "weight" and mask.size > 1 and sampler.selects:
                mask.flat[-1] = not mask.flat[0]
            return leaf(name, role, mask, dtype)
        if role == "weight" and not positive and (extreme := self._extreme(dtype)) is not None:
            return leaf(name, role, np.full(shape, extreme), dtype)
        if dtype not in FLOATS:
            limits = np.iinfo(helper.tensor_dtype_to_np_dtype(dtype))
            signed, ends = limits.min < 0, [limits.min, limits.max] * (limits.bits == 8)
            numbers = [
                int(number)
                for number in (*self.boundaries.tested, *ends)
                if limits.min <= number <= limits.max
            ]
            options = [None, None, *(n for n in numbers if n or (reader and not sampler.divides))]
            if role == "weight" and (number := choices.vary("whole weights", options)) is not None:
                return leaf(name, role, np.full(shape, number), dtype)
            return leaf(
                name, role, random.integers(1, 9, shape) * random.choice((1, -1)[: 1 + signed], shape), dtype
            )
        uniform = [_among([float(number)]) for number in self.boundaries.tested if abs(number) < _HUGE]
        if role == "weight" and (choices.typical or choices.one_in(3)):
            kind = choices.vary("weights", (*_TYPICAL_WEIGHTS, *uniform))
        else:
            other = _NORMAL if role == "weight" or choices.typical else _KINDS[5]
            kind = choices.pick((self._kind, self._kind, _NORMAL, other))
        data = np.abs(kind(random, shape)) if positive else kind(random, shape)
        if role == "weight" and dtype == HALF and self._scale:
            sizes = np.where(np.indices(shape).sum(axis=0) % 2, self._between, self._scale)
            data = sizes * np.sign(data) * random.uniform(0.5, 1, shape)
        return leaf(name, role, np.clip(data, -6e4, 6e4) if dtype == HALF else data, dtype)
