"""The model-local function behind a fused node: the group's own ops, for runtimes without the library."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.facts import Array, small_constant
from matcher.graph.region import DOMAIN, Region
from matcher.lower.packing import Packing

FAMILY = tuple(f"Fused{number}" for number in range(128))  # the names in native/ort/library.cc
ATTRIBUTES = {"version": ir.AttributeType.INT, "program": ir.AttributeType.STRING}
_FIRST_OPSET_WITH_ANY_CONSTANT = 9


def body_of(
    region: Region,
    inputs: Sequence[ir.Value | Packing],
    packed: Mapping[tuple[ir.Node, int], Packing],
    opsets: Mapping[str, int],
) -> ir.Graph:
    """What the region reads besides `inputs` must be small constants, which go inside."""
    copies = {source: ir.Value(name=f"x{number}") for number, source in enumerate(inputs)}
    domains = sorted({"", *(node.domain for node in region.nodes)} & opsets.keys())
    graph = ir.Graph(
        list(copies.values()), [], nodes=[], opset_imports={name: opsets[name] for name in domains}
    )
    builder = Builder(graph, opsets.get("", 0))

    def copy_of(value: ir.Value | None) -> ir.Value | None:
        if value is not None and value not in copies:
            array = small_constant(value)
            assert array is not None
            copies[value] = builder.constant(array, array.dtype)
        return None if value is None else copies[value]

    for node in region.nodes:
        weights = {i: packed[node, i] for i in range(len(node.inputs)) if (node, i) in packed}
        operands = [None if i in weights else copy_of(value) for i, value in enumerate(node.inputs)]
        for position, packing in weights.items():
            operands[position] = packing.unpack(builder, copies[packing])
            if packing.dtype == ir.DataType.BFLOAT16:
                rounded = builder.op("Cast", [operands[1 - position]], {"to": ir.DataType.BFLOAT16})
                operands[1 - position] = builder.op("Cast", [rounded], {"to": ir.DataType.FLOAT})
        attributes = [node.attributes[name] for name in sorted(node.attributes)]
        copy = ir.Node(
            node.domain,
            node.op_type,
            operands,
            attributes,
            overload=node.overload,
            num_outputs=len(node.outputs),
        )
        builder.nodes.append(copy)
        copies.update(zip(node.outputs, copy.outputs, strict=True))
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name = "" if old.name == "" else None  # an optional output that was left out

    graph.outputs.extend(copies[value] for value in region.outputs)
    nodes = _constant_nodes(graph, builder.opset) + builder.nodes
    for number, value in enumerate(value for node in nodes for value in node.outputs if value.name != ""):
        value.name = f"t{number}"
    graph.extend(nodes)
    return graph


def _constant_nodes(graph: ir.Graph, opset: int) -> list[ir.Node]:
    """A function has no initializers, so these take their place."""

    def constant(array: Array) -> ir.Node:
        return ir.Node("", "Constant", [], [ir.AttrTensor("value", ir.Tensor(array))])

    nodes = []
    for value in list(graph.initializers.values()):
        array = value.meta["array"]
        if opset >= _FIRST_OPSET_WITH_ANY_CONSTANT or array.dtype.kind == "f":
            nodes.append(constant(array))
        else:
            nodes.append(constant(array.astype(np.float64)))
            nodes.append(ir.Node("", "Cast", nodes[-1].outputs, [ir.AttrInt64("to", int(value.dtype or 0))]))
        value.replace_all_uses_with(nodes[-1].outputs[0])
    graph.initializers.clear()
    return nodes


@dataclass
class _Shared:
    function: ir.Function
    label: str
    callers: list[ir.Node] = field(default_factory=list)


class Functions:
    """Collects bodies, one function for all that are equal, and names them at the end."""

    def __init__(self) -> None:
        self._shared: dict[bytes, _Shared] = {}

    def add(self, caller: ir.Node, body: ir.Graph, label: str) -> None:
        attributes = [ir.Attr(name, ATTRIBUTES[name], None) for name in caller.attributes]
        function = ir.Function(DOMAIN, "", graph=body, attributes=attributes)
        key = ir.serde.serialize_function(function).SerializeToString()
        self._shared.setdefault(key, _Shared(function, label)).callers.append(caller)

    def install(self, model: ir.Model) -> None:
        """The library runs the names in the family. If those run out, the rarest bodies go without."""
        taken = {name for domain, name, _ in model.functions if domain == DOMAIN}
        family = (name for name in FAMILY if name not in taken)
        serials: Counter[str] = Counter()
        for shared in sorted(self._shared.values(), key=lambda shared: -len(shared.callers)):
            name = next(family, None) if shared.function.attributes else None
            if name is None:
                stem = "Group_" + re.sub(r"\W", "_", shared.label, flags=re.ASCII)
                serials[stem] = next(n for n in itertools.count(serials[stem]) if f"{stem}_{n}" not in taken)
                name = f"{stem}_{serials[stem]}"
            taken.add(name)
            shared.function.name = name
            model.functions[shared.function.identifier()] = shared.function
            for caller in shared.callers:
                caller.op_type = name
