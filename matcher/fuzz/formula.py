"""A concrete formula: ops on tensors whose types, shapes and contents are all known."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, shape_inference

from matcher.graph.facts import Array
from matcher.graph.operands import input_names, schema_of
from matcher.runtime.runner import quiet_options
from patterns import ops

Shape = tuple[int, ...]

FLOAT, DOUBLE, HALF = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16
BOOL, INT64 = TensorProto.BOOL, TensorProto.INT64
FLOATS = (FLOAT, DOUBLE, HALF, TensorProto.BFLOAT16)
MAX_ELEMENTS = 1 << 21
_RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile", "Slice"}


class MisfitError(Exception):
    """These choices give no valid graph. Others may."""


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
    op: str
    inputs: tuple[Value | None, ...]
    settings: Mapping[str, Any] = field(default_factory=dict)
    domain: str = ""
    name: str = ""  # that the rule gives it
    sealed: bool = False  # sums and products do not regroup across it
    required: bool = False  # a match of the rule must hold it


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


@cache
def newest_opset() -> int:
    """The newest that both onnx and onnxruntime know."""
    value = helper.make_tensor_value_info("x", FLOAT, [1])
    for opset in range(onnx.defs.onnx_opset_version(), 18, -1):
        graph = helper.make_graph([], "probe", [value], [value])
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])
        options = quiet_options(threads=1)
        try:
            ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception:  # onnxruntime's errors share no base class
            continue
        return opset
    return 18


def newest_schema(op: str) -> onnx.defs.OpSchema | None:
    return schema_of(op, newest_opset()) or schema_of(op, onnx.defs.onnx_opset_version())


def spelled(
    op: str, inputs: Sequence[Value | None], settings: Mapping[str, Any], opset: int | None
) -> tuple[list[Value | None], list[onnx.AttributeProto]]:
    """Each setting as the input or attribute that `opset` wants. None stands for another domain."""
    schema = schema_of(op, opset) if opset else None
    names = input_names(op, opset) if opset else ()
    operands, attributes = list(inputs), []
    for name, given in settings.items():
        if name in names:
            operands += [None] * (names.index(name) + 1 - len(operands))
            if not isinstance(given, Value):
                is_bound = name in ("min", "max", "ratio") and inputs[0] is not None
                dtype = inputs[0].dtype if is_bound and inputs[0] else INT64
                given = literal(given if is_bound else np.atleast_1d(given), dtype)
            operands[names.index(name)] = given
        elif (schema and name not in schema.attributes) or (
            isinstance(given, Value) and not is_constant(given)
        ):
            raise MisfitError(f"{op} has no constant '{name}' at opset {opset}")
        else:
            data = given.data.tolist() if isinstance(given, Leaf) else given
            attributes.append(_attribute(name, data, attribute_kind(op, name) if schema else ""))
    while operands and operands[-1] is None:
        operands.pop()
    return operands, attributes


def attribute_kind(op: str, name: str) -> str:
    """Such as "INT" or "FLOATS"; empty if the standard does not say."""
    signature = ops.signature(op)
    return signature.attributes.get(name, "") if signature else ""


def _attribute(name: str, data: Any, kind: str) -> onnx.AttributeProto:
    try:
        if kind == "TENSOR":
            return helper.make_attribute(name, numpy_helper.from_array(np.atleast_1d(np.float32(data))))
        if convert := {"INT": int, "FLOAT": float, "STRING": str}.get(kind.removesuffix("S")):
            items = [convert(item) for item in np.ravel(data).tolist()]
            data = items if kind.endswith("S") else items[0]
        return helper.make_attribute(name, data)
    except (TypeError, ValueError, IndexError, OverflowError):
        raise MisfitError(f"the attribute '{name}' cannot hold {data}") from None


def apply(op: str, *inputs: Value | None, domain: str = "", **settings: Any) -> Apply:
    return make(op, inputs, settings, domain)


def make(op: str, inputs: Sequence[Value | None], settings: Mapping[str, Any], domain: str = "") -> Apply:
    """Raises MisfitError for an op that is invalid, or that normalization would remove."""
    given = [value for value in (*inputs, *settings.values()) if isinstance(value, Value)]
    if all(map(is_constant, given)):
        raise MisfitError(f"{op} reads only constants, so it is folded before rules are matched")
    first = given[0]
    # An op of another domain has no schema here: assume that it keeps its first input's type and shape.
    dtype, shape = (first.dtype, first.shape) if domain else _infer(op, inputs, settings)
    order = list(settings.get("perm", range(len(shape))[::-1])) if op == "Transpose" else None
    if not domain and (
        (op in _RESHAPES and shape == first.shape)
        or (op in ("Cast", "CastLike") and dtype == first.dtype)
        or (order is not None and order == sorted(order))
    ):
        raise MisfitError(f"{op} changes nothing, so it is removed before rules are matched")
    if op == "Attention" and not domain and not _heads_agree(*(value.shape for value in given[:3])):
        raise MisfitError("Attention's operands do not fit together")
    if op == "Gather" and 0 in first.shape and 0 not in shape:
        raise MisfitError("Gather picks from an empty axis")
    if math.prod(shape) > MAX_ELEMENTS:
        raise MisfitError(f"{op} gives too large a tensor")
    return Apply(dtype, shape, op, tuple(inputs), dict(settings), domain)


def _heads_agree(q: Shape, k: Shape, v: Shape) -> bool:
    """Shape inference does not ask, nor does onnxruntime if the batch is empty."""
    if len(q) != 4:
        return True
    return len(k) == 4 and (q[0], q[3], k[:3]) == (k[0], k[3], v[:3]) and k[1] > 0 and q[1] % k[1] == 0


def _infer(op: str, inputs: Sequence[Value | None], settings: Mapping[str, Any]) -> tuple[int, Shape]:
    schema = newest_schema(op)
    assert schema is not None
    opset = max(schema.since_version, newest_opset())
    operands, attributes = spelled(op, inputs, settings, opset)
    named = {f"x{at}": value for at, value in enumerate(operands) if value is not None}
    names = [f"x{at}" if value else "" for at, value in enumerate(operands)]
    node = onnx.NodeProto(op_type=op, input=names, attribute=attributes)
    node.output.extend(output_names("y", op, settings))
    types = {name: helper.make_tensor_type_proto(value.dtype, value.shape) for name, value in named.items()}
    data = {
        name: numpy_helper.from_array(value.data)
        for name, value in named.items()
        if isinstance(value, Leaf) and is_constant(value) and value.data.size <= 16 and value.shape[1:] == ()
    }
    try:
        imports = [helper.make_opsetid("", opset)]
        found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=imports)
    except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        described = " and ".join(map(type_text, named.values()))
        raise MisfitError(f"{op} cannot take {described}") from None
    result = found["y"].tensor_type if "y" in found else None
    if result is None or not result.HasField("shape"):
        # An op that is defined by a function may infer nothing.
        if schema.has_type_and_shape_inference_function:
            raise MisfitError(f"the shape that {op} gives is not known")
        first = next(iter(named.values()))
        return (result and result.elem_type) or first.dtype, first.shape
    if not all(axis.HasField("dim_value") and axis.dim_value >= 0 for axis in result.shape.dim):
        raise MisfitError(f"the shape that {op} gives is not known")
    shape = tuple(axis.dim_value for axis in result.shape.dim)
    if op == "Reshape" and np.prod(shape) != np.prod(named["x0"].shape):
        raise MisfitError(f"Reshape cannot turn {type_text(named['x0'])} into {list(shape)}")
    return result.elem_type, shape


def output_names(first: str, op: str, settings: Mapping[str, Any]) -> list[str]:
    """A formula means an op's first result, but some ops must have more."""
    schema = newest_schema(op)
    count = schema.min_output if schema else 1
    if op == "Split":
        parts = settings.get("split", ())
        count = int(settings.get("num_outputs", np.size(parts.data if isinstance(parts, Leaf) else parts)))
    return [first, *(f"{first}_{index}" for index in range(1, count))]


def type_text(value: Value) -> str:
    return f"{helper.tensor_dtype_to_np_dtype(value.dtype).name} {list(value.shape)}"


def operands_of(value: Value) -> list[Value]:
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


def substitute(root: Value, change: Callable[[Value, Value], Value]) -> dict[Value, Value]:
    """What becomes of each value. `change` gets it as it was, and as it is on its new operands."""
    new: dict[Value, Value] = {}
    for old in in_order([root]):
        value = old
        if isinstance(old, Apply) and any(new[operand] is not operand for operand in operands_of(old)):
            inputs = tuple(operand and new[operand] for operand in old.inputs)
            settings = {
                k: new[given] if isinstance(given, Value) else given for k, given in old.settings.items()
            }
            if all(
                (new[given].dtype, new[given].shape) == (given.dtype, given.shape)
                for given in operands_of(old)
            ):
                value = replace(old, inputs=inputs, settings=settings)
            else:
                value = replace(make(old.op, inputs, settings, old.domain), name=old.name)
        new[old] = change(old, value)
    return new
