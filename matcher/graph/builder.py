"""Make new nodes in the spelling of a model's opset."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array, measure_constant, shape_of, small_constant
from matcher.graph.fields import Field
from matcher.graph.operands import input_names, schema_of

_POOL = Field[dict[object, ir.Value] | None]("constants", None)


class BuildError(ValueError):
    """An op that cannot be written as asked."""


def add_initializer(graph: ir.Graph, tensor: ir.TensorProtocol, hint: str = "constant") -> ir.Value:
    name, serial = hint, len(graph.initializers)
    while name in graph.initializers:
        name, serial = f"{hint}_{serial}", serial + 1
    value = ir.Value(name=name, shape=ir.Shape(tensor.shape.numpy()), const_value=tensor)
    measure_constant(value)
    graph.register_initializer(value)
    return value


def pooled_constant(graph: ir.Graph, array: Array) -> ir.Value:
    """A small initializer; equal ones are one value."""
    _POOL.set(graph, pool := _POOL.of(graph) or {})
    key = (array.dtype, array.shape, array.tobytes())
    if key not in pool or not pool[key].is_initializer():
        pool[key] = add_initializer(graph, ir.Tensor(array))
    return pool[key]


class Builder:
    """Collects nodes for the caller to insert. Constants go straight into the graph."""

    def __init__(self, graph: ir.Graph, opset: int) -> None:
        self.graph = graph
        self.opset = opset
        self.nodes: list[ir.Node] = []

    def constant(self, data: Any, dtype: Any = np.int64) -> ir.Value:
        return pooled_constant(self.graph, np.array(data, dtype))

    def op(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        settings: Mapping[str, Any] | None = None,
        domain: str = "",
    ) -> ir.Value:
        """Each setting, a value or plain data, becomes an attribute or an input as the opset wants."""
        schema = None if domain else schema_of(op_type, self.opset)
        if not domain and (schema is None or schema.deprecated):
            raise BuildError(f"opset {self.opset} has no {op_type}")
        operands, attributes = list(inputs), []
        names = () if domain else input_names(op_type, self.opset)
        for name, given in (settings or {}).items():
            if name in names:
                if name in ("min", "max") and isinstance(given, ir.Value) and shape_of(given):
                    given = _scalar(name, given)
                position = names.index(name)
                operands += [None] * (position + 1 - len(operands))
                operands[position] = (
                    given if isinstance(given, ir.Value) else self._input(name, given, operands)
                )
            elif schema is None or name in schema.attributes:
                kind = schema.attributes[name].type.name if schema else None  # type: ignore[attr-defined]
                attributes.append(_attribute(name, given, kind))
            else:
                raise BuildError(f"{op_type} has no '{name}' at opset {self.opset}")
        while operands and operands[-1] is None:
            operands.pop()
        node = ir.Node(domain, op_type, operands, attributes)
        self.nodes.append(node)
        return node.outputs[0]

    def _input(self, name: str, data: Any, operands: Sequence[ir.Value | None]) -> ir.Value:
        first = operands[0]
        if name in ("min", "max", "ratio") and first is not None and first.dtype is not None:
            return self.constant(data, first.dtype.numpy())
        return self.constant(np.atleast_1d(data))


def _scalar(name: str, given: ir.Value) -> Array:
    """Clip's bounds have no axes, though the Max or Min that it replaces may take one of shape [1, 1]."""
    array = small_constant(given, at_most=1)
    if array is None or not array.size:
        raise BuildError(f"'{name}' needs a single number")
    return array.reshape(())


def _attribute(name: str, given: Any, kind: str | None) -> ir.Attr:
    if isinstance(given, ir.Value):
        if (given := small_constant(given)) is None:
            raise BuildError(f"the attribute '{name}' needs a small constant")
        given = given.reshape(()) if given.size == 1 else given
    array = np.asarray(given)
    if kind is None:
        kind = {"U": "STRING", "i": "INT", "u": "INT", "b": "INT"}.get(array.dtype.kind, "FLOAT")
        kind += "S" * bool(array.ndim)
    if kind == "TENSOR":
        return ir.AttrTensor(name, ir.Tensor(np.atleast_1d(array)))
    convert = {"INT": int, "FLOAT": float, "STRING": str}.get(kind.removesuffix("S"))
    if convert is None or (array.size != 1 and not kind.endswith("S")):
        raise BuildError(f"the attribute '{name}' cannot hold {array.tolist()}")
    try:
        items = [convert(item) for item in array.ravel().tolist()]
    except (OverflowError, ValueError):
        raise BuildError(f"the attribute '{name}' cannot hold {array.tolist()}") from None
    return ir.Attr(name, ir.AttributeType[kind], items if kind.endswith("S") else items[0])
