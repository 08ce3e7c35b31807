"""An op as far as it is generated, and arithmetic on its shapes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matcher.ops.sampling.choices import Choices

Shape = tuple[int, ...]
PartialShape = tuple[int | None, ...]


@dataclass(frozen=True)
class Site:
    choices: Choices
    scalar: Callable[[], float]
    want: Shape  # of the result
    shapes: Sequence[Shape]  # of the operands so far
    known: Mapping[str, Any]  # settings and constant inputs so far, by name
    inputs: Sequence[str] = ()  # the names of those that the node has
    foreseen: Callable[[int], PartialShape | None] = lambda at: None  # what the rule settles of an operand
    sketch: PartialShape | None = None  # the same of the result
    results: int = 0
    aimed: bool = False  # the result must have the wanted shape
    previous: Mapping[str, Any] = field(default_factory=dict)  # the settings of the last node of this op

    @property
    def first(self) -> Shape:
        return self.shapes[0]

    @property
    def rank(self) -> int:
        return len(self.first)

    @property
    def columns(self) -> int:
        return self.want[-1] if self.want else 1

    @property
    def axes(self) -> list[int]:
        """Those that a list such as `starts` or `pads` is about."""
        listed = self.known.get("axes") or range(len(self.known.get("starts", self.first)))
        return [axis % self.rank for axis in listed] if self.rank else []

    def wanted(self, rank: int) -> Shape:
        return with_rank(self.want, rank, self.choices)


def with_rank(shape: Shape, rank: int, choices: Choices) -> Shape:
    added = tuple(choices.size(outer=True) for _ in range(rank - len(shape)))
    return (*added, *shape)[max(len(shape) - rank, 0) :]


def broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def divisors(size: int) -> list[int]:
    """The proper ones first."""
    return [*(factor for factor in range(2, min(size, 80)) if not size % factor), 1, size]


def fits(shape: Shape, sketch: PartialShape) -> bool:
    return len(shape) == len(sketch) and all(b in (None, a) for a, b in zip(shape, sketch, strict=True))


def regrouped(shape: Shape, sketch: PartialShape | None, choices: Choices) -> Shape:
    """As many elements in another shape. Mostly the axes at one end stay, as they do in real models."""
    if sketch is None:
        sketch = (None,) * choices.pick(
            [rank for rank in (len(shape) + d for d in (-1, 1, 1, 0, -2)) if rank > 0]
        )
    left = math.prod(shape) // (math.prod(size for size in sketch if size is not None) or 1)
    step = choices.pick((1, 1, 1, -1))
    sizes, keeps = list(sketch[::step]), not choices.one_in(2 if len(sketch) == len(shape) else 8)
    holes = [at for at, size in enumerate(sizes) if size is None]
    for at in holes:
        old = shape[::step][at] if at < len(shape) - (len(sketch) > len(shape)) else 0
        kept = keeps and old > 0 and not left % old
        sizes[at] = size = left if at == holes[-1] else old if kept else choices.pick(divisors(left or 1))
        left //= size or 1
    return tuple(size or 0 for size in sizes[::step])
