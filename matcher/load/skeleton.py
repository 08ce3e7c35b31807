"""A model without its embedded weights, which become external data at their offsets in its own file."""

import math
import mmap
import re
from collections.abc import Iterable
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from matcher.load.limits import MAX_RANK
from matcher.load.splice import Span, Splicer, spans
from matcher.load.wire import varint
from matcher.support.system import drop_pages

MIN_WEIGHT_BYTES = 2**13  # smaller tensors stay in the model, where shape inference can read them
OWN_FILE = "\0own file"  # a location that no file has

_Tensor = onnx.TensorProto
_BITS = {kind.value: kind.bitwidth for kind in ir.DataType if kind.name not in ("UNDEFINED", "STRING")}
# A packed list of these types has the same bytes as `raw_data`.
_LISTS: dict[int, int] = {
    _Tensor.FLOAT: _Tensor.FLOAT_DATA_FIELD_NUMBER,
    _Tensor.DOUBLE: _Tensor.DOUBLE_DATA_FIELD_NUMBER,
}
_LOCATION = re.compile(rb"\n\x08location\x12")  # an entry of `external_data`, up to the value's length


def read_skeleton(path: Path, location: str = OWN_FILE) -> bytes:
    """The weights are not read. A file that is no model comes back much as it is."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def exchange(weight: Span) -> list[bytes]:
            drop_pages(data)  # the kernel maps megabytes around each header that is read
            return [_reference(data, weight, location)]

        return b"".join(Splicer(data, exchange, MIN_WEIGHT_BYTES).pieces())


def locations_in(skeleton: bytes) -> set[str]:
    """The files that its tensors refer to."""
    locations = set()
    for found in _LOCATION.finditer(skeleton):
        length, start = varint(skeleton[found.end() : found.end() + 2] + b"\0", 0)
        locations.add(skeleton[found.end() + start : found.end() + start + length])
    return {location.decode(errors="surrogateescape") for location in locations}


def size_in_bytes(kind: int, dims: Iterable[int]) -> int | None:
    """As raw data, by its type and shape. None for strings and unknown types."""
    bits = _BITS.get(kind)
    return None if bits is None else (math.prod(dims) * bits + 7) // 8


def _reference(data: mmap.mmap, whole: Span, location: str) -> bytes:
    """Anything irregular is left as it is, for the checks to describe."""
    for content in spans(data, whole.start, whole.end, MIN_WEIGHT_BYTES):
        try:
            tensor = _Tensor.FromString(data[whole.start : content.head] + data[content.end : whole.end])
        except DecodeError:
            break
        length = content.end - content.start
        elsewhere = (
            tensor.data_location or tensor.HasField("raw_data") or tensor.float_data or tensor.double_data
        )
        is_data = content.number in (_Tensor.RAW_DATA_FIELD_NUMBER, _LISTS.get(tensor.data_type))
        if elsewhere or not is_data or length != size_in_bytes(tensor.data_type, tensor.dims[:MAX_RANK]):
            break
        tensor.data_location = _Tensor.EXTERNAL
        tensor.ClearField("external_data")
        for key, value in {"location": location, "offset": content.start, "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        return tensor.SerializeToString()
    return data[whole.start : whole.end]
