"""The float32 weights that a lower precision can narrow, each with the products and lookups that read it."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import TRANSPOSE_OF, Array, is_constant, shape_of
from matcher.graph.products import Format, Kind, Product, size_of, sizes_of
from matcher.ops import name_of, op_of, product_of

MIN_SIDE = 16  # a smaller matrix of integers would be mostly padding
_MIN_TABLE_ELEMENTS = 2**12
_MIN_VOCABULARY = 2**12
_HEAD_RATIO = 8  # of columns to rows, which is more than any feed-forward layer has


class Reader(NamedTuple):
    node: ir.Node
    position: int  # of the weight among its operands
    by_columns: bool  # whether the operand's last axis is K

    @property
    def operand(self) -> ir.Value:
        value = self.node.inputs[self.position]
        assert value is not None
        return value

    @property
    def convolution(self) -> Product | None:
        product = product_of(self.node)
        return product if product and product.kind is Kind.CONVOLUTION else None

    @property
    def order(self) -> tuple[int, ...]:
        """A convolution's axes of the results' channels, of the taps and of the input's channels."""
        first = int(op_of(self.node).upsamples)
        return (first, *range(2, len(shape_of(self.operand) or ())), 1 - first) if self.convolution else ()

    @property
    def activations(self) -> ir.Value | None:
        """None for a lookup."""
        return None if op_of(self.node).looks_up else self.node.inputs[1 - self.position]


