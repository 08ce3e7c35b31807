"""The inputs that a claim is always tried on: zeros, the model's own numbers, ties, extremes and limits.

They are derived from the models and not drawn, so no seed can miss them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matcher.fuzz.graphs.formula import FLOATS
from matcher.fuzz.graphs.schemas import schema
from matcher.fuzz.values.boundaries import type_limits, whole_boundaries
from matcher.fuzz.values.settings import is_setting
from matcher.graph.facts import Array
from matcher.ops import defaults, op_named

Feeds = Mapping[str, Array]

ROUND = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, -3.0)
SPECIAL = (math.inf, -math.inf, math.nan, -0.0)
_LANDMARKS = (0.0, 1.0, 0.5, 2.0, 1.5, 2.5, 3.0, 6.0)
_MODERATE = (1e-9, 1e-4, 10.0, 100.0, 1e3)
EXTREME = (1e-25, 3e4, 1e5, 1e10, 1e20, 1e30)
_LONE = 3e4  # float16 holds it
SAFE = 1e15  # float32 holds the square of a number up to it, and down to its inverse
_OWN_NUMBERS, _COMBINED_NUMBERS = 12, 4
_MOST_RUNS = 64  # for one list of numbers, which a small input takes a few at a time
_MOST_INPUTS = 4
_MIXED_ELEMENTS, _MIXED_RUNS = 200, 12


@dataclass(frozen=True)
class Probe:
    feeds: Feeds
    poles: bool = True  # every difference counts, also at a pole or a tie
    overflows: bool = True  # a result that is no longer finite counts
    spreads: bool = False  # where the original has a NaN, more of them do not count
    flips: bool = False  # a pole or a tie counts in 16-bit floats and in float64 too
    infinities: bool = False  # an infinity is a result, and not just the lack of one


class Probes:
    """`models` are the original and what replaces it. `drawn` gives the inputs their shapes and types."""

    def __init__(self, models: Sequence[onnx.ModelProto], drawn: Feeds, finite: bool) -> None:
        self.finite = finite  # the rule claims nothing beyond the safe range
        self._models, self._drawn, self._random = models, drawn, np.random.default_rng(0)
        self._constants = [array for model in models for array in _constants(model)]
        fixed = _structural(models[0])
        self.free = {name: array for name, array in drawn.items() if name not in fixed and array.size}
        self._floats = [name for name, array in self.free.items() if array.dtype.kind == "f"]
        self._usual = drawn
        self._usual = self._each(self._floats, lambda shape: self._random.normal(0, 1, shape))
        self._alone = [[name] for name in self._floats[:_MOST_INPUTS]]
        self._groups = self._alone + [self._floats] * (len(self._floats) > 1)
        casts = [
            a.i for model in models for node in model.graph.node for a in node.attribute if a.name == "to"
        ]
        self._types = sorted({*casts, *(helper.np_dtype_to_tensor_dtype(x.dtype) for x in drawn.values())})
        # Next to huge or tiny weights, any change in the order of operations can overflow.
        self.may_overflow = not all(map(_is_moderate, _constants(models[0])))
        # Beside a huge constant, cancellation can put even float64 on the wrong side of a pole.
        sizes = [np.abs(x.astype(float)) for x in _constants(models[0]) if x.dtype.kind == "f"]
        self.may_cancel = any(((size > 1e6) & (size < EXTREME[-1])).any() for size in sizes)
        self.near, self.far = _numbers(models, self._constants, self._types)

    def ordinary(self) -> Iterator[Probe]:
        overflows, random = not self.may_overflow, self._random
        yield Probe(self._usual, overflows=overflows)
        yield Probe(
            {**self._usual, **{x: np.asarray(abs(self._usual[x])) for x in self._floats}}, overflows=overflows
        )
        for names in self._groups:
            yield from (Probe(self._fed(names, [number]), overflows=overflows) for number in (0, 1, -1))
            yield from (Probe(feeds, overflows=overflows) for feeds in self._in_runs(names, self.near))
        for step in (1, -1) if self._floats else ():  # the largest and the least element come last
            ramps = self._each(
                self._floats, lambda s, step=step: np.linspace(-step, step, math.prod(s)).round(6).reshape(s)
            )
            yield Probe(ramps, overflows=overflows)
        weights = [array for array in self._constants if array.size > 1 and array.dtype.kind == "f"]
        for names in self._alone:
            for poles in True, False:  # beyond a million, float64 may cancel too
                far = [n for n in self.far if (abs(n) < 1e6) == poles and (abs(n) < SAFE or not self.finite)]
                yield from (Probe(feeds, poles, overflows=False) for feeds in self._in_runs(names, far))
            for array in weights[:2]:
                if array.shape == self._drawn[names[0]].shape[-array.ndim :]:
                    yield Probe(self._fed(names, array), overflows=False)
        for name, array in self.free.items():
            if array.dtype.kind == "b":
                yield from (Probe(self._fed([name], [truth]), overflows=overflows) for truth in (0, 1))
            elif array.dtype.kind in "iu":
                yield from map(Probe, self._in_runs([name], [n for n in self.whole(array) if abs(n) < 100]))
        for _ in self._mixed_runs():
            yield Probe(self._each(self.free, lambda shape: random.choice(ROUND, shape)), overflows=overflows)

    def extreme(self) -> Iterator[Probe]:
        overflows, random = not self.may_overflow, self._random
        for size in (*_MODERATE, *(n for n in EXTREME if 1 / SAFE < n < SAFE or not self.finite)):
            for names in self._groups if size in _MODERATE else self._alone:
                data = size * random.uniform(0.9, 1.5, 101) * random.choice((1, -1), 101)
                for signed in (data, np.abs(data), -np.abs(data)):
                    if all(np.isfinite(signed.astype(self._drawn[name].dtype)).all() for name in names):
                        yield Probe(self._fed(names, signed), 1e-10 < size < 1e6, overflows)
        for (
            names
        ) in self._groups:  # a small spread about a large mean, and a few elements that dwarf the rest
            for data in (
                1e3 + random.normal(0, 1, 101),
                random.normal(0, 1, 101) * 10.0 ** random.integers(-4, 5, 101),
            ):
                yield Probe(self._fed(names, data), overflows=overflows)
        for (name,) in self._alone:  # one large element among zeros reads single weights, not their sums
            lone = np.zeros_like(self._usual[name])
            lone.flat[0] = _LONE
            yield Probe({**self._usual, name: lone}, poles=False, overflows=False)
        whole = {name: self.whole(array) for name, array in self.free.items() if array.dtype.kind in "iu"}
        for name, numbers in whole.items():
            yield from map(Probe, self._in_runs([name], numbers))
        for _ in self._mixed_runs() if whole else ():
            yield Probe({**self._usual, **{x: self._among(x, numbers) for x, numbers in whole.items()}})

    def special(self) -> Iterator[Probe]:
        """Infinities, NaN and a negative zero: throughout an input, at its start, and at its end."""
        is_empty = not all(array.size for array in (*self._constants, *self._drawn.values()))
        for number in () if is_empty else SPECIAL:  # an empty sum is 0, but is not when it is regrouped
            for names in self._groups:
                yield Probe(self._fed(names, [number]), overflows=False, spreads=True)
            for (name,), place in ((names, place) for names in self._alone for place in (0, -1)):
                data = self._usual[name].copy()
                data.flat[place] = number
                yield Probe({**self._usual, name: data}, overflows=False, spreads=True)

    def whole(self, like: Array) -> list[int]:
        """The boundaries of an input of whole numbers."""
        own = [
            float(array.flat[0]) if array.dtype.kind == "f" else int(array.flat[0])
            for array in self._constants
            if array.size
        ]
        return whole_boundaries(
            helper.np_dtype_to_tensor_dtype(like.dtype), [2, 7, *own[:_OWN_NUMBERS]], self._types
        )

    def _mixed_runs(self) -> range:
        largest = max((array.size for array in self.free.values()), default=1)
        return range(min(-(-_MIXED_ELEMENTS // largest), _MIXED_RUNS) if self.free else 0)

    def _among(self, name: str, numbers: Sequence[float]) -> Array:
        return np.asarray(
            self._random.choice(np.array(numbers, self._drawn[name].dtype), self._drawn[name].shape)
        )

    def _each(self, names: Any, draw: Any) -> Feeds:
        made = {
            name: np.asarray(draw(self._drawn[name].shape)).astype(self._drawn[name].dtype) for name in names
        }
        return {**self._usual, **made}

    def _fed(self, names: Sequence[str], data: Sequence[float] | Array) -> Feeds:
        return self._each(names, lambda shape: np.resize(data, shape))

    def _in_runs(self, names: Sequence[str], numbers: Sequence[float]) -> Iterator[Feeds]:
        step = min(self._drawn[name].size for name in names)
        for start in range(0, len(numbers), step)[:_MOST_RUNS]:
            yield self._fed(names, [*numbers[start:], *numbers[:start]])


def _constants(model: onnx.ModelProto) -> list[Array]:
    nodes = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    return [
        numpy_helper.to_array(tensor) for tensor in (*model.graph.initializer, *nodes) if tensor.data_type
    ]


def _is_moderate(constant: Array) -> bool:
    if constant.dtype.kind != "f":
        return True
    sizes = np.abs(constant[np.isfinite(constant) & (constant != 0)].astype(float))
    limit = (16 if constant.itemsize < 4 else 1e4) ** (1 if constant.size > 1 else 2)
    return bool(((1 / limit <= sizes) & (sizes <= limit)).all())


def _structural(model: onnx.ModelProto) -> set[str]:
    """The values whose contents decide a shape or an index."""
    found: set[str] = set()
    for node in reversed(model.graph.node):
        feeds_one = node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.output)
        op = f"{node.domain}.{node.op_type}".lstrip(".")
        for at, name in enumerate(node.input):
            formal = schema(node.op_type, node.domain).input(at)
            is_list = is_setting(op, formal.name) and formal.name not in ("min", "max")
            is_index = at > 0 and not op_named(op).elementwise and set(FLOATS).isdisjoint(formal.types)
            if (
                feeds_one
                or is_list
                or (is_index and not op_named(op).quantizes)
                or op in ("Range", "ConstantOfShape")
            ):
                found.add(name)
    return found


def _numbers(
    models: Sequence[onnx.ModelProto], constants: Sequence[Array], types: Sequence[int]
) -> tuple[list[float], list[float]]:
    """Where a comparison may flip: those of ordinary size, and the others."""
    own = [
        float(item)
        for array in constants
        if array.size <= 2 and array.dtype.kind == "f"
        for item in array.flat
    ]
    for node in (node for model in models for node in model.graph.node):
        given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        opset = next(entry.version for entry in models[0].opset_import if not entry.domain)
        own += [
            data for data in {**defaults(node.op_type, opset), **given}.values() if isinstance(data, float)
        ]
    own = list(dict.fromkeys(abs(number) for number in own if 0 < abs(number) < 1e30))[:_OWN_NUMBERS]
    derived = [near for n in own for near in (n * (1 + 2**-10), n * (1 - 2**-10), 1 / n, n**0.5, n * n)]
    derived += [
        near
        for a, b in permutations(own[:_COMBINED_NUMBERS], 2)
        for near in (a / b, abs(a - b), a + b, a * b)
    ]
    near = [n for n in dict.fromkeys([*own, *_LANDMARKS, *derived]) if not n or 1e-3 <= n <= 1e3]
    far = [n * step for n in own if n not in near for step in (1, 1 + 2**-10, 1 - 2**-10)]
    limits = [n for dtype in types for n in type_limits(dtype) if 1 < n < 1e30] if types[1:] else []
    return _signed(near), _signed([*far, *(n + step for n in limits for step in (0, 0.5, 1, 2))])


def _signed(numbers: Sequence[float]) -> list[float]:
    return [sign * number for number in numbers for sign in (1, -1) if number or sign > 0]
