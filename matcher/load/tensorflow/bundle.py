"""Read variables from a bundle: PREFIX.index and PREFIX.data-00000-of-00001."""

import math
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError

from matcher.load.tensorflow import messages
from matcher.load.tensorflow.limits import EAGER_CHECK_BYTES, MAX_INDEX_BYTES
from matcher.load.tensorflow.messages import Message
from matcher.load.tensorflow.table import checksum, read_table
from matcher.load.tensorflow.tensors import from_bytes, numeric_type, stored_shape, type_name
from matcher.load.wire import varint
from matcher.support.errors import InputError

_VERSION = 1


class BundleError(InputError):
    """The message already names the file, since a tensor may be read long after loading."""


def index_of(prefix: Path) -> Path:
    return prefix.with_name(f"{prefix.name}.index")


class Bundle:
    """No tensor leaves it without its checksum having been verified."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix.absolute()  # the working directory may change before a tensor is read
        self.index = index_of(prefix)
        try:
            self._shards, self._entries = _read_index(self.index)
        except OSError as error:
            raise BundleError(f"{self.index}: cannot read the variables: {error.strerror}") from None
        except (ValueError, DecodeError) as error:
            raise BundleError(f"{self.index}: unusable variables bundle: {error}") from None
        self._check_extents()
        if sum(entry.size for entry in self._entries.values()) <= EAGER_CHECK_BYTES:
            for key, entry in self._entries.items():
                if not entry.slices and type_name(entry.dtype) != "VARIANT":  # which has its own layout
                    self._read(key)

    def tensor(self, key: bytes) -> ir.TensorProtocol:
        if (entry := self._entries.get(key)) is None:
            raise self._fault(self.index, key, "is not in the bundle")
        if entry.slices:
            raise self._fault(self.index, key, "is stored in slices, which is not supported")
        if (dtype := numeric_type(entry.dtype)) is None:
            raise self._fault(self.index, key, f"has the unsupported type {type_name(entry.dtype)}")
        try:
            shape = stored_shape(entry.shape)
        except InputError as error:
            raise self._fault(self.index, key, f"is corrupt: {error}") from None
        if entry.size != math.prod(shape) * dtype.bitwidth // 8:
            raise self._fault(self.index, key, f"has {entry.size} bytes for the shape {list(shape)}")
        return ir.LazyTensor(
            lambda: ir.Tensor(from_bytes(self._read(key), dtype, shape), dtype), dtype, ir.Shape(shape)
        )

    def _shard(self, number: int) -> Path:
        return self._prefix.with_name(f"{self._prefix.name}.data-{number:05}-of-{self._shards:05}")

    def _check_extents(self) -> None:
        sizes: dict[int, int] = {}
        for key, entry in self._entries.items():
            if not 0 <= entry.shard_id < self._shards or entry.offset < 0 or entry.size < 0:
                raise self._fault(self.index, key, "has an impossible place")
            file = self._shard(entry.shard_id)
            if entry.shard_id not in sizes:
                if not file.is_file():
                    raise BundleError(f"{file}: this part of the variables bundle is missing")
                sizes[entry.shard_id] = file.stat().st_size
            if entry.offset + entry.size > sizes[entry.shard_id]:
                raise self._fault(file, key, "lies past the end: the file is cut short, or a Git LFS pointer")

    def _read(self, key: bytes) -> bytes:
        entry = self._entries[key]
        file = self._shard(entry.shard_id)
        try:
            with file.open("rb") as stream:
                stream.seek(entry.offset)
                data = stream.read(entry.size)
            summed = _as_summed(data, entry) if type_name(entry.dtype) == "STRING" else data
        except OSError as error:
            raise self._fault(file, key, f"cannot be read: {error.strerror}") from None
        except (ValueError, OverflowError) as error:
            raise self._fault(file, key, f"is corrupt: {error}") from None
        if len(data) != entry.size or checksum(summed) != entry.crc32c:
            raise self._fault(file, key, "is corrupt: it fails its checksum")
        return data

    @staticmethod
    def _fault(file: Path, key: bytes, cause: str) -> BundleError:
        return BundleError(f"{file}: variable {key[:200].decode(errors='replace')!r} {cause}")


def _read_index(index: Path) -> tuple[int, dict[bytes, Message]]:
    if not index.is_file():
        raise ValueError("the index is missing")
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_INDEX_BYTES:,} bytes")
    table = read_table(index.read_bytes())
    if b"" not in table:
        raise ValueError("it has no header")
    header = messages.new("BundleHeader").FromString(table.pop(b""))
    if header.endianness:
        raise ValueError("big-endian data is not supported")
    if header.version.min_consumer > _VERSION:
        raise ValueError(f"format version {header.version.min_consumer} is not supported")
    parse = messages.new("BundleEntry").FromString
    return header.num_shards, {key: parse(value) for key, value in table.items()}


def _as_summed(data: bytes, entry: Message) -> bytes:
    """Strings start with their lengths as varints, which enter the checksum as 32-bit numbers."""
    lengths, position = bytearray(), 0
    for _ in range(math.prod(stored_shape(entry.shape))):
        length, position = varint(data, position)
        lengths += length.to_bytes(4, "little")
    return bytes(lengths) + data[position:]
