"""A bound on the magnitude of every element of a value, whatever the inputs. Infinity where there is none.

A finite bound also proves that no element is NaN or infinite.
"""

import math
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.graph.operands import NotConstantError, setting
from matcher.graph.products import Kind, Matrix
from matcher.lower.formats import floats_of
from matcher.ops import Conversion, matrix_of, name_of, op_of, product_of
from matcher.padding.attention import Attention
from matcher.padding.axes import BIASED_GELUS, ROTATIONS, SKIP_NORMS, constant_in, dims_of, number_in, operand
from matcher.padding.norms import ellipsoid_of, norm_at

_LARGEST = {ir.DataType.FLOAT16: 6e4}
_LARGEST_FLOAT = 1e30
_LARGEST_SQUARED = 1e15  # so that the sum of a row's squares is finite
_WITHIN_ONE = ("Erf", "Tanh", "Sigmoid", "HardSigmoid", "Sin", "Cos", "Softsign", "Softmax", "Sign")
_NO_LARGER = ("Identity", "Relu", "Neg", "Abs", "Cast", "Gather", "Slice", "Split", "ReduceMean", "ReduceMax")


def _largest(array: Array) -> float:
    return max(abs(float(array.max())), abs(float(array.min()))) if array.size else 0.0


def ancestors_of(values: Iterable[ir.Value | None], through_shapes: bool = False) -> set[ir.Node]:
    """The nodes on whose results the contents of `values` depend."""
    found, pending = set[ir.Node](), list(values)
    while pending:
        value = pending.pop()
        if value and (node := value.producer()) and node not in found:
            found.add(node)
            pending += () if op_of(node).reads_shape and not through_shapes else node.inputs
    return found


class Peaks:
    """`attentions` are those, by their last node, whose weights are known to be finite."""

    def __init__(self, opset: int, attentions: Mapping[ir.Node, Attention]) -> None:
        self.opset, self._attentions = opset, attentions
        self._known: dict[ir.Value, float] = {}

    def assume(self, value: ir.Value, peak: float) -> None:
        self._known[value] = peak

    def __call__(self, value: ir.Value | None) -> float:
        """0 for an absent operand."""
        pending = [value] if value else []
        while pending:
            last = pending[-1]
            if missing := [each for each in self._operands(last) if each not in self._known]:
                pending += missing
            elif pending.pop() not in self._known:
                peak = self._found(last)
                fits = peak < _LARGEST.get(last.dtype or ir.DataType.FLOAT, _LARGEST_FLOAT)  # NaN does not
                self._known[last] = peak if fits else math.inf
        return self._known[value] if value else 0.0

    def _operands(self, value: ir.Value) -> list[ir.Value]:
        if value in self._known or not (node := value.producer()) or op_of(node).reads_shape:
            return []
        return [each for each in node.inputs if each and each.const_value is None and not matrix_of(each)]

    def _found(self, value: ir.Value) -> float:
        if value.dtype == ir.DataType.BOOL:
            return 1
        if (array := constant_in(value)) is not None:
            return _largest(array)
        if (number := number_in(value)) is not None:
            return abs(number)
        if (node := value.producer()) is None:
            return math.inf
        try:
            return self._of_result(node, value)
        except NotConstantError:
            return math.inf

    def _of_result(self, node: ir.Node, value: ir.Value) -> float:
        name, op = name_of(node), op_of(node)

        def at(position: int) -> float:
            return self(operand(node, position))

        if norm := norm_at(value, self.opset):
            if not sum(map(self, norm.sources)) < _LARGEST_SQUARED:
                return math.inf
            return math.sqrt(norm.width) * (self(norm.gain) if norm.gain else 1) + self(norm.shift)
        if name in SKIP_NORMS and value.index() == 3:
            return at(0) + at(1) + at(4 if name == SKIP_NORMS[0] else 3)
        if attention := self._attentions.get(node):
            if name == "com.microsoft.Attention":
                return self._projected(attention.values.value, matrix_of(node.inputs[1])) + at(2)
            return self(attention.values.value) + (at(3) if node.domain else 0)
        if product := product_of(node):
            if product.kind is not Kind.MATRIX or not product.weight or product.left.is_codes:
                return math.inf
            peak = self._projected(product.left.value, product.weight, product.transposes_left)
            return abs(product.alpha) * peak + abs(product.beta) * self(product.bias)
        if op.conversion is Conversion.QUANTIZE and value.dtype:
            return 2**value.dtype.bitwidth if value.dtype.is_integer() else math.inf
        if op.conversion is Conversion.DEQUANTIZE:
            return (at(0) + at(2)) * at(1)
        if name == "com.microsoft.GatherBlockQuantized":
            return 256 * at(2)
        if name in ROTATIONS:
            return at(0) * (at(1) + at(2) if name == "RotaryEmbedding" else at(2) + at(3))
        if name in BIASED_GELUS:
            return at(0) + at(1)
        if name in _WITHIN_ONE:
            return 1 if math.isfinite(at(0)) else math.inf
        if name == "Cast" and not (value.dtype and value.dtype.is_floating_point()):
            return math.inf
        if name in _NO_LARGER or op.gate or (op.moves and name != "Concat"):
            return at(0)
        return _ARITHMETIC[name](node, self) if name in _ARITHMETIC else math.inf

    def _projected(self, x: ir.Value, weight: Matrix | None, transposed: bool = False) -> float:
        if weight is None or not math.isfinite(self(x)):
            return math.inf
        table = floats_of(weight)
        peak = self(x) * _largest(np.abs(table).sum(axis=1))
        if x.dtype == ir.DataType.FLOAT or transposed or not math.isfinite(peak):
            return peak
        # The range of float16 needs the tighter bound that holds after a norm.
        gain, shift = ellipsoid_of(x, weight.k, self, self.opset)
        reach = math.sqrt(weight.k) * np.linalg.norm(table * gain, axis=1) + np.abs(table * shift).sum(axis=1)
        return min(peak, _largest(reach))


def _quotient(node: ir.Node, peak: Peaks) -> float:
    number = number_in(node.inputs[1])
    divisor = constant_in(node.inputs[1]) if number is None else np.array(number)
    if divisor is None or not divisor.size or not (least := float(np.abs(divisor).min())) > 0:
        return math.inf
    return peak(node.inputs[0]) / least


def _power(node: ir.Node, peak: Peaks) -> float:
    exponent = constant_in(node.inputs[1])
    if exponent is None or exponent.size != 1 or exponent.item() not in (1, 2, 3):
        return math.inf
    return float(peak(node.inputs[0]) ** exponent.item())


def _sum(node: ir.Node, peak: Peaks) -> float:
    return sum(map(peak, node.inputs))


def _any(node: ir.Node, peak: Peaks) -> float:
    return max(map(peak, node.inputs))


def _total(node: ir.Node, peak: Peaks) -> float:
    shape, axes = dims_of(node.inputs[0]), setting(node, "axes", peak.opset)
    count = math.prod(shape[axis] for axis in axes) if shape and axes else None
    return peak(node.inputs[0]) * count if isinstance(count, int) else math.inf


_ARITHMETIC: dict[str, Callable[[ir.Node, Peaks], float]] = {
    **dict.fromkeys(("Add", "Sub", "Sum"), _sum),
    **dict.fromkeys(("Max", "Min", "Where", "Concat", "Clip"), _any),
    "Mul": lambda node, peak: math.prod(map(peak, node.inputs)),
    "Div": _quotient,
    "Pow": _power,
    "ReduceSum": _total,
}
