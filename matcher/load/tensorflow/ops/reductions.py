"""Reductions, scans and rankings."""

import math

import onnx_ir as ir

from matcher.load.tensorflow.nodes import Node, literal, source
from matcher.load.tensorflow.ops.context import Op, converts
from matcher.load.tensorflow.sizes import as_integers

_REDUCTIONS = {
    "All": "ReduceMin",
    "Any": "ReduceMax",
    "EuclideanNorm": "ReduceL2",
    "Max": "ReduceMax",
    "Mean": "ReduceMean",
    "Min": "ReduceMin",
    "Prod": "ReduceProd",
    "Sum": "ReduceSum",
}


@converts(*_REDUCTIONS, arity=2)
def _reduce(op: Op) -> ir.Value:
    """No axes means none in TensorFlow, and all in ONNX."""
    axes = as_integers(op.sizes(1))
    if axes == []:
        return op.emit("Abs", op[0]) if op.node.op == "EuclideanNorm" else op[0]
    settings = {"keepdims": int(op.node.get("keep_dims", "b", False))}
    if axes is None:
        settings["noop_with_empty_axes"] = 1
    logical = op.node.op in ("All", "Any")
    data = op.cast(op[0], ir.DataType.INT32) if logical else op[0]
    chosen = op.vector(1) if axes is None else list(dict.fromkeys(axes))
    result = op.emit(_REDUCTIONS[op.node.op], data, chosen, **settings)
    if op.node.op in ("Max", "Min") and op.dtype(data).is_floating_point() and not _steadies_softmax(op):
        # TensorFlow's result is NaN if any element is. onnxruntime's depends on where the NaN lies.
        flags = op.cast(op.emit("IsNaN", data), ir.DataType.INT32)
        has_nan = op.emit("Greater", op.emit("ReduceMax", flags, chosen, **settings), op.number(0, flags))
        return op.emit("Where", has_nan, op.number(math.nan, data), result)
    return op.emit("Greater", result, op.number(0, result)) if logical else result


def _steadies_softmax(op: Op) -> bool:
    """In exp(x - max(x)) / sum(exp(x - max(x))), a NaN reaches its whole row through the sum anyway."""

    def only_reader(node: Node, op_type: str) -> Node | None:
        readers = op.scope.readers_of(node)
        return readers[0] if len(readers) == 1 and readers[0] and readers[0].op == op_type else None

    shifted = only_reader(op.node, "Sub")
    if not shifted or not (exp := only_reader(shifted, "Exp")):
        return False
    readers = {node and node.op: node for node in op.scope.readers_of(exp)}
    total, quotient = readers.get("Sum"), readers.get("RealDiv")
    if len(op.scope.readers_of(exp)) != 2 or not total or not quotient or len(total.inputs) != 2:
        return False
    axes, summed = literal(op.node.inputs[1]), literal(total.inputs[1])
    return (
        source(shifted.inputs[0]) == source(op.node.inputs[0])
        and source(quotient.inputs[-1]).node is total
        and all(node.get("keep_dims", "b", False) for node in (op.node, total))
        and axes is not None
        and summed is not None
        and set(axes.flat) == set(summed.flat)
    )


@converts("ArgMax", "ArgMin", arity=2)
def _arg_extreme(op: Op) -> ir.Value:
    data = op.cast(op[0], ir.DataType.INT32) if op[0].dtype == ir.DataType.BOOL else op[0]
    found = op.emit(op.node.op, data, axis=op.integer(1), keepdims=0)
    return op.cast(found, op.type_setting("output_type", ir.DataType.INT64))


@converts("Cumsum", arity=2)
def _cumulative_sum(op: Op) -> ir.Value:
    flags = {name: 1 for name in ("exclusive", "reverse") if op.node.get(name, "b", False)}
    return op.emit("CumSum", op[0], op[1], **flags)


@converts("TopKV2", arity=2)
def _top_k(op: Op) -> list[ir.Value]:
    values, indices = op.emit_many("TopK", 2, op[0], op.vector(1))
    return [values, op.cast(indices, op.type_setting("index_type", ir.DataType.INT32))]
