"""Packed weights in the file, and the standard ops that give them back their first shape."""

import math

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.lower.packing import PANEL, Packing


def packed_tensor(packing: Packing) -> ir.LazyTensor:
    """Packed only while it is written, so that a large model is never in memory twice."""
    source = packing.weight.const_value
    assert source is not None

    def pack() -> ir.TensorProtocol:
        matrix = source.numpy().transpose(packing.order).reshape(packing.matrix_shape)
        panels = np.zeros(packing.shape, packing.dtype.numpy())
        for number, panel in enumerate(panels):
            packing.format.fill_panel(panel, matrix[:, number * PANEL : (number + 1) * PANEL])
        return ir.Tensor(panels, packing.dtype)

    return ir.LazyTensor(pack, packing.dtype, ir.Shape(packing.shape))


def unpacked(packing: Packing, builder: Builder, packed: ir.Value) -> ir.Value:
    k, n = packing.matrix_shape
    result = builder.op("Flatten", [packing.format.unpack(builder, packed)], {"axis": len(packing.shape) - 2})
    if math.prod(packing.shape) != k * n:
        result = builder.op("Slice", [result], {"starts": [0, 0], "ends": [k, n]})
    if packing.ordered_shape != (k, n):
        result = builder.op("Reshape", [result, builder.constant(packing.ordered_shape)])
    if list(packing.order) != sorted(packing.order):
        result = builder.op("Transpose", [result], {"perm": np.argsort(packing.order).tolist()})
    return result
