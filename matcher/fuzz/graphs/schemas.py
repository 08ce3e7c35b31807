"""What ONNX and onnxruntime declare of an op: its inputs, types and attributes."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import onnx
from onnx import TensorProto, helper

from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.graph.operands import schema_of
from matcher.rewrite.contrib import contrib_schema
from patterns import ops
from patterns.builtins import ELEMENT_TYPES

_TYPES = tuple(
    dict.fromkeys((TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64, *ELEMENT_TYPES.values()))
)
_MANY = 100  # more inputs than this means any number


@dataclass(frozen=True)
class Formal:
    name: str
    variable: str  # inputs that share it have one type
    types: tuple[int, ...]  # the most usual first
    optional: bool = False


@dataclass(frozen=True)
class Schema:
    inputs: tuple[Formal, ...]
    result: Formal
    least: int  # inputs
    variadic: bool
    attributes: dict[str, str]  # with kinds such as "INT" or "FLOATS"; inputs such as `axes` too
    required: frozenset[str]
    least_results: int = 1

    def input(self, position: int) -> Formal:
        return self.inputs[min(position, len(self.inputs) - 1)]


_ANY = Formal("input", "T", _TYPES)
_UNKNOWN = Schema((_ANY,), _ANY, 1, True, {}, frozenset())


def type_name(dtype: int) -> str:
    return f"tensor({TensorProto.DataType.Name(dtype).lower()})"


@cache
def newest_opset() -> int:
    """The newest that both onnx and onnxruntime know."""
    value = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    for opset in range(onnx.defs.onnx_opset_version(), 18, -1):
        graph = helper.make_graph([], "probe", [value], [value])
        try:
            Session(
                helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
            ).start()
        except CannotRunError:
            continue
        return opset
    return 18


def newest_schema(op: str) -> onnx.defs.OpSchema | None:
    return schema_of(op, newest_opset()) or schema_of(op, onnx.defs.onnx_opset_version())


def is_known(op: str, domain: str) -> bool:
    return not domain or contrib_schema(domain, op) is not None


def _formal(formal: Any) -> Formal:
    variable = formal.type_str if hasattr(formal, "type_str") else formal.typeStr  # onnxruntime's spelling
    types = tuple(code for code in _TYPES if type_name(code) in formal.types)
    return Formal(formal.name, variable, types, formal.option.name == "Optional")


@cache
def schema(op: str, domain: str = "") -> Schema:
    """An op that neither knows takes any inputs of one type."""
    declared: Any = contrib_schema(domain, op) if domain else newest_schema(op)
    if declared is None:
        return _UNKNOWN
    signature = None if domain else ops.signature(op)
    kinds = signature.attributes if signature else {n: a.type.name for n, a in declared.attributes.items()}
    inputs = tuple(map(_formal, declared.inputs))
    current = {*declared.attributes, *(formal.name for formal in inputs)}
    return Schema(
        inputs,
        _formal(declared.outputs[0]),
        declared.min_input,
        declared.max_input > _MANY,
        {name: kind for name, kind in kinds.items() if name in current},
        frozenset(name for name, attribute in declared.attributes.items() if attribute.required),
        max(declared.min_output, 1),
    )
