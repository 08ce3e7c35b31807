"""On x86 without VNNI, onnxruntime multiplies uint8 by int8 in sums that can saturate. Our kernels are exact.

That is nothing to hold them to, so both models get their weights as uint8, which onnxruntime does exactly.
"""

from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, numpy_helper

from matcher.graph.products import Ports
from matcher.ops import op_named
from matcher.runtime.runner import cpu_session, quiet_options
from matcher.verify.protos import bodies_of, nodes_within, op_name
from matcher.verify.writer import NodeWriter

SATURATION_NOTE = (
    "On this CPU onnxruntime's own int8 products can saturate, so it was made to compute them exactly."
)


@cache
def saturates() -> bool:
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13]>'
        "g (uint8[8, 64] x) => (int32[8, 64] y) { y = MatMulInteger(x, w) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(np.full((64, 64), 127, np.int8), "w"))
    session = cpu_session(model.SerializeToString(), quiet_options(optimized=False, threads=1))
    return bool((session.run(None, {"x": np.full((8, 64), 255, np.uint8)})[0] != 64 * 127 * 255).any())


def make_products_exact(model: onnx.ModelProto) -> bool:
    """Whether that changed anything."""
    every = nodes_within([*model.graph.node, *(node for each in model.functions for node in each.node)])
    if not any(map(_ports_of, every)) or not saturates():
        return False
    writer, types = NodeWriter(model), _types_in(model.graph, {})
    changed = _rewrite(writer, model.graph, types)
    calls = {(node.domain, node.op_type): node for node in nodes_within(model.graph.node)}
    for function in model.functions:
        if call := calls.get((function.domain, function.name)):
            given = {own: types.get(name, 0) for own, name in zip(function.input, call.input, strict=False)}
            changed |= _rewrite(writer, function, _types_in(onnx.GraphProto(node=function.node), given))
    return changed


def _ports_of(node: onnx.NodeProto) -> Ports | None:
    op = op_named(op_name(node))
    ports = op.product or op.projection
    return ports if ports and len(ports.right) > 1 and not ports.in_bytes else None


def _types_in(graph: onnx.GraphProto, types: dict[str, int]) -> dict[str, int]:
    """As far as the op table tells them. Only those of integers matter here."""
    types |= {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        for body in bodies_of(node):
            _types_in(body, types)
        rule, settings = op_named(op_name(node)).dtype, {each.name: each for each in node.attribute}
        if fixed := next(
            (settings[name] for name in ("to", "value", "output_dtype") if name in settings), None
        ):
            found = fixed.i or fixed.t.data_type
        elif isinstance(rule, ir.DataType):
            found = rule
        else:  # the other rules that give integers follow a zero point, which comes last
            position = rule if isinstance(rule, int) else -1
            found = types.get(node.input[position], 0) if node.input[position:] else 0
        types |= {name: found for name in node.output[:1] if not types.get(name)}
    return types


def _rewrite(writer: NodeWriter, graph: onnx.GraphProto | onnx.FunctionProto, types: dict[str, int]) -> bool:
    changed = False

    def unsigned(name: str) -> str:
        shifted = writer.number(128)
        if name:
            shifted = writer.op("Add", writer.op("Cast", name, to=TensorProto.FLOAT), shifted)
        return writer.op("Cast", shifted, to=TensorProto.UINT8)

    def visit(node: onnx.NodeProto) -> None:
        nonlocal changed
        if ports := _ports_of(node):
            left, (codes, _, zero) = ports.left[0], ports.right
            assert left is not None and codes is not None and zero is not None
            if types.get(node.input[codes]) == TensorProto.INT8 != types.get(node.input[left]):
                node.input.extend([""] * (zero + 1 - len(node.input)))
                node.input[codes], node.input[zero] = unsigned(node.input[codes]), unsigned(node.input[zero])
                changed = True
        writer.add(node, within=visit)

    writer.rewrite(graph, visit)
    return changed
