"""The functions and operators that compute with data. Operators go by capitalised names."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto, helper

from patterns import data
from patterns.data import UnprovenError, elementwise, items, number, whole
from patterns.limits import MAX_LIST_LENGTH

Function = Callable[..., Any]


def _numeric(scalar: Function, tensor: Function | None = None) -> Function:
    return elementwise(lambda *operands: scalar(*map(number, operands)), tensor)


def _polynomial(function: Function) -> Function:
    """These also take sizes that are not fixed."""

    def scalar(*operands: Any) -> Any:
        symbolic = any(map(data.is_symbol, operands))
        result = function(
            *(x if data.is_symbol(x) else whole(x) if symbolic else number(x) for x in operands)
        )
        return float(result) if isinstance(result, int) and not -(2**63) <= result < 2**63 else result

    return elementwise(scalar, function)


def _contains(item: Any, among: Any) -> Any:
    def found(one: Any) -> bool:
        return data.any_of(lambda other=other: data.truth(data.equal(one, other)) for other in items(among))

    return found(item) if any(map(data.is_many, items(among))) else elementwise(found)(item)


def _index(sequence: Any, at: Any) -> Any:
    if data.is_many(at):
        return tuple(_index(sequence, one) for one in items(at))
    found = sequence[whole(at)]
    return data.from_array(found) if isinstance(sequence, np.ndarray) else found


def _slice(sequence: Any, *bounds: Any) -> Any:
    return sequence[slice(*(bound if bound is None else whole(bound) for bound in bounds))]


def _limited(length: int) -> int:
    if length > MAX_LIST_LENGTH:
        raise ValueError(f"a list has at most {MAX_LIST_LENGTH} items")
    return length


def _range(start: Any, stop: Any = None, step: Any = 1) -> Any:
    steps = range(whole(start)) if stop is None else range(whole(start), whole(stop), whole(step))
    _limited(len(steps))
    return tuple(steps)


def _repeat(value: Any, times: Any) -> Any:
    _limited(len(items(value)) * whole(times))
    return items(value) * whole(times)


def _join(*lists: Any) -> Any:
    _limited(sum(len(items(part)) for part in lists))
    return tuple(item for part in lists for item in items(part))


def _position(sequence: Any, value: Any) -> Any:
    return elementwise(lambda one: [data.equal(item, one) for item in items(sequence)].index(True))(value)


def _without(sequence: Any, positions: Any) -> Any:
    left_out = {range(len(sequence))[whole(position)] for position in items(positions)}
    return tuple(item for position, item in enumerate(items(sequence)) if position not in left_out)


def _broadcast(left: Any, right: Any) -> Any:
    def size(one: Any, other: Any) -> Any:
        if one == 1 or (data.is_symbol(one) and not data.is_symbol(other) and other != 1):
            return other
        if other == 1 or one == other or (data.is_symbol(other) and not data.is_symbol(one)):
            return one
        raise UnprovenError(f"{one} and {other} do not broadcast to a known size")

    rank = max(len(items(left)), len(items(right)))
    return tuple(map(size, *((1,) * (rank - len(items(shape))) + items(shape) for shape in (left, right))))


def _reduction(pair: Function, tensor: Function, *start: Any) -> Function:
    """Of one list or tensor, over its elements. Of several operands, element by element."""

    def apply(first: Any, *others: Any) -> Any:
        if others:
            return reduce(pair, others, first)
        if isinstance(first, np.ndarray):
            return data.from_array(tensor(first))
        return reduce(pair, (apply(item) if data.is_many(item) else item for item in items(first)), *start)

    return apply


def _any(values: Any) -> bool:
    if isinstance(values, tuple):
        return any(map(_any, values))
    return bool(values.any()) if isinstance(values, np.ndarray) else data.truth(values)


def _limits(code: Any) -> tuple[Any, Any, int, float]:
    """The least and the greatest value of a type, its significant bits, and its least step."""
    if (code := whole(code)) == TensorProto.BOOL:
        return 0, 1, 1, 1
    dtype = helper.tensor_dtype_to_np_dtype(code)
    if "INT" in TensorProto.DataType.Name(code):
        integers = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return int(integers.min), int(integers.max), int(integers.max).bit_length(), 1
    floats = ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]
    return float(floats.min), float(floats.max), floats.nmant + 1, float(floats.smallest_subnormal)


def _lossless(source: Any, target: Any) -> bool:
    (low, high, bits, step), (to_low, to_high, to_bits, to_step) = _limits(source), _limits(target)
    return bool(to_low <= low and high <= to_high and bits <= to_bits and to_step <= step)


_add, _multiply = _polynomial(operator.add), _polynomial(operator.mul)

# Over values of a graph these are ONNX ops.
ARITHMETIC: dict[str, Function] = {
    "Add": _add,
    "Sub": _polynomial(operator.sub),
    "Mul": _multiply,
    "Neg": _polynomial(operator.neg),
    "Div": _numeric(operator.truediv, np.divide),
    "Pow": _numeric(math.pow, np.power),
}

OPERATORS: dict[str, Function] = {
    **ARITHMETIC,
    "FloorDiv": _numeric(operator.floordiv, np.floor_divide),
    "Mod": _numeric(operator.mod, np.mod),
    "Equal": data.equal,
    "NotEqual": data.unequal,
    "Less": _numeric(operator.lt, np.less),
    "LessOrEqual": _numeric(operator.le, np.less_equal),
    "Greater": _numeric(operator.gt, np.greater),
    "GreaterOrEqual": _numeric(operator.ge, np.greater_equal),
    "In": _contains,
    "NotIn": lambda item, among: elementwise(operator.not_)(_contains(item, among)),
    "Index": _index,
    "Slice": _slice,
    "List": lambda *parts: parts,
    "Join": _join,
}

MATH: dict[str, Function] = {
    "sqrt": _numeric(math.sqrt, np.sqrt),
    "exp": _numeric(math.exp, np.exp),
    "log": _numeric(math.log, np.log),
    "tanh": _numeric(math.tanh, np.tanh),
    "erf": _numeric(math.erf),
    "abs": _numeric(abs, np.abs),
    "floor": _numeric(math.floor, np.floor),
    "ceil": _numeric(math.ceil, np.ceil),
}

OF_DATA: dict[str, Function] = {
    **MATH,
    "sum": _reduction(_add, lambda array: array.sum(dtype=np.float64), 0),
    "product": _reduction(_multiply, lambda array: array.prod(dtype=np.float64), 1),
    "min": _reduction(_numeric(min, np.minimum), np.min),
    "max": _reduction(_numeric(max, np.maximum), np.max),
    "all": data.truth,
    "any": _any,
    "not": lambda value: not data.truth(value),
    "select": lambda test, yes, no: elementwise(lambda t, a, b: a if t else b, np.where)(test, yes, no),
    "fixed": lambda sizes: not any(map(data.is_symbol, items(sizes))),
    "declared": lambda sizes: elementwise(lambda size: size.declared if data.is_symbol(size) else size)(
        sizes
    ),
    "len": lambda sequence: len(sequence) if data.is_many(sequence) else len(items(sequence)),
    "range": _range,
    "repeat": _repeat,
    "sorted": lambda sequence: tuple(sorted(map(number, items(sequence)))),
    "reversed": lambda sequence: items(sequence)[::-1],
    "argsort": lambda sequence: data.plain(np.argsort([*map(number, items(sequence))], kind="stable")),
    "position": _position,
    "without": _without,
    "broadcast": _broadcast,
    "lossless": _lossless,
    "lowest": lambda code: _limits(code)[0],
    "highest": lambda code: _limits(code)[1],
}

# These ask about a value or a model, and need no contents. Each has its parameters.
OF_VALUES = {
    **dict.fromkeys(["rank", "shape", "size", "dtype", "readers", "constant", "present"], ("value",)),
    "proven": ("condition",),
    "axes_of": ("value", "axes"),
    "opset": (),
}

FUNCTIONS = frozenset([*OF_DATA, *OF_VALUES])


def _parameters(function: str) -> list[str]:
    """An optional one ends in `?`, and any number of them start with `*`."""
    if function in MATH or function in OF_VALUES:
        return list(OF_VALUES.get(function, ("x",)))
    formals = inspect.signature(OF_DATA[function]).parameters.values()
    return ["*" * (f.kind is f.VAR_POSITIONAL) + f.name + "?" * (f.default is not f.empty) for f in formals]


def usage(function: str) -> str:
    return f"{function}({', '.join(_parameters(function))})"


def arity(function: str) -> tuple[int, float]:
    """The least and the most arguments."""
    names = _parameters(function)
    return sum(map(str.isidentifier, names)), math.inf if any("*" in name for name in names) else len(names)
