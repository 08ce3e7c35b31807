"""Which values are needed only at some of their tokens, found from the outputs backwards.

Values that must have the same tokens form a stream. A stream's readers say which tokens those are.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.dims import as_declared, exact_quotient
from matcher.graph.nesting import bodies_of
from matcher.graph.operands import NotConstantError, opset_of
from matcher.lower.slice_pushdown import picked
from matcher.ops import name_of, op_of
from matcher.padding.attention import Attention, attention_at
from matcher.padding.axes import FLAT, agree, dims_of, number_in, related_axes, token_axes

T = ir.DataType
# Any contents of these are harmless. A wrong index or divisor would be an error.
_SKIPPABLE = frozenset({T.FLOAT, T.FLOAT16, T.BOOL, T.INT8, T.UINT8})


class Pick(NamedTuple):
    last: bool


class Selection(NamedTuple):
    """A node that reads `value` where `mask` is not zero, or with `negated` where it is false."""

    node: ir.Node
    value: ir.Value
    mask: ir.Value
    mask_axis: int
    negated: bool = False

    @property
    def multiplies(self) -> bool:
        """The other tokens then count as soon as one is not finite."""
        return self.node.op_type != "Where"

    @property
    def gives_zeros(self) -> bool:
        """Whether the node's result has the same tokens, with zeros in those that it does not read."""
        if self.multiplies:
            return self.node.op_type == "Mul"
        return number_in(self.node.inputs[1 if self.negated else 2]) == 0


Reader = Pick | Selection | Attention  # an attention reads the keys that its mask does not hide


class _Need(NamedTuple):
    axis: int
    result: ir.Value | None = None  # whose tokens it needs
    reader: Reader | None = None  # or who else says which


@dataclass(eq=False)
class Stream:
    axes: dict[ir.Value, int] = field(default_factory=dict)  # each value's token axis
    readers: list[Reader] = field(default_factory=list)

    @property
    def attentions(self) -> list[Attention]:
        return [reader for reader in dict.fromkeys(self.readers) if isinstance(reader, Attention)]

    @property
    def selections(self) -> list[Selection]:
        return [reader for reader in self.readers if isinstance(reader, Selection)]

    def is_sound(self) -> bool:
        """Whether all its values have one batch and one sequence, and its keys are for its own queries."""
        sizes = {(dims_of(value)[0], dims_of(value)[axis]) for value, axis in self.axes.items() if axis}
        if not sizes or any(each.result not in self.axes for each in self.attentions):
            return False
        batch, tokens = next(
            (dims_of(value)[0], dims_of(value)[axis]) for value, axis in self.axes.items() if axis
        )
        return all(agree(dims_of(each.result)[0], batch) for each in self.attentions) and all(
            agree(length, tokens)
            and (agree(first, batch) or type(exact_quotient(as_declared(first), as_declared(batch))) is int)
            for first, length in sizes
        )


