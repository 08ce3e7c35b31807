"""A concrete formula: ops on tensors whose types, shapes and contents are all known."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcher.fuzz.graphs.schemas import schema
from matcher.graph.facts import Array
from matcher.graph.operands import input_names, schema_of
from matcher.ops.sampling.site import Shape

FLOAT, DOUBLE, HALF = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16
BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64
FLOATS = (FLOAT, DOUBLE, HALF, TensorProto.BFLOAT16)
MAX_ELEMENTS = 1 << 21


class DiscardError(Exception):
    """These choices give no valid graph. Others may."""

    retried = False


@dataclass(frozen=True, eq=False)
class Value:
    dtype: int
    shape: Shape


@dataclass(frozen=True, eq=False)
class Leaf(Value):
    """`role` is "input", "weight", "literal", or "default": a weight that the caller overrides."""

    name: str
    role: str
    data: Array


@dataclass(frozen=True, eq=False)
class Apply(Value):
    """A node, and its first result unless `results` is set: then each is read through a Part."""

    op: str
    inputs: tuple[Value | None, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    name: str = ""  # that the rule gives it
    sealed: bool = False  # sums and products do not regroup across it
    required: bool = False  # a match of the rule must hold it
    results: tuple[Value, ...] = ()
    data: Array | None = None  # if it is computed from shapes alone

    @property
    def full_name(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op


@dataclass(frozen=True, eq=False)
class Part(Value):
    node: Apply
    index: int


def part(node: Value, index: int) -> Part:
    if not isinstance(node, Apply) or index >= len(node.results):
        raise DiscardError("an op has too few results")
    return Part(node.results[index].dtype, node.results[index].shape, node, index)


def leaf(name: str, role: str, data: Any, dtype: int) -> Leaf:
    with np.errstate(all="ignore"):
        array = np.asarray(data).astype(helper.tensor_dtype_to_np_dtype(dtype))
    return Leaf(dtype, array.shape, name, role, array)


def literal(data: Any, dtype: int) -> Leaf:
    return leaf("", "literal", data, dtype)


def sealed(value: Value, name: str = "") -> Value:
    """A value that is sealed already may be bound to a name, so it keeps its identity."""
    if isinstance(value, Apply) and not value.sealed:
        return replace(value, sealed=True, name=name)
    return value


def is_constant(value: Value) -> bool:
    return isinstance(value, Leaf) and value.role in ("weight", "literal")


def number_of(value: Value | None) -> float | None:
    is_number = isinstance(value, Leaf) and value.role == "literal" and value.data.size == 1
    return float(value.data.item()) if is_number and isinstance(value, Leaf) else None


def data_of(given: Any) -> Any:
    """A setting or an operand as plain data, or None if it is computed from the contents of an input."""
    if not isinstance(given, Value):
        return given
    if not isinstance(given, Leaf | Apply) or given.data is None:
        return None
    return tuple(given.data.tolist()) if given.data.ndim else given.data.item()


def setting_type(op: str, name: str, first: Value | None) -> int:
    """The type of a setting where it is an input."""
    declared = schema(op)
    formal = next((formal for formal in declared.inputs if formal.name == name), None)
    if formal and first and formal.variable == declared.inputs[0].variable:
        return first.dtype
    return FLOAT if declared.attributes.get(name, "FLOAT").startswith("FLOAT") else INT64


def spelled(
    op: str, inputs: Sequence[Value | None], settings: Mapping[str, Any], opset: int, domain: str = ""
) -> tuple[list[Value | None], list[onnx.AttributeProto]]:
    """Each setting as the input or attribute that `opset` wants."""
    declared = None if domain else schema_of(op, opset)
    names = () if domain else input_names(op, opset)
    operands, attributes = list(inputs), []
    for name, given in settings.items():
        kind = schema(op, domain).attributes.get(name, "")
        if name in names:
            operands += [None] * (names.index(name) + 1 - len(operands))
            if not isinstance(given, Value):
                data = np.atleast_1d(given) if kind.endswith("S") else given
                given = literal(data, setting_type(op, name, inputs[0]))
            operands[names.index(name)] = given
        elif (declared and name not in declared.attributes) or (
            isinstance(given, Value) and not is_constant(given)
        ):
            raise DiscardError(f"{op} has no constant '{name}' at opset {opset}")
        else:
            attributes.append(_attribute(name, data_of(given), kind))
    while operands and operands[-1] is None:
        operands.pop()
    return operands, attributes


def _attribute(name: str, data: Any, kind: str) -> onnx.AttributeProto:
    try:
        if kind == "TENSOR":
            return helper.make_attribute(name, numpy_helper.from_array(np.atleast_1d(np.float32(data))))
        if convert := {"INT": int, "FLOAT": float, "STRING": str}.get(kind.removesuffix("S")):
            items = [convert(item) for item in np.ravel(data).tolist()]
            data = items if kind.endswith("S") else items[0]
        return helper.make_attribute(name, data)
    except (TypeError, ValueError, IndexError, OverflowError):
        raise DiscardError(f"the attribute '{name}' cannot hold {data}") from None


def result_count(op: str, settings: Mapping[str, Any], domain: str = "") -> int:
    """A formula means an op's first result, but some ops must have more."""
    if op == "Split" and not domain:
        return max(int(settings.get("num_outputs", np.size(data_of(settings.get("split", ()))))), 1)
    return schema(op, domain).least_results


def type_text(value: Value) -> str:
    return f"{helper.tensor_dtype_to_np_dtype(value.dtype).name} {list(value.shape)}"


def operands_of(value: Value) -> list[Value]:
    if isinstance(value, Part):
        return [value.node]
    if not isinstance(value, Apply):
        return []
    return [given for given in (*value.inputs, *value.settings.values()) if isinstance(given, Value)]


def in_order(roots: Iterable[Value]) -> list[Value]:
    """Each value once, operands first."""
    done: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in done:
            for operand in operands_of(value):
                visit(operand)
            done[value] = None

    for root in roots:
        visit(root)
    return list(done)
