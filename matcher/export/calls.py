"""Replace groups by nodes that call model-local functions (docs/fused-model.md)."""

import itertools
import json
from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from matcher.export.functions import Functions, body_of
from matcher.graph.builder import add_initializer
from matcher.graph.facts import shape_of
from matcher.graph.nesting import bodies_of, graphs_in
from matcher.graph.origin import origins_of
from matcher.graph.region import DOMAIN, Region
from matcher.lower import FORMAT_VERSION, UnsupportedError, is_literal, lower
from matcher.lower.packing import Packing
from matcher.support.errors import InputError

__all__ = ["NODES_KEY", "PRECISION_KEY", "RULE_KEY", "check_precision", "rewrite"]

PRECISION_KEY = "fusematch.precision"  # in the metadata of a model that is not fused in float32
RULE_KEY, NODES_KEY = "fusematch.rule", "fusematch.nodes"  # in the metadata of each fused node
_PRECISIONS = ("float32", "bfloat16")
_FIRST_IR_WITH_FUNCTIONS = 8
_FIRST_IR_WITH_HIDDEN_INITIALIZERS = 4


def check_precision(precision: str) -> None:
    if precision not in _PRECISIONS:
        raise InputError(f"the precision is {precision!r}, but it must be {' or '.join(_PRECISIONS)}")


def rewrite(
    model: ir.Model, regions: Sequence[Region], precision: str = "float32", inline: bool = False
) -> None:
    """Fuse `regions`, which are disjoint and make no cycle together. With `inline`, no function is left."""
    check_precision(precision)
    rewriter = _Rewriter(model, precision)
    if not (inline and precision == "float32"):  # which would only give the same nodes back
        for region in regions:
            rewriter.replace(Region.of(region.nodes, region.label))
    rewriter.functions.install(model)
    model.graph.sort()
    if inline and model.functions:
        InlinePass()(model)
    _tidy(model)
    _make_names_unique(model.graph)


class _Rewriter:
    def __init__(self, model: ir.Model, precision: str) -> None:
        self.model = model
        self.precision = precision
        self.functions = Functions()
        self._weights: dict[Packing, ir.Value] = {}

    def replace(self, region: Region) -> None:
        if not region.outputs or any(bodies_of(node) for node in region.nodes):
            return  # a body reads values that a function could not pass to it
        opsets = self.model.opset_imports
        inputs: Sequence[ir.Value | Packing]
        try:
            kernel = lower(region, opsets.get("", 0), self.precision)
            inputs, packed = kernel.inputs, kernel.packed
            attributes = [ir.AttrInt64("version", FORMAT_VERSION), ir.AttrString("program", kernel.program)]
        except UnsupportedError:
            inputs, packed, attributes = [value for value in region.inputs if not is_literal(value)], {}, []
        operands = [self._weight(source) if isinstance(source, Packing) else source for source in inputs]
        outputs = [_successor(value) for value in region.outputs]
        node = ir.Node(DOMAIN, "", operands, attributes, outputs=outputs, name=region.label or "group")
        origins = sorted({origin for member in region.nodes for origin in origins_of(member)})
        node.metadata_props[RULE_KEY] = region.label
        node.metadata_props[NODES_KEY] = json.dumps([origin._asdict() for origin in origins])
        self.functions.add(node, body_of(region, inputs, packed, opsets), region.label)

        graph = region.nodes[-1].graph
        assert graph is not None
        graph.insert_after(region.nodes[-1], node)
        for old, new in zip(region.outputs, outputs, strict=True):
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        graph.remove(region.nodes, safe=True)
        opsets.setdefault(DOMAIN, 1)

    def _weight(self, packing: Packing) -> ir.Value:
        """In the main graph, where every body can see it."""
        if packing not in self._weights:
            self._weights[packing] = add_initializer(
                self.model.graph, packing.tensor(), f"{packing.weight.name}_packed"
            )
        return self._weights[packing]


def _successor(value: ir.Value) -> ir.Value:
    """onnxruntime infers nothing through a custom op, so the file gives the type and known sizes."""
    shape, proven = value.shape, shape_of(value)
    if shape is None and proven is not None and not value.is_graph_output():
        shape = ir.Shape([size if isinstance(size, int) else None for size in proven])
    new = ir.Value(name=value.name, type=value.type, shape=shape, doc_string=value.doc_string)
    new.metadata_props.update(value.metadata_props)
    new.meta.update(value.meta)
    return new


def _tidy(model: ir.Model) -> None:
    for graph in graphs_in(model.graph):
        for name, value in list(graph.initializers.items()):
            if not (value.uses() or value.is_graph_input() or value.is_graph_output()):
                del graph.initializers[name]
            elif not value.is_graph_input():
                model.ir_version = max(model.ir_version, _FIRST_IR_WITH_HIDDEN_INITIALIZERS)
    if model.functions:
        model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FUNCTIONS)
    elif not any(node.domain == DOMAIN for node in model.graph.all_nodes()):
        model.opset_imports.pop(DOMAIN, None)


def _make_names_unique(main: ir.Graph) -> None:
    """Sorting can put a value before a body that uses its name for another. Sibling bodies may share names."""
    taken = {value.name for graph in graphs_in(main) for value in _values_of(graph)}

    def visit(graph: ir.Graph, outer: set[str | None]) -> None:
        seen = set(outer)
        _rename_repeats(_values_of(graph), seen, taken)
        for node in graph:
            for body in bodies_of(node):
                visit(body, seen)

    visit(main, set())
    nodes = [node for node in main.all_nodes() if node.name]
    _rename_repeats(nodes, set(), {node.name for node in nodes})


def _values_of(graph: ir.Graph) -> list[ir.Value]:
    """Inputs and outputs come first, so that they keep their names."""
    made = [value for node in graph for value in node.outputs if value.name != "" or value.uses()]
    own = dict.fromkeys([*graph.inputs, *graph.initializers.values(), *made])
    return list(dict.fromkeys([*graph.inputs, *(value for value in graph.outputs if value in own), *own]))


def _rename_repeats(
    items: Sequence[ir.Value | ir.Node], seen: set[str | None], taken: set[str | None]
) -> None:
    serials = itertools.count(1)
    for item in items:
        if not item.name or item.name in seen:
            names = (f"{item.name or 'value'}_{serial}" for serial in serials)
            item.name = next(name for name in names if name not in taken)
            taken.add(item.name)
        seen.add(item.name)
