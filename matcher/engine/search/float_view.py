"""A scratch copy of a quantized graph in which products, weights and activations are floats.

Rules are matched on it as on any graph, and its matches are then led back to the file's own nodes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.engine.search.match import MappedBindings, Match
from matcher.engine.search.operands import VIEW_OF_CONSTANT, is_fixed
from matcher.engine.search.terms import virtual_term
from matcher.graph.facts import Shape, identity_of, is_constant, set_shape, shape_of
from matcher.graph.fields import copy_fields

Rounding = tuple[ir.Value | None, ir.Value | None]  # a scale and a zero point


class FloatView:
    """Fill it with the nodes of a graph, in order. Its methods take the file's values and give the view's."""

    def __init__(self) -> None:
        self.graph = ir.Graph([], [], nodes=[])
        self._copies: dict[ir.Value, ir.Value] = {}
        self._originals: dict[ir.Value, ir.Value] = {}
        self._stands_for: dict[ir.Node, Sequence[ir.Node]] = {}
        self._quantized: dict[ir.Value, tuple[ir.Value, Rounding]] = {}
        self._conversions: set[ir.Node] = set()

    def value(self, value: ir.Value) -> ir.Value:
        """What no node of the view computes is an input."""
        if value not in self._copies:
            self._copies[value] = self._like(value)
        return self._copies[value]

    def _like(self, value: ir.Value) -> ir.Value:
        copy = ir.Value(
            name=value.name, type=value.type, const_value=value.const_value if is_constant(value) else None
        )
        copy_fields(value, copy)
        self._originals[copy] = value
        return copy

    def as_float(self, value: ir.Value, dtype: ir.DataType | None, shape: Shape | None = None) -> ir.Value:
        """The floats that stored numbers stand for. Those of a weight are not worked out."""
        if value in self._quantized:
            return self._quantized[value][0]
        copy = ir.Value(name=value.name, type=None if dtype is None else ir.TensorType(dtype))
        set_shape(copy, shape or shape_of(value))
        if self.is_weight(value):
            VIEW_OF_CONSTANT.set(copy, True)
        self._originals[copy] = value
        return copy

    def number(self, value: ir.Value, number: float) -> ir.Value:
        """A constant with one element, in the place of `value`."""
        assert value.dtype is not None
        copy = self._like(value)
        copy.const_value = ir.Tensor(np.full((1,) * len(shape_of(value) or ()), number, value.dtype.numpy()))
        return copy

    def is_weight(self, value: ir.Value | None) -> bool:
        return value is not None and is_fixed(self._copies.get(value, value))

    def floats_of(self, quantized: ir.Value, rounding: Rounding) -> ir.Value | None:
        """What was quantized to give this value, if that was done with the same scale and zero point."""
        floats, used = self._quantized.get(quantized, (None, ()))
        return floats if [*map(identity_of, used)] == [*map(identity_of, rounding)] else None

    def copy(self, node: ir.Node) -> None:
        inputs = [value and self.value(value) for value in node.inputs]
        outputs = [self.value(value) for value in node.outputs]
        self._add(
            ir.Node(node.domain, node.op_type, inputs, node.attributes.values(), outputs=outputs), [node]
        )

    def op(
        self,
        op_type: str,
        inputs: Sequence[ir.Value],
        result: ir.Value,
        nodes: Sequence[ir.Node],
        **settings: Any,
    ) -> None:
        """One op, from values of the view to one of them, in the place of `nodes`."""
        self._add(ir.node(op_type, inputs, settings, outputs=[result]), nodes)

    def _add(self, node: ir.Node, nodes: Sequence[ir.Node]) -> None:
        copy_fields(nodes[-1], node)
        self.graph.append(node)
        self._stands_for[node] = nodes

    def read_as(self, value: ir.Value, floats: ir.Value) -> None:
        """The value's node only converts, so its readers see `floats`."""
        self._copies[value] = floats
        self.pass_over(value)

    def quantize(self, value: ir.Value, floats: ir.Value, rounding: Rounding) -> None:
        self._quantized[value] = floats, rounding

    def pass_over(self, value: ir.Value) -> None:
        """The value's node joins a match only where it lies between two of its nodes."""
        self._conversions.update(filter(None, [value.producer()]))

    def original(self, match: Match) -> Match:
        """It is not exact, so nothing that it binds is used to replace the file's rounding."""
        core = self._joined(match.core)
        return replace(
            match,
            root=self._originals[match.root],
            other_roots=tuple(self._originals[root] for root in match.other_roots),
            core=core,
            slack=self._joined(match.core | match.slack) - core if match.slack else match.slack,
            bindings=MappedBindings(match.bindings, self._bound),
            respellings=(),
            exact=False,
        )

    def _bound(self, bound: Any) -> Any:
        if isinstance(bound, ir.Node):
            return self._stands_for[bound][-1]
        while isinstance(bound, ir.Value) and (term := virtual_term(bound)):
            bound = term.inputs[0]
        return self._originals[bound] if isinstance(bound, ir.Value) else bound

    def _joined(self, copies: Iterable[ir.Node]) -> frozenset[ir.Node]:
        """The file's nodes, with the conversions between them."""
        nodes = {node for copy in copies for node in self._stands_for[copy]}
        upstream, seen = list(nodes), set(nodes)
        for node in upstream:
            fresh = self._conversions.intersection(node.predecessors()) - seen
            upstream += fresh
            seen |= fresh
        pending = seen - nodes
        while between := {node for node in pending if not nodes.isdisjoint(node.predecessors())}:
            nodes |= between
            pending -= between
        return frozenset(nodes)
