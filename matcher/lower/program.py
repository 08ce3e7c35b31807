"""A kernel program as a graph of instructions, and its text (docs/programs.md)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from matcher.graph.products import Format

VIEWS = frozenset({"reshape", "transpose", "squeeze", "unsqueeze", "flatten", "expand", "tile"})
_SINCE_VERSION_2 = frozenset(
    {"requantize", "weight", "project", "take", "attend", "present", "round_attention"}
)
_SINCE_VERSION_3 = frozenset(
    {"skip_rows", "convolve", "pool", "overlap", "pad", "interpolate", "leaky_relu", "snake"}
    | {"channels_first", "to_uint8", "to_int8", "dequantize"}
)
_ATTEND_OPTIONS_2 = 63  # the sum of those that version 2 has


@dataclass(frozen=True, eq=False)
class Instruction:
    """One line of a program. Equal ones are one object, made by `ProgramBuilder`."""

    op: str
    operands: tuple[Instruction, ...]
    numbers: tuple[int, ...]

    @property
    def scalar(self) -> float | None:
        """The value of a constant that has no axes, and so changes no shape."""
        if self.op != "constant" or self.numbers[1]:
            return None
        return float(np.uint32(self.numbers[0]).view(np.float32))


def bits_of(number: float) -> int:
    with np.errstate(over="ignore"):
        return int(np.float32(number).view(np.uint32))


class ProgramBuilder:
    """Makes instructions, and remembers their order."""

    def __init__(self) -> None:
        self._unique: dict[object, Instruction] = {}

    def make(self, op: str, *operands: Instruction | float, numbers: Iterable[int] = ()) -> Instruction:
        values = tuple(item if isinstance(item, Instruction) else self.constant(item) for item in operands)
        key = (op, values, tuple(int(number) for number in numbers))
        return self._unique.setdefault(key, Instruction(*key))

    def constant(self, number: float, rank: int = 0) -> Instruction:
        return self.make("constant", numbers=[bits_of(number), rank])

    def needed_by(self, outputs: Sequence[Instruction]) -> list[Instruction]:
        needed = set(outputs)
        for instruction in reversed(self._unique.values()):
            if instruction in needed:
                needed.update(instruction.operands)
        return [instruction for instruction in self._unique.values() if instruction in needed]


def version_of(instructions: Iterable[Instruction]) -> int:
    """The oldest that has them all, so that libraries which are already deployed run what they can."""
    return max(map(_first_version, instructions), default=1)


def _first_version(line: Instruction) -> int:
    if (line.op == "attend" and line.numbers[0] > _ATTEND_OPTIONS_2) or (
        line.op in ("pad_keys", "round_attention") and line.numbers
    ):
        return 3
    if line.op in _SINCE_VERSION_3 or (line.op == "weight" and line.numbers[0] == Format.BFLOAT16):
        return 3
    if line.op == "output" and line.numbers[0] in (ir.DataType.UINT8, ir.DataType.INT8):
        return 3
    is_half = line.op in ("input", "output") and line.numbers[0] == ir.DataType.FLOAT16
    return 2 if is_half or line.op in _SINCE_VERSION_2 else 1


def program_text(inputs: Sequence[Instruction], instructions: Sequence[Instruction]) -> str:
    """`instructions` is in order, and may hold the inputs too."""
    merged = _products_in_sums(instructions)
    absorbed = set(merged.values())
    positions: dict[Instruction, int] = {}
    lines: list[str] = []
    for instruction in dict.fromkeys([*inputs, *instructions]):
        if instruction in absorbed:
            continue
        op, operands = instruction.op, instruction.operands
        if product := merged.get(instruction):
            op, operands = "mul_add", (*product.operands, operands[operands[0] is product])
        words = [op, *(positions[operand] for operand in operands)]
        if instruction.numbers:
            words += [":", *instruction.numbers]
        positions[instruction] = len(lines)
        lines.append(" ".join(map(str, words)))
    return "\n".join(lines)


def _products_in_sums(instructions: Sequence[Instruction]) -> dict[Instruction, Instruction]:
    """For each sum, a product that only it reads: the two are one pass over a block."""
    readers = Counter(operand for instruction in instructions for operand in instruction.operands)
    return {
        instruction: operand
        for instruction in instructions
        for operand in reversed(instruction.operands)
        if instruction.op == "add" and operand.op == "mul" and readers[operand] == 1
    }
