"""Make valid nodes. ONNX's inference judges the simple ops, and onnxruntime runs the others to see."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from matcher import ops
from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.graphs.formula import (
    FLOATS,
    MAX_ELEMENTS,
    Apply,
    DiscardError,
    Leaf,
    Part,
    Value,
    data_of,
    in_order,
    is_constant,
    operands_of,
    part,
    result_count,
    spelled,
    type_text,
)
from matcher.fuzz.graphs.schemas import is_known, newest_opset, newest_schema
from matcher.graph.facts import Array

_SMALL = 16  # elements of an operand whose contents may decide a shape


def apply(op: str, *inputs: Value | None, domain: str = "", **settings: Any) -> Apply:
    return make(op, inputs, settings, domain)


def make(
    op: str,
    inputs: Sequence[Value | None],
    settings: Mapping[str, Any],
    domain: str = "",
    results: int = 0,
    may_idle: bool = False,
    must_run: bool = True,
) -> Apply:
    """Raises DiscardError for an op that is invalid, or that normalization would remove."""
    given = [value for value in (*inputs, *settings.values()) if isinstance(value, Value)]
    if all(map(is_constant, given)):
        raise DiscardError(f"{op} reads only constants, so it is folded before rules are matched")
    if is_known(op, domain) and (must_run or not domain):
        found = _results(
            op, inputs, settings, domain, results or result_count(op, settings, domain), must_run
        )
    else:  # assume that it keeps its first input's type and shape
        found = (given[0],) * (results or 1)
    node = Apply(found[0].dtype, found[0].shape, op, tuple(inputs), dict(settings), domain)
    if math.prod(node.shape) > MAX_ELEMENTS:
        raise DiscardError(f"{op} gives too large a tensor")
    if not may_idle and changes_nothing(node):
        raise DiscardError(f"{op} changes nothing, so it is removed before rules are matched")
    if not domain and not ops.op_named(op).sampler.agree([value.shape for value in given], node.shape):
        raise DiscardError(f"{op} cannot take {_described(given)}")
    if results:
        return replace(node, results=found, sealed=True)
    return node if domain or node.dtype in FLOATS else replace(node, data=_contents(node))


def remake(node: Apply, **changes: Any) -> Apply:
    """With another `op`, other `inputs` or other `settings`."""
    new = replace(node, **changes)
    return replace(make(new.op, new.inputs, new.settings, new.domain, len(node.results)), name=node.name)


def changes_nothing(node: Value) -> bool:
    """Normalization then removes it, unless it gives an output of the graph."""
    if not isinstance(node, Apply) or node.domain:
        return False
    first = operands_of(node)[0]
    if node.op in ("Cast", "CastLike"):
        return node.dtype == first.dtype
    if node.op == "Transpose":
        order = list(data_of(node.settings.get("perm", range(len(node.shape))[::-1])))
        return order == sorted(order)
    if node.op == "Slice":
        return node.shape == first.shape and set(np.ravel(data_of(node.settings.get("steps", 1)))) == {1}
    if node.op in ("Concat", "Sum"):
        return len(node.inputs) == 1
    return node.op != "Identity" and ops.op_named(node.op).keeps_order and node.shape == first.shape


def _described(values: Iterable[Value]) -> str:
    return " and ".join(map(type_text, values))


def _array(value: Value | None) -> Array | None:
    """The contents, if they are few and do not depend on those of an input that varies."""
    is_fixed = isinstance(value, Apply) or (isinstance(value, Leaf) and len(value.shape) < 2)
    data = value.data if isinstance(value, Apply | Leaf) and is_fixed else None
    return data if data is not None and data.size <= _SMALL else None


def _contents(node: Apply) -> Array | None:
    """Of `Shape(y)`, and of what is computed from it."""
    operands, attributes = spelled(node.op, node.inputs, node.settings, newest_opset())
    if node.op in ("Shape", "Size") and operands[0]:
        arrays: list[Array | None] = [np.broadcast_to(0, operands[0].shape)]
    elif any(
        value and (_array(value) is None or getattr(value, "role", "") == "input") for value in operands
    ):
        return None
    else:
        arrays = [*map(_array, operands)]
    settings = {attribute.name: helper.get_attribute_value(attribute) for attribute in attributes}
    with suppress(*ops.FAILURES):
        return ops.evaluate(node.op, arrays, settings, newest_opset())[0]
    return None


def _results(
    op: str,
    inputs: Sequence[Value | None],
    settings: Mapping[str, Any],
    domain: str,
    count: int,
    must_run: bool,
) -> tuple[Value, ...]:
    declared = None if domain else newest_schema(op)
    opset = max(declared.since_version if declared else 0, newest_opset())
    operands, attributes = spelled(op, inputs, settings, opset, domain)
    names = [f"x{at}" if value else "" for at, value in enumerate(operands)]
    node = onnx.NodeProto(op_type=op, domain=domain, input=names, attribute=attributes)
    node.output.extend(f"y{index}" for index in range(count))
    row = ops.op_named(op)
    is_simple = not domain and bool(row.elementwise or row.shape or row.moves) and op != "Conv"
    facts = []
    for name, value in zip(names, operands, strict=True):
        if value:
            array = None if is_simple and value.dtype in FLOATS else _array(value)
            facts.append((name, value.dtype, value.shape, None if array is None else array.tobytes()))
    found = _infer(node.SerializeToString(), tuple(facts), opset, is_simple or not must_run)
    if found is None:
        raise DiscardError(f"{op} cannot take {_described(filter(None, operands))}")
    return found


@lru_cache(maxsize=4096)
def _infer(
    serialized: bytes,
    operands: tuple[tuple[str, int, tuple[int, ...], bytes | None], ...],
    opset: int,
    is_simple: bool,
) -> tuple[Value, ...] | None:
    node = onnx.NodeProto.FromString(serialized)
    types = {name: helper.make_tensor_type_proto(dtype, shape) for name, dtype, shape, _ in operands}
    arrays = {
        name: np.frombuffer(data, helper.tensor_dtype_to_np_dtype(dtype)).reshape(shape)
        for name, dtype, shape, data in operands
        if data is not None
    }
    imports = [helper.make_opsetid(domain, 1 if domain else opset) for domain in {"", node.domain}]
    inferred: list[Value | None] = [None]
    if declared := None if node.domain else newest_schema(node.op_type):
        tensors = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
        try:
            found = shape_inference.infer_node_outputs(declared, node, types, tensors, opset_imports=imports)
        except (shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
            return None
        inferred = [fixed_value(found.get(name)) for name in node.output]
    known = tuple(filter(None, inferred)) if all(inferred) else None
    if known and (is_simple or math.prod(known[0].shape) > MAX_ELEMENTS):
        return known
    feeds = {
        name: arrays.get(name, np.full(shape, dtype in FLOATS, helper.tensor_dtype_to_np_dtype(dtype)))
        for name, dtype, shape, _ in operands
    }
    inputs = [helper.make_value_info(name, declared_type) for name, declared_type in types.items()]
    graph = helper.make_graph([node], "op", inputs, [onnx.ValueInfoProto(name=name) for name in node.output])
    try:
        results = Session(onnx.ModelProto(ir_version=10, graph=graph, opset_import=imports)).run(feeds)
    except CannotRunError as error:
        # Nothing else vouches for an op of another domain, which may have no kernel on a CPU at all.
        if node.domain or (not error.lacks_kernel and opset <= newest_opset()):
            return None
        return known or (Value(*operands[0][1:3]),) * len(node.output)
    if not all(isinstance(result, np.ndarray) and result.dtype.kind in "fiub" for result in results):
        return None
    ran = tuple(Value(helper.np_dtype_to_tensor_dtype(result.dtype), result.shape) for result in results)
    # Where the two disagree, as for some pools, the model has no one meaning.
    return None if known and known[0].shape != ran[0].shape else ran


def fixed_value(found: onnx.TypeProto | None) -> Value | None:
    if found is None or not found.tensor_type.HasField("shape"):
        return None
    axes = found.tensor_type.shape.dim
    if not all(axis.HasField("dim_value") and axis.dim_value >= 0 for axis in axes):
        return None
    return Value(found.tensor_type.elem_type, tuple(axis.dim_value for axis in axes))


def substitute(roots: Sequence[Value], change: Callable[[Value, Value], Value]) -> tuple[Value, ...]:
    """What becomes of the roots. `change` gets each value as it was, and as it is on its new operands."""
    new: dict[Value, Value] = {}
    for old in in_order(roots):
        value, changed = old, [given for given in operands_of(old) if new[given] is not given]
        if isinstance(old, Part) and changed:
            value = part(new[old.node], old.index)
        elif isinstance(old, Apply) and changed:
            inputs = tuple(operand and new[operand] for operand in old.inputs)
            settings = {k: new[v] if isinstance(v, Value) else v for k, v in old.settings.items()}
            alike = all(
                (new[given].dtype, new[given].shape) == (given.dtype, given.shape) for given in changed
            )
            if alike and all(given.dtype in FLOATS for given in changed):  # integers may hold a shape
                value = replace(old, inputs=inputs, settings=settings)
            else:
                value = replace(
                    remake(old, inputs=inputs, settings=settings), required=old.required, sealed=old.sealed
                )
        new[old] = change(old, value)
    return tuple(new[root] for root in roots)
