"""Ops that make a tensor out of shapes, bounds or chance."""

from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops import shapes
from matcher.ops.layout import integers
from matcher.ops.row import Op
from matcher.ops.sampling import operands as o

INT64 = ir.DataType.INT64
_RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"


def _fill(shape: Array, value: Array | None = None) -> Array:
    return np.full(integers(shape), np.float32(0) if value is None else value.reshape(()))


def _fill_type(node: ir.Node) -> ir.DataType:
    tensor = node.attributes.get_tensor("value")
    return ir.DataType.FLOAT if tensor is None else tensor.dtype


def _range(start: Array, limit: Array, delta: Array, **_: Any) -> Array:
    if start.dtype.kind != "i":
        raise TypeError("steps of floats round differently")
    return np.arange(start.item(), limit.item(), delta.item())


def _shape(x: Array, start: int = 0, end: int | None = None) -> Any:
    return x.shape[start:end]


ROWS = [
    Op("Shape", shape=shapes.shape_vector, dtype=INT64, reference=_shape, reads_shape=True),
    Op("Size", shape=shapes.scalar, dtype=INT64, reference=np.size, reads_shape=True),
    Op("ConstantOfShape", shape=shapes.filled, dtype=_fill_type, reference=_fill, fills=True),
    Op("Range", shape=shapes.range_, reference=_range, sampler=o.SCALARS, fills=True),
    Op("Constant"),
    Op("NonZero", trusts_onnx=True),
    Op("EyeLike", trusts_onnx=True),
    Op("Dropout", shape=shapes.like_input(0), trusts_onnx=True, random=True),
    *(Op(name, trusts_onnx=True, random=True) for name in _RANDOM.split()),
]
