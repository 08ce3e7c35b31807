"""How the ONNX checks word what they find. The loader adds the name of the file."""

import onnx

_MAX_QUOTED = 120


class ModelFaultError(Exception):
    """The place and the cause of a fault in an ONNX model."""


def quoted(name: str | bytes) -> str:
    return repr(name) if len(name) <= _MAX_QUOTED else f"{name[:_MAX_QUOTED]!r}..."


def root_cause(error: BaseException) -> BaseException:
    """onnx_ir wraps an error once for each message that it was inside."""
    while error.__cause__:
        error = error.__cause__
    return error


def node_label(position: int, node: onnx.NodeProto, where: str) -> str:
    op = node.op_type if str(node.op_type).isidentifier() else quoted(node.op_type)
    name = f" {quoted(node.name)}" if node.name else ""
    return f"node {position} ({op[:_MAX_QUOTED]}{name}){where}"
