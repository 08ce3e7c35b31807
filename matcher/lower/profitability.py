"""Groups that the kernels could run, but that are faster as they are, on onnxruntime's own."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import onnx_ir as ir

from matcher.graph.facts import is_constant, shape_of
from matcher.graph.region import Region
from matcher.lower.context import FLOAT, is_small, rank_of
from matcher.lower.kernel import Kernel, lacks_instructions
from matcher.lower.work import work_per_element, work_per_result
from matcher.ops import (
    Blocked,
    Conversion,
    Op,
    conversion_before,
    convolves_codes,
    has_stored_weight,
    is_float_product,
    op_of,
    unscaled_product,
)

_MAX_HOPS = 32  # nodes around a group that are looked at, so that the cost stays linear
_LARGE_MATRIX = 128 * 128
_WORK_PER_REORDERING = 160  # multiply-adds of which we gain the time that reordering one element takes
_MIN_WINDOW_OF_CODES = 300  # elements, on average. With fewer, preparing and finishing a row takes too long


class Profitability:
    """Each check names one way to lose. When the kernels take such a unit whole, its check goes."""

    def __init__(self, opset: int) -> None:
        self._fixed: dict[ir.Value, bool] = {}
        self._why_not_in_codes = cache(partial(_why_not_in_codes, opset=opset))

    def why_slower(self, region: Region, kernel: Kernel) -> str | None:
        ops = [op_of(node) for node in region.nodes]
        products = list(filter(is_float_product, region.nodes))
        feeding = [node for value in region.inputs if (node := value.producer()) is not None]
        is_attention = len(products) > 1 and any(op.startswith("softmax") for op in kernel.opcodes)
        has_products = not kernel.opcodes.isdisjoint(("project", "matmul", "contract"))
        if convolution := next(filter(convolves_codes, region.nodes), None):
            return self._why_not_in_codes(convolution.graph)
        if any(op.product and op.windowed for op in ops):
            return _why_not_convolved(region)
        if not kernel.has_narrow_products and not is_attention:
            if any(map(_in_quantized_unit, _after_dequantize(region))):
                return "onnxruntime runs it in integers, as one op with the quantization around it"
            if any(map(_scales_integer_product, region.nodes)):
                return "onnxruntime does part of it within the integer product before it"
        if all(map(self._is_fixed, region.inputs)) or any(self._all_fixed(node) for node in products):
            return "it computes a constant, which onnxruntime does once"
        for product in products:
            if reason := self._why_repacked(product, is_attention):
                return reason
        if has_products:
            return None
        if host := next((op.name for op in map(op_of, feeding) if _is_epilogue(op, ops)), None):
            return f"onnxruntime does it within the {host} before it"
        if "pool" in kernel.opcodes:
            return "without a convolution, onnxruntime's own pools are faster"
        if all(op.blocked for op in ops) and _between_images(region):
            return "between convolutions, onnxruntime's own kernels are faster"
        if kernel.strided_rows:
            return "along axes that are not the last, onnxruntime's own kernels are faster"
        if all(map(_is_free_view, region.nodes)) and not all(map(is_small, region.outputs)):
            return "it would copy what onnxruntime only gives another shape"
        return None

    def _why_repacked(self, product: ir.Node, is_attention: bool) -> str | None:
        """Only a constant matrix is packed ahead. The kernels pack any other right operand on each run."""
        if has_stored_weight(product):
            return None
        is_einsum = product.op_type == "Einsum"  # which takes its weight on either side, and of any rank
        for weight in filter(None, product.inputs if is_einsum else product.inputs[1:2]):
            if is_constant(weight) and weight.dtype == FLOAT and (is_einsum or rank_of(weight) == 2):
                return None
            if weight.is_initializer() and weight.is_graph_input():
                return "its weight is also an input, and would be packed on each run"
            if not is_constant(weight) and self._is_fixed(weight):
                return "its weight is computed, and would be packed on each run"
            if is_constant(weight) and _is_large(weight):
                return "its weight is not a float32 matrix, and would be packed on each run"
        if is_einsum or is_attention:
            return None
        left, right = product.inputs[:2]
        if right and _is_large(right) and rank_of(right) == 2:
            return "its weight is not a constant matrix, and would be packed on each run"
        if left and _is_large(left) and self._is_fixed(left):
            return "its weight is the left operand, where the kernels gain nothing"
        return None

    def _all_fixed(self, node: ir.Node) -> bool:
        return all(self._is_fixed(value) for value in node.inputs if value is not None)

    def _is_fixed(self, value: ir.Value, depth: int = _MAX_HOPS) -> bool:
        """Whether it is a constant, or is computed from constants alone."""
        if (fixed := self._fixed.get(value)) is None:
            node = value.producer()
            operands = [] if node is None or op_of(node).random else list(filter(None, node.inputs))
            fixed = is_constant(value) or (
                depth > 0 and bool(operands) and all(self._is_fixed(given, depth - 1) for given in operands)
            )
            self._fixed[value] = fixed
        return fixed


def _why_not_in_codes(graph: ir.Graph, opset: int) -> str | None:
    """All of a graph's quantized convolutions or none: transposing their bytes costs more than we gain."""
    convolutions = list(filter(convolves_codes, graph))
    if any(lacks_instructions(node, opset) for node in convolutions):
        return "it would change the image's layout beside quantized convolutions that have no kernel"
    if work_per_result(graph, convolutions) < _MIN_WINDOW_OF_CODES:
        return "onnxruntime is faster on quantized convolutions with so few channels"
    return None


