"""Write an op that a rule gives in the newest opset's terms as the model's opset spells it."""

from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from matcher.engine.search.operands import Known, Operand, data_of, equals_literal, scalar_of, uniform_of
from matcher.engine.search.settings import NEWEST_OPSET, fixed_defaults
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import shape_of
from matcher.graph.operands import input_names, schema_of
from matcher.graph.readers import is_read
from matcher.ops import op_named
from matcher.rewrite.contrib import contrib_schema
from patterns import ops

_FIRST_WITH_NEGATIVE_AXES = 11
_ATTRIBUTE_TYPES = {"INT": ir.DataType.INT64, "FLOAT": ir.DataType.FLOAT}
_OF_THE_INPUTS_TYPE = ("min", "max", "constant_value")


def write_op(
    builder: Builder,
    op: str,
    inputs: Sequence[ir.Value | None],
    settings: Mapping[str, Operand],
    domain: str = "",
    results: int = 1,
) -> ir.Node:
    """What `settings` leaves out has the newest opset's default. Raises BuildError."""
    schema = None if domain else schema_of(op, builder.opset)
    if schema is not None:
        settings = _spelt(builder, schema, inputs[0] if inputs else None, dict(settings), results)
        results = max(results, schema.min_output)
        if results > schema.max_output:
            raise BuildError(f"{op} has only {schema.max_output} results at opset {builder.opset}")
    elif (contrib := contrib_schema(domain, op)) is not None:
        settings = {
            name: _of_its_kind(given, contrib.attributes.get(name)) for name, given in settings.items()
        }
        results = max(results, contrib.min_output)
    builder.op(op, inputs, {name: _plain(given) for name, given in settings.items()}, domain)
    node = builder.nodes[-1]
    if results > 1:
        node.resize_outputs(results)
    if schema is not None:
        _check_complete(node, schema)
    return node


def _of_its_kind(setting: Operand, formal: Any) -> Operand:
    """Without ONNX's schema an attribute gets the type of its data, but 0 may have to be a float."""
    kind = formal.type.name if formal else ""
    if (dtype := _ATTRIBUTE_TYPES.get(kind.removesuffix("S"))) is None or (data := data_of(setting)) is None:
        return setting
    if isinstance(setting, Known) and setting.rank:
        return setting
    array = typed(data, dtype).reshape(-1)
    return Known(array if kind.endswith("S") or array.size != 1 else array[0])


def _spelt(
    builder: Builder,
    schema: onnx.defs.OpSchema,
    first: ir.Value | None,
    given: dict[str, Operand],
    results: int,
) -> dict[str, Operand]:
    op, opset = schema.name, builder.opset
    shape = (first and shape_of(first)) or ()
    newest, own = fixed_defaults(op, NEWEST_OPSET), fixed_defaults(op, opset)
    given = {name: Known(newest[name]) for name in own if newest.get(name, own[name]) != own[name]} | given
    if opset < op_named(op).flattens_before:
        given["axis"] = _flattened_axis(op, given["axis"], len(shape), opset)
    if op == "Split":
        _spell_split(given, shape, results, "num_outputs" in schema.attributes)
    if op == "Pad" and "axes" in given and "axes" not in input_names(op, opset):
        _spell_pads(given, len(shape))
    if opset < _FIRST_WITH_NEGATIVE_AXES:
        _count_from_the_front(op, given, len(shape))
    spelt: dict[str, Operand] = {}
    for name, setting in given.items():
        old_name = next((old for (of, old), new in ops.RENAMED.items() if (of, new) == (op, name)), name)
        if name in input_names(op, opset):
            spelt[name] = _as_input(builder, name, setting, first)
        elif name in schema.attributes or old_name in schema.attributes:
            spelt[old_name] = setting
        elif not (
            equals_literal(setting, 1) if name == "steps" else equals_literal(setting, newest.get(name))
        ):
            raise BuildError(f"{op} has no '{name}' at opset {opset}")
    return spelt


def _flattened_axis(op: str, axis: Operand, rank: int, opset: int) -> Known:
    data = data_of(axis)
    if isinstance(data, str):  # as the settings of such a node have it: "all from 1 on"
        return Known(int(data.split()[2]), rank=rank)
    if scalar_of(axis) not in (-1, rank - 1):
        raise BuildError(f"at opset {opset}, {op} spans all axes from its axis on")
    return Known(-1, rank=rank)


