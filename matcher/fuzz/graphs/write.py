"""A formula as an ONNX model with its inputs, and as text in the rule language."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matcher.fuzz.graphs.formula import (
    Apply,
    DiscardError,
    Leaf,
    Part,
    Value,
    in_order,
    operands_of,
    result_count,
    spelled,
    type_text,
)
from matcher.fuzz.graphs.schemas import newest_opset, type_name
from matcher.graph.facts import Array
from matcher.graph.operands import schema_of
from matcher.ops import op_named
from patterns.builtins import ELEMENT_TYPES

REQUIRED = "required_"  # starts the names of the nodes that a match must hold
_OPSETS = (18, 13, 11, 17, 20, 23)
_INFIX = {
    "Add": ("+", 1),
    "Sub": ("-", 1),
    "Mul": ("*", 2),
    "Div": ("/", 2),
    "MatMul": ("@", 2),
    "Pow": ("**", 3),
}


@dataclass(frozen=True)
class Style:
    opset: int
    dynamic: Collection[int] = ()  # sizes that inputs declare by name
    constant_nodes: bool = False
    from_the_front: bool = False  # how axes are counted
    unsized: Collection[Value] = ()  # inputs all of whose sizes are dynamic, and unlike any other


def opsets_for(outputs: Sequence[Value], only: int | None = None, loosely: bool = False) -> list[int]:
    """Those in which the formula can be written, and unless `loosely` means what it does in the newest."""
    nodes = [value for value in in_order(outputs) if isinstance(value, Apply) and not value.domain]
    usual = dict.fromkeys(min(opset, newest_opset()) for opset in (*_OPSETS, 99))
    for opsets in [[only]] if only else (usual, [onnx.defs.onnx_opset_version()]):
        found = [opset for opset in opsets if all(_can_be_written(node, opset, loosely) for node in nodes)]
        if found:
            return found
    raise DiscardError(
        f"{f'opset {only} lacks some' if only else 'no opset has all'} of its ops and attributes"
    )


def _can_be_written(node: Apply, opset: int, loosely: bool) -> bool:
    schema = schema_of(node.op, opset)
    if schema is None or schema.deprecated or not schema.min_input <= len(node.inputs) + len(node.settings):
        return False
    if opset < op_named(node.op).flattens_before and node.settings.get("axis") != -1 and not loosely:
        return False
    if len(node.inputs) > schema.max_input or len(node.results) > schema.max_output:
        return False
    if node.op == "Resize" and opset < 13 and None in (*node.inputs, None)[1:3]:  # it requires them there
        return False
    if node.op == "Split" and opset >= 18 and not node.settings.keys() & {"split", "num_outputs"}:
        return False
    if node.settings.get("mode") == "wrap" and opset < 19:
        return False
    pairs = list(zip(schema.inputs, node.inputs, strict=False))
    typed = {(formal.type_str, value.dtype) for formal, value in pairs if value}
    if len(typed) > len(dict(typed)):  # inputs that share a type variable differ
        return False
    inputs = {formal.name for formal in schema.inputs}
    return all(
        not value or type_name(value.dtype) in formal.types for formal, value in pairs if node.op != "If"
    ) and all(
        name in inputs
        or name == "num_outputs"
        or (name in schema.attributes and not isinstance(given, Value))
        for name, given in node.settings.items()
    )


def _names(values: Sequence[Value]) -> dict[Value, str]:
    names: dict[Value, str] = {}
    taken = set()
    for value in sorted(values, key=lambda value: (isinstance(value, Part), isinstance(value, Apply))):
        if isinstance(value, Part):
            names[value] = _result_name(names[value.node], value.index)
            continue
        assert isinstance(value, Leaf | Apply)
        stem = name = value.name or ("t" if isinstance(value, Apply) else "c")
        serial = 1
        while name in taken:
            name = f"{stem}{(serial := serial + 1)}"
        taken.add(name)
        names[value] = name
    return names


def _result_name(first: str, index: int) -> str:
    return f"{first}.{index}" if index else first


def to_model(outputs: Sequence[Value], style: Style) -> tuple[onnx.ModelProto, dict[str, Array]]:
    values = in_order(outputs)
    names = _names(values)
    graph, feeds = onnx.GraphProto(name="case"), {}
    domains = {"": style.opset}

    def declared(value: Value, name: str) -> onnx.ValueInfoProto:
        sizes = [f"n{size}" if size in style.dynamic else size for size in value.shape]
        if value in style.unsized:
            sizes = [f"{name}_{axis}" for axis in range(len(sizes))]
        unknown = not isinstance(value, Leaf) and (style.dynamic or style.unsized)
        return helper.make_tensor_value_info(name, value.dtype, [None] * len(sizes) if unknown else sizes)

    def add_leaf(value: Leaf) -> None:
        name = names.setdefault(value, f"setting.{len(names)}")
        if value.role == "input":
            graph.input.append(declared(value, name))
            feeds[name] = value.data
        elif value.role == "literal" and style.constant_nodes:
            graph.node.append(
                helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value.data))
            )
        else:
            graph.initializer.append(numpy_helper.from_array(value.data, name))
        if value.role == "default":
            graph.input.append(helper.make_tensor_value_info(name, value.dtype, value.shape))
            feeds[name] = np.asarray(value.data + 1, value.data.dtype)

    for value in values:
        if isinstance(value, Leaf):
            add_leaf(value)
        elif isinstance(value, Apply):
            settings = _settings(value, style)
            operands, attributes = spelled(value.op, value.inputs, settings, style.opset, value.domain)
            for operand in operands:
                if isinstance(operand, Leaf) and operand not in names:
                    add_leaf(operand)
            inputs, name = [names[operand] if operand else "" for operand in operands], names[value]
            if value.op == "If":
                inputs, attributes = inputs[:1], _branches(inputs[1], declared(value, f"{name}.branch"))
            node = graph.node.add(op_type=value.op, domain=value.domain, input=inputs, attribute=attributes)
            node.name = REQUIRED * value.required + name
            count = len(value.results) or result_count(value.op, value.settings, value.domain)
            node.output.extend(_result_name(name, index) for index in range(count))
            domains.setdefault(value.domain, 1)
    graph.output.extend(declared(value, names[value]) for value in outputs)
    imports = [helper.make_opsetid(domain, version) for domain, version in domains.items()]
    return onnx.ModelProto(ir_version=10, graph=graph, opset_import=imports), feeds


def _settings(node: Apply, style: Style) -> dict[str, Any]:
    # Before opset 18, the count of a Split's results says it.
    settings = {k: v for k, v in node.settings.items() if k != "num_outputs" or style.opset >= 18}
    counted = node if op_named(node.op).axes_of_result else operands_of(node)[0]
    from_the_front = (style.from_the_front or style.opset < 11) and not node.domain  # the only way before 11
    for name in settings.keys() & {"axis", "axes"} if from_the_front else ():
        if not isinstance(axes := settings[name], Value):
            settings[name] = np.where(np.less(axes, 0), np.add(axes, len(counted.shape)), axes).tolist()
    return settings


def _branches(read: str, result: onnx.ValueInfoProto) -> list[onnx.AttributeProto]:
    body = helper.make_graph([helper.make_node("Neg", [read], [result.name])], "branch", [], [result])
    return [helper.make_attribute(name, body) for name in ("then_branch", "else_branch")]


def data_text(data: Any, limit: int = 8) -> str:
    if isinstance(data, str):
        return f'"{data}"'
    array = np.asarray(data)
    shown = array.ravel()[:limit]
    items = [str(int(x)) if array.dtype.kind in "iub" else str(x).removesuffix(".0") for x in shown]
    return f"[{', '.join(items)}{', ...' * (array.size > limit)}]" if array.ndim else items[0]


def _setting_text(name: str, data: Any) -> str:
    types = [word for word, code in ELEMENT_TYPES.items() if name == "to" and np.array_equal(code, data)]
    return types[0] if types else data_text(data)


def to_text(outputs: Sequence[Value], joint: str = ", ", feeds: Mapping[str, Array] | None = None) -> str:
    """The ops, then the type and first elements of each operand."""
    values = in_order(outputs)
    names = _names(values)
    readers = Counter([*outputs, *(operand for value in values for operand in operands_of(value))])
    lines: list[str] = []
    texts: dict[Value, tuple[str, int]] = {}  # with how tightly each binds

    def within(value: Value | None, level: int) -> str:
        text, own = texts[value] if value else ("_", 4)
        return text if own >= level else f"({text})"

    for value in values:
        if isinstance(value, Leaf):
            text = data_text(value.data) if value.role == "literal" else names[value]
            texts[value] = text, 2 if text.startswith("-") else 4
        elif isinstance(value, Part):
            texts[value] = names[value], 4
        elif isinstance(value, Apply):
            if value.op in _INFIX and not value.domain:
                sign, level = _INFIX[value.op]
                left, right = (
                    within(value.inputs[0], level + (sign == "**")),
                    within(value.inputs[1], level + 1),
                )
                texts[value] = f"{left} {sign} {right}", level
            else:
                arguments = [within(operand, 0) for operand in value.inputs] + [
                    f"{name}={within(given, 0) if isinstance(given, Value) else _setting_text(name, given)}"
                    for name, given in value.settings.items()
                ]
                texts[value] = f"{value.full_name}({', '.join(arguments)})", 4
            if readers[value] > 1 or value.results:
                results = (_result_name(names[value], index) for index in range(len(value.results) or 1))
                lines.append(f"{', '.join(results)} = {texts[value][0]}")
                texts[value] = names[value], 4
    lines.append("yield " + joint.join(within(value, 0) for value in outputs))
    kinds = {"input": "", "weight": "weight ", "default": "weight, fed with 1 more, "}
    for value in values:
        if isinstance(value, Leaf) and value.role in kinds:
            data = (feeds or {}).get(names[value], value.data) if value.role == "input" else value.data
            lines.append(f"{names[value]}: {kinds[value.role]}{type_text(value)} = {data_text(data)}")
    return "\n".join(lines)
