"""Decode text files however an editor saved them, and save them the same way."""

import codecs

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 with any line ends, as text with "\\n". Raises UnicodeError."""
    mark, encoding = _encoding(data)
    return data[len(mark) :].decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def encode_like(text: str, original: bytes) -> bytes:
    """`text` with the encoding, mark and first line end of `original`. Raises UnicodeError."""
    mark, encoding = _encoding(original)
    first_line = original.decode(encoding).partition("\n")[0]
    return mark + text.replace("\n", "\r\n" if first_line.endswith("\r") else "\n").encode(encoding)


def _encoding(data: bytes) -> tuple[bytes, str]:
    for mark, name in _MARKS.items():
        if data.startswith(mark):
            return mark, name
    # Unmarked UTF-16: mostly ASCII, so every other byte is zero.
    head = data[:256]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4:
        return b"", "utf-16-le" if odd > even else "utf-16-be"
    return b"", "utf-8"
