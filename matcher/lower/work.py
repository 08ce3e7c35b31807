"""What each node costs, from the shapes of a run, or else from an estimate of them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import onnx_ir as ir

from matcher.graph.dims import Atom, Dim, as_atom, terms_of
from matcher.graph.facts import shape_of
from matcher.graph.origin import name_in_file
from matcher.graph.products import Kind
from matcher.ops import op_of, product_of

Measured = Mapping[str, Sequence[int]]  # shapes by the values' names in the file

_ASSUMED_LENGTH = 64  # of an axis that is set at run time, unless it is the batch
_PASS = 8  # multiply-adds that take as long as reading and writing one element


def share_of_work(model: ir.Model, nodes: Collection[ir.Node], measured: Measured | None = None) -> float:
    """The part of the model's work that `nodes` do, from 0 to 1."""
    if not nodes:
        return 0.0
    work = work_in(model, measured)
    return sum(cost for node, cost in work.items() if node in nodes) / (sum(work.values()) or 1)


def work_in(model: ir.Model, measured: Measured | None = None) -> dict[ir.Node, float]:
    """In multiply-adds. The body of an If or Loop counts once."""
    sizes, work = _Sizes(measured or {}), {}
    for value in model.graph.inputs:
        sizes.note(value)
    for node in model.graph.all_nodes():
        sizes.note_results(node)
        work[node] = _work_of(node, sizes)
    return work


def work_per_element(nodes: Iterable[ir.Node], values: Iterable[ir.Value]) -> float:
    """The multiply-adds of the nodes, for each element of the values."""
    sizes, work = _Sizes({}), 0.0
    for node in nodes:
        sizes.note_results(node)
        work += _work_of(node, sizes)
    return work / max(1, sum(math.prod(sizes.of(value)) for value in values))


def work_per_result(graph: ir.Graph, nodes: Collection[ir.Node]) -> float:
    """The multiply-adds of some of the graph's nodes, for each element that they give."""
    sizes = _Sizes({})
    for node in graph:
        sizes.note_results(node)
    results = sum(math.prod(sizes.of(node.outputs[0])) for node in nodes)
    return sum(_work_of(node, sizes) for node in nodes) / max(1, results)


def _work_of(node: ir.Node, sizes: "_Sizes") -> float:
    op, first = op_of(node), node.inputs[0] if node.inputs else None
    if first is None or not node.outputs or op.keeps_order:
        return 0
    results = math.prod(sizes.of(node.outputs[0]))
    if op.elementwise or op.moves or op.reads_shape or op.looks_up:
        return _PASS * results
    shape = sizes.of(first) or [_ASSUMED_LENGTH, 1]
    elements, width = math.prod(shape), shape[-1]
    if (product := product_of(node)) and product.kind is Kind.CONVOLUTION:
        return (elements if op.upsamples else results) * math.prod(sizes.of(product.right.value)[1:])
    if product and results > 1:
        return results * (width + _PASS)
    # Recurrent and attention ops, and products of unknown shape, take each row through their weights.
    constants = (sizes.of(value) for value in node.inputs[1:] if value and value.const_value is not None)
    weights = sum(math.prod(constant) for constant in constants if len(constant) > 1)
    return _PASS * max(elements, results) + elements / max(width, 1) * weights


class _Sizes:
    """Each unknown length gets a number where it first appears, and the others follow from those."""

    def __init__(self, measured: Measured) -> None:
        self._measured = measured
        self._atoms: dict[Atom, float] = {}
        self._shapes: dict[ir.Value, Sequence[float]] = {}

    def of(self, value: ir.Value) -> Sequence[float]:
        if value not in self._shapes:
            self.note(value)
        return self._shapes[value]

    def note_results(self, node: ir.Node) -> None:
        for value in node.outputs:
            self.note(value, node)

    def note(self, value: ir.Value, node: ir.Node | None = None) -> None:
        shape = shape_of(value)
        known = self._measured.get(name_in_file(value)) if self._measured else None
        if known is None and shape is not None and all(type(size) is int for size in shape):
            known = shape  # type: ignore[assignment]
        if known is None and shape and not any(self._is_new(size) for size in shape):
            self._shapes[value] = [self._number(size) for size in shape]
            return
        guess = self._guess(node) if known is None else known
        if shape is not None and len(shape) != len(guess):
            guess = [1 if axis == 0 and len(shape) > 2 else _ASSUMED_LENGTH for axis in range(len(shape))]
        for size, number in zip(shape or (), guess, strict=False):
            if atom := as_atom(size):
                self._atoms.setdefault(atom, number)
        self._shapes[value] = guess if shape is None or known is not None else [*map(self._number, shape)]

    def _is_new(self, size: Dim) -> bool:
        return (atom := as_atom(size)) is not None and atom not in self._atoms and not atom.operands

    def _number(self, size: Dim) -> float:
        terms = (factor * math.prod(map(self._atom, atoms)) for atoms, factor in terms_of(size))
        return size if isinstance(size, int) else max(sum(terms), 1)

    def _atom(self, atom: Atom) -> float:
        if atom not in self._atoms:
            numbers = [self._number(operand) for operand in atom.operands] or [_ASSUMED_LENGTH]
            self._atoms[atom] = (
                numbers[0] / max(numbers[1], 1) if atom.function == "quotient" else max(numbers)
            )
        return self._atoms[atom]

    def _guess(self, node: ir.Node | None) -> Sequence[float]:
        """An op's result is like its largest operand, except that a window's strides scale it."""
        operands = [self.of(value) for value in node.inputs if value] if node else []
        if not node or not operands or not op_of(node).windowed:
            return max(
                operands if node and op_of(node).elementwise else operands[:1], key=math.prod, default=()
            )
        op, shape = op_of(node), operands[0]
        channels = shape[1:2]
        if product := product_of(node):
            kernel = self.of(product.right.value)
            channels = (
                [size * node.attributes.get_int("group", 1) for size in kernel[1:2]]
                if op.upsamples
                else kernel[:1]
            )
        strides = node.attributes.get_ints("strides") or [1] * len(shape)
        lengths = (n * s if op.upsamples else n / max(s, 1) for n, s in zip(shape[2:], strides, strict=False))
        return [*shape[:1], *channels, *lengths]
