"""What normalization has proven about a value. Its element type is `value.dtype`."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from matcher.graph.dims import Dim
from matcher.graph.fields import Field

Array = NDArray[Any]
Shape = tuple[Dim, ...]
Elements = tuple[Dim | None, ...]  # of a scalar or vector of integers; None for one that is unknown

# Larger constants are weights, which matching never reads.
MAX_READ_ELEMENTS = 4096
MAX_ARRAY_RANK = 64  # numpy's limit
MAX_TRACKED_ELEMENTS = 32
_MAX_COMPARED_ELEMENTS = 16

TRACKED_TYPES = frozenset({ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL})  # they compute shapes
# Those that numpy converts between as onnxruntime does.
ORDINARY_TYPES = frozenset(
    {ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)}
    | {ir.DataType.BOOL, ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE}
)


@dataclass(slots=True)
class _Constant:
    """What a tensor would work out anew each time."""

    size: float  # infinite if it cannot be an array
    array: Array | None = None
    identity: Hashable = None


_SHAPE = Field[Shape | None]("shape", None)
_ELEMENTS = Field[Elements | None]("elements", None)
_CONSTANT = Field[_Constant | None]("constant", None)

# Of a weight that is a lazy view: the weight that it shows, so that both are stored once.
TRANSPOSE_OF = Field[ir.Value | None]("transpose_of", None)
RESHAPE_OF = Field[ir.Value | None]("reshape_of", None)
VIEW_DEPTH = Field("view_depth", 0)  # how many views lie between it and the file's tensor
HAS_TRANSPOSE = Field("has_transpose", False)
FITS_FLOAT16 = Field("fits_float16", False)  # of float32 block scales that lose nothing as halves

# A shape is None if the rank is unknown. Two dimensions compare equal only if that is proven.
shape_of, set_shape = _SHAPE.of, _SHAPE.set
set_elements = _ELEMENTS.set


def is_constant(value: ir.Value) -> bool:
    """An initializer that is also a graph input can be fed, so it is not."""
    return value.const_value is not None and not value.is_graph_input()


def measure_constant(value: ir.Value) -> _Constant:
    """Note a constant's type, shape and size."""
    tensor = value.const_value
    assert tensor is not None
    if value.type is None:
        value.type = ir.TensorType(tensor.dtype)
    shape: Any = tensor.shape.dims
    readable = len(shape) <= MAX_ARRAY_RANK and value.dtype != ir.DataType.STRING
    set_shape(value, shape)
    _CONSTANT.set(value, constant := _Constant(math.prod(shape) if readable else math.inf))
    return constant


def small_constant(value: ir.Value | None, at_most: int = MAX_READ_ELEMENTS) -> Array | None:
    """The contents of a constant that is cheap to read."""
    if value is None or (tensor := value.const_value) is None or value.is_graph_input():
        return None
    constant = _CONSTANT.of(value) or measure_constant(value)
    if constant.size > at_most:
        return None
    if constant.array is None:
        constant.array = np.array(tensor.numpy())
    return constant.array


def identity_of(value: ir.Value | None) -> Hashable:
    """Equal for two values that are certain to hold the same: exporters repeat small constants."""
    if value is None or value.const_value is None:
        return value
    constant = _CONSTANT.of(value) or measure_constant(value)
    if constant.identity is None:
        array = small_constant(value, _MAX_COMPARED_ELEMENTS)
        constant.identity = () if array is None else (array.dtype, array.shape, array.tobytes())
    return constant.identity or value


def known_elements(value: ir.Value | None) -> Elements | None:
    """The elements of a short vector or a scalar of integers, if any of them is known."""
    if value is None:
        return None
    return _ELEMENTS.of(value) if value.const_value is None else _ELEMENTS.cached(value, _read_elements)


def _read_elements(constant: ir.Value) -> Elements | None:
    array = small_constant(constant, MAX_TRACKED_ELEMENTS) if constant.dtype in TRACKED_TYPES else None
    return None if array is None or array.ndim > 1 else tuple(map(int, array.flat))


def elements_of(value: ir.Value | None) -> Elements | None:
    """The elements of a short vector or a scalar, if at least their number is known."""
    if value is None or (elements := known_elements(value)) is not None:
        return None if value is None else elements
    shape = shape_of(value)
    if shape is None or len(shape) > 1:
        return None
    count = shape[0] if shape else 1
    return (None,) * count if isinstance(count, int) and count <= MAX_TRACKED_ELEMENTS else None


def contents_of(value: ir.Value | None) -> Array | None:
    """`known_elements` as an array of objects, in the value's shape."""
    if value is None or (elements := known_elements(value)) is None:
        return None
    return np.array(elements if shape_of(value) else elements[0], object)
