"""Parse protobuf's text format, and find what is whole in a file that is not."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf import text_format

from matcher.load.tensorflow import messages
from matcher.load.tensorflow.formats import TEXT_START
from matcher.load.tensorflow.limits import MAX_TEXT_NESTING
from matcher.load.tensorflow.messages import Message
from matcher.support.errors import InputError

_TOKEN = re.compile(
    r"""\#[^\n]*+
      | "[^"\\\n]*+(?:\\.[^"\\\n]*+)*+" | '[^'\\\n]*+(?:\\.[^'\\\n]*+)*+'
      | :\s*+[\w.+-]++ | \[[^\]\[{<"']*+\]
      | (?P<word>\w++) | (?P<open>[{<]) | (?P<close>[}>]) | (?P<quote>["'])""",
    re.VERBOSE,
)
_COMMENTS = re.compile(r"(?:\s++|#[^\n]*+)*+")
_GRAPH_PATH = {"Graph": [], "MetaGraph": ["graph_def"], "SavedModel": ["meta_graphs", "graph_def"]}
# The parser skips fields that we have not declared. Where we declare them all, another is a mistake.
_DECLARED_IN_FULL = {"node": "Node", "node_def": "Node", "tensor": "Tensor", "dim": "Dimension"}
_ALLOWED = {name: messages.field_names(kind) for name, kind in _DECLARED_IN_FULL.items()}


class _Fault(NamedTuple):
    offset: int
    cause: str


@dataclass
class _Outline:
    cuts: list[tuple[int, str]] = field(default_factory=list)  # where it could end, and what to close
    fault: _Fault | None = None


def parse_text(text: str, kind: str, partial: bool) -> tuple[Message, list[str]]:
    """The message, and notes on what `partial` dropped."""
    start = found.start() if (found := TEXT_START.search(text)) else 0
    page = text[:start] if not _COMMENTS.fullmatch(text, 0, start) else ""
    skipped = text.count("\n", 0, start)
    text = "\n" * skipped + text[start:]  # lines keep their numbers
    outline = _outline(text, kind)
    fault, message = outline.fault, None
    if fault is None:
        message, fault = _parse(text, kind)
    if not partial and (fault or page):
        cause = _describe(text, fault) if fault else f"line 1: the graph only starts on line {skipped + 1}"
        if fault and page:
            cause += f" (and the {skipped} lines before the graph are other text)"
        raise InputError(f"{cause}; --partial reads the complete nodes")
    notes = [f"dropped lines 1-{skipped}, which come before the graph"] if page else []
    if fault:
        message, note = _salvage(text, kind, outline, fault)
        notes.append(note)
    return message, notes


def _salvage(text: str, kind: str, outline: _Outline, fault: _Fault) -> tuple[Message, str]:
    for _ in range(2):  # the parser may find a fault before the one in the outline
        end, closers = max((cut for cut in outline.cuts if cut[0] <= fault.offset), default=(0, ""))
        if not end:
            break
        message, earlier = _parse(text[:end] + closers, kind)
        if earlier is None:
            first = _line(text, len(text) - len(text[end:].lstrip()))
            last = max(first, _line(text, len(text.rstrip())))
            return message, f"dropped lines {first}-{last} ({_describe(text, fault)})"
        fault = earlier
    raise InputError(f"{_describe(text, fault)}; no complete node comes before it")


def _parse(text: str, kind: str) -> tuple[Message, _Fault | None]:
    message = messages.new(kind)
    try:
        text_format.Parse(text, message, allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        line = error.GetLine() if isinstance(error, text_format.ParseError) else None
        before = text.split("\n", (line or 1) - 1)
        cause = re.sub(r"^\d+:\d+ : ('.*': )?|fusematch\.tensorflow\.", "", str(error))
        return None, _Fault(len(text) - len(before[-1]), cause[:160].rstrip("."))
    return message, None


def _outline(text: str, kind: str) -> _Outline:
    """Follow the braces, which protobuf's parser does by recursion and reports without a cause."""
    outline = _Outline()
    graph_path = _GRAPH_PATH[kind]
    top_level = messages.field_names(kind) if kind == "Graph" else None
    names: list[str] = []
    openers: list[int] = []
    word = ""
    for token in _TOKEN.finditer(text):
        cause = None
        if token.lastgroup == "word":
            word = token[0]
            allowed = _ALLOWED.get(names[-1]) if names else top_level
            if allowed is not None and word not in allowed:
                cause = f"{word[:40]!r} is not a field of a {names[-1] if names else 'graph'}"
        elif token.lastgroup == "open":
            names.append(word)
            openers.append(token.start())
            if len(names) > MAX_TEXT_NESTING:
                raise InputError(
                    f"line {_line(text, token.start())}: nested deeper than the limit of {MAX_TEXT_NESTING}"
                )
        elif token.lastgroup == "close" and names:
            word = names.pop()
            openers.pop()
            if names == graph_path[: len(names)]:
                closers = "".join("}" if text[at] == "{" else ">" for at in reversed(openers))
                outline.cuts.append((token.end(), closers))
        elif token.lastgroup == "close":
            cause = f"{token[0]!r} closes nothing"
        elif token.lastgroup == "quote":
            cause = "the graph is cut short: a string has no closing quote"
        if cause:
            outline.fault = _Fault(token.start(), cause)
            return outline
    if names:
        cause = f"the graph is cut short: the {names[0]} from line {_line(text, openers[0])} is not closed"
        outline.fault = _Fault(len(text.rstrip()), cause)
    return outline


def _line(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def _describe(text: str, fault: _Fault) -> str:
    return f"line {_line(text, fault.offset)}: {fault.cause}"
