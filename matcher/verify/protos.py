"""Walks over a model as protobuf, which is quicker to cut into pieces than an onnx_ir graph."""

from collections.abc import Iterable, Iterator

import onnx

from matcher.load.structure import subgraphs


def bodies_of(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [body for attribute in node.attribute for body in subgraphs(attribute)]


def nodes_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those of their bodies."""
    for node in nodes:
        yield node
        for body in bodies_of(node):
            yield from nodes_within(body.node)


def names_defined(graph: onnx.GraphProto) -> set[str]:
    given = [value.name for value in graph.input] + [tensor.name for tensor in graph.initializer]
    sparse = (tensor.values.name for tensor in graph.sparse_initializer)
    return {*given, *sparse, *(name for node in graph.node for name in node.output if name)}


def names_read(node: onnx.NodeProto) -> list[str]:
    """Its operands, and what its bodies take from outside."""
    names = [name for name in node.input if name]
    for body in bodies_of(node):
        own = names_defined(body)
        inner = (name for member in body.node for name in names_read(member))
        names += (name for name in (*inner, *(value.name for value in body.output)) if name not in own)
    return list(dict.fromkeys(names))


def op_name(node: onnx.NodeProto) -> str:
    """As the op table has it."""
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
