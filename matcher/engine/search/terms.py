"""The ways to read a value as an op applied to operands.

A value has the term of its own node, and may have others that mean the same: a Gemm is also a
MatMul and an Add. Those pass through virtual values, which belong to no graph.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import combinations

import onnx_ir as ir

from matcher.engine.search.operands import FLOAT_TYPES, VIEW_OF_CONSTANT, Known, Operand, is_fixed, scalar_of
from matcher.engine.search.settings import over_all_axes, settings_of
from matcher.graph.facts import Shape, is_constant, set_shape, shape_of
from matcher.graph.fields import Field
from matcher.graph.operands import input_names
from matcher.graph.spelling import implied_by
from matcher.ops import CLASSES, name_of, op_of
from patterns import ops

_MAX_RANK = 8  # of a Reshape that is read as an Unsqueeze; the readings grow exponentially
MAX_POWER = 8  # that is read as a product
MINUS_ONE = Known(-1)  # the factor that a Neg is
SUM_OPS = frozenset(["Add", "Sub", "Sum", "Neg"])
PRODUCT_OPS = frozenset(["Mul", "Div", "Reciprocal", "Neg", "Pow"])

Item = tuple[Operand, int]  # with its sign: a minus in a sum, a reciprocal in a product
Opening = tuple[ir.Node, tuple[Item, ...]]


@dataclass(eq=False)
class Term:
    op: str  # with its domain, if it has one
    inputs: Sequence[Operand | None]
    node: ir.Node
    opset: int = 0  # 0 for a derived term, whose settings are `given`
    given: dict[str, Operand] = field(default_factory=dict)
    changed: set[str] | None = None  # those of `given` that a rule must mention; all, if None
    exact: bool = True  # false if the axes are laid out otherwise than the op says

    @cached_property
    def settings(self) -> tuple[dict[str, Operand], set[str]]:
        if self.opset:
            return settings_of(self.node, self.opset)
        return self.given, self.given.keys() - {"keepdims"} if self.changed is None else self.changed


TERM = Field[Term | None]("term", None)  # of a value that no node gives


def virtual_term(operand: Operand) -> Term | None:
    return None if isinstance(operand, Known) else TERM.of(operand)


def is_interior(operand: Operand) -> bool:
    """A step inside one node, where no match can begin."""
    term = virtual_term(operand)
    return term is not None and term.op != "Transpose"


class Terms:
    """Reads one graph, or only the nodes `within` it. What other nodes compute is an input here."""

    def __init__(
        self, graph: ir.Graph, opset: int, as_written: bool = False, within: Collection[ir.Node] | None = None
    ) -> None:
        self.graph = graph
        self.opset = opset
        self._as_written, self._within = as_written, within
        self._cache: dict[Operand, tuple[Term, ...]] = {}
        self._openings: tuple[dict[Operand, tuple[Opening, ...]], ...] = ({}, {})

    @cached_property
    def ops(self) -> frozenset[str]:
        """All that a term can have."""
        nodes = self.graph if self._within is None else self._within
        names = set(map(name_of, nodes))
        names.update(implied.op for node in nodes for implied in implied_by(node))
        return SUM_OPS.union(PRODUCT_OPS, names, *(_ALSO_READ_AS.get(name, ()) for name in names))

    def producer(self, value: ir.Value) -> ir.Node | None:
        node = value.producer()
        inside = (
            node is not None and node.graph is self.graph and (self._within is None or node in self._within)
        )
        return node if inside else None

    def of(self, operand: Operand) -> tuple[Term, ...]:
        if isinstance(operand, Known):
            return ()
        if (terms := self._cache.get(operand)) is None:
            terms = self._cache[operand] = tuple(self._read(operand))
        return terms

    def openings(self, operand: Operand, is_sum: bool) -> tuple[Opening, ...]:
        """The ways to read the operand as one node's sum, or product, of items."""
        if (openings := self._openings[is_sum].get(operand)) is None:
            found = []
            for term in self.of(operand):
                if term.op not in (SUM_OPS if is_sum else PRODUCT_OPS):
                    continue
                inputs = [given for given in term.inputs if given is not None]
                if (
                    items := _sum_items(term.op, inputs)
                    if is_sum
                    else _product_items(term.op, inputs, operand)
                ):
                    found.append((term.node, tuple(items)))
            openings = self._openings[is_sum][operand] = tuple(found)
        return openings

    def virtuals(self, operand: Operand) -> list[Operand]:
        """The virtual values in the operand's derived terms, at any depth."""
        found: list[Operand] = []
        for position, term in enumerate(self.of(operand)):
            for given in term.inputs if position or not term.opset else ():
                found += [given, *self.virtuals(given)] if given and virtual_term(given) else ()
        return found

    def _read(self, value: ir.Value) -> Iterator[Term]:
        if (node := self.producer(value)) is None:
            yield from filter(None, [virtual_term(value)])
        elif node.domain:
            yield Term(f"{node.domain}.{node.op_type}", _trimmed(node.inputs), node, self.opset or 1)
            if not self._as_written and name_of(node) == "com.microsoft.FusedMatMul":
                yield from _fused_matmul(node, [given for given in node.inputs if given is not None])
        elif value.index() == 0 or node.op_type == "Split":
            inputs = node.inputs
            if settings := _setting_positions(node.op_type, self.opset):
                inputs = [None if position in settings else given for position, given in enumerate(inputs)]
            yield (own := Term(node.op_type, _trimmed(inputs), node, self.opset))
            if implied_by(node):
                yield from _spelled_out(own, value)
            if node.op_type == "Pad" and len(node.inputs) > 3 and (given := over_all_axes(node, self.opset)):
                changed = settings_of(node, self.opset)[1] - {"axes"}
                yield Term("Pad", inputs[:1], node, given=given, changed=changed)
            if not self._as_written and node.op_type in _DERIVED and value.dtype in FLOAT_TYPES:
                yield from _DERIVED[node.op_type](node, [given for given in node.inputs if given is not None])


