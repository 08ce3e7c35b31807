"""The model-local function behind a fused node: the group's own ops, for runtimes without the library."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from matcher.export.norms import spelled_out
from matcher.graph.builder import Builder
from matcher.graph.facts import Array, small_constant
from matcher.graph.region import DOMAIN, Region
from matcher.lower import Lowered
from matcher.lower.body import operands_of
from matcher.lower.context import Derived
from matcher.lower.contrib import lacks_a_schema
from matcher.lower.formats import rounded_to_bfloat16
from matcher.lower.kernel import Kernel
from matcher.lower.layout import channels_first, channels_last
from matcher.ops import name_of

FAMILY = tuple(f"Fused{number}" for number in range(128))  # the names that the library registers
_ATTRIBUTES = {"version": ir.AttributeType.INT, "program": ir.AttributeType.STRING}
_FIRST_OPSET_WITH_ANY_CONSTANT = 9


def inputs_of(group: Lowered) -> Sequence[ir.Value | Derived]:
    """Those of the group's function, as values of its body."""
    assert group.body is not None
    return group.kernel.inputs if group.kernel else operands_of(group.body.region)


def free_names(model: ir.Model) -> list[str]:
    """The names for native nodes that an earlier fusing of the model has left."""
    return [name for name in FAMILY if (DOMAIN, name, "") not in model.functions]


def functions_of(groups: Iterable[Lowered], opsets: Mapping[str, int]) -> dict[Lowered, ir.Function]:
    """Unnamed so far. All that are equal are one object."""
    by_body: dict[object, ir.Function] = {}
    by_text: dict[bytes, ir.Function] = {}
    functions = {}
    for group in groups:
        if (key := (group.body, group.kernel)) not in by_body:
            attributes = [ir.Attr(name, kind, None) for name, kind in _ATTRIBUTES.items() if group.kernel]
            assert group.body is not None
            graph = function_graph(group.body.region, inputs_of(group), opsets, group.kernel)
            function = ir.Function(DOMAIN, "", graph=graph, attributes=attributes)
            by_body[key] = by_text.setdefault(
                ir.serde.serialize_function(function).SerializeToString(), function
            )
        functions[group] = by_body[key]
    return functions


def install(functions: Mapping[Lowered, ir.Function], model: ir.Model) -> None:
    """Name the functions, the commonest first, and add them to the model."""
    family, serials = iter(free_names(model)), Counter[str]()
    labels = {function: group.region.label for group, function in reversed(list(functions.items()))}
    for function, _ in Counter(functions.values()).most_common():
        if function.attributes:
            function.name = next(family)
        else:
            stem = "Group_" + re.sub(r"\W", "_", labels[function], flags=re.ASCII)
            unused = (
                n
                for n in itertools.count(serials[stem])
                if (DOMAIN, f"{stem}_{n}", "") not in model.functions
            )
            serials[stem] = next(unused)
            function.name = f"{stem}_{serials[stem]}"
        model.functions[function.identifier()] = function


def function_graph(
    region: Region,
    inputs: Sequence[ir.Value | Derived],
    opsets: Mapping[str, int],
    kernel: Kernel | None = None,
) -> ir.Graph:
    """What the region reads besides `inputs` must be small constants, which go inside."""
    in_bfloat16 = kernel.in_bfloat16 if kernel else {}
    restored = kernel.restored if kernel else {}
    copies = {source: ir.Value(name=f"x{number}") for number, source in enumerate(inputs)}
    domains = sorted({"", *(node.domain for node in region.nodes)} & opsets.keys())
    graph = ir.Graph(
        list(copies.values()), [], nodes=[], opset_imports={name: opsets[name] for name in domains}
    )
    builder = Builder(graph, opsets.get("", 0))

    for position, rank in kernel.turned_inputs.items() if kernel else ():
        copies[inputs[position]] = builder.op(
            "Transpose", [graph.inputs[position]], {"perm": channels_first(rank)}
        )

    def copy_of(value: ir.Value | None) -> ir.Value | None:
        if value is not None and value not in copies and value in restored:
            copies[value] = restored[value].restored(builder, copies[restored[value]])
        elif value is not None and value not in copies:
            array = small_constant(value)
            assert array is not None
            copies[value] = builder.constant(array, array.dtype)
        return None if value is None else copies[value]

    for node in region.nodes:
        if (part := in_bfloat16.get(node)) is None:
            operands = [copy_of(value) for value in node.inputs]
        else:
            weight = part.restored(builder, copies[part])
            operands = [weight if value is part.weight.codes else copy_of(value) for value in node.inputs]
            operands[:2] = [x if x is weight else x and rounded_to_bfloat16(builder, x) for x in operands[:2]]
        write = spelled_out if lacks_a_schema(node, builder.opset) else _copied
        write = _requantized_concat if name_of(node) == "com.microsoft.QLinearConcat" else write
        copies.update(zip(node.outputs, write(node, operands, builder), strict=False))

    results = [copies[value] for value in region.outputs]
    for position, rank in kernel.turned_outputs.items() if kernel else ():
        results[position] = builder.op("Transpose", [results[position]], {"perm": channels_last(rank)})
    graph.outputs.extend(results)
    nodes = _constant_nodes(graph, builder.opset) + builder.nodes
    for number, value in enumerate(value for node in nodes for value in node.outputs if value.name != ""):
        value.name = f"t{number}"
    graph.extend(nodes)
    return graph


def _copied(node: ir.Node, operands: Sequence[ir.Value | None], builder: Builder) -> list[ir.Value]:
    attributes = [node.attributes[name] for name in sorted(node.attributes)]
    # An empty name marks an optional result that was left out.
    results = [ir.Value(name="" if value.name == "" else None) for value in node.outputs]
    builder.nodes.append(
        ir.Node(node.domain, node.op_type, operands, attributes, overload=node.overload, outputs=results)
    )
    return results


def _requantized_concat(
    node: ir.Node, operands: Sequence[ir.Value | None], builder: Builder
) -> list[ir.Value]:
    """In a function, onnxruntime infers floats for that op's result, and then refuses it."""
    parts = [builder.op("DequantizeLinear", operands[at : at + 3]) for at in range(2, len(operands), 3)]
    joined = builder.op("Concat", parts, {"axis": node.attributes.get_int("axis")})
    return [builder.op("QuantizeLinear", [joined, *operands[:2]])]


def _constant_nodes(graph: ir.Graph, opset: int) -> list[ir.Node]:
    """A function has no initializers, so these take their place."""

    def constant(array: Array) -> ir.Node:
        return ir.Node("", "Constant", [], [ir.AttrTensor("value", ir.Tensor(array))])

    nodes = []
    for value in list(graph.initializers.values()):
        assert value.const_value is not None
        array = value.const_value.numpy()
        if opset >= _FIRST_OPSET_WITH_ANY_CONSTANT or array.dtype.kind == "f":
            nodes.append(constant(array))
        else:
            nodes.append(constant(array.astype(np.float64)))
            nodes.append(ir.Node("", "Cast", nodes[-1].outputs, [ir.AttrInt64("to", int(value.dtype or 0))]))
        value.replace_all_uses_with(nodes[-1].outputs[0])
    graph.initializers.clear()
    return nodes
