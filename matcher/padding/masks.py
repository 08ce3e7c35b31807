"""The ops that work out, in each run, which tokens count. They read the masks that the attentions really get,
so any mask is right, however the model computes it."""

import math
from collections.abc import Container, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder
from matcher.graph.dims import as_declared
from matcher.graph.facts import identity_of, set_shape, small_constant
from matcher.graph.nesting import bodies_of
from matcher.normalize.inference import infer
from matcher.ops import name_of, op_of
from matcher.padding.attention import Attention, Step
from matcher.padding.axes import FLOATS, dims_of
from matcher.padding.peaks import Peaks, ancestors_of
from matcher.padding.streams import Selection

PREFIX = "fusematch.padding/"  # of the names of the values that these ops make
FIRST_OPSET = 11  # with Range
VISIBLE = 500  # a query must have a key whose bias is no further below 0
_SMALL_BIAS = 500
_MAX_COPIED_DEPTH = 48
FLOAT, BOOL, INT64 = ir.DataType.FLOAT, ir.DataType.BOOL, ir.DataType.INT64


class NoMaskError(Exception):
    """The ops cannot be written without computing a part of the model twice."""


class Masking(NamedTuple):
    """The softmax reads what `steps` make of a score of 0, give or take `spread`."""

    attention: Attention
    steps: tuple[Step, ...]
    spread: float


def masking_of(attention: Attention, peak: Peaks, largest_product: float = 0) -> Masking:
    """A small bias, as of relative positions, counts as part of the score."""
    steps, spread = list[Step](), largest_product
    for step in attention.steps:
        if step.kind == "scale":
            spread *= step.number
            steps += [step] * bool(steps and step.number != 1)
        elif step.kind == "round":
            spread = peak(step.value)
        elif step.kind == "add":
            for term in _terms(step.value):
                if peak(term) <= _SMALL_BIAS:
                    spread += peak(term)
                else:
                    steps.append(Step("add", term))
        else:
            steps.append(step)
    return Masking(attention, tuple(steps), spread)


def deepest_fill(masking: Masking) -> float:
    """A guess, by the numbers that the mask is made of. Nothing is proved by it."""
    operands = [value for node in ancestors_of(step.value for step in masking.steps) for value in node.inputs]
    arrays = (small_constant(value, at_most=1) for value in operands if value and value.dtype in FLOATS)
    numbers = [float(array.item()) for array in arrays if array is not None and array.size]
    return max(map(abs, [0, *numbers, *(step.number for step in masking.steps)]))


def groups_before(values: Sequence[ir.Value], groups: Mapping[ir.Node, Sequence[ir.Node]]) -> set[ir.Node]:
    """The nodes that run before `values` are known. `groups` gives each member's group, which runs as one."""
    found, pending = set[ir.Node](), [value.producer() for value in values]
    while pending:
        if (node := pending.pop()) is not None and node not in found:
            found.add(node)
            readers = [node, *(inner for body in bodies_of(node) for inner in body.all_nodes())]
            pending += (value.producer() for reader in readers for value in reader.inputs if value)
            pending += groups.get(node, ())
    return found


def _terms(value: ir.Value | None) -> Iterator[ir.Value | None]:
    node = value and value.producer()
    if node and name_of(node) == "Add":
        for each in node.inputs:
            yield from _terms(each)
    else:
        yield value


class Bias(NamedTuple):
    """[batch, heads, queries, keys], where any may be 1, and the attentions that share it."""

    value: ir.Value
    maskings: list[Masking]


