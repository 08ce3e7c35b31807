"""An image that passes from one native group to others keeps the kernels' layout, with its channels last.

Each node turns such an image itself, with a Transpose outside it and the inverse inside its function. So
every value keeps its name and meaning, for verification. onnxruntime cancels the pairs as it loads the model.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import TypeVar

import onnx_ir as ir

from matcher.lower.context import rank_of
from matcher.lower.groups import Lowered
from matcher.lower.kernel import Kernel
from matcher.lower.program import VIEWS, Instruction, program_text, version_of
from matcher.ops import op_of

Key = TypeVar("Key")
_Ranks = tuple[tuple[int, int], ...]  # positions, each with the rank of its image
_WINDOWED = frozenset({"convolve", "pool", "overlap"})
_REARRANGING = VIEWS | {"split_axis", "merge_axes", "project", "matmul", "contract"}


def channels_last(rank: int) -> list[int]:
    return [0, *range(2, rank), 1]


def channels_first(rank: int) -> list[int]:
    return [0, rank - 1, *range(1, rank - 1)]


def with_channels_last(groups: Mapping[Key, Lowered]) -> dict[Key, Lowered]:
    images_of, turned = cache(_images_of), cache(_turned)
    native = [group for group in groups.values() if group.kernel and group.kernel.opcodes & _WINDOWED]
    operands_of = {group: _operands(group) for group in native}
    made: set[ir.Value] = set()
    content = defaultdict[ir.Value | None, set[ir.Node]](set)  # the nodes that like an image's layout
    wanted: set[ir.Value | None] = set()
    for group in native:
        taken, given = images_of(group.kernel)
        results = [group.region.outputs[position] for position in given]
        operands = [operands_of[group][position] for position in taken]
        made.update(results)
        wanted.update(operands)
        for value in (*results, *operands):
            content[value].update(group.region.nodes)
    images = {
        value
        for value in made & wanted
        if value and (rank_of(value) or 0) > 2 and not value.is_graph_output()
        if all(node in content[value] or op_of(node).reads_shape for node in value.consumers())
    }

    def ranks(values: Iterable[ir.Value | None]) -> _Ranks:
        return tuple((at, rank_of(value) or 0) for at, value in enumerate(values) if value in images)

    changed = {}
    for group in native:
        inputs, outputs = ranks(operands_of[group]), ranks(group.region.outputs)
        if inputs or outputs:
            changed[group] = replace(group, kernel=turned(group.kernel, inputs, outputs))
    return {key: changed.get(group, group) for key, group in groups.items()}


def _operands(group: Lowered) -> list[ir.Value | None]:
    """The model's value for each input of the kernel. A packed weight has none."""
    sources, arguments = group.kernel.inputs if group.kernel else (), group.arguments
    return [arguments.get(source) if isinstance(source, ir.Value) else None for source in sources]


def _images_of(kernel: Kernel) -> tuple[list[int], list[int]]:
    """The positions of the inputs that meet windows or their results, and of the outputs that follow one."""
    images: set[Instruction] = set()
    for line in kernel.lines:
        if line.op in _WINDOWED or (line.op not in _REARRANGING and not images.isdisjoint(line.operands)):
            images.add(line)
    feeding = set(images)
    for line in reversed(kernel.lines):
        if line in feeding and line.op not in _REARRANGING:
            feeding.update(line.operands[:1] if line.op in _WINDOWED else line.operands)
    outputs = (line for line in kernel.lines if line.op in ("output", "present"))
    return (
        [position for position, line in enumerate(kernel.lines[: len(kernel.inputs)]) if line in feeding],
        [position for position, line in enumerate(outputs) if line in images],
    )


def _turned(kernel: Kernel, inputs: _Ranks, outputs: _Ranks) -> Kernel:
    count, ranks = len(kernel.inputs), dict(outputs)
    new = {kernel.lines[at]: Instruction("channels_first", (kernel.lines[at],), ()) for at, _ in inputs}
    lines, position = [*kernel.lines[:count], *new.values()], 0
    for line in kernel.lines[count:]:
        if line.op == "input":
            continue
        operands = tuple(new.get(operand, operand) for operand in line.operands)
        if line.op == "output" and position in ranks:
            lines.append(Instruction("transpose", operands, tuple(channels_last(ranks[position]))))
            operands = (lines[-1],)
        position += line.op in ("output", "present")
        new[line] = replace(line, operands=operands)
        lines.append(new[line])
    return replace(
        kernel,
        program=program_text(lines[:count], lines),
        version=version_of(lines),
        lines=tuple(lines),
        turned_inputs=dict(inputs),
        turned_outputs=ranks,
    )
