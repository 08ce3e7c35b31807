"""What a name in a rule can stand for, and how it compares with a literal."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Shape, identity_of, is_constant, shape_of, small_constant
from matcher.graph.origin import origins_of

# Relative error within which a constant equals a literal: a few units in the last place. Doubles get
# float32's, since exporters round their constants to float32 first.
_TOLERANCES: dict[ir.DataType | None, float] = {ir.DataType.FLOAT16: 2.0**-9, ir.DataType.BFLOAT16: 2.0**-7}
_FLOAT32_TOLERANCE = 2.0**-19
FLOAT_TYPES = frozenset([ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16])


@dataclass(frozen=True)
class Known:
    """A constant that is no value of the graph: an attribute, or a number derived from a constant.

    `rank` is set for axes, which are then sorted and counted from the end if the rank is known.
    """

    data: Any
    dtype: ir.DataType | None = None
    rank: int | None = None


Operand: TypeAlias = ir.Value | Known


def data_of(operand: Operand) -> Any:
    """Numbers, strings and tuples of them, or None unless the operand is a small constant."""
    if isinstance(operand, Known):
        return operand.data
    return None if (array := small_constant(operand)) is None else plain(array.tolist())


def plain(data: Any) -> Any:
    return tuple(map(plain, data)) if isinstance(data, list | tuple) else data


def scalar_of(operand: Operand) -> float | None:
    """The number in a constant with one element."""
    if isinstance(operand, ir.Value):
        array = small_constant(operand, at_most=1)
        data = array.item() if array is not None and array.size else None
    else:
        data = operand.data
    while isinstance(data, tuple) and len(data) == 1:
        data = data[0]
    return data if isinstance(data, int | float) else None


def operand_shape(operand: Operand) -> Shape | None:
    return np.shape(operand.data) if isinstance(operand, Known) else shape_of(operand)


def is_fixed(operand: Operand) -> bool:
    return isinstance(operand, Known) or is_constant(operand) or "view_of_constant" in operand.meta


def same_operand(left: Operand, right: Operand) -> bool:
    if left is right:
        return True
    if isinstance(left, ir.Value) and isinstance(right, ir.Value):
        return left.const_value is not None and identity_of(left) == identity_of(right)
    return equals_literal(left, data_of(right)) if data_of(right) is not None else False


def close(found: float, wanted: float, dtype: ir.DataType | None) -> bool:
    if dtype is not None and dtype not in FLOAT_TYPES:
        return found == wanted
    if math.isclose(found, wanted, rel_tol=_TOLERANCES.get(dtype, _FLOAT32_TOLERANCE)):
        return True
    # Tiny literals lose more digits in float16, where they are subnormal.
    return dtype == ir.DataType.FLOAT16 and 0 < abs(wanted) < 1e-4 and found == float(np.float16(wanted))


def from_the_end(axes: Any, rank: int) -> Any:
    if isinstance(axes, tuple):
        return tuple(sorted(from_the_end(axis, rank) for axis in axes))
    return axes - rank if isinstance(axes, int) and axes >= 0 and rank else axes


def equals_literal(operand: Operand, literal: Any) -> bool:
    if isinstance(operand, Known) and operand.rank is not None:
        numeric = all(
            isinstance(axis, int) for axis in (literal if isinstance(literal, tuple) else [literal])
        )
        literal = from_the_end(literal, operand.rank) if numeric else literal
    found = scalar_of(operand) if isinstance(literal, int | float) else data_of(operand)
    return _equal_data(found, literal, operand.dtype)


def _equal_data(found: Any, literal: Any, dtype: ir.DataType | None) -> bool:
    if isinstance(found, tuple) and isinstance(literal, tuple):
        return len(found) == len(literal) and all(
            _equal_data(a, b, dtype) for a, b in zip(found, literal, strict=True)
        )
    if isinstance(found, float) and isinstance(literal, int | float):
        return close(found, literal, dtype)
    return bool(found == literal)


def show(data: Any) -> str:
    if isinstance(data, tuple):
        return f"[{', '.join(map(show, data[:8]))}{', ...' * (len(data) > 8)}]"
    return f"{data:.7g}" if isinstance(data, float) else repr(data)


def describe(operand: Operand) -> str:
    if isinstance(operand, Known):
        return show(operand.data)
    if (scalar := scalar_of(operand)) is not None:
        return f"the constant {show(scalar)}"
    shape = shape_of(operand)
    kind = operand.dtype.numpy().name if operand.dtype else "untyped"
    kind += " of unknown rank" if shape is None else f" {list(shape)}"
    if (producer := operand.producer()) is not None and not is_constant(operand):
        name = next((origin.name or f"#{origin.order}" for origin in origins_of(producer)), producer.name)
        result = "the result" if len(producer.outputs) == 1 else f"result {operand.index()}"
        return f"{result} of {producer.op_type} '{name}' ({kind})"
    role = "a constant" if is_fixed(operand) else f"the input '{operand.name}'" if operand.name else "a value"
    return f"{role} ({kind})"
