"""All that a search can tell of a value without opening its node or reading a weight."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import onnx_ir as ir

from matcher.engine.search.automaton import FILLED, NO_CONE, Automaton, Cone, Outline, Summary
from matcher.engine.search.guards import words_of
from matcher.engine.search.operands import Known, Operand, uniform_of
from matcher.engine.search.terms import PRODUCT_OPS, SUM_OPS, Terms, flows_in
from matcher.graph.facts import TRACKED_TYPES, shape_of, small_constant
from matcher.graph.spelling import implied_by
from matcher.ops import op_of
from patterns.builtins import GUARD_WORDS

_EVERY_WORD = frozenset([*GUARD_WORDS, FILLED])
_PLAIN_ATTRIBUTES = {
    ir.AttributeType[kind + many] for kind in ("INT", "FLOAT", "STRING") for many in ("", "S")
}


@dataclass(eq=False, slots=True)
class Profile:
    """Values with the same op, attributes, type, rank, small contents and summary share one."""

    summary: Summary
    bits: int  # of the summary
    words: frozenset[str] = frozenset()  # of the guards that hold
    number: float | None = None  # that it is throughout, if that is known without reading a weight
    opaque: bool = False  # it has contents that the profile leaves out


class Profiles(dict[Operand | None, Profile]):
    """Filled on demand. In a walk through the graph in order, each value takes one step."""

    def __init__(self, terms: Terms, automaton: Automaton) -> None:
        self._terms, self._automaton = terms, automaton
        self._steps: dict[Hashable, Profile] = {}
        self._shared: dict[Hashable, Profile] = {}
        # For the result of a node, the node's inputs, and then its first result if that is another.
        self.neighbours: dict[ir.Value, tuple[ir.Value | None, ...]] = {}
        known = automaton.step(Outline(_EVERY_WORD))
        self._known = Profile(known, known.bits)
        self[None] = Profile(Summary(0, NO_CONE, NO_CONE), 0)

    def __missing__(self, operand: Operand) -> Profile:
        if isinstance(operand, Known):
            return self._known
        pending = [operand]  # a graph is too deep for recursion
        while pending:
            value = pending[-1]
            if (node := self._terms.producer(value)) is None:
                self[pending.pop()] = self._of_leaf(value)
                continue
            index = value.index()
            neighbours = (*node.inputs, node.outputs[0]) if index else tuple(node.inputs)
            if None in (profiles := [*map(self.get, neighbours)]):
                pending += {given: None for given in neighbours if given and given not in self}
                continue
            label = (_node_label(node), index, _value_label(value))
            if (profile := self._steps.get(key := (label, *profiles))) is None:
                profile = self._steps[key] = self._new(value, label, node)
            self[pending.pop()], self.neighbours[value] = profile, neighbours
        return self[operand]

    def _of_leaf(self, value: ir.Value) -> Profile:
        label = _value_label(value)
        if value.const_value is None:  # a virtual value, or one from outside, has more to it than its label
            return self._new(value, label, None)
        return self._steps.get(label) or self._steps.setdefault(label, self._new(value, label, None))

    def _new(self, value: ir.Value, label: Hashable, node: ir.Node | None) -> Profile:
        if value.const_value is None:
            opaque = value.dtype in TRACKED_TYPES and len(shape_of(value) or ()) == 1  # it may be a shape
            number = uniform_of(value)
        else:
            opaque = _listed_contents(value) is None
            number = None if opaque else uniform_of(value)
        outline = self._outline(value, node, filled=number is not None)
        summary = self._automaton.step(outline)
        return self._shared.setdefault(
            (label, summary, outline.words, number),
            Profile(summary, summary.bits, outline.words, number, opaque),
        )

    def _outline(self, value: ir.Value, node: ir.Node | None, filled: bool) -> Outline:
        words, shape, terms = words_of(value), shape_of(value), self._terms.of(value)
        words, rank = words | {FILLED} if filled else words, None if shape is None else len(shape)
        if not node and not terms:
            return Outline(words, rank)
        ops = {term.op for term in terms}
        assert ops <= self._terms.ops, "rules that need this op may not have been compiled"
        return Outline(
            words,
            rank,
            tuple([(term.op, tuple([self[given].bits for given in term.inputs])) for term in terms]),
            self._cone(value, is_sum=True) if ops & SUM_OPS else NO_CONE,
            self._cone(value, is_sum=False) if ops & PRODUCT_OPS else NO_CONE,
            node.op_type if node else "",
            self._bits_of(flows_in(node, views_only=False) if node else ()),
            self._bits_of(flows_in(node, views_only=True) if node else ()),
            self[node.outputs[0]].bits if node and value.index() else 0,
        )

    def _bits_of(self, values: Iterable[ir.Value]) -> int:
        bits = 0
        for value in values:
            bits |= self[value].bits
        return bits

    def _cone(self, value: ir.Value, is_sum: bool) -> Cone:
        plain = inverted = most = 0
        for _, items in self._terms.openings(value, is_sum):
            inner = self.cone_of(items, is_sum)
            plain, inverted, most = plain | inner.plain, inverted | inner.inverted, max(most, inner.leaves)
        return Cone(plain, inverted, most)

    def cone_of(self, items: tuple[tuple[Operand, int], ...], is_sum: bool) -> Cone:
        """Of the sum or product of these signed items."""
        plain = inverted = leaves = 0
        for operand, sign in items:
            summary = self[operand].summary
            same, other, count = summary.sum if is_sum else summary.product
            plain |= same if sign > 0 else other
            inverted |= other if sign > 0 else same
            leaves += count
        return Cone(plain, inverted, leaves)


def _node_label(node: ir.Node) -> Hashable:
    op, inputs, outputs, attributes = op_of(node), node.inputs, node.outputs, node.attributes.data
    settings = tuple(map(_attribute_label, attributes.values())) if attributes else ()
    sizes = None
    # The terms and the default settings of other ops may depend on sizes.
    if not (op.elementwise or op.reduces or op.ignores_sizes):
        sizes = tuple([value and shape_of(value) for value in (*inputs, *outputs)])
    return node.domain, node.op_type, len(inputs), len(outputs), settings, sizes, implied_by(node)


def _attribute_label(attribute: ir.Attr) -> Hashable:
    kind, value = attribute.type, attribute.value
    if kind == ir.AttributeType.TENSOR and value.size == 1:
        return attribute.name, value.dtype, repr(value.numpy().tolist())
    return (attribute.name, kind, repr(value)) if kind in _PLAIN_ATTRIBUTES else id(attribute)


def _value_label(value: ir.Value) -> Hashable:
    """Sizes other than 0 and 1 are left out, so that layers of different widths are alike."""
    shape = shape_of(value)
    axes = shape and tuple([size if type(size) is int and size < 2 else 2 for size in shape])
    if value.const_value is None:
        return value.dtype, axes
    return value.dtype, axes, value.is_graph_input(), _listed_contents(value)


def _listed_contents(constant: ir.Value) -> bytes | None:
    """Single numbers, and lists of integers, which settings are made of."""
    is_list = constant.dtype in TRACKED_TYPES and len(shape_of(constant) or ()) == 1
    array = small_constant(constant) if is_list else small_constant(constant, at_most=1)
    return None if array is None else array.tobytes()
