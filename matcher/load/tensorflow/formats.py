"""Tell TensorFlow's formats from their content."""

import mmap
import re
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from matcher.load.text import keywords_of
from matcher.load.wire import Buffer, Field, fields

_HEAD_BYTES = 2**20
_ANY_LENGTH = 2**63
_OP_NAME = re.compile(rb"[A-Za-z_][\w>.-]*")

# The line on which a text file's message begins. A web page may come before it.
TEXT_START = re.compile(
    r"""^[^\S\n]*+(?:
        (?P<SavedModel>saved_model_schema_version\s*+:|meta_graphs\s*+:?\s*+[{<])
      | (?P<MetaGraph>(?:meta_info_def|graph_def)\s*+:?\s*+[{<])
      | (?P<Graph>(?:node|library|versions)\s*+:?\s*+\[?\s*+[{<]))""",
    re.MULTILINE | re.VERBOSE,
)
# ONNX's text format also has `node {`, but it says `op_type`.
_TEXT_OP = re.compile(r"""\bop(_type)?\s*+:\s*+["']""")


class Format(NamedTuple):
    file: Path
    kind: str  # the message: SavedModel, MetaGraph or Graph
    text: bool


def format_of(path: Path) -> Format | None:
    try:
        if not path.is_dir():
            return _sniff(path)
        for name in ("saved_model.pb", "saved_model.pbtxt"):
            if (file := path / name).is_file():
                return _sniff(file) or Format(file, "SavedModel", text=name.endswith("txt"))
    except OSError:
        pass
    return None


def _sniff(file: Path) -> Format | None:
    if not file.is_file() or not file.stat().st_size:
        return None
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if kind := _binary_kind(data):
            return Format(file, kind, text=False)
        if kind := _text_kind(data[:_HEAD_BYTES]):
            return Format(file, kind, text=True)
    return None


def _binary_kind(data: Buffer) -> str | None:
    whole = Field(0, 0, _ANY_LENGTH, None)
    first = next(fields(data, 0, _ANY_LENGTH), None)
    if first is not None and first.integer is not None:  # an ONNX model starts with a number too
        saved = first.number == 1 and first.integer == 1 and _is_meta_graph(data, _child(data, whole, 2))
        return "SavedModel" if saved else None
    if _is_graph(data, whole):
        return "Graph"
    return "MetaGraph" if _is_meta_graph(data, whole) else None


def _child(data: Buffer, parent: Field | None, *numbers: int) -> Field | None:
    """Follow field numbers down, looking only at the first few fields of each message."""
    for number in numbers:
        if parent is None:
            break
        leading = islice(fields(data, parent.start, parent.end), 6)
        parent = next((field for field in leading if field.number == number and field.integer is None), None)
    return parent


def _is_op_name(data: Buffer, field: Field | None) -> bool:
    if field is None or field.end - field.start > 1024:
        return False
    return _OP_NAME.fullmatch(data[field.start : field.end]) is not None


def _is_graph(data: Buffer, graph: Field | None) -> bool:
    node = _child(data, graph, 1)
    return _child(data, node, 1) is not None and _is_op_name(data, _child(data, node, 2))


def _is_meta_graph(data: Buffer, meta: Field | None) -> bool:
    first_listed_op = _child(data, meta, 1, 2, 1, 1)
    return _is_graph(data, _child(data, meta, 2)) or _is_op_name(data, first_listed_op)


def _text_kind(head: bytes) -> str | None:
    head = keywords_of(head)
    if head.startswith(b"\x08"):  # binary ONNX, whose documentation might quote a graph
        return None
    text = head.decode("utf-8", "replace").replace("\r", "\n")
    if (start := TEXT_START.search(text)) is None:
        return None
    if start.lastgroup == "Graph" and ((op := _TEXT_OP.search(text, start.start())) is None or op[1]):
        return None
    return start.lastgroup
