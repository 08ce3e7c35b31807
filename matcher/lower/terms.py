"""A kernel program as a graph of terms, and its text (docs/fused-model.md)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Term:
    """One statement. Equal statements are one object, made by `Terms`."""

    op: str
    operands: tuple[Term, ...]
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


class Terms:
    """Makes terms, and remembers their order."""

    def __init__(self) -> None:
        self._made: dict[object, Term] = {}

    def make(self, op: str, *operands: Term | float, numbers: Iterable[int] = ()) -> Term:
        terms = tuple(item if isinstance(item, Term) else self.constant(item) for item in operands)
        key = (op, terms, tuple(int(number) for number in numbers))
        return self._made.setdefault(key, Term(*key))

    def constant(self, number: float, rank: int = 0) -> Term:
        return self.make("constant", numbers=[bits_of(number), rank])

    def needed_by(self, outputs: Sequence[Term]) -> list[Term]:
        needed = set(outputs)
        for term in reversed(self._made.values()):
            if term in needed:
                needed.update(term.operands)
        return [term for term in self._made.values() if term in needed]


def program_text(inputs: Sequence[Term], terms: Sequence[Term]) -> str:
    """`terms` is in order, and may hold the inputs too."""
    merged = _products_in_sums(terms)
    absorbed = set(merged.values())
    positions: dict[Term, int] = {}
    lines: list[str] = []
    for term in dict.fromkeys([*inputs, *terms]):
        if term in absorbed:
            continue
        op, operands = term.op, term.operands
        if product := merged.get(term):
            op, operands = "mul_add", (*product.operands, operands[operands[0] is product])
        words = [op, *(positions[operand] for operand in operands)]
        if term.numbers:
            words += [":", *term.numbers]
        positions[term] = len(lines)
        lines.append(" ".join(map(str, words)))
    return "\n".join(lines)


def _products_in_sums(terms: Sequence[Term]) -> dict[Term, Term]:
    """For each sum, a product that only it reads: the two are one pass over a block."""
    readers = Counter(operand for term in terms for operand in term.operands)
    return {
        term: operand
        for term in terms
        for operand in reversed(term.operands)
        if term.op == "add" and operand.op == "mul" and readers[operand] == 1
    }
