"""A checked ModelProto as an onnx_ir model whose nodes know their origins.

onnx_ir's own reader gives the same model. This one walks each graph once, and reads the attributes and
types that repeat from layer to layer once, which matters because loading is much of the time of matching.
"""

from collections import ChainMap, defaultdict
from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir

from matcher.graph.origin import Origin, set_origins
from matcher.load.escaping import escaped
from matcher.load.external import DataFiles, attribute_with
from matcher.load.structure import subgraphs

_Scope = dict[str, ir.Value]
_Attribute = onnx.AttributeProto
_MAX_SHARED_BYTES = 256
_QUANTIZATION_KEY = "quant_parameter_tensor_names"  # where onnx_ir's writer looks


def deserialize(proto: onnx.ModelProto, files: DataFiles) -> tuple[ir.Model, list[Origin]]:
    """The origins count the main graph first, then the bodies, level by level."""
    fields: dict[str, Any] = {
        field.name: escaped(held) if isinstance(held, bytes) else held for field, held in proto.ListFields()
    }
    rest = onnx.ModelProto(**fields | {"graph": None})
    if proto.functions:  # before IR version 10, their types stand in the main graph
        rest.graph.value_info.extend(info for info in proto.graph.value_info if "::" in info.name)
    model = ir.serde.deserialize_model(rest)
    files.attach(model)
    reader, opsets = _Reader(files), model.opset_imports
    model.graph = reader.graph(proto.graph, [])
    model.opset_imports.update(opsets)
    origins: list[Origin] = []
    for depth in sorted(reader.levels):
        for node, op_type, name in reader.levels[depth]:
            origins.append(Origin(len(origins), op_type, name))
            set_origins(node, origins[-1])
    return model, origins


class _Reader:
    def __init__(self, files: DataFiles) -> None:
        self.levels: dict[int, list[tuple[ir.Node, str, str]]] = defaultdict(list)
        self._files = files
        self._attributes: dict[bytes, ir.Attr] = {}
        self._shapes: dict[bytes, ir.Shape | None] = {}

    def graph(self, proto: onnx.GraphProto, outer: list[_Scope]) -> ir.Graph:
        scope = {info.name: self._describe(ir.Value(name=info.name), info) for info in proto.input}
        inputs = list(scope.values())
        initializers = [self._initializer(tensor, scope) for tensor in proto.initializer]
        written = [(node, [ir.Value(name=name) for name in node.output[:]]) for node in proto.node]
        scope.update({value.name: value for _, outputs in written for value in outputs if value.name})
        described = set(inputs)
        for info in reversed(proto.value_info):  # the last for a name counts
            if (value := scope.get(info.name)) is not None and value not in described:
                described.add(self._describe(value, info))
        for annotation in proto.quantization_annotation:
            if (value := scope.get(annotation.tensor_name)) is not None:
                value.meta[_QUANTIZATION_KEY] = _entries(annotation.quant_parameter_tensor_names)
        scopes = [scope, *outer]
        nodes = [self._node(node, outputs, scopes) for node, outputs in written]
        return ir.Graph(
            inputs,
            [self._describe(scope[info.name], info) for info in proto.output],
            nodes=nodes,
            initializers=initializers,
            name=proto.name if proto.HasField("name") else None,
            doc_string=proto.doc_string or None,
            metadata_props=_entries(proto.metadata_props),
        )

    def _initializer(self, proto: onnx.TensorProto, scope: _Scope) -> ir.Value:
        tensor, name = self._tensor(proto), proto.name
        if name not in scope:
            scope[name] = ir.Value(
                name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(proto.dims[:], frozen=True)
            )
        scope[name].const_value = tensor
        return scope[name]

    def _tensor(self, proto: onnx.TensorProto) -> ir.TensorProtocol:
        return self._files.attached(ir.serde.deserialize_tensor(proto))

    def _describe(self, value: ir.Value, info: onnx.ValueInfoProto) -> ir.Value:
        declared = info.type
        if (key := declared.SerializeToString()) not in self._shapes:
            self._shapes[key] = ir.serde.deserialize_type_proto_for_shape(declared)
        value.shape = self._shapes[key]  # which is frozen, unlike a type
        value.type = ir.serde.deserialize_type_proto_for_type(declared)
        value.doc_string = info.doc_string or None
        if entries := _entries(info.metadata_props):
            value.metadata_props.update(entries)
        return value

    def _node(self, proto: onnx.NodeProto, outputs: list[ir.Value], scopes: list[_Scope]) -> ir.Node:
        visible = scopes[0] if len(scopes) == 1 else ChainMap(*scopes)
        op_type, name = proto.op_type, proto.name
        node = ir.Node(
            proto.domain,
            op_type,
            map(visible.get, proto.input[:]),
            [self._attribute(attribute, scopes) for attribute in proto.attribute[:]],
            overload=proto.overload,
            outputs=outputs,
            name=name,
            doc_string=proto.doc_string or None,
            metadata_props=_entries(proto.metadata_props[:]),
        )
        if placements := proto.device_configurations:
            read = ir.serde.deserialize_node_device_configuration
            node.device_configurations = tuple(read(each, visible) for each in placements)
        self.levels[len(scopes)].append((node, op_type, name))
        return node

    def _attribute(self, proto: onnx.AttributeProto, scopes: list[_Scope]) -> ir.Attr:
        kind = proto.type
        if kind in (_Attribute.GRAPH, _Attribute.GRAPHS) and not proto.ref_attr_name:
            bodies = [self.graph(body, scopes) for body in subgraphs(proto)]
            held = bodies[0] if kind == _Attribute.GRAPH else bodies
            return ir.Attr(proto.name, ir.AttributeType(kind), held, doc_string=proto.doc_string or None)
        if (attribute := self._attributes.get(key := proto.SerializeToString())) is None:
            attribute = attribute_with(ir.serde.deserialize_attribute(proto), self._files.attached)
            if len(key) <= _MAX_SHARED_BYTES:
                self._attributes[key] = attribute
        return attribute


def _entries(protos: Sequence[onnx.StringStringEntryProto]) -> dict[str, str] | None:
    return {entry.key: entry.value for entry in protos} if protos else None
