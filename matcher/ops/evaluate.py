"""Run an op's reference on arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops.table import defaults, op_named

# What a reference or a shape rule raises on operands that it cannot take, and where it cannot be sure
# of onnxruntime's result. Such a node is left for onnxruntime to judge.
FAILURES = (ArithmeticError, LookupError, TypeError, ValueError)
_HALVES = (ir.DataType.FLOAT16.numpy(), ir.DataType.BFLOAT16.numpy())


def attributes_of(node: ir.Node) -> dict[str, Any]:
    """Those that the node gives, as `evaluate` takes them."""
    return {
        name: attribute.value.numpy() if attribute.type == ir.AttributeType.TENSOR else attribute.value
        for name, attribute in node.attributes.data.items()
    }


def evaluate(
    name: str, inputs: Sequence[Array | None], attributes: Mapping[str, Any], opset: int, outputs: int = 1
) -> list[Array]:
    """The first `outputs` results, which may be views of the inputs. Raises one of FAILURES."""
    op = op_named(name)
    if op.reference is None:
        raise LookupError(f"{name} has no reference")
    settings = {**defaults(name, opset), **attributes}
    if opset < op.flattens_before:
        settings["onwards"] = True
    if name == "Split":
        settings.setdefault("num_outputs", outputs)
    operands = inputs if op.moves or callable(op.dtype) else [*map(_widened, inputs)]
    with np.errstate(all="ignore"):
        found = op.reference(*operands, **settings)
        results = [np.asarray(result) for result in (found if isinstance(found, list) else [found])]
        if len(results) < outputs:
            raise LookupError(f"the reference of {name} gives {len(results)} results")
        if isinstance(op.dtype, ir.DataType):
            results[0] = results[0].astype(op.dtype.numpy(), copy=False)
        elif isinstance(op.dtype, int) and (typed := inputs[op.dtype]) is not None:
            results[0] = results[0].astype(typed.dtype, copy=False)
    return results[:outputs]


def _widened(array: Array | None) -> Array | None:
    """onnxruntime computes on 16-bit floats in float32."""
    return array.astype(np.float32) if array is not None and array.dtype in _HALVES else array
