"""Decode text files however an editor saved them, and save them the same way."""

import codecs
from json import detect_encoding  # of UTF-8, UTF-16 or UTF-32 that starts with a mark or in ASCII

_STRAY_BYTES = "fusematch.stray_bytes"


def _as_letters(error: UnicodeError) -> tuple[str, int]:
    """Stored files have names in Windows' "ANSI". With "replace", two such names could become one."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_STRAY_BYTES, _as_letters)


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 with any line ends, as text with "\\n"."""
    return with_plain_line_ends(data.decode(detect_encoding(data), _STRAY_BYTES))


def with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encode_like(text: str, original: bytes) -> bytes:
    """`text` with the encoding, mark and first line end of `original`. Raises UnicodeError."""
    # An encoding that writes a mark also picks its own byte order, so the two are kept apart.
    marked = len("".encode(detect_encoding(original)))
    mark, body = original[:marked], original[marked:]
    encoding = detect_encoding(body)
    first_line = body.decode(encoding).partition("\n")[0]
    return mark + text.replace("\n", "\r\n" if first_line.endswith("\r") else "\n").encode(encoding)
