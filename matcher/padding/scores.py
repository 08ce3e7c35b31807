"""A bound on an attention's scores, which says how low a mask must go to hide a key that was never computed.

A score is at most the length of its query times that of its key. After a norm, a head's length is bounded by
the largest singular value of its part of the projection, which is tight enough for a fill of -10,000.
"""

import math

import numpy as np
import onnx_ir as ir

from matcher.graph.operands import setting
from matcher.graph.products import Kind, Matrix
from matcher.lower.formats import floats_of
from matcher.ops import matrix_of, name_of, product_of
from matcher.padding.attention import Attention, projected_widths
from matcher.padding.axes import constant_in, dims_of, number_in, operand
from matcher.padding.norms import ellipsoid_of
from matcher.padding.peaks import Peaks

_ROUNDING = 1.25  # of activations, in the lowest precision


def largest_product(attention: Attention, peak: Peaks) -> float:
    """Of a query and a key, before any scale."""
    node, size = attention.nodes[0], attention.head_size
    if name_of(node) == "com.microsoft.Attention":
        weight, (queries, keys, _) = matrix_of(node.inputs[1]), projected_widths(node)
        lengths = [
            _projected(attention.queries.value, weight, size, peak, rows)
            + _run_length(operand(node, 2), size, peak)
            for rows in (slice(queries), slice(queries, queries + keys))
        ]
    else:
        bias = _run_length(operand(node, 3), size, peak) if node.op_type == "MultiHeadAttention" else 0
        lengths = [
            _length(each.value, -2 if each.axis == 3 else -1, size, peak) + bias
            for each in (attention.queries, attention.keys)
        ]
    return _ROUNDING * math.prod(lengths)


def _length(value: ir.Value | None, axis: int, size: int, peak: Peaks) -> float:
    """Of each aligned run of `size` elements along a negative axis."""
    loose = math.sqrt(size) * peak(value)
    node, shape = value and value.producer(), dims_of(value)
    if not node or not shape or not math.isfinite(loose):
        return loose
    name, source = name_of(node), operand(node, 0)
    if name == "Transpose":
        order = setting(node, "perm", peak.opset, range(len(shape))[::-1])
        return _length(source, order[axis] - len(shape), size, peak)
    if name == "Cast":
        return _length(source, axis, size, peak)
    if name in ("Mul", "Div") and (number := number_in(node.inputs[1])):
        return _length(source, axis, size, peak) * abs(number if name == "Mul" else 1 / number)
    if axis != -1 or not _is_whole_runs(value, size):
        return loose
    if name == "Reshape" and _is_whole_runs(source, size):
        return _length(source, axis, size, peak)
    if name == "Split" and all(_is_whole_runs(each, size) for each in node.outputs):
        return _length(source, axis, size, peak)
    if name == "Add" and all(dims_of(each)[-1:] == shape[-1:] for each in node.inputs):
        return sum(
            _run_length(each, size, peak) if each and each.const_value else _length(each, axis, size, peak)
            for each in node.inputs
        )
    if (
        (product := product_of(node))
        and source
        and product.kind is Kind.MATRIX
        and not product.transposes_left
    ):
        length = abs(product.alpha) * _projected(source, product.weight, size, peak)
        return min(loose, length + abs(product.beta) * _run_length(product.bias, size, peak))
    return loose


def _is_whole_runs(value: ir.Value | None, size: int) -> bool:
    return any(isinstance(width, int) and width % size == 0 for width in dims_of(value)[-1:])


def _run_length(bias: ir.Value | None, size: int, peak: Peaks) -> float:
    array = constant_in(bias)
    if array is None or not array.size or not _is_whole_runs(bias, size) or not math.isfinite(peak(bias)):
        return math.sqrt(size) * peak(bias)
    return float(np.linalg.norm(array.reshape(-1, size).astype(np.float64), axis=1).max())


def _projected(
    x: ir.Value, weight: Matrix | None, size: int, peak: Peaks, rows: slice = slice(None)
) -> float:
    if weight is None or not math.isfinite(peak(x)):
        return math.inf
    table = floats_of(weight)[rows].astype(np.float64)
    if len(table) % size or not np.isfinite(table).all():
        return math.inf
    gain, shift = ellipsoid_of(x, weight.k, peak, peak.opset)
    heads = (table * gain).reshape(-1, size, weight.k)
    stretch = np.sqrt(np.linalg.eigvalsh(heads @ heads.mT)[:, -1].clip(0))
    offset = np.linalg.norm((table @ np.broadcast_to(shift, weight.k)).reshape(-1, size), axis=1)
    return float((math.sqrt(weight.k) * stretch + offset).max())
