"""Turn a reduction, and the Reshape that puts its axes back, into one reduction that keeps them."""

import onnx_ir as ir

from matcher.graph.facts import shape_of
from matcher.graph.operands import setting
from matcher.graph.origin import origins_of, set_origins
from matcher.graph.readers import uses_of
from matcher.graph.spelling import note_implied
from matcher.ops import FAILURES, op_of
from matcher.ops.shapes import reduced_shape


def keeping_reduction(reshape: ir.Node, opset: int) -> ir.Node | None:
    """A new node that gives what `reshape` gives."""
    reduced = reshape.inputs[0] if reshape.inputs else None
    if reduced is None or (reduction := reduced.producer()) is None or not op_of(reduction).reduces:
        return None
    if reduction.graph is not reshape.graph or setting(reduction, "keepdims", opset, 1):
        return None
    try:
        if tuple(reduced_shape(reduction, opset, keepdims=True)) != shape_of(reshape.outputs[0]):
            return None
    except FAILURES:
        return None
    read_elsewhere = any(node is not reshape and not op_of(node).reads_shape for node, _ in uses_of(reduced))
    if read_elsewhere or reduced.is_graph_output():  # it would be computed twice
        return None
    attributes = {**reduction.attributes, "keepdims": ir.AttrInt64("keepdims", 1)}
    keeping = ir.Node("", reduction.op_type, reduction.inputs, attributes.values(), name=reshape.name)
    set_origins(keeping, *origins_of(reduction), *origins_of(reshape))
    note_implied(keeping, reshape, None, shape_of(reduced))
    return keeping