class Flow:
    """A model's main graph. `opaque` nodes will be replaced by ops of which nothing is known.

    Unless it is `exact`, a stream only tells which values have the same tokens, and proves nothing.
    """

    def __init__(self, model: ir.Model, opaque: Container[ir.Node] = (), exact: bool = True) -> None:
        self.graph, self.opset, self._opaque, self._exact = model.graph, opset_of(model), opaque, exact
        self.deep: set[ir.Value | None] = set()  # the values that come from a product
        self.attentions: dict[ir.Node, Attention] = {}  # by each of their nodes
        for node in self.graph:
            op = op_of(node)
            if op.multiplies or (not op.reads_shape and not self.deep.isdisjoint(node.inputs)):
                self.deep.update(node.outputs)
            found = (
                op.multiplies and not (exact and op.quantizes) and attention_at(node, self.deep, self.opset)
            )
            if found and not any(each in opaque for each in found.nodes):
                self.attentions.update(dict.fromkeys(found.nodes, found))

    def streams(self, wanted: Mapping[ir.Value, int | None]) -> list[Stream]:
        """`wanted` gives the results: all of one, or some tokens along an axis."""
        needs: dict[ir.Value, list[_Need | None]] = {
            value: [None if axis is None else _Need(axis)] for value, axis in wanted.items()
        }
        streams: dict[ir.Value, Stream] = {}
        for node in reversed(self.graph):
            if not (results := [value for value in node.outputs if value in needs]):
                continue
            for inner in (inner for body in bodies_of(node) for inner in body.all_nodes()):
                needs.update((value, [None]) for value in inner.inputs if value)
            if not self._exact and not (results := [value for value in results if any(needs[value])]):
                continue
            axes = {self._settled(value, needs[value], streams) for value in results}
            if op_of(node).reads_shape:
                continue
            axis = axes.pop() if len(axes) == 1 else None
            for value in results[1:] if axis is not None else ():
                _merge(streams[results[0]], streams[value], streams)
            own = dict(self._needs(node, results[0], axis)) if node not in self._opaque else {}
            for at, given in enumerate(node.inputs):
                if given is not None:
                    needs.setdefault(given, []).append(own.get(at))
        for value in self.graph.inputs:
            if any(needs.get(value, ())):
                self._settled(value, needs[value], streams)
        return list(dict.fromkeys(streams.values()))

    def _settled(
        self, value: ir.Value, needs: list[_Need | None], streams: dict[ir.Value, Stream]
    ) -> int | None:
        """Puts the value in a stream and gives its token axis, unless all of it is needed."""
        axes = {need and need.axis for need in needs if need or self._exact}
        if len(axes) > 1 or (axis := axes.pop()) is None or (self._exact and value.dtype not in _SKIPPABLE):
            return None
        if len(dims_of(value)) < 2 or (axis != FLAT and dims_of(value)[axis] == 1):
            return None
        streams[value] = Stream({value: axis})
        for need in filter(None, needs):
            if need.result is not None:
                _merge(streams[need.result], streams[value], streams)
            if need.reader is not None:
                streams[value].readers.append(need.reader)
        return axis

    def _needs(self, node: ir.Node, result: ir.Value, axis: int | None) -> Iterator[tuple[int, _Need]]:
        if axis is None:
            yield from self._read_by(node) if self._exact else ()
        elif attention := self.attentions.get(node):
            yield from _within(attention, node, axis)
        else:
            axes = (token_axes if self._exact else related_axes)(node, axis, self.opset)
            yield from ((at, _Need(own, result)) for at, own in axes.items())

    def _read_by(self, node: ir.Node) -> Iterator[tuple[int, _Need]]:
        """Of a node whose whole result is needed."""
        name = name_of(node)
        if op_of(node).picks and not node.domain:
            try:
                rows = picked(node, self.opset)
            except NotConstantError:
                return
            for at, row in rows.items():
                if axis := len(dims_of(node.inputs[at])) + row.axis:
                    yield at, _Need(axis, None, Pick(row.last))
        places = [at for at, value in enumerate(node.inputs) if value in self.deep]
        if name not in ("Mul", "Where", "MatMul") or len(places) != 1 or (name != "Mul" and not places[0]):
            return
        [at] = places
        value, mask = node.inputs[at], node.inputs[1 - at if name == "Mul" else 0]
        shape, sizes = dims_of(value), dims_of(mask)
        ranks = (3,) if name == "MatMul" else (2, 3, 4)
        if not value or not mask or len(shape) != len(sizes) or len(shape) not in ranks:
            return
        axis = 2 if len(shape) == 4 else 1
        mask_axis = 2 if name == "MatMul" else axis
        if len(dims_of(node.outputs[0])) == len(shape) and sizes[mask_axis] != 1 and mask.const_value is None:
            yield at, _Need(axis, None, Selection(node, value, mask, mask_axis, at == 2))


def _within(attention: Attention, node: ir.Node, axis: int) -> Iterator[tuple[int, _Need]]:
    """A query needs all of the mask, and the keys and values that it does not hide."""
    if axis != attention.queries.axis:
        return
    result, inner = node.outputs[0], {each.outputs[0] for each in attention.nodes}
    yield from ((at, _Need(axis, result)) for at, value in enumerate(node.inputs) if value in inner)
    if attention.queries.node is node:
        yield attention.queries.position, _Need(axis, result)
    for tokens in (attention.keys, attention.values):
        if tokens.node is node:
            is_shared = tokens == attention.queries  # the op makes all three of one operand
            yield tokens.position, _Need(tokens.axis, result if is_shared else None, attention)


def _merge(one: Stream, other: Stream, streams: dict[ir.Value, Stream]) -> None:
    if one is not other:
        small, large = sorted((one, other), key=lambda stream: len(stream.axes))
        large.axes |= small.axes
        large.readers += small.readers
        streams.update(dict.fromkeys(small.axes, large))
