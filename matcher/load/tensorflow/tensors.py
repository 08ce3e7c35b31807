"""TensorFlow's element types, shapes and constants."""

import math
from typing import TypeAlias

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.load.tensorflow.limits import MAX_RANK
from matcher.load.tensorflow.messages import DATA_TYPES, REFERENCE_OFFSET, Message
from matcher.support.errors import InputError

StaticShape: TypeAlias = tuple[int | None, ...]

# The ONNX type, and the field of a tensor that lists values of it.
_TYPES = {
    "FLOAT": (ir.DataType.FLOAT, "float_val"),
    "DOUBLE": (ir.DataType.DOUBLE, "double_val"),
    "HALF": (ir.DataType.FLOAT16, "half_val"),
    "BFLOAT16": (ir.DataType.BFLOAT16, "half_val"),
    "INT8": (ir.DataType.INT8, "int_val"),
    "INT16": (ir.DataType.INT16, "int_val"),
    "INT32": (ir.DataType.INT32, "int_val"),
    "INT64": (ir.DataType.INT64, "int64_val"),
    "UINT8": (ir.DataType.UINT8, "int_val"),
    "UINT16": (ir.DataType.UINT16, "int_val"),
    "UINT32": (ir.DataType.UINT32, "uint32_val"),
    "UINT64": (ir.DataType.UINT64, "uint64_val"),
    "BOOL": (ir.DataType.BOOL, "bool_val"),
    "STRING": (ir.DataType.STRING, "string_val"),
}


def type_name(number: int) -> str:
    number %= REFERENCE_OFFSET
    return DATA_TYPES[number] if number < len(DATA_TYPES) else f"number {number}"


def element_type(number: int) -> ir.DataType | None:
    """None for types that ONNX ops do not take, such as resources and variants."""
    return _TYPES.get(type_name(number), (None,))[0]


def numeric_type(number: int) -> ir.DataType | None:
    return None if type_name(number) == "STRING" else element_type(number)


def static_shape(shape: Message) -> StaticShape | None:
    if shape.unknown_rank:
        return None
    if len(shape.dim) > MAX_RANK:
        raise InputError(f"a rank of {len(shape.dim)} is over the limit of {MAX_RANK}")
    return tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def stored_shape(shape: Message) -> tuple[int, ...]:
    """The shape of a tensor that is in the file, so every size must be there."""
    static = static_shape(shape)
    sizes = tuple(size for size in static or () if size is not None)
    if sizes != static or math.prod(size or 1 for size in sizes) >= 2**56:
        raise InputError(f"a stored tensor cannot have the shape {static}")
    return sizes


class Constant:
    """A tensor in a graph, whose size is checked at once and whose values are decoded on demand."""

    def __init__(self, tensor: Message) -> None:
        self._tensor = tensor
        self.dtype, self._field = _TYPES[type_name(tensor.dtype)]
        self.shape = stored_shape(tensor.tensor_shape)
        self.size = math.prod(self.shape)
        packed, listed = len(tensor.tensor_content), len(getattr(tensor, self._field))
        wanted = self.size * self.dtype.bitwidth // 8
        if packed not in (0, wanted) or (not packed and listed > max(self.size, 1)):
            held = f"{packed} bytes" if packed else f"{listed} values"
            raise InputError(f"a {self.dtype.name.lower()} tensor of shape {list(self.shape)} holds {held}")
        self.splat_bytes = wanted if not packed and listed < self.size else 0

    def array(self) -> Array:
        dtype = self.dtype.numpy()
        if content := self._tensor.tensor_content:
            return from_bytes(content, self.dtype, self.shape)
        listed = list(getattr(self._tensor, self._field))[: self.size]
        if self._field == "half_val":  # bit patterns
            values = np.array(listed, np.int64).astype(np.uint16).view(dtype)
        else:
            values = np.array(listed, np.int64 if self._field == "int_val" else dtype).astype(dtype)
        array = np.full(self.size, values[-1] if listed else 0, dtype)  # the last value repeats
        array[: len(values)] = values
        return array.reshape(self.shape)

    def lazy(self) -> ir.TensorProtocol:
        return ir.LazyTensor(lambda: ir.Tensor(self.array(), self.dtype), self.dtype, ir.Shape(self.shape))


def from_bytes(data: bytes, dtype: ir.DataType, shape: tuple[int, ...]) -> Array:
    if dtype == ir.DataType.BOOL:
        return np.frombuffer(data, np.uint8).astype(bool).reshape(shape)
    return np.frombuffer(data, dtype.numpy()).reshape(shape)
