"""Guards hold only where that is proven."""

from collections.abc import Callable

from matcher.engine.search.operands import FLOAT_TYPES, Operand, data_of, is_fixed, operand_shape, scalar_of
from matcher.engine.search.state import State
from matcher.graph.dims import as_declared
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES


def _is_scalar(operand: Operand) -> bool:
    shape = operand_shape(operand)
    return shape is not None and all(size == 1 for size in shape)


def _is_axes(operand: Operand) -> bool:
    data = data_of(operand)
    return isinstance(data, tuple) and all(isinstance(axis, int) for axis in data)


def _has_type(code: int) -> Callable[[Operand], bool]:
    return lambda operand: operand.dtype == code


_WORDS: dict[str, Callable[[Operand], bool]] = {
    "const": lambda operand: scalar_of(operand) is not None,
    "weight": is_fixed,
    "scalar": _is_scalar,
    "computed": lambda operand: not is_fixed(operand),
    "axes": _is_axes,
    "float": lambda operand: operand.dtype in FLOAT_TYPES,
    **{name: _has_type(code) for name, code in ELEMENT_TYPES.items()},
}


def words_hold(guard: p.Guard, operand: Operand) -> bool:
    return all(_WORDS[word](operand) for word in guard.words)


def satisfy(guard: p.Guard, operand: Operand, state: State) -> State | None:
    """`state` with the guard's dimensions bound, or None."""
    if not words_hold(guard, operand):
        return None
    if guard.shape is None:
        return state
    if (shape := operand_shape(operand)) is None:
        return None
    wanted = list(guard.shape)
    if "..." in wanted:
        at = wanted.index("...")
        wanted[at : at + 1] = ["_"] * (len(shape) - len(wanted) + 1)
    if len(wanted) != len(shape):
        return None
    for axis, size in zip(wanted, shape, strict=True):
        if isinstance(axis, p.Slot):
            size = size if isinstance(size, int) else as_declared(size)
            if axis not in state.bindings:
                state = state.bind(axis, size)
            elif state.bindings[axis] != size:
                return None
        elif axis not in ("_", size):
            return None
    return state
