"""Carry out a plan: turn the groups of an analysis into the nodes of a fused model."""

from collections.abc import Callable, Iterable, Mapping

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from matcher.export.bodies import Bodies
from matcher.export.calls import PRECISION_KEY, Calls
from matcher.export.functions import functions_of, install
from matcher.export.plan import Plan, plan_of
from matcher.export.tidy import tidy
from matcher.graph.builder import Builder
from matcher.lower import Lowered, Placement
from matcher.lower.slice_pushdown import Needs, slice_operands
from matcher.normalize import opset_of
from matcher.normalize.dce import remove_dead_code
from matcher.normalize.inference import infer
from matcher.rewrite.analysis import Analysis
from matcher.rewrite.replacement import emit_op
from matcher.support.collector import collector_paused
from matcher.support.errors import InputError
from matcher.support.progress import announce


def fuse_groups(analysis: Analysis, precision: str = "float32", inline: bool = False) -> ir.Model:
    """For callers that need no report."""
    return fused_model(plan_of(analysis, precision, inline))


@collector_paused()
def fused_model(plan: Plan) -> ir.Model:
    """Rewrites the analysed model in place, and returns it."""
    source, model = plan.analysis.source, plan.analysis.source.model
    if source.missing:
        raise InputError(f"{source.label}: it cannot run without:\n  " + "\n  ".join(source.missing))
    announce("Fusing")

    def emit() -> None:
        bodies = Bodies(model, plan.analysis.rules)
        for group in plan.analysis.groups:
            if group.match.rule.body_op:
                bodies.call(group)
            elif group.nodes and group.match.rule.emit:
                emit_op(group.match, group.nodes, model)

    replace_groups(model, plan.lowered.values(), plan.slices, emit, plan.inline)
    if plan.precision != "float32":
        model.metadata_props[PRECISION_KEY] = plan.precision
    return model


def replace_groups(
    model: ir.Model,
    groups: Iterable[Lowered],
    slices: Mapping[ir.Node, Needs],
    emit: Callable[[], None] = lambda: None,
    inline: bool = False,
) -> None:
    """`groups` are disjoint and make no cycle together. `emit` runs while the values it matched are there."""
    functions = functions_of(
        (group for group in groups if group.placement is not Placement.UNCHANGED), model.opset_imports
    )
    install(functions, model)
    calls = Calls(model)
    for group, function in functions.items():
        calls.add(group, function)
    for node, needs in slices.items():
        _narrow(node, needs, opset_of(model))
    emit()
    calls.take_over()
    model.graph.sort()
    remove_dead_code(model.graph)
    if inline and model.functions:
        InlinePass()(model)
    tidy(model)


def _narrow(node: ir.Node, needs: Needs, opset: int) -> None:
    """Also inside a group, whose function has its own Slices: the shapes of its outputs follow from these."""
    assert node.graph is not None
    builder = Builder(node.graph, opset)
    slice_operands(node, needs, builder)
    node.graph.insert_before(node, builder.nodes)
    node.outputs[0].shape = None
    for changed in (*builder.nodes, node):
        infer(changed, opset)
