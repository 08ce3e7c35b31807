"""What normalization has proven about a value. Its element type is `value.dtype`."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from matcher.graph.dims import Dim

Array = NDArray[Any]
Shape = tuple[Dim, ...]

# Larger constants are weights, which matching never reads.
MAX_READ_ELEMENTS = 4096
_MAX_COMPARED_ELEMENTS = 16
_MAX_TRACKED_ELEMENTS = 32

TRACKED_TYPES = (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL)  # those that compute shapes
# Those that numpy converts between as onnxruntime does.
ORDINARY_TYPES = frozenset(
    {ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64)}
    | {ir.DataType.BOOL, ir.DataType.FLOAT16, ir.DataType.FLOAT, ir.DataType.DOUBLE}
)


def shape_of(value: ir.Value) -> Shape | None:
    """None if the rank is unknown. Two dimensions compare equal only if that is proven."""
    shape: Shape | None = value.meta.get("shape")
    return shape


def set_shape(value: ir.Value, shape: Shape | None) -> None:
    value.meta["shape"] = shape


def is_constant(value: ir.Value) -> bool:
    """An initializer that is also a graph input can be fed, so it is not."""
    return value.const_value is not None and not value.is_graph_input()


def small_constant(value: ir.Value | None, at_most: int = MAX_READ_ELEMENTS) -> Array | None:
    """The contents of a constant that is cheap to read."""
    if value is None or (tensor := value.const_value) is None:
        return None
    meta = value.meta
    if "size" not in meta:  # a tensor works out its size anew each time
        readable = is_constant(value) and tensor.dtype != ir.DataType.STRING
        meta["size"] = tensor.size if readable else math.inf
    if meta["size"] > at_most:
        return None
    if "array" not in meta:
        meta["array"] = np.array(tensor.numpy())
    array: Array = meta["array"]
    return array


def identity_of(value: ir.Value) -> Hashable:
    """Equal for two values that are certain to hold the same: exporters repeat small constants."""
    array = small_constant(value, _MAX_COMPARED_ELEMENTS)
    return value if array is None else (array.dtype, array.shape, array.tobytes())


def contents_of(value: ir.Value | None) -> Array | None:
    """An array of objects: a Dim for each element, or None for one that is unknown."""
    if value is None or value.dtype not in TRACKED_TYPES:
        return None
    if value.const_value is not None:
        array = small_constant(value, _MAX_TRACKED_ELEMENTS)
        return None if array is None else array.astype(np.int64).astype(object)
    contents: Array | None = value.meta.get("contents")
    return contents


def elements_of(value: ir.Value | None) -> list[Dim | None] | None:
    """The elements of a scalar or vector, if at least their number is known."""
    if (contents := contents_or_blanks(value)) is None:
        return None
    return list(contents.flat)


def contents_or_blanks(value: ir.Value | None) -> Array | None:
    if value is None or (contents := contents_of(value)) is not None:
        return None if value is None else contents
    shape = shape_of(value)
    if shape == () or (
        shape and len(shape) == 1 and isinstance(shape[0], int) and 0 <= shape[0] <= _MAX_TRACKED_ELEMENTS
    ):
        return np.full(shape, None, object)  # type: ignore[type-var]
    return None
