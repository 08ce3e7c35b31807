"""A norm that the model's opset lacks, in standard ops: onnxruntime crashes on its own in a function."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.lower.context import rank_of


def spelled_out(norm: ir.Node, operands: Sequence[ir.Value | None], builder: Builder) -> list[ir.Value]:
    """The results, in the spelling that onnxruntime's optimizer makes one op again."""
    x, scale, shift = [*operands, None][:3]
    rank, first = rank_of(norm.inputs[0]) or 0, norm.attributes.get_int("axis", -1)
    axes = {"axes": list(range(first, rank) if first >= 0 else range(first + rank, rank))}
    mean = builder.op("ReduceMean", [x], axes) if norm.op_type == "LayerNormalization" else None
    centred = x if mean is None else builder.op("Sub", [x, mean])
    squares = builder.op("Pow", [centred, builder.constant(2, np.float32)])
    epsilon = builder.constant(norm.attributes.get_float("epsilon", 1e-5), np.float32)
    spread = builder.op("Sqrt", [builder.op("Add", [builder.op("ReduceMean", [squares], axes), epsilon])])
    result = builder.op("Mul", [builder.op("Div", [centred, spread]), scale])
    results = [result if shift is None else builder.op("Add", [result, shift]), *filter(None, [mean])]
    if len(norm.outputs) > len(results):
        results.append(builder.op("Reciprocal", [spread]))
    return results
