"""Read the sorted key-value file (LevelDB's table format) that indexes a variables bundle."""

from collections.abc import Iterator

import google_crc32c

from matcher.load.tensorflow.limits import MAX_INDEX_BYTES
from matcher.load.wire import varint

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_TRAILER_BYTES = 5  # after each block: its compression and its checksum


def masked(crc: int) -> int:
    """Checksums are stored rotated and offset."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def checksum(data: bytes) -> int:
    return masked(google_crc32c.value(data))


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Raises ValueError with the cause if the table is not sound."""
    if len(data) < _FOOTER_BYTES or not data.endswith(_MAGIC):
        raise ValueError("it is cut short, or is not a checkpoint index")
    footer = data[-_FOOTER_BYTES:]
    meta_start, meta_size, position = _handle(footer, 0)
    index_start, index_size, _ = _handle(footer, position)
    # The footer has no checksum, but the blocks tile the file, which leaves it no freedom.
    meta_end, index_end = meta_start + meta_size + _TRAILER_BYTES, index_start + index_size + _TRAILER_BYTES
    if meta_end != index_start or index_end != len(data) - _FOOTER_BYTES:
        raise ValueError("its footer is corrupt")
    _block(data, meta_start, meta_size)
    table: dict[bytes, bytes] = {}
    expected_start = key_bytes = 0
    for _, handle in _entries(_block(data, index_start, index_size)):
        start, size, _ = _handle(handle, 0)
        if start != expected_start:
            raise ValueError("its blocks overlap or leave a gap")
        expected_start = start + size + _TRAILER_BYTES
        for key, value in _entries(_block(data, start, size)):
            if table and key <= next(reversed(table)):
                raise ValueError("its keys are out of order")
            if (key_bytes := key_bytes + len(key)) > MAX_INDEX_BYTES:
                raise ValueError(f"its keys are over the limit of {MAX_INDEX_BYTES:,} bytes")
            table[key] = value
    return table


def _handle(data: bytes, position: int) -> tuple[int, int, int]:
    start, position = varint(data, position)
    size, position = varint(data, position)
    return start, size, position


def _block(data: bytes, start: int, size: int) -> bytes:
    end = start + size
    if end + _TRAILER_BYTES > len(data):
        raise ValueError("a block lies outside it")
    if checksum(data[start : end + 1]) != int.from_bytes(data[end + 1 : end + _TRAILER_BYTES], "little"):
        raise ValueError(f"the block at byte {start} fails its checksum")
    if data[end]:
        raise ValueError("compressed blocks are not supported")
    return data[start:end]


def _entries(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each key shares a prefix with the one before. Offsets for seeking, and their count, come last."""
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    key, position = b"", 0
    while position < end:
        shared, position = varint(block, position)
        fresh, position = varint(block, position)
        size, position = varint(block, position)
        if shared > len(key) or position + fresh + size > end:
            break
        key = key[:shared] + block[position : position + fresh]
        position += fresh + size
        yield key, block[position - size : position]
    if position != end:
        raise ValueError("a block is malformed")
