"""Shapes for all inputs that belong together, from the names of their axes and from their roles."""

import ast
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from matcher.verify.inputs.roles import InputSpec, Role

Shapes = dict[str, tuple[int, ...]]
_Declared = dict[str, list[int | str]]

_RANKS_IF_UNKNOWN = (2, 3, 1, 4, 0)
_MAX_FORMULA_LENGTH = 200
_MAX_MASKS = 3
_OPERATORS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


class Sizes(NamedTuple):
    """For each kind of open axis."""

    batch: int
    length: int  # of tokens, and of any axis of no other kind
    past: int = 0  # of a decoder's cache
    extent: int = 0  # of an image's sides, or of a sound


def guess_shapes(specs: Sequence[InputSpec], sizes: Sizes) -> Iterator[Shapes]:
    """The likeliest first."""
    for rank in _RANKS_IF_UNKNOWN if any(spec.shape is None for spec in specs) else (0,):
        declared = {spec.name: _declared(spec, rank) for spec in specs}
        # Lengths that differ catch a mix-up of axes, but many exports name one axis in several ways.
        for step in (2, 0):
            shapes = _assign(specs, declared, sizes, step)
            yield from _with_masks_over_the_cache(specs, declared, shapes, sizes)
            yield shapes
        yield _assign(specs, declared, sizes._replace(batch=sizes.length), 0)


def _declared(spec: InputSpec, rank_if_unknown: int) -> list[int | str]:
    dims: list[int | str | None] = [None] * rank_if_unknown if spec.shape is None else list(spec.shape)
    for axis, size in spec.implied:
        if -len(dims) <= axis < len(dims) and not isinstance(dims[axis], int):
            dims[axis] = size
    return [f"axis {axis} of {len(dims)}" if dim is None else dim for axis, dim in enumerate(dims)]


def _assign(specs: Sequence[InputSpec], declared: _Declared, sizes: Sizes, step: int) -> Shapes:
    open_axes = {name: [dim for dim in dims if isinstance(dim, str)] for name, dims in declared.items()}
    later = {symbol for symbols in open_axes.values() for symbol in symbols[1:]}
    leading = (dims[0] for dims in declared.values() if dims)
    known = {dim: sizes.batch for dim in leading if isinstance(dim, str) and dim not in later}
    for spec in specs:
        symbols = [symbol for symbol in open_axes[spec.name] if symbol not in known]
        if spec.role == Role.CACHE:
            known |= dict.fromkeys(symbols[:-1], sizes.batch) | dict.fromkeys(symbols[-1:], sizes.past)
        elif spec.role == Role.SIGNAL:
            known |= dict.fromkeys(symbols, sizes.extent)
    lengths = itertools.count(sizes.length, step)

    def size_of(symbol: str) -> int:
        if symbol not in known:
            known[symbol] = next(lengths)
        return known[symbol]

    def resolve(dim: int | str) -> int:
        if isinstance(dim, int):
            return dim
        value = None if dim in known else _formula(dim, size_of)
        return value if value is not None and value > 0 else size_of(dim)

    # The new tokens get `length` itself.
    tokens_first = sorted(specs, key=lambda spec: (spec.role != Role.INDICES, spec.role == Role.MASK))
    shapes = {spec.name: tuple(map(resolve, declared[spec.name])) for spec in tokens_first}
    return {spec.name: shapes[spec.name] for spec in specs}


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


def cache_lengths(specs: Sequence[InputSpec], shapes: Shapes, sizes: Sizes) -> tuple[int, int]:
    """How many positions are cached, and how many are new. The file may fix either."""
    caches = [(spec, shapes[spec.name]) for spec in specs if spec.role == Role.CACHE]
    past = next((sizes.past if sizes.past in shape else shape[-2] for _, shape in caches if shape[1:]), 0)
    tokens = (spec for role in (Role.INDICES, Role.NUMBERS) for spec in specs if spec.role == role)
    return past, next((shapes[spec.name][1] for spec in tokens if shapes[spec.name][1:]), sizes.length)


def _with_masks_over_the_cache(
    specs: Sequence[InputSpec], declared: _Declared, shapes: Shapes, sizes: Sizes
) -> Iterator[Shapes]:
    """A decoder's mask spans the cached positions and the new ones. An encoder's mask beside it does not."""
    if all(spec.role != Role.CACHE for spec in specs):
        return
    total = sum(cache_lengths(specs, shapes, sizes))
    elsewhere = {dim for spec in specs if spec.role != Role.MASK for dim in spec.shape or ()}
    masks = [spec.name for spec in specs if spec.role == Role.MASK and len(shapes[spec.name]) > 1]
    masks = [name for name in masks if isinstance(declared[name][-1], str)]
    own = [name for name in masks if declared[name][-1] not in elsewhere]
    for names in (own, masks, *([mask] for mask in masks[:_MAX_MASKS])):
        yield shapes | {name: (*shapes[name][:-1], total) for name in names}
