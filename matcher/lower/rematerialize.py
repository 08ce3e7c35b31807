"""A kernel neither takes nor gives half of a quantized product, so each group gets its own copy of the rest.

That is what unpacks a weight and what quantizes an input. The file's node stays while anything else reads it.
"""

import onnx_ir as ir

from matcher.graph.facts import is_constant
from matcher.graph.products import Kind
from matcher.graph.region import Region
from matcher.ops import (
    Conversion,
    conversion_before,
    convolves_codes,
    has_stored_weight,
    is_stored_matrix,
    multiplies_scales,
    op_of,
    unscaled_product,
)


def completed(region: Region) -> Region:
    makers = [node for value in region.inputs if (node := value.producer()) is not None]
    shared = {node for node in (*region.nodes, *makers) if _is_preparation(node)}
    if in_codes := any(map(convolves_codes, region.nodes)):  # it takes and gives codes
        shared |= {node for node in (*region.nodes, *makers) if _dequantizes(node)}
        shared -= {node for node in region.nodes if ends_a_unit(node)}
    own = [node for node in region.nodes if node not in shared]
    if not shared or not own:
        return region
    members, body = set(region.nodes), dict[ir.Node, None]()

    def take(node: ir.Node) -> None:
        for position, value in enumerate(node.inputs):
            source = None if value is None else value.producer()
            if source is None or source in body or is_constant(source.outputs[0]):
                continue
            is_wanted = source in members or (
                in_codes and _dequantizes(source) and source.graph is node.graph
            )
            if is_wanted or _is_worth_copying(source, node, position, own[0].graph):
                take(source)
        body[node] = None

    for node in own:
        if node not in body:
            take(node)
    copies = body.keys() - own

    def escapes(value: ir.Value) -> bool:
        return value.is_graph_output() or any(
            reader not in body or (reader in copies and any(map(escapes, reader.outputs)))
            for reader in value.consumers()
        )

    outputs = tuple(value for node in own for value in node.outputs if escapes(value))
    return Region(tuple(body), Region.of(list(body)).inputs, outputs, region.label)


def _dequantizes(node: ir.Node) -> bool:
    return op_of(node).conversion is Conversion.DEQUANTIZE


def _is_preparation(node: ir.Node) -> bool:
    op = op_of(node)
    if not (op.quantizes or op.casts or op.name in ("Mul", "Transpose")):
        return False
    if op.conversion in (Conversion.QUANTIZE, Conversion.DYNAMIC) or multiplies_scales(node):
        return True
    product = op.product if op.dtype is ir.DataType.INT32 else unscaled_product(node)
    return (
        product.kind is Kind.MATRIX if product else bool(node.outputs) and is_stored_matrix(node.outputs[0])
    )


def _is_worth_copying(source: ir.Node, reader: ir.Node, position: int, graph: ir.Graph | None) -> bool:
    if source.graph is not graph:
        return is_stored_matrix(source.outputs[0])
    if op_of(source).conversion is Conversion.QUANTIZE:
        return not ends_a_unit(source)
    return _is_preparation(source) or (_dequantizes(source) and not position and has_stored_weight(reader))


def ends_a_unit(quantize: ir.Node) -> bool:
    """onnxruntime runs an op between DequantizeLinear and this in integers, unless we read its floats."""
    if op_of(quantize).conversion is not Conversion.QUANTIZE:
        return False
    node = quantize.inputs[0] and quantize.inputs[0].producer()
    if isinstance(node, ir.Node) and op_of(node).clamps:
        node = node.inputs[0] and node.inputs[0].producer()
    if not isinstance(node, ir.Node) or not node.inputs or op_of(node).quantizes or has_stored_weight(node):
        return False
    return all(conversion_before(value) is Conversion.DEQUANTIZE for value in node.inputs[:2])
