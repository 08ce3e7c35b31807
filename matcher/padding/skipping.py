"""Give each native group whose padded rows are provably dead a mask of its live ones."""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

import onnx_ir as ir

from matcher.graph.operands import opset_of
from matcher.graph.products import Kind
from matcher.lower import Lowered
from matcher.lower.kernel import Kernel, skipping_rows
from matcher.ops import op_of, product_of
from matcher.padding.attention import Attention
from matcher.padding.axes import FLAT, dims_of
from matcher.padding.live import live_rows
from matcher.padding.masks import (
    FIRST_OPSET,
    PREFIX,
    MaskWriter,
    NoMaskError,
    groups_before,
)
from matcher.padding.streams import Flow, Stream

_Key = TypeVar("_Key")


def with_live_rows(
    model: ir.Model, groups: Mapping[_Key, Lowered], narrowed: Container[ir.Node], opaque: set[ir.Node]
) -> dict[_Key, Lowered]:
    """Adds the ops that find live rows to the model. `opaque` nodes make way for a rule's own op."""
    if opset_of(model) < FIRST_OPSET or not any(group.kernel for group in groups.values()):
        return dict(groups)
    flow = Flow(model, opaque)
    owners = {node: group for group in groups.values() for node in group.region.nodes}
    hidden = {value for node in (*owners, *opaque) for value in node.outputs}
    hidden -= {value for group in groups.values() for value in group.region.outputs}
    masks: dict[Lowered, tuple[ir.Value, bool]] = {}
    for stream in flow.streams(dict.fromkeys(model.graph.outputs)):
        is_asked_for = any((each.mask.name or "").startswith(PREFIX) for each in stream.selections)
        if not (stream.attentions or is_asked_for) or not stream.is_sound():
            continue
        reached = dict.fromkeys(owners[node] for value in stream.axes if (node := value.producer()) in owners)
        fitting = [group for group in reached if _can_skip(group, stream, flow.attentions, narrowed)]
        # Nothing bounds what an attention gives, unless its mask is among those that are checked.
        unbounded = {
            value for each in reached if not _hides_keys(each, stream) for value in each.region.outputs
        }
        writer = MaskWriter(model.graph, flow.opset, hidden)
        with suppress(NoMaskError):
            if fitting and (live := live_rows(stream, writer, unbounded, flow.opset)):
                writer.finish()
                masks |= {group: (live, _hides_keys(group, stream)) for group in fitting}
    # What a mask is made of must be whole.
    members = {node: group.region.nodes for node, group in owners.items()}
    whole = groups_before([live for live, _ in masks.values()], members)
    masks = {group: mask for group, mask in masks.items() if group.region.nodes[-1] not in whole}
    kernels: dict[tuple[Kernel, bool], Kernel] = {}

    def skipping(group: Lowered) -> Lowered:
        if group not in masks or not group.kernel:
            return group
        live, hides_keys = masks[group]
        if (key := (group.kernel, hides_keys)) not in kernels:
            kernels[key] = skipping_rows(*key)
        return replace(group, kernel=kernels[key], live=live)

    return {key: skipping(group) for key, group in groups.items()}


def _can_skip(
    group: Lowered, stream: Stream, attentions: Mapping[ir.Node, Attention], narrowed: Container[ir.Node]
) -> bool:
    """Whether zeros may stand in the dead rows of its products, of what follows, and of its results."""
    nodes = group.region.nodes
    if not group.kernel or any(node in narrowed for node in nodes):
        return False
    if not any(op_of(node).multiplies for node in nodes):
        return False
    zeroed = {each.node.outputs[0]: stream.axes[each.value] for each in stream.selections if each.gives_zeros}
    axes = stream.axes | zeroed
    caches = [node for node in nodes if "attend" in group.kernel.opcodes and node.op_type == "Concat"]
    caches = [node for node in caches if len(node.inputs) == 2 and node.inputs[1] in zeroed]
    for node in nodes:
        op, results = (
            op_of(node),
            [value for value in node.outputs if value.uses() or value.is_graph_output()],
        )
        follows = op.multiplies or any(value in axes for value in node.inputs)
        if follows and not (op.reads_shape or node in caches or all(value in axes for value in results)):
            return False
        if op.multiplies and not _projects_tokens(node, stream, attentions.get(node)):
            return False
    return all(_is_by_rows(value, axes) or value.producer() in caches for value in group.region.outputs)


def _projects_tokens(node: ir.Node, stream: Stream, attention: Attention | None) -> bool:
    """Whether its product with a weight, if any, has a row for each token, needed only if that is live."""
    if attention:
        return attention.keys != attention.queries or attention in stream.attentions
    product, result = product_of(node), node.outputs[0]
    if not product or not product.weight or product.kind is not Kind.MATRIX:
        return False
    return (stream.axes.get(result), len(dims_of(result))) in ((FLAT, 2), (1, 3))


def _is_by_rows(value: ir.Value, axes: Mapping[ir.Value, int]) -> bool:
    return axes.get(value) in (FLAT, 1)


def _hides_keys(group: Lowered, stream: Stream) -> bool:
    """Whether each product of two computed operands belongs to an attention that needs only live keys."""
    known = {
        node
        for each in stream.attentions
        if each.keys.value in stream.axes and each.values.value in stream.axes
        for node in each.nodes
    }
    products = ((node, product_of(node)) for node in group.region.nodes if op_of(node).multiplies)
    return all(node in known or (product and product.weight) for node, product in products)
