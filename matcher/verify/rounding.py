"""Coarse rounding inside a model, where one unit in the last place can flip a whole step."""

import enum
from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

_QUANTIZERS = frozenset(
    {"DynamicQuantizeLinear", "QuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
)


class Rounding(enum.IntEnum):
    """From fine to coarse."""

    NONE = 0
    FLOAT16 = 1
    BFLOAT16 = 2
    QUANTIZED = 3


_OF_TYPE: dict[int | None, Rounding] = {
    ir.DataType.FLOAT16: Rounding.FLOAT16,
    ir.DataType.BFLOAT16: Rounding.BFLOAT16,
}


def roundings_of(model: ir.Model) -> dict[str, Rounding]:
    """For each output, the coarsest rounding of computed values on the way to it.

    Weights that are merely stored in a narrow type round the same way every time, and do not count.
    """
    reached = {value: _OF_TYPE.get(value.dtype, Rounding.NONE) for value in model.graph.inputs}
    for node in model.graph:
        inside = list(_nodes_within(node, model))
        read = [reached[value] for inner in inside for value in inner.inputs if value in reached]
        if read:
            reached.update(dict.fromkeys(node.outputs, max(*read, *map(_rounding_by, inside))))
    return {value.name or "": reached.get(value, Rounding.NONE) for value in model.graph.outputs}


def _nodes_within(node: ir.Node, model: ir.Model) -> Iterator[ir.Node]:
    nodes = [node]
    for inner in nodes:  # grows as bodies and calls are found
        yield inner
        nodes += model.functions.get(inner.op_identifier(), ())
        for attribute in inner.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                nodes += attribute.value


def _rounding_by(node: ir.Node) -> Rounding:
    if node.op_type in _QUANTIZERS:
        return Rounding.QUANTIZED
    if node.op_type == "Cast" and "to" in node.attributes:
        return _OF_TYPE.get(node.attributes["to"].value, Rounding.NONE)
    return max((_OF_TYPE.get(value.dtype, Rounding.NONE) for value in node.outputs), default=Rounding.NONE)


def remove_quantization(model: ir.Model) -> bool:
    """Leave activations unrounded, and say whether that could be done for all of them.

    What is left is continuous, so two spellings of it can be held to the strict bound.
    """
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    if not all(_can_unround(node) for node in nodes if node.op_type in _QUANTIZERS):
        return False
    for node in nodes:
        if node.op_type == "DynamicQuantizeLinear":
            _unround(node)
        elif node.op_type == "DequantizeLinear" and (source := _quantizer_of(node)):
            _replace(node, [_before(node, "Identity", source.inputs[0])])
        elif node.op_type in ("MatMulInteger", "ConvInteger"):
            _multiply_as_floats(node)
    RemoveUnusedNodesPass()(model)
    return True


def _can_unround(quantizer: ir.Node) -> bool:
    readers = {use.node.op_type for use in quantizer.outputs[0].uses()}
    if quantizer.op_type == "DynamicQuantizeLinear":
        return readers <= {"MatMulInteger", "ConvInteger"}
    return quantizer.op_type == "QuantizeLinear" and readers <= {"DequantizeLinear"}


def _quantizer_of(dequantizer: ir.Node) -> ir.Node | None:
    source = dequantizer.inputs[0].producer() if dequantizer.inputs[0] else None
    return source if source and source.op_type == "QuantizeLinear" else None


def _before(node: ir.Node, op_type: str, *inputs: ir.Value | None, **attributes: ir.Attr) -> ir.Value:
    assert node.graph is not None
    new = ir.Node("", op_type, inputs, attributes.values())
    new.outputs[0].name = f"unrounded_{id(new)}"
    node.graph.insert_before(node, new)
    return new.outputs[0]


def _replace(node: ir.Node, results: list[ir.Value]) -> None:
    assert node.graph is not None
    for old, new in zip(node.outputs, results, strict=True):
        new.name, new.type = old.name or new.name, old.type if old.is_graph_output() else None
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)


def _unround(node: ir.Node) -> None:
    scale, zero_point = (
        _before(node, "Constant", value=ir.AttrTensor("value", ir.tensor(number, ir.DataType.FLOAT)))
        for number in (1.0, 0.0)
    )
    _replace(node, [_before(node, "Identity", node.inputs[0]), scale, zero_point])


def _multiply_as_floats(node: ir.Node) -> None:
    to = ir.AttrInt64("to", ir.DataType.FLOAT)
    floats = [value and _before(node, "Cast", value, to=to) for value in (*node.inputs, None, None)]
    operands = (
        _before(node, "Sub", operand, zero_point) if zero_point else operand
        for operand, zero_point in zip(floats[:2], floats[2:4], strict=True)
    )
    _replace(node, [_before(node, node.op_type.removesuffix("Integer"), *operands, **node.attributes)])
