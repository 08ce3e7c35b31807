"""onnx's own inference, for one node whose op has no shape rule."""

import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, shape_inference

from matcher.graph.dims import Dim
from matcher.graph.facts import shape_of, small_constant
from matcher.graph.operands import schema_of
from matcher.ops import FAILURES
from matcher.ops.row import Sketch

_MAX_SETTING_ELEMENTS = 64


def ask_onnx(node: ir.Node, opset: int) -> list[tuple[ir.TypeProtocol | None, Sketch]] | None:
    """The type and shape of each result. Symbolic dimensions pass through by name."""
    if (schema := schema_of(node.op_type, opset)) is None:
        return None
    symbols: dict[Dim, str] = {}
    types, data = {}, {}
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        if value.type is None:
            return None
        types[f"in{position}"] = _type_proto(value, symbols)
        if (array := small_constant(value, _MAX_SETTING_ELEMENTS)) is not None:
            data[f"in{position}"] = numpy_helper.from_array(array)
    names = [f"out{position}" for position in range(len(node.outputs))]
    proto = helper.make_node(
        node.op_type, [f"in{i}" if value else "" for i, value in enumerate(node.inputs)], names
    )
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    try:
        found = shape_inference.infer_node_outputs(
            schema, proto, types, data, opset_imports=[helper.make_opsetid("", opset)]
        )
        kinds = [found.get(name, onnx.TypeProto()) for name in names]
        by_name = {name: dim for dim, name in symbols.items()}
        return [(ir.serde.deserialize_type_proto_for_type(kind), _sketch(kind, by_name)) for kind in kinds]
    except (onnx.checker.ValidationError, shape_inference.InferenceError, RuntimeError, *FAILURES):
        return None


def _sketch(kind: onnx.TypeProto, by_name: dict[str, Dim]) -> Sketch:
    if not kind.tensor_type.HasField("shape"):
        return None
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else by_name.get(size.dim_param)
        for size in kind.tensor_type.shape.dim
    ]


def _type_proto(value: ir.Value, symbols: dict[Dim, str]) -> onnx.TypeProto:
    assert value.type is not None
    if not isinstance(value.type, ir.TensorType) or (shape := shape_of(value)) is None:
        return ir.serde.serialize_type(value.type)
    sizes = [
        size if isinstance(size, int) else symbols.setdefault(size, f"s{len(symbols)}") for size in shape
    ]
    return helper.make_tensor_type_proto(int(value.type.dtype), sizes)
