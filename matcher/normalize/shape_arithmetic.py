"""Compute each run-time shape once, from the earliest values that determine it.

Exporters read shapes off the nearest tensor. Such a read would pin a value in the middle of a
group, or lead out of the group and back in.
"""

from collections.abc import Hashable, Sequence
from functools import reduce
from typing import Any

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.builder import Builder
from matcher.graph.dims import Dim
from matcher.graph.facts import known_elements, set_elements, set_shape, shape_of
from matcher.graph.origin import stand_in_for
from matcher.normalize.contents import BUILT_FOR
from matcher.normalize.inference import infer

_WHERE_SINCE = 9
_MAX_DEPTH = 32


def rebuild_shape_arithmetic(graph: ir.Graph, readers: Sequence[ir.Node], opset: int) -> None:
    """`readers` are the nodes, in order, that may read the result of shape arithmetic."""
    rebuilder = _Rebuilder(Builder(graph, opset))
    for node in readers if opset >= _WHERE_SINCE else ():
        if not _is_shape_arithmetic(node):
            rebuilder.serve(node)


def vector_of(builder: Builder, lengths: Sequence[Dim]) -> ir.Value:
    """An int64 vector that holds `lengths` at run time."""
    return _Rebuilder(builder).vector(lengths)


def _symbolic_contents(value: ir.Value | None) -> list[Dim] | None:
    if value is None or value.const_value is not None or (elements := known_elements(value)) is None:
        return None
    known = [item for item in elements if item is not None]
    return known if len(known) == len(elements) and value.dtype != ir.DataType.BOOL else None


def _is_shape_arithmetic(node: ir.Node) -> bool:
    return all(_symbolic_contents(output) is not None for output in node.outputs)


def _simplest_target(reshape: ir.Node, target: list[Dim]) -> list[Dim]:
    """The same Reshape target as constants, if each run-time length can be written as 0 or -1."""
    data = reshape.inputs[0]
    source, result = shape_of(data) if data else None, shape_of(reshape.outputs[0])
    literal_zero = reshape.attributes.get_int("allowzero", 0)
    if (
        source is None
        or result is None
        or not all(size == -1 or dims.never_negative(size) for size in target)
    ):
        return target
    simple: list[Dim] = [
        size if isinstance(size, int) else 0 if source[axis : axis + 1] == (size,) else target[axis]
        for axis, size in enumerate(result)
    ]
    unknown = [axis for axis, size in enumerate(result) if not isinstance(size, int)]
    if len(unknown) == 1 and 0 not in result and simple[unknown[0]] != 0:
        simple[unknown[0]] = -1  # -1 is ambiguous only beside a length that may be 0
    # onnxruntime would write the one computed length beside a 0 as -1, which fails on an empty input.
    if 0 in result or not all(isinstance(size, int) for size in simple):
        return target
    if literal_zero and 0 in simple and -1 in simple:  # only with allowzero does an empty input leave a rest
        return target
    reshape.attributes.pop("allowzero", None)
    return simple


