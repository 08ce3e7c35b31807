"""Bypass nodes that are proven to change nothing."""

import onnx_ir as ir

from matcher.graph.facts import shape_of, small_constant
from matcher.graph.operands import named_input
from matcher.graph.origin import note_bypassed, origins_of
from matcher.normalize.dce import is_read

# With the shape unchanged, these leave the elements where they were.
_KEEP_ORDER = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile"}


def bypass(node: ir.Node, opset: int) -> None:
    if node.domain or not node.inputs or (source := node.inputs[0]) is None:
        return
    result = node.outputs[0]
    if node.op_type == "CastLike" and result.dtype is not None:
        node.op_type = "Cast"
        node.attributes["to"] = ir.AttrInt64("to", int(result.dtype))
        node.resize_inputs(1)
    if result.is_graph_output() or not _changes_nothing(node, source, opset):
        return
    note_bypassed(source, origins_of(node))
    result.replace_all_uses_with(source)
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def _changes_nothing(node: ir.Node, source: ir.Value, opset: int) -> bool:
    op, result = node.op_type, node.outputs[0]
    same_shape = shape_of(source) is not None and shape_of(source) == shape_of(result)
    if op == "Slice":
        steps = named_input(node, "steps", opset)
        known = small_constant(steps)
        return same_shape and (steps is None or (known is not None and bool((known == 1).all())))
    if op == "Cast":
        return source.dtype is not None and source.dtype == result.dtype
    if op == "Transpose":
        order = node.attributes.get_ints("perm")
        return order is not None and list(order) == sorted(order)
    if op == "Dropout":
        training = named_input(node, "training_mode", opset)
        known = small_constant(training)
        return not any(map(is_read, node.outputs[1:])) and (
            training is None or (known is not None and not known.any())
        )
    return (
        op == "Identity"
        or (op in _KEEP_ORDER and same_shape)
        or (op in ("Concat", "Sum") and len(node.inputs) == 1)
    )
