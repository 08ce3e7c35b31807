"""A function of weights, such as `-Exp(a)`, is a weight.

onnxruntime computes it, so that it has the bits that it has in the original. A large one is computed only
when it is read.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.builder import add_initializer, pooled_constant
from matcher.graph.facts import MAX_READ_ELEMENTS, ORDINARY_TYPES, VIEW_DEPTH, Array
from matcher.graph.readers import uses_of
from matcher.ops import Op, op_of

_MAX_STEPS = 16  # of the computation behind one weight, which is repeated each time that it is read
_OTHER_FUNCTIONS = ("Concat", "Softmax", "LpNormalization")
_IR_VERSION, _FATAL = 8, 4


def function_of_weights(
    graph: ir.Graph, node: ir.Node, opset: int, shape: tuple[int, ...]
) -> ir.Value | None:
    """The inputs of `node` are constants. It is left alone if its result would make the file larger."""
    tensors = {value: value.const_value for value in node.inputs if value and value.const_value}
    result, size = node.outputs[0], math.prod(shape)
    if result.dtype != ir.DataType.FLOAT or not _is_function(op_of(node)):
        return None
    if any(tensor.dtype not in ORDINARY_TYPES for tensor in tensors.values()):
        return None
    large = [value for value, tensor in tensors.items() if tensor.size > MAX_READ_ELEMENTS]
    if size > MAX_READ_ELEMENTS and (size > sum(t.size for t in tensors.values()) or any(map(_stays, large))):
        return None
    steps = 1 + sum(map(VIEW_DEPTH.of, tensors))
    names = {value: f"x{position}" for position, value in enumerate(tensors)}
    if steps > _MAX_STEPS or (session := _session(_model_of(node, names, opset))) is None:
        return None

    def compute() -> Array:
        feeds = {names[value]: np.asarray(tensor.numpy(), order="C") for value, tensor in tensors.items()}
        return np.reshape(session.run(None, feeds)[0], shape)

    if not large and size <= MAX_READ_ELEMENTS:
        return pooled_constant(graph, compute())
    lazy = ir.LazyTensor(lambda: ir.Tensor(compute()), result.dtype, ir.Shape(shape))
    weight = add_initializer(graph, lazy, result.name or "weight")
    VIEW_DEPTH.set(weight, steps)
    return weight


def _is_function(op: Op) -> bool:
    """A Cast is how a weight is stored. A mean starts a norm, a layer that rules count even over a table."""
    computes = op.elementwise or op.reduces or op.name in _OTHER_FUNCTIONS
    return computes and not (op.random or op.quantizes) and op.name not in ("Cast", "Identity", "ReduceMean")


def _stays(weight: ir.Value) -> bool:
    """Whether the file needs it anyway, as it does an embedding table that is also scaled for the logits."""
    return not all(_is_function(op := op_of(node)) or op.reads_shape for node, _ in uses_of(weight))


def _model_of(node: ir.Node, names: dict[ir.Value, str], opset: int) -> bytes:
    """It has no shapes, so that one session serves every layer."""
    only = onnx.helper.make_node(
        node.op_type, [names[value] if value else "" for value in node.inputs], ["y"]
    )
    only.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    inputs = [onnx.helper.make_tensor_value_info(name, v.dtype or 0, None) for v, name in names.items()]
    graph = onnx.helper.make_graph([only], "weight", inputs, [onnx.ValueInfoProto(name="y")])
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()


@lru_cache(maxsize=256)
def _session(model: bytes) -> Any:
    """None if onnxruntime lacks the op. It is slow to import, and most models never need it here."""
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.enable_cpu_mem_arena, options.log_severity_level = 1, False, _FATAL
    try:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception:  # onnxruntime's exceptions share no base class
        return None
