"""One body to one kernel program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import onnx_ir as ir

from matcher.graph.facts import is_constant
from matcher.graph.products import ROUNDING_KEY, Format
from matcher.graph.region import Region
from matcher.lower import (
    attention,
    cache,
    contrib,
    elementwise,
    encoders,
    heads,
    images,
    integer_convolutions,
    products,
    quantized,
    rows,
    views,
    windows,
)
from matcher.lower.body import Body, is_literal, operands_of
from matcher.lower.context import (
    CODE_TYPES,
    COMPUTED_TYPES,
    Context,
    Derived,
    Lowering,
    Site,
    UnsupportedError,
    type_name,
)
from matcher.lower.formats import PRECISIONS
from matcher.lower.packing import PackedPart
from matcher.lower.program import Instruction, program_text, version_of
from matcher.lower.selection import Selector, selecting
from matcher.ops import FAILURES, Conversion, is_stored_matrix, name_of, op_named, op_of
from patterns.ops import OLDEST_OPSET

_LOWERINGS: dict[str, Lowering] = {
    name: lowering
    for family in (
        *(elementwise, rows, views, products, attention, contrib, quantized, encoders, heads, cache),
        *(windows, images),
    )
    for name, lowering in family.LOWERINGS.items()
}
_MAX_STATEMENTS = 8192  # as in the library's reader of programs
_MAX_OPERANDS = 4096


@dataclass(frozen=True, eq=False)
class Kernel:
    program: str
    version: int
    inputs: tuple[ir.Value | Derived, ...]  # all that the body reads, except literals in the program
    in_bfloat16: Mapping[ir.Node, PackedPart]  # the products that round, with their weights
    restored: Mapping[ir.Value, PackedPart]  # the constants that the function makes of packed parts
    opcodes: frozenset[str]
    has_narrow_products: bool  # on weights that the file stores in float16 or in integers
    strided_rows: bool  # whether it reduces or normalizes a large tensor along axes that are not the last
    read_weights: bool  # if so, it is right only for these weights
    lines: tuple[Instruction, ...]  # of the program, with the inputs first
    # The ranks of the images that it takes or gives with their channels last, by position.
    turned_inputs: Mapping[int, int] = field(default_factory=dict)
    turned_outputs: Mapping[int, int] = field(default_factory=dict)


def lowering_of(name: str) -> Lowering | None:
    """An op whose row gives its instruction needs no lowering of its own."""
    op = op_named(name)
    if op.on_codes:
        return partial(quantized.between_quantizers, op.on_codes, lowering_of(op.on_codes.name))
    return _LOWERINGS.get(name) or elementwise.from_row(op) or rows.from_row(op) or quantized.from_row(op)


def lower(body: Body, opset: int, precision: Format) -> Kernel:
    """Raises UnsupportedError if no kernel runs the body."""
    if opset < OLDEST_OPSET:
        raise UnsupportedError(f"the kernels need opset {OLDEST_OPSET} or later")
    region = body.region
    with selecting(region, opset) as selector:
        context = _lowered(region, selector, partial(Context, body, opset, precision))
    outputs = []
    for value in region.outputs:
        gives_codes = context.convolves_codes and value.dtype in CODE_TYPES
        if not (value.dtype in COMPUTED_TYPES or gives_codes) or value not in context.lowered:
            raise UnsupportedError(f"the kernels give float32, and an output is {type_name(value)}")
        result = context.lowered[value]
        line = context.presents.get(result) or Instruction("output", (result,), (int(value.dtype or 0),))
        outputs.append(replace(line))  # each output is a line of its own

    outside = set(region.inputs)
    for node in region.nodes:  # the function's body may read what the program does not
        rounded = context.in_bfloat16.get(node)
        for read in node.inputs:
            if read not in outside or read in context.restored or (rounded and read is rounded.weight.codes):
                continue
            if read and (read in context.parameters or not is_literal(read)):
                context.input(read)
    if not context.inputs:
        raise UnsupportedError("the group has no input")
    needed = context.program.needed_by([output.operands[0] for output in outputs]) + outputs
    if _may_round_attention(region.nodes, needed):
        needed.append(Instruction("round_attention", (), (int(precision),) * (precision is Format.BFLOAT16)))
    widest = max(max(len(instruction.operands), len(instruction.numbers)) for instruction in needed)
    if len(needed) + len(context.inputs) > _MAX_STATEMENTS or widest > _MAX_OPERANDS:
        raise UnsupportedError("the group is too large for one kernel")
    folded = any(is_constant(value) and value not in outside for value in body.parameters)
    return Kernel(
        program_text(list(context.inputs.values()), needed),
        version_of([*context.inputs.values(), *needed]),
        tuple(context.inputs),
        context.in_bfloat16,
        context.restored,
        frozenset(instruction.op for instruction in needed),
        any(
            line.op in ("project", "convolve") and line.operands[1].numbers[0] not in PRECISIONS.values()
            for line in needed
        ),
        context.strided_rows,
        selector.read_weights or context.read_weights or folded,
        (*context.inputs.values(), *needed),
    )


def skipping_rows(kernel: Kernel, hides_keys: bool) -> Kernel:
    """With a mask of live rows as one more input, which the function does not read."""
    mask, count = Instruction("input", (), (int(ir.DataType.BOOL),)), len(kernel.inputs)
    inputs = [*kernel.lines[:count], mask]
    lines = (*inputs, *kernel.lines[count:], Instruction("skip_rows", (mask,), (int(hides_keys),)))
    return replace(
        kernel,
        program=program_text(inputs, lines),
        version=version_of(lines),
        inputs=(*kernel.inputs, ir.Value(type=ir.TensorType(ir.DataType.BOOL))),
        lines=lines,
    )


def _may_round_attention(nodes: Sequence[ir.Node], instructions: Sequence[Instruction]) -> bool:
    allowed = any(node.metadata_props.get(ROUNDING_KEY) == "attention" for node in nodes)
    return allowed and any(instruction.op in ("matmul", "contract") for instruction in instructions)


def _lowered(region: Region, selector: Selector, new_context: Callable[[], Context]) -> Context:
    """Where an emitted op turns out not to fit, the nodes that it stood for are lowered one by one."""
    context = new_context()
    for node in region.nodes:
        contrib.require_standard_form(Site(context, node))
    for node, stands_for in _selected(region.nodes, region.outputs, selector):
        try:
            _lower_node(Site(context, node), stands_for)
        except UnsupportedError:
            if not selector.withdraw(node):
                raise
            return _lowered(region, selector, new_context)
    return context


def lacks_instructions(node: ir.Node, opset: int) -> bool:
    """Whether a group has no kernel if it holds this node, or would have none if it ended with it."""
    region = Region.of([node])
    site = Site(Context(Body(region, operands_of(region)), opset, Format.FLOAT32), node)
    try:
        _lower_node(site, node.outputs)
    except UnsupportedError:
        return True
    if op_of(node).quantizes or integer_convolutions.lowering_for(node):
        return False  # what reads its integers follows it into the group
    return any(value.dtype not in COMPUTED_TYPES and not _moves_codes(value) for value in region.outputs)


def _moves_codes(value: ir.Value) -> bool:
    """Whether it holds the results of a quantized op, which have only been moved or pooled since."""
    node = value.producer() if value.dtype in CODE_TYPES else None
    while node and (op_of(node).moves or node.op_type == "MaxPool"):
        node = node.inputs[0].producer() if node.inputs[0] else None
    return node is not None and op_of(node).quantizes


def nodes_left_out(region: Region, opset: int) -> set[ir.Node]:
    """Those whose results no instruction would read."""
    with selecting(region, opset) as selector:
        return set(region.nodes) - {node for node, _ in _selected(region.nodes, region.outputs, selector)}


def _selected(
    nodes: Sequence[ir.Node], outputs: Sequence[ir.Value], selector: Selector
) -> list[tuple[ir.Node, Sequence[ir.Value]]]:
    """The nodes to lower, in order, each with the values that its results stand for."""
    needed: set[ir.Value | None] = set(outputs)
    chosen: list[tuple[ir.Node, Sequence[ir.Value]]] = []
    for node in reversed(nodes):
        if not (wanted := [value for value in node.outputs if value in needed]):
            continue
        is_dynamic = op_of(node).conversion is Conversion.DYNAMIC and not integer_convolutions.lowering_for(
            node
        )
        if is_dynamic or is_stored_matrix(node.outputs[0]):
            needed.update(node.inputs)  # the product that reads it does its work
            continue
        at_least = 2 if lowering_of(name_of(node)) else 1
        emitted = selector.replacement_for(wanted[0], at_least) if len(wanted) == 1 else []
        for step in reversed(emitted or [node]):
            chosen.append((step, wanted if emitted and step is emitted[-1] else step.outputs))
            needed.update(step.inputs)
    return chosen[::-1]


def _lower_node(site: Site, stands_for: Sequence[ir.Value]) -> None:
    if (lowering := integer_convolutions.lowering_for(site.node) or lowering_of(name_of(site.node))) is None:
        raise UnsupportedError(f"no kernel for {name_of(site.node)}")
    site.check_operands()
    try:
        results = lowering(site)
    except FAILURES as error:  # a body that never runs may hold a node that no runtime could run
        raise site.unsupported("with these settings") from error
    results = [results] if isinstance(results, Instruction) else results
    if any(site.wants(position) for position in range(len(results), len(stands_for))):
        raise site.unsupported("with all of its results")
    site.context.lowered.update(zip(stands_for, results, strict=False))
