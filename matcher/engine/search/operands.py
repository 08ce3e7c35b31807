"""What a name in a rule can stand for, and how it compares with a literal."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Shape, identity_of, is_constant, shape_of, small_constant
from matcher.graph.fields import Field
from matcher.graph.origin import origins_of
from patterns.data import plain

# Relative error within which a constant equals a literal: a few units in the last place. Doubles get
# float32's, since exporters round their constants to float32 first.
_TOLERANCES: dict[ir.DataType | None, float] = {ir.DataType.FLOAT16: 2.0**-9, ir.DataType.BFLOAT16: 2.0**-7}
_FLOAT32_TOLERANCE = 2.0**-19
_GLANCE = 8  # elements that are compared before a whole tensor is
VIEW_OF_CONSTANT = Field("view_of_constant", False)  # a weight whose numbers are not worked out
_UNIFORM = Field[float | None]("uniform", None)
FLOAT_TYPES = frozenset([ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16])


@dataclass(frozen=True)
class Known:
    """A constant that is no value of the graph: an attribute, or a number derived from a constant.

    `rank` is set for axes, which are then counted from the end if the rank is known, and sorted unless
    they are `ordered`. A run of inputs is a tuple of values.
    """

    data: Any
    dtype: ir.DataType | None = None
    rank: int | None = None
    ordered: bool = False


Operand: TypeAlias = ir.Value | Known


@dataclass(frozen=True)
class Rest:
    """The settings that `...rest` holds."""

    settings: Mapping[str, Operand] = field(compare=False)
    contents: Hashable

    @classmethod
    def of(cls, settings: Mapping[str, Operand]) -> "Rest":
        contents = (
            (name, given if data_of(given) is None else data_of(given)) for name, given in settings.items()
        )
        return cls(settings, frozenset(contents))


def data_of(operand: Operand) -> Any:
    """Numbers, strings and tuples of them, or None unless the operand is a small constant."""
    if isinstance(operand, Known):
        return operand.data
    return None if (array := small_constant(operand)) is None else plain(array.tolist())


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


def uniform_of(operand: Operand) -> float | None:
    """The number that every element is. An ordinary weight gives itself away in its first few."""
    if isinstance(operand, Known):
        items = set(operand.data) if isinstance(operand.data, tuple) else {operand.data}
        return scalar_of(Known(items.pop())) if len(items) == 1 else None
    if operand.const_value is None:
        return _filling(operand.producer())
    return _UNIFORM.cached(operand, _only_element)


def _only_element(constant: ir.Value) -> float | None:
    assert constant.const_value is not None
    if not is_constant(constant) or constant.dtype == ir.DataType.STRING or not constant.const_value.size:
        return None
    try:
        flat = constant.const_value.numpy().reshape(-1)
    except (OSError, ValueError):  # a weight whose file is missing can still be matched
        return None
    if len(flat) > 1 and not ((flat[:_GLANCE] == flat[0]).all() and (flat == flat[0]).all()):
        return None
    return scalar_of(Known(flat[0].item()))


def _filling(node: ir.Node | None) -> float | None:
    """These are not folded if their result is large or its shape varies."""
    if node is None or node.domain or node.op_type not in ("ConstantOfShape", "Expand"):
        return None
    if node.op_type == "Expand":
        return None if node.inputs[0] is None else scalar_of(node.inputs[0])
    tensor = node.attributes.get_tensor("value")
    return 0.0 if tensor is None else scalar_of(Known(plain(tensor.numpy())))


def operand_shape(operand: Operand) -> Shape | None:
    return np.shape(operand.data) if isinstance(operand, Known) else shape_of(operand)


def is_fixed(operand: Operand) -> bool:
    if isinstance(operand, ir.Value):
        return is_constant(operand) or VIEW_OF_CONSTANT.of(operand)
    run = operand.data if isinstance(operand.data, tuple) else ()
    return all(is_constant(item) for item in run if isinstance(item, ir.Value))


def same_operand(left: Operand, right: Operand) -> bool:
    if left is right:
        return True
    if isinstance(left, ir.Value) and isinstance(right, ir.Value):
        return left.const_value is not None and identity_of(left) == identity_of(right)
    if isinstance(right, Known) and right.rank and not (isinstance(left, Known) and left.rank):
        left, right = right, left  # only an axis knows that it has two spellings
    literal = data_of(right)
    return _equals(left, literal, scalar_of(left))


def close(found: float, wanted: float, dtype: ir.DataType | None) -> bool:
    if dtype is not None and dtype not in FLOAT_TYPES:
        return found == wanted
    if math.isclose(found, wanted, rel_tol=_TOLERANCES.get(dtype, _FLOAT32_TOLERANCE)):
        return True
    # Tiny literals lose more digits in float16, where they are subnormal.
    return dtype == ir.DataType.FLOAT16 and 0 < abs(wanted) < 1e-4 and found == float(np.float16(wanted))


def from_the_end(axes: Any, rank: int, ordered: bool = False) -> Any:
    if isinstance(axes, tuple):
        counted = [from_the_end(axis, rank) for axis in axes]
        return tuple(counted if ordered else sorted(counted))
    return axes - rank if isinstance(axes, int) and axes >= 0 and rank else axes


def equals_literal(operand: Operand, literal: Any) -> bool:
    """A number also equals a tensor that is that number throughout."""
    return _equals(operand, literal, uniform_of(operand) if isinstance(literal, int | float) else None)


def _equals(operand: Operand, literal: Any, number: float | None) -> bool:
    if literal is None:
        return False
    if isinstance(operand, Known) and operand.rank is not None:
        numeric = all(
            isinstance(axis, int) for axis in (literal if isinstance(literal, tuple) else [literal])
        )
        literal = from_the_end(literal, operand.rank, operand.ordered) if numeric else literal
    found = number if isinstance(literal, int | float) else data_of(operand)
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
