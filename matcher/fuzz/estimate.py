"""An op that the reference lacks: onnxruntime runs it, and shaking its operands estimates its error."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from matcher.fuzz.bounded import NARROW, SINGLE, Bounded, distance, unless
from matcher.fuzz.execute import CannotRunError, run_plain
from matcher.graph.facts import Array
from patterns.ops import RANDOM

_MOVES = {"Slice", "Split", "Concat", "GatherElements", "GatherND", "Trilu", "DepthToSpace", "SpaceToDepth"}
_SHAKES = 4


def estimate(
    node: onnx.NodeProto,
    model: onnx.ModelProto,
    values: Mapping[str, Bounded],
    types: Mapping[str, np.dtype[Any]],
) -> tuple[Bounded, np.dtype[Any]]:
    """The node's first result, and its type. Raises CannotRunError."""
    operands = {name: values[name] for name in node.input if name}
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(types[name]), None)
        for name in operands
    ]
    graph = helper.make_graph([node], "op", inputs, [onnx.ValueInfoProto(name=node.output[0])])
    alone = onnx.ModelProto(ir_version=10, graph=graph, opset_import=model.opset_import)
    random, unit = np.random.default_rng(0), NARROW.get(types[next(iter(operands))].name, SINGLE).unit

    def shaken(given: Bounded, reach: int) -> Array:
        if not reach or given.value.dtype.kind != "f":
            return given.value
        offsets = random.uniform(-reach, reach, given.value.shape)
        return np.asarray(given.value + offsets * (given.error + 8 * unit * np.abs(given.value)))

    feeds = [
        {name: shaken(given, reach).astype(types[name]) for name, given in operands.items()}
        for reach in (0, *[2] * _SHAKES)
    ]
    result, *others = (outputs[0] for outputs in run_plain(alone, feeds))
    if not isinstance(result, np.ndarray) or result.dtype.kind in "OUS":
        raise CannotRunError(f"{node.op_type} gives no numbers")
    if any(other.shape != result.shape for other in others):
        raise CannotRunError(f"the shape that {node.op_type} gives depends on rounding")
    value = Bounded.exact(result).value
    inherited = max(given.error.max(initial=0) for given in operands.values())
    error = reduce(np.maximum, (distance(Bounded.exact(other).value, value) for other in others))
    if node.op_type not in _MOVES:  # a few samples say little about one element, and more about all
        parts = (value, *(given.value for given in operands.values())) if value.dtype.kind == "f" else ()
        size = max((np.abs(part).max(initial=0) for part in parts if part.dtype.kind == "f"), default=0)
        error = np.full(value.shape, 4 * error.max(initial=0) + 8 * unit * size)
    elif value.dtype.kind == "f":
        error = error + inherited + unit * np.abs(value)
    unknown = ~np.isfinite(value + error + inherited) | (node.op_type in RANDOM)
    return unless(unknown, Bounded(value, np.asarray(error))), result.dtype
