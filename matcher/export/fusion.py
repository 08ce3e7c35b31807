"""Turn the groups of an analysis into the nodes of a fused model."""

import onnx_ir as ir

from matcher.export.calls import PRECISION_KEY, rewrite
from matcher.export.slice_pushdown import narrow
from matcher.graph.region import Region
from matcher.lower import why_not_native
from matcher.normalize import opset_of
from matcher.rewrite.analysis import Analysis, Chosen
from matcher.rewrite.replacement import emit_op, respell
from matcher.support.collector import collector_paused
from matcher.support.errors import InputError
from matcher.support.progress import announce


def kernel_of(group: Chosen, opset: int) -> str:
    """How a group runs: "native", "emit: OP" or "none: REASON"."""
    if emit := group.match.rule.emit:
        return f"emit: {emit.domain}.{emit.op}" if emit.domain else f"emit: {emit.op}"
    if not group.nodes:
        return "none: its nodes are constant, unused or repeated"
    reason = why_not_native(Region.of(group.nodes), opset)
    return f"none: {reason}" if reason else "native"


@collector_paused()
def fuse_groups(analysis: Analysis, precision: str = "float32", inline: bool = False) -> ir.Model:
    """Rewrites the analysed model in place, and returns it."""
    source, model = analysis.source, analysis.source.model
    if source.missing:
        raise InputError(f"{source.label}: it cannot run without:\n  " + "\n  ".join(source.missing))
    announce("Fusing")
    fused = []
    for group in analysis.groups:
        if group.nodes and group.match.rule.emit:
            emit_op(group.match, group.nodes, model)
        elif group.nodes:
            fused.append((respell(group.match, group.nodes, opset_of(model)), group.match.rule.name))
    narrow(model, [nodes for nodes, _ in fused])
    rewrite(model, [Region.of(nodes, label) for nodes, label in fused if nodes], precision, inline)
    if precision != "float32":
        model.metadata_props[PRECISION_KEY] = precision
    return model