def flows_in(node: ir.Node, views_only: bool) -> list[ir.Value]:
    """The inputs through which a `then` passes the node, if its op is in the class."""
    inputs = [] if node.domain else [value for value in node.inputs if value is not None]
    if not inputs or node.op_type not in CLASSES["Layout"]:
        return inputs
    if views_only and op_of(node).picks:
        picks_one = node.op_type != "Gather" or shape_of(inputs[1]) == ()
        if not (picks_one and all(map(is_constant, inputs[1:]))):
            return []
    return inputs[:1]


def _sum_items(op: str, inputs: list[Operand]) -> list[Item]:
    return [
        (given, -1 if op == "Neg" or (op == "Sub" and position) else 1)
        for position, given in enumerate(inputs)
    ]


def _product_items(op: str, inputs: list[Operand], result: Operand) -> list[Item]:
    if op in ("Mul", "Neg"):
        return [(inputs[0], 1), (MINUS_ONE if op == "Neg" else inputs[1], 1)]
    if result.dtype not in FLOAT_TYPES:  # integer division truncates
        return []
    if op != "Pow":
        return [(inputs[0], 1), (inputs[1], -1)] if op == "Div" else [(inputs[0], -1)]
    power = scalar_of(inputs[1])
    if power is None or not 1 <= abs(power) <= MAX_POWER or power != int(power):
        return []
    return [(inputs[0], 1 if power > 0 else -1)] * int(abs(power))


@cache
def _setting_positions(op: str, opset: int) -> frozenset[int]:
    """Of the inputs that are attributes in other opsets."""
    attributes = signature.attributes if (signature := ops.signature(op)) else ()
    return frozenset(position for position, name in enumerate(input_names(op, opset)) if name in attributes)


def _trimmed(inputs: Sequence[ir.Value | None]) -> Sequence[ir.Value | None]:
    while inputs and inputs[-1] is None:
        inputs = inputs[:-1]
    return inputs


def _virtual(term: Term, shape: Shape | None) -> ir.Value:
    value = ir.Value(type=term.node.outputs[0].type)
    TERM.set(value, term)
    set_shape(value, shape)
    return value


def _spelled_out(own: Term, value: ir.Value) -> Iterator[Term]:
    """With the Expands or the Reshape that normalization found no need for."""
    node, inputs = own.node, list(own.inputs)
    for op, position, setting, between in reversed(implied_by(node)):
        if position is None:
            settings, changed = own.settings
            given = settings | {"keepdims": Known(0)}
            reduced = _virtual(
                Term(own.op, inputs, node, given=given, changed=changed | {"keepdims"}), between
            )
            yield Term(op, [reduced, Known(setting)], node)
            if "axes" in settings and value.dtype in FLOAT_TYPES:
                yield Term("Unsqueeze", [reduced], node, given={"axes": settings["axes"]})
            return
        inputs[position] = _virtual(Term(op, [inputs[position], Known(setting)], node), between)
    yield Term(own.op, inputs, node, own.opset)


