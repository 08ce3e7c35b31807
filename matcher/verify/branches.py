"""Put the taken branch in the place of each If, so that the groups in it can be checked like any others."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import onnx

from matcher.runtime.ways import Way
from matcher.verify.dataflow import Dataflow, Step
from matcher.verify.protos import names_defined, op_name

Choices = dict[str, bool]  # each If's condition, by the name of its first output


def choices_in(flow: Dataflow) -> dict[str, Step]:
    return {step.writes[0]: step for step in flow.steps if op_name(step.node) == "If"}


def open_branches(
    flow: Dataflow, feeds: Mapping[str, Any], inverted: Container[str] = ()
) -> tuple[Dataflow, Choices]:
    """The graph as it runs on `feeds`, but for the Ifs in `inverted`, which go the other way."""
    made: Choices = {}
    while pending := {name: step for name, step in choices_in(flow).items() if name not in made}:
        # What follows an inverted If may change with it, so it is opened by itself.
        pending = {name: step for name, step in pending.items() if name in inverted} or pending
        piece = flow.piece((step.reads[0] for step in pending.values()), feeds)
        conditions = flow.run(piece, feeds, Way.KERNELS, limited=bool(inverted))
        chosen = {
            step: bool(np.all(conditions[step.reads[0]])) != (name in inverted)
            for name, step in pending.items()
        }
        made |= {step.writes[0]: choice for step, choice in chosen.items()}
        flow = _with_branches(flow, chosen)
    return flow, made


def _with_branches(flow: Dataflow, chosen: Mapping[Step, bool]) -> Dataflow:
    """An If stays whole if the names in its branch are in use outside."""
    nodes: list[onnx.NodeProto] = []
    branches, taken = list(flow.branches), flow.names
    for step in flow.steps:
        if step in chosen:
            side = "then_branch" if chosen[step] else "else_branch"
            branch = next(attribute.g for attribute in step.node.attribute if attribute.name == side)
            pairs = list(zip((value.name for value in branch.output), step.node.output, strict=True))
            own = names_defined(branch) - {inner for inner, outer in pairs if inner == outer}
            if taken.isdisjoint(own):
                taken |= own
                branches.append(branch)
                nodes += branch.node
                nodes += (onnx.helper.make_node("Identity", [a], [b]) for a, b in pairs if b not in (a, ""))
                continue
        nodes.append(step.node)
    return Dataflow(flow.source, nodes, branches)