def _spell_split(given: dict[str, Operand], shape: tuple[Any, ...], results: int, can_count: bool) -> None:
    count = given.pop("num_outputs", None)
    if count is not None and not equals_literal(count, results):
        raise BuildError(f"name each of the {data_of(count)} results of Split")
    if "split" in given:
        return
    axis = int(scalar_of(given.get("axis", Known(0))) or 0)
    length = shape[axis] if -len(shape) <= axis < len(shape) else None
    if can_count:
        given["num_outputs"] = Known(results)
    elif isinstance(length, int) and length % results:
        part = -(-length // results)
        given["split"] = Known((*(part,) * (results - 1), length - part * (results - 1)))


def _spell_pads(given: dict[str, Operand], rank: int) -> None:
    axes, pads = data_of(given.pop("axes")), data_of(given.get("pads", Known(None)))
    if not (rank and isinstance(axes, tuple) and isinstance(pads, tuple)):
        raise BuildError("this opset's Pad has no 'axes'")
    axes = [axis % rank for axis in axes]
    ends = [dict(zip(axes, half, strict=False)) for half in (pads, pads[len(axes) :])]
    given["pads"] = Known(tuple(end.get(axis, 0) for end in ends for axis in range(rank)))


def _count_from_the_front(op: str, given: dict[str, Operand], rank: int) -> None:
    for name in given.keys() & {"axis", "axes"}:
        setting = given[name]
        if rank and (axes := data_of(setting)) is not None and not getattr(setting, "rank", None):
            counted = rank + (np.size(axes) if op_named(op).axes_of_result else 0)
            given[name] = Known(np.where(np.less(axes, 0), np.add(axes, counted), axes).tolist())


def _as_input(builder: Builder, name: str, setting: Operand, first: ir.Value | None) -> Operand:
    if name not in _OF_THE_INPUTS_TYPE:
        # Slice takes int32 too, but only if all its lists are.
        is_narrow = isinstance(setting, ir.Value) and setting.dtype == ir.DataType.INT32
        return Known(data_of(setting)) if is_narrow and data_of(setting) is not None else setting
    if isinstance(setting, ir.Value) and not shape_of(setting):
        return setting
    if (number := uniform_of(setting)) is None or first is None or first.dtype is None:
        raise BuildError(f"'{name}' needs a single number, and an input of a known type")
    if first.dtype.is_integer() and name != "constant_value":
        number = max(int(first.dtype.min), min(int(first.dtype.max), number))
    return builder.constant(typed(number, first.dtype), first.dtype.numpy())


def typed(data: Any, dtype: ir.DataType) -> np.ndarray[Any, Any]:
    """Floats may round, but nothing may overflow or lose its fraction."""
    try:
        with np.errstate(all="ignore"):
            given = np.asarray(data)
            array = given.astype(dtype.numpy())
            kept = np.isfinite(array) == np.isfinite(given) if dtype.is_floating_point() else array == given
    except (ArithmeticError, TypeError, ValueError):
        kept = np.False_
    if not kept.all():
        raise BuildError(f"{dtype.numpy().name} cannot hold {str(data)[:40]}")
    return array


def _plain(setting: Operand) -> Any:
    if isinstance(setting, ir.Value):
        return setting
    if setting.rank:  # axes count from the front again, the only way that opsets below 11 allow
        return np.mod(np.array(setting.data, np.int64), setting.rank)
    return np.array(setting.data, setting.dtype.numpy()) if setting.dtype else setting.data


def _check_complete(node: ir.Node, schema: onnx.defs.OpSchema) -> None:
    required = zip_longest(schema.inputs[: schema.min_input], node.inputs[: schema.min_input])
    lacking = [formal.name for formal, value in required if formal and value is None]
    lacking += [name for name, a in schema.attributes.items() if a.required and name not in node.attributes]
    if lacking:
        raise BuildError(f"{node.op_type} needs its '{lacking[0]}'")
    if len(node.inputs) > schema.max_input:
        raise BuildError(f"{node.op_type} takes at most {schema.max_input} inputs at this opset")


def formal_types(domain: str, op: str, position: int, opset: int) -> tuple[str, Collection[str]]:
    """The type variable of an input, and the types that it can be. Both are empty for an unknown op."""
    schema = contrib_schema(domain, op) if domain else schema_of(op, opset)
    if schema is None or not schema.inputs:
        return "", ()
    formal: Any = schema.inputs[min(position, len(schema.inputs) - 1)]
    return formal.typeStr if domain else formal.type_str, formal.types


def drop_unread_results(nodes: Sequence[ir.Node], opset: int) -> None:
    """An op need not compute an optional result that nothing reads."""
    for node in (node for node in nodes if len(node.outputs) > 1 and node.graph is not None):
        schema = contrib_schema(node.domain, node.op_type) if node.domain else schema_of(node.op_type, opset)
        if schema is None or schema.max_output > len(schema.outputs):
            continue
        unread = [value for value in node.outputs[max(1, schema.min_output) :] if not is_read(value)]
        for value in unread:
            value.name = ""
        node.resize_outputs(max(at for at, value in enumerate(node.outputs, 1) if value not in unread))
