"""Choose among overlapping matches: the larger, then the higher priority, then by name and place."""

import heapq
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.select.growth import extent
from matcher.engine.select.legality import Topology
from matcher.graph.origin import Origin, absorbed_by


@dataclass(frozen=True, eq=False)
class Candidate:
    """`written` is set for the match of an `as written` rule: its nodes in the file, which are final.

    `no_kernel` says why a match that gives way to native ones is not native itself.
    """

    match: Match
    nodes: frozenset[ir.Node]
    written: tuple[Origin, ...] | None = None
    no_kernel: str = ""


class Cause(Enum):
    """Why a match is no group. Each value is a clause, with a place for the loss's `detail`."""

    OVERLAP = "it overlaps a group"
    CYCLE = "one node for it would feed itself"
    EXCEPTED = "it is a part of a {}"
    NO_GROWTH = "nothing follows that its 'then' can take"
    NOT_EMITTED = "its op is not emitted: {}"
    NOT_REWRITTEN = "it is not rewritten: {}"


@dataclass(frozen=True)
class Loss:
    """A match that is no group. `node` is one that a winner holds, or one that closes a cycle."""

    match: Match
    cause: Cause
    node: ir.Node | None = None
    detail: str = ""

    @property
    def reason(self) -> str:
        return self.cause.value.format(self.detail)


def select(candidates: Iterable[Candidate], topology: Topology) -> tuple[list[Candidate], list[Loss]]:
    # An Einsum that normalization has restored counts as the nodes that spelled it.
    extra = {node: len(absorbed_by(node)) for node in topology.position if node.op_type == "Einsum"}
    queue = [_entry(candidate, serial, extra) for serial, candidate in enumerate(candidates)]
    heapq.heapify(queue)
    chosen, losses = [], []
    taken = topology.group_of
    while queue:
        *_, serial, candidate = heapq.heappop(queue)
        match = candidate.match
        if held := taken.keys() & candidate.nodes:
            # It may do without the nodes that it only grew into.
            smaller = not candidate.written and match.core.isdisjoint(held) and extent(match, topology, taken)
            if smaller:
                heapq.heappush(queue, _entry(replace(candidate, nodes=frozenset(smaller)), serial, extra))
            else:
                first = min(held, key=topology.position.__getitem__)
                losses.append(Loss(match, Cause.OVERLAP, first, candidate.no_kernel))
        elif candidate.nodes and (detour := topology.way_back(candidate.nodes)):
            losses.append(Loss(match, Cause.CYCLE, detour))
        else:
            chosen.append(candidate)
            if candidate.nodes:
                topology.claim(candidate.nodes)
    return chosen, losses


def _entry(
    candidate: Candidate, serial: int, extra: Mapping[ir.Node, int]
) -> tuple[bool, int, int, str, int, Candidate]:
    rule = candidate.match.rule
    size = len(candidate.written or candidate.nodes)
    if extra and not candidate.written:
        size += sum(extra.get(node, 0) for node in candidate.nodes)
    return bool(candidate.no_kernel), -size, -rule.priority, rule.name, serial, candidate
