"""Turn a group's ops into a kernel program. Nothing here knows a rule, or reads a weight."""

from dataclasses import dataclass

import onnx_ir as ir

from matcher.graph.facts import is_constant
from matcher.graph.region import Region
from matcher.lower import attention, elementwise, products, rows, views
from matcher.lower.context import BOOL, FLOAT, Context, Site, UnsupportedError, type_name
from matcher.lower.packing import Packing
from matcher.lower.profitability import require_worthwhile
from matcher.lower.terms import FORMAT_VERSION, Term, program_text
from patterns.ops import OLDEST_OPSET

__all__ = ["FORMAT_VERSION", "Kernel", "UnsupportedError", "is_literal", "lower", "why_not_native"]

_LOWERINGS = (
    elementwise.LOWERINGS | rows.LOWERINGS | views.LOWERINGS | products.LOWERINGS | attention.LOWERINGS
)
_MAX_STATEMENTS = 8192  # as in native/plan/program.cc
_MAX_OPERANDS = 4096
_MAX_LITERAL_ELEMENTS = 32


@dataclass(frozen=True)
class Kernel:
    program: str
    inputs: tuple[ir.Value | Packing, ...]  # all that the group reads, except literals in the program
    packed: dict[tuple[ir.Node, int], Packing]  # the weights, by the node and position that read them


def is_literal(value: ir.Value) -> bool:
    """A scalar, a shape or a list of axes: part of what a group does, and the same in each layer."""
    if (tensor := value.const_value) is None or not is_constant(value) or tensor.dtype == ir.DataType.STRING:
        return False
    is_index = tensor.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    return tensor.size <= (_MAX_LITERAL_ELEMENTS if is_index else 1)


def why_not_native(region: Region, opset: int) -> str | None:
    """None if the library's kernels run the group, or else a short reason for users."""
    try:
        lower(region, opset)
    except UnsupportedError as reason:
        return str(reason)
    return None


def lower(region: Region, opset: int, precision: str = "float32") -> Kernel:
    if opset < OLDEST_OPSET:
        raise UnsupportedError(f"the kernels need opset {OLDEST_OPSET} or later")
    require_worthwhile(region)
    context = Context(opset, precision)
    for node in region.nodes:
        _lower_node(Site(context, node))
    outputs = []
    for value in region.outputs:
        if value.dtype not in (FLOAT, BOOL):
            raise UnsupportedError(f"the kernels give float32, and an output is {type_name(value)}")
        outputs.append(Term("output", (context.made[value],), (int(value.dtype),)))

    for node in region.nodes:  # the function's body may read what the program does not
        for position, read in enumerate(node.inputs):
            if read is None or read in context.made or (node, position) in context.packed:
                continue
            if not is_literal(read):
                context.input(read)
    if not context.inputs or not outputs:
        raise UnsupportedError("the group has no input" if outputs else "nothing reads the group")
    terms = context.terms.needed_by([output.operands[0] for output in outputs]) + outputs
    too_long = len(terms) + len(context.inputs) > _MAX_STATEMENTS
    if too_long or any(max(len(term.operands), len(term.numbers)) > _MAX_OPERANDS for term in terms):
        raise UnsupportedError("the group is too large for one kernel")
    return Kernel(program_text(list(context.inputs.values()), terms), tuple(context.inputs), context.packed)


def _lower_node(site: Site) -> None:
    node = site.node
    if node.domain or node.op_type not in _LOWERINGS:
        raise UnsupportedError(f"no kernel for {node.domain + '.' if node.domain else ''}{node.op_type}")
    results = _LOWERINGS[node.op_type](site)
    site.context.made.update(
        zip(node.outputs, [results] if isinstance(results, Term) else results, strict=False)
    )
