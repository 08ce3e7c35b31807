"""Just enough of protobuf's wire format to look into a file that may be cut short."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple, TypeAlias

Buffer: TypeAlias = bytes | mmap


class Field(NamedTuple):
    number: int
    start: int  # of the payload
    end: int  # as declared, so possibly past the end of the data
    integer: int | None  # None if the payload is a string or a message


def varint(data: Buffer, position: int) -> tuple[int, int]:
    """The number at `position`, and the position after it."""
    number = 0
    for count, byte in enumerate(data[position : position + 10]):
        number |= (byte & 0x7F) << (7 * count)
        if byte < 0x80:
            return number, position + count + 1
    raise ValueError("a number is cut short")


def fields(data: Buffer, start: int, end: int) -> Iterator[Field]:
    """Integers and length-prefixed fields, up to the first thing that is neither."""
    while start < min(end, len(data)):
        try:
            tag, start = varint(data, start)
            number, start = varint(data, start)
        except ValueError:
            return
        if tag & 7 == 0:
            yield Field(tag >> 3, start, start, number)
        elif tag & 7 == 2 and start + number <= end:
            yield Field(tag >> 3, start, start + number, None)
            start += number
        else:
            return


def encoded(number: int) -> bytes:
    """`number` as a varint."""
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def header(number: int, length: int) -> bytes:
    """What comes before the payload of a length-prefixed field."""
    return encoded(number << 3 | 2) + encoded(length)