@dataclass(eq=False)
class Weight:
    value: ir.Value
    by_columns: bool
    is_matrix: bool  # whether its products sum over K. An Einsum's need not
    order: tuple[int, ...] = ()  # as in its readers
    readers: list[Reader] = field(default_factory=list)

    @property
    def products(self) -> list[Reader]:
        return [reader for reader in self.readers if reader.activations]

    @property
    def lookups(self) -> list[Reader]:
        """Gathers of its columns, as of an embedding."""
        return [reader for reader in self.readers if not reader.activations]

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        sizes = sizes_of(self.value) or (1,)
        last = self.size // sizes[self.order[0]] if self.order else sizes[-1]
        return (self.size // last, last) if self.by_columns else (last, self.size // last)

    @property
    def channels(self) -> int:
        """Of one tap of a convolution."""
        return (sizes_of(self.value) or ())[self.order[-1]]

    @property
    def size(self) -> int:
        return size_of(self.value)

    @property
    def name(self) -> str:
        return (self.products or self.readers)[0].node.name or self.value.name or ""

    def columns(self) -> Array:
        """As [N, K]. It may be a map of the model's file."""
        assert self.value.const_value is not None
        array: Array = self.value.const_value.numpy()
        array = array.transpose(self.order) if self.order else array
        return array.reshape(self.shape) if self.by_columns else array.T

    def as_filters(self, columns: Array) -> Array:
        """The inverse of `columns`, for a convolution's weight."""
        sizes = [(sizes_of(self.value) or ())[axis] for axis in self.order]
        return np.ascontiguousarray(columns.reshape(sizes).transpose(np.argsort(self.order)))

    @property
    def is_vocabulary(self) -> bool:
        n, k = self.shape
        return not self.order and n >= max(_MIN_VOCABULARY, _HEAD_RATIO * k)


def integer_weights(model: ir.Model, without: Container[ir.Node], native: Container[ir.Node]) -> list[Weight]:
    """A weight that other ops read too would stay in the file as floats, so it is left out."""
    readers, others = [], set[ir.Value]()
    for node in model.graph.all_nodes():
        product = product_of(node)
        if node not in without and product and _is_plain(product):
            readers.append(Reader(node, 1, product.transposes_right))
        elif node not in without and node in native and product and _is_wide_convolution(product):
            readers.append(Reader(node, 1, True))
        elif node not in without and name_of(node) == "Gather" and _is_lookup(node):
            readers.append(Reader(node, 0, True))
        else:
            others.update(_base(value)[0] for value in node.inputs if value)
    return _weights(reader for reader in readers if _base(reader.operand)[0] not in others)


def bfloat16_weights(native: Iterator[ir.Node]) -> list[Weight]:
    """Only kernels read that format."""
    return _weights(reader for node in native if op_of(node).multiplies for reader in _float_readers(node))


def _float_readers(node: ir.Node) -> Iterator[Reader]:
    product = product_of(node)
    for position in (0, 1) if product and product.kind is Kind.EINSUM else (1,):
        value = node.inputs[position]
        if value and value.dtype == ir.DataType.FLOAT and (rank := len(sizes_of(value) or ())):
            if product and (product.kind is Kind.EINSUM or _is_wide_convolution(product)):
                yield Reader(node, position, True)
            elif rank == 2:
                yield Reader(node, position, bool(product and product.transposes_right))


def _base(value: ir.Value) -> tuple[ir.Value, bool]:
    base = TRANSPOSE_OF.of(value)
    return base or value, base is not None


def _weights(readers: Iterator[Reader]) -> list[Weight]:
    """Equal matrices are one weight, so a tied embedding is stored once, even if the file has it twice."""
    weights: dict[tuple[ir.Value, bool, tuple[int, ...]], Weight] = {}
    alike = defaultdict[object, list[Weight]](list)
    for reader in readers:
        value, flipped = (reader.operand, False) if reader.order else _base(reader.operand)
        if (key := (value, reader.by_columns != flipped, reader.order)) not in weights:
            product = product_of(reader.node)
            is_matrix = not product or (product.kind is not Kind.EINSUM and not product.transposes_left)
            new = Weight(value, key[1], is_matrix, reader.order)
            columns, (n, k) = new.columns(), new.shape
            twins = alike[
                n,
                k,
                new.is_matrix,
                (new.order, shape_of(value)) if new.order else len(shape_of(value) or ()),
                columns[:: n // 4 + 1, :: k // 4 + 1].tobytes(),
            ]
            weights[key] = next((twin for twin in twins if np.array_equal(twin.columns(), columns)), new)
            twins += [new] * (weights[key] is new)
        weights[key].readers.append(reader)
    return list(dict.fromkeys(weights.values()))


def _is_plain(product: Product) -> bool:
    """MatMulNBits has no factors and no transposes, and its bias is a constant row."""
    weight, bias = product.weight, product.bias
    if name_of(product.node) not in ("MatMul", "Gemm") or not weight or weight.format is not Format.FLOAT32:
        return False
    if product.transposes_left or (product.alpha, product.beta) != (1, 1) or is_constant(product.left.value):
        return False
    return min(weight.k, weight.n) >= MIN_SIDE and (bias is None or sizes_of(bias) == (weight.n,))


def _is_wide_convolution(product: Product) -> bool:
    weight = product.weight if product.kind is Kind.CONVOLUTION else None
    return weight is not None and not product.is_narrow and min(weight.k, weight.n) >= MIN_SIDE


def _is_lookup(gather: ir.Node) -> bool:
    table, sizes = gather.inputs[0], sizes_of(gather.inputs[0]) or ()
    if table is None or table.dtype != ir.DataType.FLOAT or len(sizes) < 2:
        return False
    is_large = size_of(table) >= _MIN_TABLE_ELEMENTS and size_of(table) // sizes[-1] >= MIN_SIDE
    return is_large and not gather.attributes.get_int("axis", 0) % len(sizes) and not sizes[-1] % MIN_SIDE


def depth_of(model: ir.Model, weights: Sequence[Weight]) -> int:
    """The most products with these weights that one path through the model has."""
    products = {reader.node for weight in weights for reader in weight.products}
    depths: dict[ir.Value | None, int] = {}
    for node in model.graph.all_nodes():
        depth = max((depths.get(value, 0) for value in node.inputs), default=0) + (node in products)
        depths |= dict.fromkeys(node.outputs, depth)
    return max(depths.values(), default=0)
