"""Exchange weights inside a serialized model. protobuf would hold all of them in memory to do that."""

from collections.abc import Callable, Iterator, Sized
from typing import Generic, NamedTuple, TypeVar

from matcher.load.wire import Buffer, header, varint

_Piece = TypeVar("_Piece", bound=Sized)

# The fields that lead to weights, by number in onnx.proto. Other tensors are settings of ops, which
# onnxruntime does not take from external data.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "weight"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {6: "graph", 11: "graph"},
    "constant": {5: "value"},
    "value": {5: "weight"},
}
_OP_TYPE = 4
_MAX_DEPTH = 100  # protobuf's own
_FIXED_SIZES = {1: 8, 5: 4}  # by wire type


class Span(NamedTuple):
    """A length-prefixed field."""

    number: int
    head: int
    start: int  # of the payload
    end: int


def spans(data: Buffer, start: int, end: int, at_least: int = 0) -> Iterator[Span]:
    """A message's length-prefixed fields of some size. It stops at damage, which protobuf will report."""
    try:
        while (head := start) < end:
            # Nearly every tag and most lengths are one byte, and this runs for each node.
            tag, start = (data[start], start + 1) if data[start] < 0x80 else varint(data, start)
            if tag & 7 in _FIXED_SIZES:
                start += _FIXED_SIZES[tag & 7]
                continue
            length, start = (data[start], start + 1) if data[start] < 0x80 else varint(data, start)
            if tag & 7 == 2 and start + length <= end:
                if length >= at_least:
                    yield Span(tag >> 3, head, start, start + length)
                start += length
            elif tag & 7:
                return
    except (IndexError, ValueError):
        return


class Splicer(Generic[_Piece]):
    """`exchange` gives the pieces that replace a TensorProto. Only fields that are `wanted` are entered."""

    def __init__(
        self,
        model: Buffer,
        exchange: Callable[[Span], list[bytes | _Piece]],
        at_least: int = 0,
        wanted: Callable[[Span], bool] = lambda _: True,
    ) -> None:
        self._data = model
        self._exchange = exchange
        self._at_least = at_least
        self._wanted = wanted

    def pieces(self) -> list[bytes | _Piece]:
        """The new model, in order."""
        return self._message("model", Span(0, 0, 0, len(self._data)), 0)

    def _message(self, kind: str, whole: Span, depth: int) -> list[bytes | _Piece]:
        if kind == "weight":
            return self._exchange(whole)
        data, copied = self._data, whole.start
        if kind == "node" and self._is_constant(whole):
            kind = "constant"
        routes = _ROUTES[kind] if depth < _MAX_DEPTH else {}
        pieces: list[bytes | _Piece] = []
        for span in spans(data, whole.start, whole.end, self._at_least):
            if span.number in routes and self._wanted(span):
                inner = self._message(routes[span.number], span, depth + 1)
                pieces += (data[copied : span.head], header(span.number, sum(map(len, inner))), *inner)
                copied = span.end
        return [*pieces, data[copied : whole.end]]

    def _is_constant(self, node: Span) -> bool:
        fields = spans(self._data, node.start, node.end)
        return any(f.number == _OP_TYPE and self._data[f.start : f.end] == b"Constant" for f in fields)
