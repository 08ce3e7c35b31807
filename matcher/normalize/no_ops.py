"""Find the nodes that are proven to change nothing."""

from collections.abc import Callable

import onnx_ir as ir

from matcher.graph.facts import shape_of, small_constant
from matcher.graph.operands import named_input
from matcher.graph.readers import is_read
from matcher.ops import Op


def passed_through(node: ir.Node, opset: int, op: Op) -> ir.Value | None:
    """The input that the node's first result equals."""
    if op.name == "Where":
        return _chosen_branch(node)
    if op.name in _TESTS:
        unchanged = len(node.inputs) > 0 and _TESTS[op.name](node, opset)
    else:
        unchanged = op.keeps_order and len(node.inputs) > 0 and _same_shape(node.inputs[0], node)
    return node.inputs[0] if unchanged else None


def _same_shape(source: ir.Value | None, node: ir.Node) -> bool:
    shape = shape_of(node.outputs[0])
    return source is not None and shape is not None and shape_of(source) == shape


def _chosen_branch(node: ir.Node) -> ir.Value | None:
    condition = small_constant(node.inputs[0]) if len(node.inputs) == 3 else None
    if condition is None or not condition.size or condition.any() != condition.all():
        return None
    chosen, other = node.inputs[1:] if condition.all() else node.inputs[:0:-1]
    only_scalars_beside = condition.ndim == 0 and other is not None and shape_of(other) == ()
    return chosen if only_scalars_beside or _same_shape(chosen, node) else None


def _is_whole_slice(node: ir.Node, opset: int) -> bool:
    steps = named_input(node, "steps", opset)
    known = small_constant(steps)
    forwards = steps is None or (known is not None and bool((known == 1).all()))
    return forwards and _same_shape(node.inputs[0], node)


def _keeps_type(node: ir.Node, opset: int) -> bool:
    source = node.inputs[0]
    return source is not None and source.dtype is not None and source.dtype == node.outputs[0].dtype


def _keeps_axes(node: ir.Node, opset: int) -> bool:
    order = node.attributes.get_ints("perm")
    return order is not None and list(order) == sorted(order)


def _drops_nothing(node: ir.Node, opset: int) -> bool:
    training = named_input(node, "training_mode", opset)
    known = small_constant(training)
    in_inference = training is None or (known is not None and not known.any())
    return in_inference and not any(map(is_read, node.outputs[1:]))


_TESTS: dict[str, Callable[[ir.Node, int], bool]] = {
    "Identity": lambda node, opset: True,
    "Slice": _is_whole_slice,
    "Cast": _keeps_type,
    "Transpose": _keeps_axes,
    "Dropout": _drops_nothing,
    **dict.fromkeys(("Concat", "Sum"), lambda node, opset: len(node.inputs) == 1),
}
