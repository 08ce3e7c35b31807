"""The inputs that a claim is always tried on: zeros, the model's own numbers, ties and extremes.

They are derived from the models and not drawn, so no seed can miss them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matcher.fuzz.graphs.formula import FLOATS, HALF
from matcher.fuzz.graphs.schemas import schema
from matcher.fuzz.values.settings import is_setting
from matcher.graph.facts import Array
from matcher.ops import defaults

Feeds = Mapping[str, Array]

_LANDMARKS = (0.0, 1.0, 0.5, 2.0, 1.5, 2.5, 3.0, 6.0)
_WHOLE = (0, 1, 2, 3, 7, 100, 127, 128, 255, 256, 2049, 65536, 2**24 + 1, 2**31, 2**53 + 1)
_MODERATE = (1e-9, 1e-4, 10.0, 100.0, 1e3)
_EXTREME = (1e-25, 1e5, 1e10, 1e20, 1e30)
_OWN_NUMBERS, _COMBINED_NUMBERS = 12, 4
_MOST_RUNS = 64  # for one list of numbers, which a small input takes a few at a time
_MOST_INPUTS = 4


@dataclass(frozen=True)
class Probe:
    feeds: Feeds
    pointed: bool = True  # every difference counts, also at a pole or a tie
    overflows: bool = True  # a result that is no longer finite counts


def probes(models: Sequence[onnx.ModelProto], drawn: Feeds, extremes: bool) -> Iterator[Probe]:
    """`models` are the original and what replaces it."""
    constants = [array for model in models for array in _constants(model)]
    fixed = _structural(models[0])
    free = {name: array for name, array in drawn.items() if name not in fixed and array.size}
    floats = [name for name, array in free.items() if array.dtype.kind == "f"]
    random = np.random.default_rng(0)
    usual = {**drawn, **{name: _like(drawn[name], random.normal(0, 1, drawn[name].shape)) for name in floats}}
    narrow = any(
        array.dtype.itemsize < 4 and array.dtype.kind == "f" for array in (*drawn.values(), *constants)
    )
    narrow |= any(a.name == "to" and a.i == HALF for node in models[0].graph.node for a in node.attribute)
    tame = all(_is_tame(array, narrow) for array in _constants(models[0]))
    alone = [[name] for name in floats[:_MOST_INPUTS]]
    groups = alone + [floats] * (len(floats) > 1)

    def fed(names: Sequence[str], data: Sequence[float] | Array) -> Feeds:
        return {**usual, **{name: _like(drawn[name], np.resize(data, drawn[name].shape)) for name in names}}

    def in_runs(names: Sequence[str], numbers: Sequence[float]) -> Iterator[Feeds]:
        step = min(drawn[name].size for name in names)
        for start in range(0, len(numbers), step)[:_MOST_RUNS]:
            yield fed(names, np.roll(numbers, -start))

    yield Probe(usual, overflows=tame)
    yield Probe({**usual, **{name: np.asarray(np.abs(usual[name])) for name in floats}}, overflows=tame)
    near, far = _numbers(models, constants)
    for names in groups:
        yield Probe(fed(names, [0.0]), overflows=tame)
        yield from (Probe(feeds, overflows=tame and not narrow) for feeds in in_runs(names, near))
    for names in alone:
        yield from (Probe(feeds, overflows=False) for feeds in in_runs(names, far))
        for array in [array for array in constants if array.size > 1 and array.dtype.kind == "f"][:2]:
            if array.shape == drawn[names[0]].shape[-array.ndim :]:
                yield Probe(fed(names, array), overflows=False)
    for name, array in free.items():
        if array.dtype.kind == "b":
            yield from (Probe(fed([name], [truth]), overflows=tame) for truth in (0, 1))
        elif array.dtype.kind in "iu":
            yield from (Probe(feeds) for feeds in in_runs([name], _whole_numbers(models[0], array)))
    for size in (*_MODERATE, *_EXTREME) if extremes else ():
        counts = tame and (not narrow or 1 <= size <= 100)
        for names in groups if size in _MODERATE else alone if counts or size == _EXTREME[1] else ():
            data = size * random.uniform(0.9, 1.5, 101) * random.choice((1, -1), 101)
            for signed in (data, np.abs(data), -np.abs(data)):
                if all(np.isfinite(_like(drawn[name], signed)).all() for name in names):
                    yield Probe(
                        fed(names, signed),
                        pointed=size <= _EXTREME[1] and size != _EXTREME[0],
                        overflows=counts,
                    )


def _like(model: Array, data: Array) -> Array:
    return np.asarray(data).astype(model.dtype)


def _constants(model: onnx.ModelProto) -> list[Array]:
    nodes = (node.attribute[0].t for node in model.graph.node if node.op_type == "Constant")
    return [
        numpy_helper.to_array(tensor) for tensor in (*model.graph.initializer, *nodes) if tensor.data_type
    ]


def _is_tame(constant: Array, narrow: bool) -> bool:
    """Next to huge or tiny weights, any change in the order of operations can overflow."""
    if constant.dtype.kind != "f" or (constant.size < 2 and not narrow):
        return True
    sizes, limit = (
        np.abs(constant[np.isfinite(constant) & (constant != 0)].astype(float)),
        16 if narrow else 1e4,
    )
    return bool(((1 / limit <= sizes) & (sizes <= limit)).all())


def _structural(model: onnx.ModelProto) -> set[str]:
    """The values whose contents decide a shape or an index."""
    found: set[str] = set()
    for node in reversed(model.graph.node):
        feeds_one = node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.output)
        for at, name in enumerate(node.input):
            formal = schema(node.op_type, node.domain).input(at)
            is_list = is_setting(
                f"{node.domain}.{node.op_type}".lstrip("."), formal.name
            ) and formal.name not in ("min", "max")
            is_index = formal.name not in ("A", "B", "X", "condition") and set(FLOATS).isdisjoint(
                formal.types
            )
            if feeds_one or is_list or is_index or node.op_type == "Range":
                found.add(name)
    return found


def _numbers(
    models: Sequence[onnx.ModelProto], constants: Sequence[Array]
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
    return _signed(near), _signed(far)


def _signed(numbers: Sequence[float]) -> list[float]:
    return [sign * number for number in numbers for sign in (1, -1) if number or sign > 0]


def _whole_numbers(model: onnx.ModelProto, like: Array) -> list[int]:
    """Large ones only where they are converted: arithmetic on them would wrap."""
    used = {node.op_type for node in model.graph.node}
    own = [
        int(item)
        for array in _constants(model)
        if array.size == 1 and array.dtype.kind in "iu"
        for item in array.flat
    ]
    sizes = [
        *(_WHOLE if used <= {"Cast", "Identity", "Constant"} else _WHOLE[:5]),
        *(abs(n) for n in own if abs(n) < 1000),
    ]
    limits = np.iinfo(like.dtype)
    numbers = [int(number) for number in _signed(sizes) if limits.min <= number <= limits.max]
    return [number for number in numbers if number or not used & {"Div", "Mod"}]
