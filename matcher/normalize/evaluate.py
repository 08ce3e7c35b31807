"""The ops that folding can compute, with numpy and exactly as onnxruntime would.

Those in MOVES only move elements, so they also work on arrays of symbolic dimensions.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.graph.operands import TO_THE_END, setting

Evaluator = Callable[[ir.Node, int, list[Array]], Any]


def slice_settings(node: ir.Node, opset: int) -> list[tuple[int, int, int, int]]:
    """Axis, start, end and step for each axis that a Slice names."""
    starts, ends = setting(node, "starts", opset), setting(node, "ends", opset)
    axes = setting(node, "axes", opset, range(len(starts)))
    return list(zip(axes, starts, ends, setting(node, "steps", opset, [1] * len(starts)), strict=True))


def index_range(length: int, start: int, end: int, step: int) -> range:
    """Unlike Python, ONNX moves a start that lies before the axis onto it, also when going backwards."""
    return range(length)[max(start, -length) : end : step]


def _slice(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    result = inputs[0]
    for axis, start, end, step in slice_settings(node, opset):
        if step < 0 and end >= TO_THE_END:
            raise ValueError("onnxruntime and the specification read this end differently")
        result = np.take(result, np.array(index_range(result.shape[axis], start, end, step), np.intp), axis)
    return result


def _reshape(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    target = setting(node, "shape", opset)
    if not node.attributes.get_int("allowzero", 0):
        target = [size or inputs[0].shape[axis] for axis, size in enumerate(target)]
    return inputs[0].reshape(target)


def _flatten(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    axis, shape = setting(node, "axis", opset, 1), inputs[0].shape
    return inputs[0].reshape(math.prod(shape[:axis]), math.prod(shape[axis:]))


def axes_of(node: ir.Node, opset: int) -> tuple[int, ...] | None:
    axes = setting(node, "axes", opset)
    return (axes,) if isinstance(axes, int) else tuple(axes) if axes else None


def _expand(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    return np.broadcast_to(
        inputs[0], np.broadcast_shapes(inputs[0].shape, tuple(setting(node, "shape", opset)))
    )


def _gather(node: ir.Node, opset: int, inputs: list[Array]) -> Any:
    return np.take(inputs[0], setting(node, "indices", opset), setting(node, "axis", opset, 0))


MOVES: dict[str, Evaluator] = {
    "Identity": lambda node, opset, inputs: inputs[0],
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": lambda node, opset, inputs: np.squeeze(inputs[0], axes_of(node, opset)),
    "Unsqueeze": lambda node, opset, inputs: np.expand_dims(inputs[0], axes_of(node, opset) or ()),
    "Transpose": lambda node, opset, inputs: np.transpose(inputs[0], setting(node, "perm", opset)),
    "Slice": _slice,
    "Gather": _gather,
    "Expand": _expand,
    "Concat": lambda node, opset, inputs: np.concatenate(inputs, setting(node, "axis", opset)),
}


def _divide(left: Array, right: Array) -> Any:
    if left.dtype.kind not in "iu":
        return left / right
    if not right.all():
        raise ZeroDivisionError
    return (left - np.fmod(left, right)) // right  # ONNX truncates


def _cast(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    source, target = inputs[0], node.outputs[0].dtype
    assert target is not None
    result = source.astype(target.numpy())
    if result.dtype.kind in "iu" and not np.array_equal(np.trunc(source.astype(np.float64)), result):
        raise OverflowError("out of range, where the result depends on the machine")
    return result


def _fill(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    tensor = node.attributes.get_tensor("value")
    return np.full(inputs[0].tolist(), np.float32(0) if tensor is None else tensor.numpy().reshape(()))


def _range(node: ir.Node, opset: int, inputs: list[Array]) -> Array:
    if inputs[0].dtype.kind != "i":
        raise TypeError("steps of floats round differently")
    return np.array(range(*(bound.item() for bound in inputs)), inputs[0].dtype)


def _power(base: Array, exponent: Array) -> Any:
    return np.power(base.astype(np.float64), exponent) if base.dtype.kind == "f" else np.power(base, exponent)


def reduce_product(node: ir.Node, opset: int, inputs: list[Array]) -> Any:
    if node.attributes.get_int("noop_with_empty_axes", 0):
        raise ValueError("not needed for shapes")
    return np.prod(inputs[0], axes_of(node, opset), keepdims=bool(setting(node, "keepdims", opset, 1)))


def _plain(function: Callable[..., Any]) -> Evaluator:
    return lambda node, opset, inputs: function(*inputs)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Pow": _power,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Max": lambda *inputs: reduce(np.maximum, inputs),
    "Min": lambda *inputs: reduce(np.minimum, inputs),
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Where": np.where,
}

EVALUATORS: dict[str, Evaluator] = {
    **MOVES,
    **{op: _plain(function) for op, function in _ELEMENTWISE.items()},
    "Cast": _cast,
    "CastLike": _cast,
    "ConstantOfShape": _fill,
    "Range": _range,
    "ReduceProd": reduce_product,
}

# What an op raises on operands that it cannot take. Such a node is left for onnxruntime to judge.
FAILURES = (ArithmeticError, LookupError, TypeError, ValueError)
