"""Emit ONNX nodes, and keep track of their types and static shapes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.graph.operands import schema_of
from matcher.graph.origin import set_origins
from matcher.load.tensorflow.limits import MAX_RANK
from matcher.load.tensorflow.nodes import Node
from matcher.load.tensorflow.tensors import StaticShape

OPSET = 18
OPAQUE_DOMAIN = "tensorflow"

_Fact: TypeAlias = tuple[ir.DataType | None, StaticShape | None]
_Integers: TypeAlias = tuple[int, ...] | None


class UnsupportedError(Exception):
    """This use of a known op has no conversion, so the node stays opaque."""


class Builder:
    def __init__(self) -> None:
        self.nodes: list[ir.Node] = []
        self.shapes: dict[ir.Value, StaticShape] = {}
        self._integers: dict[ir.Value, tuple[int, ...]] = {}  # axes and the like, which decide shapes
        self._names: dict[str, int] = {}

    def unique(self, name: str) -> str:
        fresh = name
        while fresh in self._names:
            self._names[name] += 1
            fresh = f"{name}_{self._names[name]}"
        self._names[fresh] = 0
        return fresh

    def value(self, name: str, dtype: ir.DataType | None, shape: StaticShape | None) -> ir.Value:
        value = ir.Value(name=self.unique(name), type=None if dtype is None else ir.TensorType(dtype))
        self.refine(value, shape)
        return value

    def refine(self, value: ir.Value, shape: StaticShape | None) -> None:
        """Fill in the sizes that are not known yet."""
        known = self.shapes.get(value, shape)
        if shape is None or known is None or len(known) != len(shape) or len(shape) > MAX_RANK:
            return
        merged = tuple(new if old is None else old for old, new in zip(known, shape, strict=True))
        self.shapes[value] = merged
        value.shape = ir.Shape(merged)

    def stored(self, name: str, tensor: ir.TensorProtocol) -> ir.Value:
        value = self.value(name, tensor.dtype, tuple(tensor.shape.numpy()))
        value.const_value = tensor
        return value

    def constant(self, name: str, array: Array) -> ir.Value:
        value = self.stored(name, ir.Tensor(array))
        if array.dtype == np.int64 and array.size <= 2 * MAX_RANK:
            self._integers[value] = tuple(array.ravel().tolist())
        return value

    def standard(
        self,
        owner: Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        count: int,
        settings: dict[str, Any],
    ) -> list[ir.Value]:
        operands = tuple(
            None if value is None else ((value.dtype, self.shapes.get(value)), self._integers.get(value))
            for value in inputs
        )
        frozen = tuple(
            (key, tuple(item) if isinstance(item, list) else item) for key, item in settings.items()
        )
        facts = _infer(op_type, frozen, operands, count)
        outputs = [self.value(f"{owner.name}:{op_type}", *fact) for fact in facts]
        self.add(owner, "", op_type, inputs, outputs, settings)
        return outputs

    def add(
        self,
        owner: Node,
        domain: str,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        outputs: Sequence[ir.Value],
        settings: dict[str, Any],
    ) -> ir.Node:
        attributes = ir.convenience.convert_attributes(settings)
        node = ir.Node(domain, op_type, inputs, attributes, outputs=outputs, name=outputs[0].name)
        set_origins(node, owner.origin)
        self.nodes.append(node)
        return node


@lru_cache(maxsize=4096)  # layers repeat
def _infer(
    op_type: str,
    settings: tuple[tuple[str, Any], ...],
    operands: tuple[tuple[_Fact, _Integers] | None, ...],
    count: int,
) -> list[_Fact]:
    types, data = {}, {}
    for position, operand in enumerate(operands):
        if operand is not None:
            (dtype, shape), integers = operand
            if dtype is None:
                return [(None, None)] * count
            types[f"x{position}"] = onnx.helper.make_tensor_type_proto(dtype, shape)
            if integers is not None:
                array = np.array(integers, np.int64).reshape([size or 0 for size in shape or ()])
                data[f"x{position}"] = onnx.numpy_helper.from_array(array)
    names = ["" if operand is None else f"x{position}" for position, operand in enumerate(operands)]
    node = onnx.helper.make_node(op_type, names, [f"y{port}" for port in range(count)], **dict(settings))
    schema = schema_of(op_type, OPSET)
    assert schema is not None, op_type
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, opset_imports=[onnx.helper.make_opsetid("", OPSET)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2]
        raise UnsupportedError(f"as ONNX's {op_type}: {cause[:120]}") from None
    return [_fact(found.get(name)) for name in node.output]


def _fact(proto: onnx.TypeProto | None) -> _Fact:
    if proto is None or not (tensor := proto.tensor_type).elem_type:
        return None, None
    sizes = (dim.dim_value if dim.HasField("dim_value") else -1 for dim in tensor.shape.dim)
    shape = tuple(size if size >= 0 else None for size in sizes)
    return ir.DataType(tensor.elem_type), shape if tensor.HasField("shape") else None
