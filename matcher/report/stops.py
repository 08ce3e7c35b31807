"""Where the chain of a MatMul ends at a value with several consumers, and what lies beyond."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from matcher.engine.rulebook import load_rules, shipped_folder
from matcher.engine.select.legality import Topology
from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, Source, origins_of
from matcher.report.text import JSON_VERSION
from matcher.support.printable import printable
from patterns import pattern as p

# The walk visits a node once for each path to it. These bound the visits, for one stop and for all.
MAX_VISITS = 100_000
MAX_TOTAL_VISITS = 2_000_000
_COUNT_CAP = 10**300


@dataclass(frozen=True)
class Stop:
    node: Origin
    output: str
    paths: int
    deepest: int
    depths: list[int] | None  # None past the limits


@dataclass(eq=False)
class _Step:
    """A node of the file, which may be several in the graph."""

    origin: Origin
    last: ir.Node
    consumers: list["_Step"]
    elementwise: bool = True
    multiplies: bool = False
    chain_end: "_Step | None" = None
    paths: int = 0
    visits: int = 0
    deepest: int = 0


def find_stops(source: Source) -> list[Stop]:
    """Call this before the model is normalized."""
    [chain] = load_rules(shipped_folder() / "policies/chain.fuse")
    elementwise = next(part.ops for part in p.walk(chain.pattern) if isinstance(part, p.Then))
    steps = [step for graph in graphs_in(source.model.graph) for step in _steps(graph, elementwise)]
    stops, budget = [], MAX_TOTAL_VISITS
    for step in sorted(steps, key=lambda step: step.origin):
        if step.multiplies and (end := step.chain_end) and len(end.consumers) > 1:
            listed = end.visits <= min(MAX_VISITS, budget)
            budget -= end.visits * listed
            depths = list(_depths(end)) if listed else None
            stops.append(Stop(end.origin, end.last.outputs[0].name or "", end.paths, end.deepest, depths))
    return stops


def _steps(graph: ir.Graph, elementwise: frozenset[str]) -> list[_Step]:
    topology = Topology(graph)
    by_origin: dict[Origin, _Step] = {}
    step_of: dict[ir.Node, _Step] = {}
    for node in graph:
        for origin in origins_of(node)[:1]:
            step = step_of[node] = by_origin.setdefault(origin, _Step(origin, node, []))
            step.last = node
            step.elementwise &= node.op_type in elementwise and not node.domain
            step.multiplies |= node.op_type == "MatMul" and not node.domain
    for node, step in step_of.items():
        step.consumers += [step_of[reader] for reader in topology.readers(node) if reader in step_of]
    steps = sorted(by_origin.values(), key=lambda step: topology.position[step.last])
    for step in reversed(steps):
        step.consumers = sorted(set(step.consumers) - {step}, key=lambda consumer: consumer.origin)
        entered = [consumer for consumer in step.consumers if consumer.elementwise]
        step.chain_end = entered[0].chain_end if entered and len(step.consumers) == 1 else step
        step.paths = min(_COUNT_CAP, len(step.consumers) - len(entered) + sum(c.paths for c in entered))
        step.visits = min(_COUNT_CAP, len(step.consumers) + sum(c.visits for c in entered))
        step.deepest = max((c.deepest + 1 for c in entered if c.paths), default=0)
    return steps


def _depths(stop: _Step) -> Iterator[int]:
    pending = [(consumer, 0) for consumer in reversed(stop.consumers)]
    while pending:
        step, depth = pending.pop()
        if step.elementwise:
            pending += [(consumer, depth + 1) for consumer in reversed(step.consumers)]
        else:
            yield depth


def stops_text(stops: list[Stop]) -> str:
    lines = [f"Multiple output stops: {len(stops)}", "Details of Multiple Output Stops:"]
    for stop in stops:
        paths = "over 10^299" if stop.paths == _COUNT_CAP else stop.paths
        summary = (
            f"{paths} paths, at most {stop.deepest} deep (past the limit of {MAX_VISITS}, so not listed)"
        )
        lines.append(f"Node: {printable(stop.node.name)}")
        depths = summary if stop.depths is None else stop.depths
        lines.append(f"Output: {printable(stop.output)}, Continuous Elementwise Ops: {depths}")
    return "\n".join(lines) + "\n"


def stops_data(stops: list[Stop]) -> dict[str, Any]:
    entries = [
        {
            "node": stop.node.name,
            "order": stop.node.order,
            "op": stop.node.op,
            "output": stop.output,
            "paths": stop.paths,
            "deepest": stop.deepest,
            "depths": stop.depths,
        }
        for stop in stops
    ]
    return {"version": JSON_VERSION, "count": len(stops), "stops": entries}
