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
