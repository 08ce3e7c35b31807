"""Text that is not UTF-8, such as a path in an exporter's stack trace.

onnxruntime does not mind it. protobuf reads it as bytes, and will not write it again.
"""

from typing import Any

import onnx
import onnx_ir as ir
from google.protobuf.message import Message

from matcher.load.faults import ModelFaultError, quoted

_REMARKS = ("doc_string", "producer_name", "producer_version", "domain", "name")


def escape_all(model: onnx.ModelProto) -> None:
    """Callers use the names of inputs and outputs, so those cannot change."""
    for value in (*model.graph.input, *model.graph.output):
        if not isinstance(value.name, str):
            raise ModelFaultError(f"the name of input or output {quoted(value.name)} is not UTF-8")
    messages: list[Message] = [model]
    for message in messages:  # grows as messages are found
        for field in message.DESCRIPTOR.fields:
            if field.type not in (field.TYPE_MESSAGE, field.TYPE_STRING):
                continue
            held = getattr(message, field.name)
            if isinstance(held, bytes):
                setattr(message, field.name, escaped(held))
            elif isinstance(held, Message):
                messages += [held] if message.HasField(field.name) else []
            elif field.type == field.TYPE_MESSAGE:
                messages += held
            elif not isinstance(held, str) and bytes in map(type, held):
                held[:] = [*map(escaped, held)]


def escape_remarks(model: ir.Model) -> None:
    """Documentation and metadata, which nothing reads before the model is written."""
    holders: list[Any] = [model]
    for top in (model.graph, *(function.graph for function in model.functions.values())):
        for graph in (top, *top.subgraphs()):
            holders += (graph, *graph.inputs, *graph.initializers.values())
            holders += (each for node in graph for each in (node, *node.outputs))
    for holder in holders:
        for name in _REMARKS:
            if isinstance(text := getattr(holder, name, None), bytes):
                setattr(holder, name, escaped(text))
        entries = {escaped(key): escaped(text) for key, text in holder.metadata_props.items()}
        holder.metadata_props.clear()
        holder.metadata_props.update(entries)


def escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")
