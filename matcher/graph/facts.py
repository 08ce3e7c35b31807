"""What normalization has proven about a value. Its element type is `value.dtype`.

The facts lie in `value.meta`. They are read through its `data`, a plain dict, which is several times faster.
"""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from matcher.graph.dims import Dim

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


def shape_of(value: ir.Value) -> Shape | None:
    """None if the rank is unknown. Two dimensions compare equal only if that is proven."""
    shape: Shape | None = value.meta.data.get("shape")
    return shape


def set_shape(value: ir.Value, shape: Shape | None) -> None:
    value.meta.data["shape"] = shape


def is_constant(value: ir.Value) -> bool:
    """An initializer that is also a graph input can be fed, so it is not."""
    return value.const_value is not None and not value.is_graph_input()


def measure_constant(value: ir.Value) -> None:
    """Note a constant's type, shape and size, which a tensor works out anew each time."""
    tensor, facts = value.const_value, value.meta.data
    assert tensor is not None
    if value.type is None:
        value.type = ir.TensorType(tensor.dtype)
    shape = facts["shape"] = tensor.shape.dims
    readable = len(shape) <= MAX_ARRAY_RANK and value.dtype != ir.DataType.STRING
    facts["size"] = math.prod(shape) if readable else math.inf


def small_constant(value: ir.Value | None, at_most: int = MAX_READ_ELEMENTS) -> Array | None:
    """The contents of a constant that is cheap to read."""
    if value is None or (tensor := value.const_value) is None or value.is_graph_input():
        return None
    facts = value.meta.data
    if "size" not in facts:
        measure_constant(value)
    if facts["size"] > at_most:
        return None
    if "array" not in facts:
        facts["array"] = np.array(tensor.numpy())
    array: Array = facts["array"]
    return array


def identity_of(value: ir.Value | None) -> Hashable:
    """Equal for two values that are certain to hold the same: exporters repeat small constants."""
    if value is None or value.const_value is None:
        return value
    facts = value.meta.data
    if "identity" not in facts:
        array = small_constant(value, _MAX_COMPARED_ELEMENTS)
        facts["identity"] = None if array is None else (array.dtype, array.shape, array.tobytes())
    return facts["identity"] or value


def known_elements(value: ir.Value | None) -> Elements | None:
    """The elements of a short vector or a scalar of integers, if any of them is known."""
    if value is None:
        return None
    facts = value.meta.data
    if "elements" not in facts and value.const_value is not None:
        array = small_constant(value, MAX_TRACKED_ELEMENTS) if value.dtype in TRACKED_TYPES else None
        facts["elements"] = None if array is None or array.ndim > 1 else tuple(map(int, array.flat))
    elements: Elements | None = facts.get("elements")
    return elements


def set_elements(value: ir.Value, elements: Elements | None) -> None:
    value.meta.data["elements"] = elements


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
