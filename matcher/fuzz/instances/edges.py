"""Edge cases: an instance that was compared, drawn again with one thing at its extreme.

The generator offers each extreme through `Choices.edge`, so whatever is made after it adapts to it.
"""

import random
from collections import Counter

from matcher.fuzz.instances.bindings import Request
from matcher.fuzz.values.boundaries import Boundaries
from matcher.ops.sampling.choices import RANK, Choices, Key
from matcher.ops.sampling.site import Shape

_PAUSE = 2  # rounds before an edge comes again
_LONG = 40  # an axis that outlasts the usual sizes; beside it, the others are short


def edge_shape(want: Request, shape: Shape, boundaries: Boundaries, choices: Choices) -> Shape:
    """`shape`, or at an edge: with another rank, or with one axis empty, single or at a boundary."""
    ranks = (shape[-2:-1] or shape, (), shape[-1:], (2, *shape), shape[1:], (1, *shape), (*shape, 1))
    has_any_rank = want.guard is None or "..." in (want.guard.shape or ())
    if has_any_rank and (other := choices.edge(RANK, ranks)) is not None:
        return other
    # The last index of an axis is one less than its size.
    near = (size + step for step in (2, 0, 1, -1) for size in boundaries.sizes)
    options = [*dict.fromkeys([*[0] * boundaries.may_be_empty, 1, *near, _LONG])]
    for axis in range(-1, -len(shape) - 1, -1):
        is_free = want.sketch is None or want.sketch[axis] is None
        if is_free and (size := choices.edge(f"shape {axis}", options)) is not None:
            sketch = want.sketch or (None,) * len(shape)
            short = [
                min(old, 2) if size >= _LONG and not fixed else old
                for old, fixed in zip(shape, sketch, strict=True)
            ]
            short[axis] = size
            return tuple(short)
    return shape


class Edges:
    """Hands out the edges of the cases that it is shown: the first option of each, then the second."""

    def __init__(self, source: random.Random) -> None:
        self._source = source
        self._bases: dict[tuple[Key, int], list[Choices]] = {}
        self._counts: dict[Key, int] = {}
        self._tried = Counter[tuple[Key, int]]()

    def add(self, case: Choices) -> None:
        for key, count in case.edges.items():
            for option in range(1, count + 1) if not case.trace[key] else ():
                self._counts[key] = count
                self._bases.setdefault((key, option), []).append(case)

    def next(self) -> tuple[Choices, Key, int] | None:
        """A case, and the edge to take in it. When an edge comes again, the case may be at another one."""
        if not self._bases:
            return None
        edge = min(
            self._bases,
            key=lambda edge: (
                edge[1] + (self._counts[edge[0]] + _PAUSE) * self._tried[edge],
                self._tried[edge],
            ),
        )
        bases = self._bases[edge]
        plain = [case for case in bases if not case.taken_edges] if not self._tried[edge] else []
        self._tried[edge] += 1
        return self._source.choice(plain or bases), *edge