def _why_not_convolved(region: Region) -> str | None:
    """An image changes its layout at each border, and again beside onnxruntime's convolutions."""
    inside = set(region.nodes)
    borders = [
        value
        for value in (*region.inputs, *region.outputs)
        if rank_of(value) == 4
        and not is_constant(value)
        and any(
            node and node not in inside and op_of(node).blocked
            for node in (value.producer(), *value.consumers())
        )
    ]
    if borders and work_per_element(region.nodes, borders) < _WORK_PER_REORDERING:
        return "between other convolutions, it is too little work to pay for changing the image's layout"
    return None


def _is_large(matrices: ir.Value) -> bool:
    size = math.prod((shape_of(matrices) or ())[-2:])
    return isinstance(size, int) and size >= _LARGE_MATRIX


def _is_free_view(node: ir.Node) -> bool:
    return op_of(node).keeps_order and not op_of(node).repeats


def _is_dequantized(value: ir.Value | None) -> bool:
    """onnxruntime takes DequantizeLinear past the ops that only move elements."""
    for _ in range(_MAX_HOPS):
        if value is None or (node := value.producer()) is None or not op_of(node).moves:
            break
        value = node.inputs[0]
    return conversion_before(value) is Conversion.DEQUANTIZE


def _after_dequantize(region: Region) -> Iterable[ir.Node]:
    near = any(op_of(node).conversion is Conversion.DEQUANTIZE for node in region.nodes)
    return region.nodes if near or any(map(_is_dequantized, region.inputs)) else ()


def _in_quantized_unit(node: ir.Node) -> bool:
    """An op between DequantizeLinear and QuantizeLinear. A product needs only the first."""
    operands = [
        value for value in node.inputs[:2] if value is not None and value.dtype == node.outputs[0].dtype
    ]
    if op_of(node).quantizes or op_of(node).moves or not operands or not all(map(_is_dequantized, operands)):
        return False
    return is_float_product(node) or _is_only_quantized(node.outputs[0])


def _is_only_quantized(value: ir.Value) -> bool:
    readers = value.consumers()
    if len(readers) == 1 and op_of(readers[0]).clamps:
        readers = readers[0].outputs[0].consumers()
    return bool(readers) and all(op_of(reader).conversion is Conversion.QUANTIZE for reader in readers)


def _scales_integer_product(node: ir.Node) -> bool:
    """The Cast and the Mul by which dynamic quantization returns to floats."""
    return any(map(unscaled_product, _producers(node) if node.op_type == "Mul" else [node]))


def _is_epilogue(host: Op, ops: list[Op]) -> bool:
    """An activation of several ops, such as x * Sigmoid(x), is none: its Mul comes after the activation."""
    return all(op.name in host.folds for op in ops[:-1]) and ops[-1].name in host.folds | host.activations


def _producers(node: ir.Node) -> list[ir.Node]:
    return [producer for value in node.inputs if value and (producer := value.producer())]


def _consumers(node: ir.Node) -> list[ir.Node]:
    return [reader for value in node.outputs for reader in value.consumers()]


def _between_images(region: Region) -> bool:
    return all(
        any(
            op_of(node).blocked is Blocked.WANTED and rank_of(node.inputs[0]) == 4
            for node in _around(region, step)
        )
        for step in (_producers, _consumers)
    )


def _around(region: Region, step: Callable[[ir.Node], list[ir.Node]]) -> Iterator[ir.Node]:
    """The nodes in one direction, as far as the blocked layout would go."""
    reached = list(region.nodes)
    for node in reached:
        if len(reached) < len(region.nodes) + _MAX_HOPS and op_of(node).blocked is Blocked.KEPT:
            reached += [other for other in dict.fromkeys(step(node)) if other not in reached]
        yield node
