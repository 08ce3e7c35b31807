"""Carry map types, such as that of a ZipMap's output, past onnx_ir, which cannot hold them."""

from collections.abc import Mapping

import onnx
import onnx_ir as ir

from matcher.graph.fields import Field

MAP_TYPES = Field[Mapping[str, onnx.TypeProto]]("map_types", {})


def take_map_types(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto]:
    """Remove them from the main graph, and return them by value name."""
    taken = {}
    for value in (*graph.input, *graph.output, *graph.value_info):
        inner = value.type
        while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
            inner = getattr(inner, kind).elem_type
        if kind == "map_type":
            taken[value.name] = onnx.TypeProto.FromString(value.type.SerializeToString())
            value.ClearField("type")
    return taken


def restore_map_types(model: ir.Model, graph: onnx.GraphProto) -> None:
    """Put them back on the inputs and outputs of `graph`, which is `model` serialized."""
    taken = MAP_TYPES.of(model)
    for value in (*graph.input, *graph.output):
        if value.name in taken:
            value.type.CopyFrom(taken[value.name])