class _Rebuilder:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._made: dict[Hashable, ir.Value] = {}
        self._vectors: dict[tuple[Dim, ...], ir.Value] = {}
        self._depths: dict[dims.Atom, int] = {}

    def serve(self, node: ir.Node) -> None:
        for position, value in enumerate(node.inputs):
            if value is None or (elements := _symbolic_contents(value)) is None:
                continue
            if any(not isinstance(size, int) and self._depth(size) > _MAX_DEPTH for size in elements):
                continue
            if node.op_type == "Reshape" and not node.domain and position == 1:
                elements = _simplest_target(node, elements)
            rebuilt = self.vector(elements)
            if shape_of(value) == ():
                rebuilt = self._op("Squeeze", [rebuilt], axes=(0,))
            if value.dtype is not None and value.dtype != ir.DataType.INT64:
                rebuilt = self._op("Cast", [rebuilt], value.dtype, to=int(value.dtype))
            set_shape(rebuilt, shape_of(value))
            set_elements(rebuilt, tuple(elements))
            stand_in_for(rebuilt, value)
            node.replace_input_with(position, rebuilt)
        if self._builder.nodes:
            self._builder.graph.insert_before(node, self._builder.nodes)
            self._builder.nodes = []

    def _depth(self, dim: Dim) -> int:
        """Atoms are met oldest first, so this finds most depths already known."""
        pending = dims.atoms_of(dim)
        while pending:
            inner = [atom for operand in pending[-1].operands for atom in dims.atoms_of(operand)]
            if unmeasured := [atom for atom in inner if atom not in self._depths]:
                pending += unmeasured
            else:
                self._depths[pending.pop()] = 1 + max((self._depths[atom] for atom in inner), default=0)
        return max((self._depths[atom] for atom in dims.atoms_of(dim)), default=0)

    def _op(
        self, op: str, inputs: Sequence[ir.Value], dtype: ir.DataType = ir.DataType.INT64, **settings: Any
    ) -> ir.Value:
        key = (op, tuple(inputs), tuple(settings.items()))
        if key not in self._made:
            self._made[key] = self._builder.op(op, inputs, settings)
            self._made[key].type = ir.TensorType(dtype)
            infer(self._builder.nodes[-1], self._builder.opset)
        return self._made[key]

    def vector(self, elements: Sequence[Dim]) -> ir.Value:
        if all(isinstance(element, int) for element in elements):
            return self._builder.constant(elements)
        sources = (atom.axis_of[0] for element in elements for atom in dims.atoms_of(element) if atom.axis_of)
        if whole := next((value for value in sources if shape_of(value) == tuple(elements)), None):
            return self._op("Shape", [whole])
        if (key := tuple(elements)) not in self._vectors:
            parts = [self._length(element) for element in elements]
            self._vectors[key] = parts[0] if len(parts) == 1 else self._op("Concat", parts, axis=0)
        return self._vectors[key]

    def _length(self, dim: Dim) -> ir.Value:
        """A vector of one element."""
        terms = []
        for monomial, factor in sorted(
            dims.terms_of(dim), key=lambda term: [atom.serial for atom in term[0]]
        ):
            factors = [self._atom(atom) for atom in monomial]
            factors += [self._builder.constant([factor])] if factor != 1 or not factors else []
            terms.append(reduce(lambda a, b: self._op("Mul", [a, b]), factors))
        return reduce(lambda a, b: self._op("Add", [a, b]), terms)

    def _atom(self, atom: dims.Atom) -> ir.Value:
        if atom.axis_of:
            value, axis = atom.axis_of
            return self._op("Gather", [self._op("Shape", [value]), self._builder.constant([axis])])
        result = self._applied(atom)
        BUILT_FOR.set(result, dims.of_atom(atom))
        set_elements(result, (dims.of_atom(atom),))
        return result

    def _applied(self, atom: dims.Atom) -> ir.Value:
        operands = [self._length(operand) for operand in atom.operands]
        if atom.function == "quotient":  # by 0 only in a branch of `if_zero` that is not taken
            return self._op("Div", [operands[0], self._length(dims.larger(atom.operands[1], 1))])
        if atom.function == "if_zero":
            is_zero = self._op("Equal", [operands[0], self._builder.constant([0])], ir.DataType.BOOL)
            return self._op("Where", [is_zero, *operands[1:]])
        return reduce(lambda a, b: self._function(atom.function, a, b), operands)

    def _function(self, function: str, left: ir.Value, right: ir.Value) -> ir.Value:
        """Where and Less, because Min and Max take integers only from opset 12."""
        one = self._builder.constant([1])
        if function == "broadcast":
            return self._op("Where", [self._op("Equal", [left, one], ir.DataType.BOOL), right, left])
        less = self._op("Less", [left, right], ir.DataType.BOOL)
        return self._op("Where", [less, left, right] if function == "min" else [less, right, left])
