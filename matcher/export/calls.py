"""The nodes that stand for groups, and call their functions (docs/fused-model.md)."""

import json

import onnx_ir as ir

from matcher.export.functions import inputs_of
from matcher.export.weights import Weights
from matcher.graph.builder import Builder
from matcher.graph.dims import Dim
from matcher.graph.facts import shape_of
from matcher.graph.fields import copy_fields
from matcher.graph.origin import absorbed_by, origins_of
from matcher.graph.region import DOMAIN
from matcher.lower import Lowered
from matcher.lower.context import Derived
from matcher.lower.layout import channels_first, channels_last
from matcher.normalize import opset_of

PRECISION_KEY = "fusematch.precision"  # in the metadata of a model that is not fused in float32
# Beside it, if int4 was rounded with error feedback, and if rules may have made other weights.
FEEDBACK_KEY, REWRITTEN_KEY = "fusematch.error_feedback", "fusematch.rewritten"
RULE_KEY, NODES_KEY = "fusematch.rule", "fusematch.nodes"  # in the metadata of each fused node


class Calls:
    """A call is first put beside its group, and takes over later, so that other edits can come between."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._results: dict[Lowered, list[ir.Value]] = {}
        self._weights = Weights(model.graph)

    def add(self, group: Lowered, function: ir.Function) -> None:
        region, arguments = group.region, group.arguments
        operands = [self._operand(source, arguments) for source in inputs_of(group)]
        graph = region.nodes[-1].graph
        assert graph is not None
        builder, attributes = Builder(graph, opset_of(self._model)), []
        if group.kernel:
            for position, rank in group.kernel.turned_inputs.items():
                operands[position] = builder.op(
                    "Transpose", [operands[position]], {"perm": channels_last(rank)}
                )
            attributes = [
                ir.AttrInt64("version", group.kernel.version),
                ir.AttrString("program", group.kernel.program),
            ]
        call = ir.Node(
            DOMAIN,
            function.name,
            operands,
            attributes,
            num_outputs=len(region.outputs),
            name=region.label or "group",
        )
        origins = sorted(
            {origin for node in region.nodes for origin in (*origins_of(node), *absorbed_by(node))}
        )
        call.metadata_props[RULE_KEY] = region.label
        call.metadata_props[NODES_KEY] = json.dumps([origin._asdict() for origin in origins])
        builder.nodes.append(call)
        results = self._results[group] = list(call.outputs)
        for position, rank in group.kernel.turned_outputs.items() if group.kernel else ():
            old, new = region.outputs[position], results[position]
            new.type, sizes = old.type, shape_of(old) or ()
            new.shape = ir.Shape([_fixed(sizes[axis]) for axis in channels_last(rank)])
            results[position] = builder.op("Transpose", [new], {"perm": channels_first(rank)})
        graph.insert_after(region.nodes[-1], builder.nodes)
        self._model.opset_imports.setdefault(DOMAIN, 1)

    def take_over(self) -> None:
        """Nothing reads the groups' own nodes after this, except for those that a group only copied."""
        for group, results in self._results.items():
            for old, new in zip(group.region.outputs, results, strict=True):
                _succeed(old, new)

    def _operand(self, source: ir.Value | Derived, arguments: dict[ir.Value, ir.Value]) -> ir.Value:
        if not isinstance(source, ir.Value):
            return self._weights.packed(source.bound(arguments))
        return arguments[source] if source in arguments else self._weights.adopted(source)


def _fixed(size: Dim) -> int | None:
    return size if isinstance(size, int) else None


def _succeed(old: ir.Value, new: ir.Value) -> None:
    """onnxruntime infers nothing through a custom op, so the file gives the type and known sizes."""
    shape, proven = old.shape, shape_of(old)
    if shape is None and proven is not None and not old.is_graph_output():
        shape = ir.Shape(map(_fixed, proven))
    new.name, new.type, new.shape, new.doc_string = old.name, old.type, shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    copy_fields(old, new)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
