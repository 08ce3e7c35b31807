"""Reductions, scans and rankings."""

import onnx_ir as ir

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
    return op.emit("Greater", result, op.number(0, result)) if logical else result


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