def _gemm(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    def matrix(value: ir.Value, flag: str) -> ir.Value:
        if not node.attributes.get_int(flag, 0):
            return value
        shape = shape_of(value)
        rank = max(len(shape or ()), 2)  # from opset 29 on, it may be more
        perm = (*range(rank - 2), rank - 1, rank - 2)
        swapped = shape and shape[:-2] + shape[-2:][::-1]
        flipped = _virtual(Term("Transpose", [value], node, given={"perm": Known(perm)}), swapped)
        if is_fixed(value):
            VIEW_OF_CONSTANT.set(flipped, True)
        return flipped

    shape, dtype = shape_of(node.outputs[0]), node.outputs[0].dtype
    alpha, beta = node.attributes.get_float("alpha", 1.0), node.attributes.get_float("beta", 1.0)
    term = Term("MatMul", [matrix(inputs[0], "transA"), matrix(inputs[1], "transB")], node)
    if alpha != 1:
        term = Term("Mul", [_virtual(term, shape), Known(alpha, dtype)], node)
    if len(inputs) > 2 and beta != 0:
        bias = inputs[2]
        if beta != 1:
            bias = _virtual(Term("Mul", [bias, Known(beta, dtype)], node), shape_of(bias))
        term = Term("Add", [_virtual(term, shape), bias], node)
    yield term


def _fused_matmul(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    """A Gemm on operands of any rank, unless it also moves their first axis."""
    moves_batch = any(node.attributes.get_int(f"transBatch{side}", 0) for side in "AB")
    if len(inputs) == 2 and not moves_batch and all(len(shape_of(value) or ()) > 1 for value in inputs):
        yield from _gemm(node, inputs)


def _einsum(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    """A matrix product in any layout. A side whose last axis is summed is the left one."""
    sides, arrow, result = node.attributes.get_string("equation", "").replace(" ", "").partition("->")
    labels = sides.split(",")
    if len(labels) != 2 or len(inputs) != 2 or not (arrow and result and all(labels)):
        return
    summed = {label for label in labels[0] if label.isalpha() and label in labels[1] and label not in result}
    lefts = [side for side in (0, 1) if labels[side][-1] in summed] or ([0, 1] if summed else [])
    # If either will do, the right side is first taken to be that which gives the result its last axis.
    for left in sorted(lefts, key=lambda side: result[-1] not in labels[1 - side]):
        yield Term("MatMul", [inputs[left], inputs[1 - left]], node, exact=False)


def _reshape(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    """One that only inserts axes is an Unsqueeze. Beside other axes of size 1, it is several."""
    before, after = shape_of(inputs[0]), shape_of(node.outputs[0])
    if before is None or after is None or not len(before) < len(after) <= _MAX_RANK:
        return
    rank = len(after)
    ones = [axis - rank for axis, size in enumerate(after) if size == 1]
    for axes in combinations(ones, rank - len(before)):
        if tuple(size for axis, size in enumerate(after) if axis - rank not in axes) == before:
            yield Term("Unsqueeze", inputs[:1], node, given={"axes": Known(axes, rank=rank)})


def _power(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    exponent, root = scalar_of(inputs[1]), Term("Sqrt", inputs[:1], node)
    if exponent == 0.5:
        yield root
    elif exponent == -0.5:
        yield Term("Reciprocal", [_virtual(root, shape_of(node.outputs[0]))], node)


def _division(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    """`1 / x` is a Reciprocal, unless the 1 adds axes."""
    if scalar_of(inputs[0]) == 1 and len(shape_of(inputs[0]) or ()) <= len(shape_of(inputs[1]) or ()):
        yield Term("Reciprocal", inputs[1:], node)


def _global_average(node: ir.Node, inputs: list[ir.Value]) -> Iterator[Term]:
    if (rank := len(shape_of(inputs[0]) or ())) > 2:
        axes = Known(tuple(range(2 - rank, 0)), rank=rank)
        yield Term("ReduceMean", inputs, node, given={"axes": axes, "keepdims": Known(1)})


_DERIVED: dict[str, Callable[[ir.Node, list[ir.Value]], Iterator[Term]]] = {
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Div": _division,
    "Pow": _power,
    "Reshape": _reshape,
    "GlobalAveragePool": _global_average,
}
# The ops, other than sums and products, that the derived terms of an op can have.
_ALSO_READ_AS = {
    "Gemm": {"MatMul", "Transpose"},
    "com.microsoft.FusedMatMul": {"MatMul", "Transpose"},
    "Einsum": {"MatMul"},
    "Pow": {"Sqrt"},
    "Reshape": {"Unsqueeze"},
    "GlobalAveragePool": {"ReduceMean"},
}
