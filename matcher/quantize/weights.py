"""The float32 matrices of a model, each with the products and lookups that read it."""

from collections.abc import Container
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.facts import TRANSPOSE_OF, Array, is_constant, shape_of, small_constant
from matcher.ops import name_of

_MIN_SIDE = 16  # a smaller matrix would be mostly padding
_MIN_TABLE_ELEMENTS = 2**12
_MIN_VOCABULARY = 2**12
_HEAD_RATIO = 8  # of columns to rows, which is more than any feed-forward layer has
_MAX_HEAD_STEPS = 6  # from a head to an output: a bias, a cap, a reshape


class Product(NamedTuple):
    node: ir.Node
    by_columns: bool  # whether the first axis of `Weight.value` is the product's N


@dataclass(eq=False)
class Weight:
    value: ir.Value
    by_columns: bool
    products: list[Product] = field(default_factory=list)
    lookups: list[ir.Node] = field(default_factory=list)  # Gathers of its columns, as of an embedding

    @property
    def shape(self) -> tuple[int, int]:
        """N and K."""
        assert self.value.const_value is not None
        first, second = self.value.const_value.shape.numpy()
        return (first, second) if self.by_columns else (second, first)

    def columns(self) -> Array:
        """As [N, K]. It may be a map of the model's file."""
        assert self.value.const_value is not None
        array: Array = self.value.const_value.numpy()
        return array if self.by_columns else array.T

    @property
    def is_vocabulary(self) -> bool:
        n, k = self.shape
        return n >= max(_MIN_VOCABULARY, _HEAD_RATIO * k)

    @property
    def is_head(self) -> bool:
        """It scores a vocabulary for an output, so no later layer averages its errors out."""
        if not self.is_vocabulary:
            return False
        values = {product.node.outputs[0] for product in self.products}
        for _ in range(_MAX_HEAD_STEPS):
            values |= {result for value in values for use in value.uses() for result in use.node.outputs}
        return any(value.is_graph_output() for value in values)

    @property
    def gain(self) -> float:
        """The constant factor that follows a head, such as a temperature."""
        gain, value = 1.0, self.products[0].node.outputs[0]
        for _ in range(_MAX_HEAD_STEPS):
            if len(uses := value.uses()) != 1:
                break
            [(node, position)] = uses
            if node.op_type == "Mul" or (node.op_type == "Div" and position == 0):
                number = small_constant(node.inputs[1 - position], 1)
                factor = 1.0 if number is None else abs(number.item()) or 1.0
                gain = gain * factor if node.op_type == "Mul" else gain / factor
            value = node.outputs[0]
        return gain


def weights_in(model: ir.Model, without: Container[ir.Node]) -> list[Weight]:
    """A matrix and its transpose are one weight, so a tied embedding is stored once."""
    weights: dict[tuple[ir.Value, bool], Weight] = {}

    def weight(value: ir.Value, by_columns: bool) -> Weight:
        if (base := TRANSPOSE_OF.of(value)) is not None:
            value, by_columns = base, not by_columns
        return weights.setdefault((value, by_columns), Weight(value, by_columns))

    for node in model.graph.all_nodes():
        if node in without or len(node.inputs) < 2:
            continue
        name, (first, second) = name_of(node), node.inputs[:2]
        if name in ("MatMul", "Gemm") and second and _is_matrix(second) and first and not is_constant(first):
            if _is_plain(node):
                by_columns = bool(node.attributes.get_int("transB", 0))
                weight(second, by_columns).products.append(Product(node, by_columns))
        elif (
            name == "Gather" and first and _is_table(first) and node.attributes.get_int("axis", 0) in (0, -2)
        ):
            weight(first, True).lookups.append(node)
    return list(weights.values())


def _is_plain(product: ir.Node) -> bool:
    """MatMulNBits has no factors and no transposes, and its bias is a constant row."""
    attributes, bias = product.attributes, [*product.inputs, None][2]
    if attributes.get_int("transA", 0) or {attributes.get_float(name, 1) for name in ("alpha", "beta")} != {
        1
    }:
        return False
    return bias is None or (is_constant(bias) and shape_of(bias) == (shape_of(product.outputs[0]) or ())[-1:])


def _is_matrix(value: ir.Value) -> bool:
    if not is_constant(value) or value.dtype != ir.DataType.FLOAT or len(shape := shape_of(value) or ()) != 2:
        return False
    return all(isinstance(size, int) and size >= _MIN_SIDE for size in shape)


def _is_table(value: ir.Value) -> bool:
    """One that only lookups and products read. Any other reader would keep the floats in the file too."""
    if not _is_matrix(value) or value.const_value is None or value.const_value.size < _MIN_TABLE_ELEMENTS:
        return False
    readers = {(name_of(node), position) for node, position in value.uses()}
    whole_blocks = value.const_value.shape.numpy()[1] % _MIN_SIDE == 0
    return whole_blocks and readers <= {("Gather", 0), ("Gemm", 1), ("MatMul", 1)}