class MaskWriter:
    """`hidden` values lie inside groups, so what makes them is copied.

    With `trusts_lengths`, two slices of a mask are one if the file declares them equally long.
    """

    def __init__(
        self, graph: ir.Graph, opset: int, hidden: Container[ir.Value], trusts_lengths: bool = False
    ) -> None:
        self._builder, self._hidden, self._trusts_lengths = Builder(graph, opset), hidden, trusts_lengths
        self._made: dict[Hashable, ir.Value] = {}
        self._copies: dict[ir.Value, ir.Value] = {}
        self._keys: dict[ir.Value, int] = {}
        self._serials: dict[Hashable, int] = {}

    def finish(self) -> None:
        """Adds the ops to the graph, which then needs sorting."""
        for node in self._builder.nodes:
            for at, value in enumerate(node.outputs):
                value.name = value.name or f"{PREFIX}{node.op_type}_{len(self._builder.graph)}_{at}"
            self._builder.graph.append(node)
        self._builder.nodes.clear()

    def op(self, op_type: str, *operands: ir.Value | float, **settings: Any) -> ir.Value:
        inputs = [self._outside(x) if isinstance(x, ir.Value) else self.number(x) for x in operands]
        if (key := (op_type, *inputs, repr(settings))) not in self._made:
            self._made[key] = self._builder.op(op_type, inputs, settings)
            infer(self._builder.nodes[-1], self._builder.opset)
        return self._made[key]

    def number(self, number: Any, dtype: Any = np.float32) -> ir.Value:
        with np.errstate(over="ignore"):
            return self._builder.constant(number, dtype)

    def cast(self, value: ir.Value, dtype: ir.DataType = FLOAT) -> ir.Value:
        return value if value.dtype == dtype else self.op("Cast", value, to=dtype)

    def either(self, flags: Iterable[ir.Value]) -> ir.Value:
        return reduce(lambda a, b: self.op("Or", a, b), dict.fromkeys(flags))

    def _outside(self, value: ir.Value, depth: int = 0) -> ir.Value:
        if value not in self._hidden or (node := value.producer()) is None:
            return value
        if value not in self._copies:
            if depth > _MAX_COPIED_DEPTH or op_of(node).multiplies or op_of(node).random:
                raise NoMaskError
            inputs = [each and self._outside(each, depth + 1) for each in node.inputs]
            attributes = node.attributes.values()
            copy = ir.Node(node.domain, node.op_type, inputs, attributes, num_outputs=len(node.outputs))
            self._builder.nodes.append(copy)
            infer(copy, self._builder.opset)
            self._copies.update(zip(node.outputs, copy.outputs, strict=True))
        return self._copies[value]

    def _key(self, value: ir.Value | None, depth: int = 0) -> Hashable:
        """Equal for values that the same ops make of the same values, as each layer's own mask often is."""
        node = value and value.producer()
        if (
            not value
            or not node
            or depth > _MAX_COPIED_DEPTH
            or not (op_of(node).elementwise or op_of(node).moves)
        ):
            return identity_of(value)
        if value not in self._keys:
            operands = tuple(self._key(each, depth + 1) for each in node.inputs)
            if self._trusts_lengths and name_of(node) == "Slice" and len(operands) > 2:
                operands = (*operands[:2], tuple(map(as_declared, dims_of(value))), *operands[3:])
            settings = tuple((name, repr(given.value)) for name, given in node.attributes.items())
            key = (name_of(node), value.index(), len(node.outputs), settings, operands)
            self._keys[value] = self._serials.setdefault(key, len(self._serials))
        return self._keys[value]

    def biases(self, maskings: Sequence[Masking]) -> list[Bias]:
        groups: dict[Hashable, list[Masking]] = {}
        for masking in maskings:
            steps = tuple((step.kind, self._key(step.value), step.number) for step in masking.steps)
            groups.setdefault((steps, masking.attention.causal), []).append(masking)
        places = {node: place for place, node in enumerate(self._builder.graph)}
        firsts = [min(alike, key=lambda each: places[each.attention.nodes[0]]) for alike in groups.values()]
        return [Bias(self._bias(first), alike) for first, alike in zip(firsts, groups.values(), strict=True)]

    def _bias(self, masking: Masking) -> ir.Value:
        total: ir.Value | None = None
        for kind, value, number in masking.steps:
            before = total or self.number(0)
            if value is None:
                total = self.op("Mul" if kind == "scale" else "Max", before, number)
            elif kind == "hide":
                total = self.op("Where", value, number, before)
            elif kind == "keep":
                total = self.op("Where", value, before, number)
            else:
                if kind == "index":
                    value = self.op("Where", self._shown(value, masking.attention), 0, number)
                total = self.op("Add", total, self.cast(value)) if total else self.cast(value)
        if total is None or len(dims_of(total)) != 4:
            return self.op("Add", total or 0, self.number([[[[0]]]]))
        return total

    def _shown(self, mask: ir.Value, attention: Attention) -> ir.Value:
        """onnxruntime's masks are positive at visible keys, or hold each sequence's end and perhaps start."""
        mask, rank = self.cast(mask, INT64), len(dims_of(mask))
        zero, one = self.number(0, np.int64), self.number(1, np.int64)
        if rank > 1:
            return self.op("Unsqueeze", self.op("Greater", mask, zero), axes=[1, 2][: 4 - rank])
        shape = self.op("Shape", attention.keys.value)
        keys = self.op("Range", zero, self.op("Gather", shape, one), one)
        rows = self.op(
            "Unsqueeze", self.op("Range", zero, self.op("Gather", shape, zero), one), axes=[1, 2, 3]
        )
        numbers = self.op("Concat", mask, self.op("Mul", mask, zero), axis=0)
        ends = self.op("Gather", numbers, rows)
        starts = self.op("Gather", numbers, self.op("Add", rows, self.op("Gather", shape, zero)))
        return self.op("And", self.op("Less", keys, ends), self.op("Not", self.op("Less", keys, starts)))

    def highest(self, bias: Bias) -> ir.Value:
        """[batch, keys]: for any head and query."""
        return self.op("ReduceMax", bias.value, axes=[1, 2], keepdims=0)

    def best(self, bias: Bias) -> ir.Value:
        """[batch, queries]: in every head, the query has a key with at least this bias."""
        if bias.maskings[0].attention.causal:  # its own
            return self.op("ReduceMin", bias.value, axes=[1, 2], keepdims=0)
        rows = self.op("ReduceMax", bias.value, axes=[3], keepdims=0)
        return self.op("ReduceMin", rows, axes=[1], keepdims=0)

    def selected(self, selection: Selection) -> ir.Value:
        """[batch, tokens]"""
        mask, rank = selection.mask, len(dims_of(selection.mask))
        while not selection.negated and (node := mask.producer()) and name_of(node) in ("Cast", "Expand"):
            if (source := node.inputs[0]) is None or len(dims_of(source)) != rank:
                break
            mask = source
        flags = self.op("Not", mask) if selection.negated else self.cast(mask, BOOL)
        others = [axis for axis in range(1, rank) if axis != selection.mask_axis]
        if not others:
            return flags
        if all(dims_of(mask)[axis] == 1 for axis in others):
            return self.op("Squeeze", flags, axes=others)
        return self.cast(self.op("ReduceMax", self.cast(flags), axes=others, keepdims=0), BOOL)

    def with_end(self, flags: ir.Value, last: bool) -> ir.Value:
        """With the first or the last token too."""
        start, end = (0, -1) if last else (1, 2**62)
        rest = self.op("Slice", self.cast(flags), starts=[start], ends=[end], axes=[1])
        pads = self.number([0, int(not last), 0, int(last)], np.int64)
        return self.cast(self.op("Pad", rest, pads, 1), BOOL)

    def zeroed(self, value: ir.Value, real: ir.Value, axis: int, like: ir.Value | None = None) -> ir.Value:
        """With zeros in the tokens that are not `real`. `like` may give the rank and the type."""
        like = like or value
        assert like.dtype is not None
        if others := [each for each in range(1, len(dims_of(like))) if each != axis]:
            real = self.op("Unsqueeze", real, axes=others)
        result = self._builder.op("Where", [real, value, self.number(0, like.dtype.numpy())])
        result.type = like.type
        set_shape(result, dims_of(like))
        return result

    def is_unusual(self, value: ir.Value, limit: float = math.inf) -> ir.Value:
        """Whether any element is NaN or at least `limit`. A maximum may miss a NaN; a sum does not."""
        value = self.cast(value)
        usual = self.op("Less", self.op("ReduceSum", value, keepdims=0), math.inf)
        if limit < math.inf:
            usual = self.op("And", usual, self.op("Less", self.op("ReduceMax", value, keepdims=0), limit))
        return self.op("Not", usual)

    def or_whole(
        self,
        needed: ir.Value,
        biases: Sequence[Bias],
        troubled: Sequence[ir.Value] = (),
        least: float = -VISIBLE,
    ) -> ir.Value:
        """All of a sequence, if it has no needed token, one that sees no key clearly, or a troubled one."""
        blind = [self.op("Less", self.best(bias), least) for bias in biases]
        flags = [self.op("And", needed, self.either(blind))] if blind else []
        marks = self.cast(needed)
        if flags := [*flags, *troubled]:
            marks = self.op("Where", self.either(flags), 2, marks)
        # Each sequence's highest mark is 0, 1 or 2, and only 1 leaves anything out.
        is_ragged = self.op("Equal", self.op("ReduceMax", marks, axes=[1], keepdims=1), 1)
        return self.op("Or", needed, self.op("Not", is_ragged))
