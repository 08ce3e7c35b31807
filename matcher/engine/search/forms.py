"""How lists, runs of inputs and numbered results line up with the graph."""

from collections.abc import Iterator, Sequence

import onnx_ir as ir

from matcher.engine.search.operands import Known, Operand, data_of
from matcher.graph.facts import contents_of, shape_of
from matcher.graph.operands import schema_of
from patterns import pattern as p


def items_of(operand: Operand) -> list[Known] | None:
    """The items of a list. Those of a shape that is computed at run time are dimensions."""
    data = data_of(operand)
    if data is None and isinstance(operand, ir.Value) and len(shape_of(operand) or ()) == 1:
        contents = contents_of(operand)
        data = None if contents is None or any(size is None for size in contents) else tuple(contents)
    if not isinstance(data, tuple):
        return None
    rank = operand.rank if isinstance(operand, Known) else None
    return [Known(item, operand.dtype, rank) for item in data]


def alignments(
    patterns: Sequence[p.Pattern | None], given: Sequence[Operand | None]
) -> Iterator[tuple[Operand | None, ...]]:
    """Each way to give every pattern one operand. A Spread gets a run of them as one list."""
    fixed = sum(not isinstance(pattern, p.Spread) for pattern in patterns)
    if len(given) < fixed:
        return
    if fixed == len(patterns):
        yield from [tuple(given)] if len(given) == fixed else []
        return
    at = next(position for position, pattern in enumerate(patterns) if isinstance(pattern, p.Spread))
    spare = len(given) - fixed
    for length in [spare] if fixed == len(patterns) - 1 else range(spare + 1):
        run = _as_one(given[at : at + length])
        for later in alignments(patterns[at + 1 :], given[at + length :]):
            yield (*given[:at], run, *later)


def _as_one(run: Sequence[Operand | None]) -> Known:
    first = run[0] if run else None
    items = tuple(item.data if isinstance(item, Known) else item for item in run)
    return Known(
        items, first.dtype if first else None, first.rank if isinstance(first, Known) else None, ordered=True
    )


def node_of(result: p.Result, operand: Operand, opset: int) -> ir.Node | None:
    """The node of which `operand` is that result. Optional results need not all be named."""
    node = operand.producer() if isinstance(operand, ir.Value) else None
    if node is None or node.outputs[result.index : result.index + 1] != (operand,):
        return None
    schema = None if node.domain else schema_of(node.op_type, opset)
    is_variadic = schema is not None and schema.max_output > len(schema.outputs)
    return None if is_variadic and len(node.outputs) != result.count else node
