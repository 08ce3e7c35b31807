"""Tell what a lower precision did, what stayed wide, and why."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import onnx_ir as ir

from matcher.graph.facts import TRANSPOSE_OF
from matcher.graph.products import size_of, sizes_of
from matcher.quantize.ladder import Ladder, Why
from matcher.runtime.session import instruction_sets
from matcher.verify.loss import percent

_MAX_NAMED = 3


def formats_note(ladders: Sequence[Ladder]) -> str:
    counts = Counter(map(_format, ladders))
    return "Weights: " + "; ".join(f"{count:,} {name}" for name, count in counts.most_common()) + "."


def _format(ladder: Ladder) -> str:
    if not (scheme := ladder.scheme):
        return "left in float32"
    if scheme.floats:
        return f"in {scheme.floats}"
    text = f"in int{scheme.bits} {'blocks' if scheme.block else 'for each channel'}"
    text += ", with error feedback" * (ladder.has_feedback and scheme.bits == 4)
    wider = {"fine": "int16", "": "float"}.get(scheme.activations)
    return f"{text}, with {wider} activations" if ladder.weight.products and wider else text


def hardware_notes() -> list[str]:
    """For bfloat16."""
    if "avx512bf16" in instruction_sets():  # as on every CPU with AMX
        return []
    return [
        "This CPU has neither AVX512-BF16 nor AMX. Here bfloat16 halves the size of these weights, but "
        "multiplies no faster than float32. For speed on this CPU, try --precision int8."
    ]


def width_notes(ladders: Sequence[Ladder], budget: float) -> list[str]:
    """A line for each reason."""
    by_reason = defaultdict[tuple[bool, Why], list[Ladder]](list)
    for ladder in ladders:
        if ladder.why:
            by_reason[ladder.scheme is None, ladder.why].append(ladder)
    return [
        f"{_bytes(sum(ladder.weight.size for ladder in own))} "
        + ("stayed in float32 " if is_float else "of float32 took a finer format ")
        + why.value
        + f" of {percent(budget)}" * (why is Why.BUDGET)
        + f": {_named([ladder.weight.name for ladder in sorted(own, key=lambda each: -each.weight.size)])}."
        for (is_float, why), own in by_reason.items()
    ]


def left_alone_notes(
    model: ir.Model, ladders: Sequence[Ladder], precision: str, is_kept: Callable[[ir.Node], bool]
) -> list[str]:
    """For the float32 matrices that were no candidates. Call it before the model is changed."""
    taken = {(reader.node, reader.position) for ladder in ladders for reader in ladder.weight.readers}
    readers: dict[ir.Value, ir.Node] = {}
    for node in model.graph.all_nodes():
        for position, value in enumerate(node.inputs):
            is_matrix = sum(size > 1 for size in sizes_of(value) or ()) > 1
            if value and is_matrix and value.dtype == ir.DataType.FLOAT and (node, position) not in taken:
                readers.setdefault(TRANSPOSE_OF.of(value) or value, node)
    kept = {value: node for value, node in readers.items() if is_kept(node)}
    notes = []
    if kept:
        names = _named([node.name or value.name or "" for value, node in kept.items()])
        notes.append(f"{_bytes(sum(map(size_of, kept)))} stayed in float32, as --keep asks: {names}.")
    by_op = Counter[str]()
    for value, node in readers.items():
        by_op[node.op_type] += size_of(value) * (value not in kept)
    if sizes := [f"{op} ({_bytes(size)})" for op, size in by_op.most_common(_MAX_NAMED + 2) if size]:
        reason = f"because {precision} has no format for these weights of {', '.join(sizes)}"
        notes.append(f"{_bytes(by_op.total())} stayed in float32 {reason}.")
    return notes


def _bytes(elements: int) -> str:
    return f"{elements / 250_000:,.1f} MB" if elements >= 250_000 else f"{elements / 250:.3g} kB"


def _named(names: Sequence[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(map(repr, names[:_MAX_NAMED])) + (f" and {more:,} more" if more > 0 else "")
