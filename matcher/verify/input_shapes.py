"""Guesses at input shapes that belong together, the likeliest first."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from matcher.verify.input_roles import InputSpec, Role

Shapes = dict[str, tuple[int, ...]]
_Declared = dict[str, list[int | str | None]]

_RANKS_IF_UNKNOWN = (2, 3, 1, 4, 0)
_MAX_FORMULA_LENGTH = 200
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def guess_shapes(specs: Sequence[InputSpec], batch: int, length: int) -> Iterator[Shapes]:
    """Open leading axes get `batch`, and the others `length` or a little more."""
    for rank in _RANKS_IF_UNKNOWN if any(spec.shape is None for spec in specs) else (0,):
        declared = {spec.name: _declared(spec, rank) for spec in specs}
        # Sizes that differ catch a mix-up of axes, but many exports name one axis in several ways.
        for step in (2, 0):
            shapes = _assign(declared, batch, length, step)
            yield shapes
            yield from _with_a_cache(specs, declared, shapes)
        yield _assign(declared, length, length, 0)


def _declared(spec: InputSpec, rank_if_unknown: int) -> list[int | str | None]:
    dims: list[int | str | None] = [None] * rank_if_unknown if spec.shape is None else list(spec.shape)
    for axis, size in spec.implied:
        if -len(dims) <= axis < len(dims) and not isinstance(dims[axis], int):
            dims[axis] = size
    return dims


def _assign(declared: _Declared, batch: int, length: int, step: int) -> Shapes:
    lengths = itertools.count(length, step)
    sizes: dict[str, int] = {}

    def size_of(symbol: str, axis: int) -> int:
        if symbol not in sizes:
            sizes[symbol] = next(lengths) if axis else batch
        return sizes[symbol]

    def resolve(dim: int | str | None, axis: int, rank: int) -> int:
        if isinstance(dim, int):
            return dim
        symbol = dim or f"axis {axis} of {rank}"
        value = _formula(symbol, lambda name: size_of(name, axis))
        return value if value is not None and value > 0 else size_of(symbol, axis)

    return {
        name: tuple(resolve(dim, axis, len(dims)) for axis, dim in enumerate(dims))
        for name, dims in declared.items()
    }


def _formula(text: str, size_of: Callable[[str], int]) -> int | None:
    """The value of a dimension that is named like `past + 1`."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Name(id=name):
                return size_of(name)
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
        raise ValueError(text)

    try:
        return value(ast.parse(text, mode="eval").body) if len(text) < _MAX_FORMULA_LENGTH else None
    except (SyntaxError, ValueError, ZeroDivisionError, TypeError):
        return None


def _with_a_cache(specs: Sequence[InputSpec], declared: _Declared, shapes: Shapes) -> Iterator[Shapes]:
    """A decoder's mask spans the cached positions and the new ones, of which there may be just one."""

    def open_ended(*roles: Role) -> list[str]:
        names = (spec.name for spec in specs if spec.role in roles and len(shapes[spec.name]) > 1)
        return [name for name in names if not isinstance(declared[name][-1], int)]

    def ending_in(names: list[str], size: int) -> Shapes:
        return {name: (*shapes[name][:-1], size) for name in names}

    cached = dict.fromkeys(
        shapes[spec.name][axis]
        for spec in specs
        for axis, dim in enumerate(declared[spec.name])
        if axis and spec.role == Role.NUMBERS and not isinstance(dim, int)
    )
    masks, tokens = open_ended(Role.MASK), open_ended(Role.INDICES, Role.POSITIONS)
    new = [
        shapes[spec.name][1] for spec in specs if spec.role != Role.MASK and len(shapes[spec.name]) in (2, 3)
    ]
    for count in dict.fromkeys([*new[:1], 1]):
        for past in itertools.islice(cached, 3):
            step = shapes | ending_in(tokens, count)
            yield step | ending_in(masks, past + count)
            yield from (step | ending_in([mask], past + count) for mask in masks[:3])
