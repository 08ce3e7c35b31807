"""What a graph's ops demand of its inputs' sizes, such as that a mask is as long as the keys."""

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Atom, Dim
from matcher.graph.facts import shape_of
from matcher.ops import op_of
from matcher.verify.inputs.shapes import Shapes

_Axis = tuple[str, int]  # of an input
_Equation = tuple[Dim, Dim, bool]  # and whether a 1 on either side will do

_MAX_SIZE = 2**20
_FUNCTIONS: dict[str, Callable[[Sequence[int]], int]] = {
    "broadcast": max,
    "max": max,
    "min": min,
    "quotient": lambda operands: operands[0] // max(operands[1], 1),
}


class _UnknownSizeError(Exception):
    """It depends on data, or on an op that has no shape rule."""


class Equations:
    def __init__(self, annotated: ir.Graph) -> None:
        self._inputs = set(annotated.inputs)
        found = (equation for node in annotated.all_nodes() for equation in _demands(node))
        self._equations = [(a, b, loose) for a, b, loose in dict.fromkeys(found) if a != b]

    def repair(self, shapes: Shapes) -> Shapes:
        """Solve each broken equation for one axis. No axis is changed twice."""
        sizes = {(name, axis): size for name, shape in shapes.items() for axis, size in enumerate(shape)}
        changed: set[_Axis] = set()
        while any([self._solve(equation, sizes, changed) for equation in self._equations]):  # noqa: C419
            pass
        return {
            name: tuple(sizes[name, axis] for axis in range(len(shape))) for name, shape in shapes.items()
        }

    def _solve(self, equation: _Equation, sizes: dict[_Axis, int], changed: set[_Axis]) -> bool:
        left, right, broadcasts = equation

        def gap(trial: dict[_Axis, int]) -> int:
            return self._value(left, trial) - self._value(right, trial)

        with suppress(_UnknownSizeError):
            if not gap(sizes) or (broadcasts and 1 in (self._value(left, sizes), self._value(right, sizes))):
                return False
            # An axis that stands alone follows the others, as in `total = past + new`.
            sides = sorted((right, left), key=lambda side: dims.as_atom(side) is None)
            for axis in (axis for side in sides for axis in self._axes_in(side) if axis not in changed):
                if size := _root(lambda size, axis=axis: gap(sizes | {axis: size})):  # type: ignore[misc]
                    sizes[axis] = size
                    changed.add(axis)
                    return True
        return False

    def _axis(self, atom: Atom) -> _Axis | None:
        if atom.axis_of and atom.axis_of[0] in self._inputs:
            return atom.axis_of[0].name or "", atom.axis_of[1]
        return None

    def _axes_in(self, dim: Dim) -> list[_Axis]:
        """The later ones first, which spares the batch."""
        atoms = dims.atoms_of(dim)
        for atom in atoms:  # grows as operands are found
            atoms += [
                inner for operand in atom.operands for inner in dims.atoms_of(operand) if inner not in atoms
            ]
        return [axis for atom in sorted(atoms, key=lambda atom: -atom.serial) if (axis := self._axis(atom))]

    def _value(self, dim: Dim, sizes: dict[_Axis, int]) -> int:
        known: dict[Atom, int] = {}

        def of_atom(atom: Atom) -> int:
            if atom not in known:
                if (axis := self._axis(atom)) in sizes:
                    known[atom] = sizes[axis]
                elif atom.function in _FUNCTIONS:
                    known[atom] = _FUNCTIONS[atom.function]([of_dim(operand) for operand in atom.operands])
                else:
                    raise _UnknownSizeError
            return known[atom]

        def of_dim(dim: Dim) -> int:
            return sum(factor * math.prod(map(of_atom, atoms)) for atoms, factor in dims.terms_of(dim))

        return of_dim(dim)


def _root(gap: Callable[[int], int]) -> int | None:
    """The least size at which a monotonic function is zero."""
    sign = 1 if gap(_MAX_SIZE) >= gap(1) else -1
    size = bisect.bisect_left(range(_MAX_SIZE), 0, lo=1, key=lambda size: sign * gap(size))
    return None if gap(size) else size


def _demands(node: ir.Node) -> Iterator[_Equation]:
    shapes = [shape_of(value) for value in node.inputs if value is not None]
    result = shape_of(node.outputs[0]) if node.outputs else None
    if not shapes or (first := shapes[0]) is None:
        return
    others = [shape for shape in shapes[1:] if shape is not None]
    if op_of(node).elementwise:
        pairs = (pair for shape in others for pair in zip(first[::-1], shape[::-1], strict=False))
        yield from ((a, b, True) for a, b in pairs if 1 not in (a, b))
    elif node.op_type == "MatMul" and first and others and others[0]:
        yield first[-1], others[0][-2:][0], False
        yield from ((a, b, True) for a, b in zip(first[-3::-1], others[0][-3::-1], strict=False))
    elif node.op_type == "Gemm" and len(first) == 2 and others and len(others[0]) == 2:
        flipped = [bool(node.attributes.get_int(name, 0)) for name in ("transA", "transB")]
        yield first[not flipped[0]], others[0][flipped[1]], False
    elif node.op_type == "Concat" and first:
        joined = node.attributes.get_int("axis", 0) % len(first)
        for shape in others:
            pairs_by_axis = enumerate(zip(first, shape, strict=False))
            yield from ((a, b, False) for axis, (a, b) in pairs_by_axis if axis != joined)
    elif node.op_type == "Reshape" and result is not None:
        yield dims.product(first), dims.product(result), False
