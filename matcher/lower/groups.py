"""What becomes of each group: a kernel, a plain function, or the nodes that it was."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph.nesting import LOSES_TYPES, bodies_of
from matcher.graph.products import Format
from matcher.graph.region import Region
from matcher.lower.body import Body, body_of, operands_of
from matcher.lower.context import UnsupportedError
from matcher.lower.contrib import gives_the_embedded_sum, lacks_a_schema
from matcher.lower.kernel import Kernel, lower
from matcher.lower.profitability import Profitability
from matcher.lower.rematerialize import completed
from matcher.lower.signature import signature_of
from matcher.lower.slice_pushdown import Needs
from matcher.ops import name_of, op_of


class Placement(Enum):
    NATIVE = auto()  # a node with a kernel program, and a function behind it
    FUNCTION = auto()  # a node with only the function
    UNCHANGED = auto()  # the file's own nodes


@dataclass(frozen=True, eq=False)
class Lowered:
    region: Region  # the group's nodes, with copies of those that prepare its quantized operands
    placement: Placement
    reason: str = ""  # for users: why it is not native
    body: Body | None = None
    kernel: Kernel | None = None
    live: ir.Value | None = None  # the kernel's last input, if it skips the dead rows of a padded batch

    @property
    def arguments(self) -> dict[ir.Value, ir.Value]:
        """The group's own value for each parameter of the body."""
        assert self.body is not None
        given = dict(zip(self.body.parameters, operands_of(self.region), strict=True))
        if self.live and self.kernel and isinstance(mask := self.kernel.inputs[-1], ir.Value):
            given[mask] = self.live
        return given

    def demoted(self, placement: Placement, reason: str) -> "Lowered":
        return replace(self, placement=placement, reason=reason, kernel=None)


class Lowerer:
    """Lowers the groups of one model. `slices` are those that slice pushdown puts before their nodes."""

    def __init__(self, opset: int, precision: Format, slices: Mapping[ir.Node, Needs]) -> None:
        self._opset, self._precision, self._slices = opset, precision, slices
        self._profitability = Profitability(opset)
        self._memo: dict[Hashable, Lowered] = {}

    def lower(self, region: Region, match: Match | None = None) -> Lowered:
        """`match` gives the spellings that `~` asks for."""
        if any(node.graph is not None and LOSES_TYPES.of(node.graph) for node in region.nodes[:1]):
            return Lowered(region, Placement.UNCHANGED, "onnxruntime loads no custom op in a SequenceMap")
        region = completed(region)
        signature = signature_of(region, match, self._slices)
        if (first := self._memo.get(signature)) is not None:
            return replace(first, region=region)
        first = self._lower_anew(region, match)
        if not (first.kernel and first.kernel.read_weights):
            self._memo[signature] = first
        return first

    def lower_if_profitable(self, region: Region, match: Match | None = None) -> Lowered:
        lowered = self.lower(region, match)
        reason = lowered.kernel and self._profitability.why_slower(lowered.region, lowered.kernel)
        return lowered.demoted(Placement.UNCHANGED, reason) if reason else lowered

    def _lower_anew(self, region: Region, match: Match | None) -> Lowered:
        if not region.outputs:
            return Lowered(region, Placement.UNCHANGED, "nothing reads the group")
        if holder := next(filter(bodies_of, region.nodes), None):  # its body reads values from around it
            return Lowered(region, Placement.UNCHANGED, f"no kernel for {name_of(holder)}")
        body = body_of(region, match, self._slices, self._opset)
        try:
            return Lowered(region, Placement.NATIVE, "", body, lower(body, self._opset, self._precision))
        except UnsupportedError as reason:
            fit = _fit_for_a_function(body.region.nodes, self._opset)
            return Lowered(region, Placement.FUNCTION if fit else Placement.UNCHANGED, str(reason), body)


def _fit_for_a_function(nodes: Sequence[ir.Node], opset: int) -> bool:
    """Quantization stays where other tools look for it, and one op of another domain is fused already."""
    if any(
        lacks_a_schema(node, opset) or gives_the_embedded_sum(node) or op_of(node).quantizes for node in nodes
    ):
        return False
    return len(nodes) > 1 or not (nodes[0].domain or op_of(nodes[0]).windowed)
