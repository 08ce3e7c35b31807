"""Decode text files however an editor saved them, and save them the same way."""

from json import detect_encoding  # of UTF-8, UTF-16 or UTF-32 that starts with a mark or in ASCII


def decode(data: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32 with any line ends, as text with "\\n". Raises UnicodeError."""
    return with_plain_line_ends(data.decode(detect_encoding(data)))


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
