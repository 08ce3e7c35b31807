"""The weights of a model whose functions are inlined, as the matrices that its ops really read."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array, is_constant
from matcher.graph.products import INT8_ACTIVATIONS
from matcher.ops import Conversion, conversion_before, op_of
from matcher.ops.rounding import Quantized
from matcher.verify.constants import Constants, UnknownConstantError

_SAMPLE = 48  # rows and columns
_BFLOAT16 = (ir.DataType.BFLOAT16, ir.DataType.UINT16)  # the bits, before opset 13


@dataclass(eq=False)
class Stored:
    """A constant operand, as a stack of matrices. Only a MatMul's stack has more than one."""

    readers: list[tuple[ir.Node, int]]
    names: set[str]
    read: Callable[[], Array]  # the floats, in the operand's shape with `axis` swapped to the front
    integers: Quantized | None = None
    bits: int = 32
    shape: tuple[int, ...] = ()  # of the stack
    samples: Array = field(default_factory=lambda: np.empty(0))  # some rows and columns of each matrix
    axis: int = 0
    floats: str = "bfloat16"  # if it has 16 bits

    @property
    def is_table(self) -> bool:
        return op_of(self.readers[0][0]).looks_up

    def stack(self) -> Array:
        return self.read().reshape(self.shape)

    @property
    def activations(self) -> tuple[str, bool]:
        """How the other operand is rounded, if at all, and whether only the kernel does that."""
        node, position = self.readers[0]
        if self.bits == 16:
            return ("bfloat16" if self.floats == "bfloat16" else ""), False
        if "block_size" not in node.attributes:
            return "row", True
        if node.attributes.get_int("accuracy_level") != INT8_ACTIVATIONS:
            return "fine", True
        # onnxruntime rounds only beside a weight that it can pack when it loads.
        codes = node.inputs[position]
        return "blocks", not (codes and is_constant(codes))


class Weights:
    def __init__(self, model: ir.Model, narrow_only: bool = False) -> None:
        self.constants, self._narrow_only = Constants(model), narrow_only
        self.complete = True  # false if one could not be computed
        found: dict[object, Stored | None] = {}
        for node, position, value in self._operands(model):
            # Each inlined call unpacks a shared weight anew.
            source = self._large_tensors(value) if narrow_only else value
            if (key := (source, node.op_type, position)) not in found:
                found[key] = self._stored(node, position, value)
            if stored := found[key]:
                stored.readers.append((node, position))
        self.all = [stored for stored in found.values() if stored]

    def _operands(self, model: ir.Model) -> Iterator[tuple[ir.Node, int, ir.Value]]:
        for node in model.graph.all_nodes():
            op = op_of(node)
            if (op.looks_up or op.multiplies) and node.outputs[0] not in self.constants:
                for position, value in enumerate(node.inputs[: 1 if op.looks_up else 2]):
                    if value and value in self.constants:
                        yield node, position, value

    def _large_tensors(self, value: ir.Value) -> frozenset[ir.Value]:
        return frozenset(each for each in self.constants.tensors_behind(value) if each.is_initializer())

    def _stored(self, node: ir.Node, position: int, value: ir.Value) -> Stored | None:
        tensors = self.constants.tensors_behind(value)
        names, axis = {each.name or "" for each in (value, *tensors)}, int(op_of(node).upsamples and position)
        stored = Stored(
            [], names, lambda: np.swapaxes(np.atleast_1d(self.constants.array(value)), 0, axis), axis=axis
        )
        try:
            if integers := self._integers(node, value):
                stored.integers, stored.bits = integers
                stored.read = stored.integers.restored
                stored.shape = (1, len(stored.integers.codes), stored.integers.k)
                sampled = stored.integers.rows(_spread(stored.shape[1])).restored()[None]
                stored.samples = sampled[..., _spread(stored.shape[2])].copy()
                return stored
            if any(each.dtype in _BFLOAT16 for each in tensors):
                stored.bits = 16
            elif op_of(node).windowed and any(each.dtype == ir.DataType.FLOAT16 for each in tensors):
                stored.bits, stored.floats = 16, "float16"
            elif self._narrow_only or conversion_before(value):
                return None
            array = stored.read()
        except UnknownConstantError:
            self.complete = False
            return None
        if array.dtype != np.float32 or array.ndim < 2 or not array.size:
            return None
        is_stack = node.op_type == "MatMul"
        stack = array.reshape(-1, *array.shape[-2:]) if is_stack else array.reshape(1, -1, array.shape[-1])
        stack = array.reshape(1, len(array), -1) if op_of(node).windowed else stack
        stored.shape = stack.shape
        stored.samples = stack[:, _spread(stack.shape[1]), _spread(stack.shape[2])].copy()
        return stored

    def _integers(self, node: ir.Node, value: ir.Value) -> tuple[Quantized, int] | None:
        """The symmetric formats, which are all that `--precision` writes."""
        source = value.producer() if conversion_before(value) is Conversion.DEQUANTIZE else node
        assert source is not None
        given = [each for each in source.inputs[: 3 if source is not node else 4] if each in self.constants]
        if len(given) != 2 or not op_of(source).quantizes:
            return None
        codes, scales = (self.constants.array(each) for each in given if each)
        block, bits = source.attributes.get_int("block_size", 0), source.attributes.get_int("bits", 4)
        if scales.dtype != np.float32 or not codes.size or not scales.size:
            return None
        if source is not node:
            if op_of(node).windowed and codes.ndim > 2:
                codes = np.swapaxes(codes, 0, source.attributes.get_int("axis", 1))
                codes = codes.reshape(len(codes), -1)
            elif source.attributes.get_int("axis", 1) % 2:
                codes = codes.T
            fits = codes.dtype == np.int8 and codes.ndim == 2 and scales.shape == codes.shape[:1]
            return (Quantized(codes, scales[:, None], codes.shape[1]), 8) if fits and not block else None
        if codes.dtype != np.uint8 or bits not in (4, 8) or codes.size * 8 != scales.size * block * bits:
            return None
        codes = codes.reshape(node.attributes.get_int("N", 0) or codes.size // codes.shape[-1], -1)
        if bits == 4:
            codes = np.stack([codes & 15, codes >> 4], -1).reshape(len(codes), -1)
        signed = (codes - np.uint8(2 ** (bits - 1))).view(np.int8)
        k = node.attributes.get_int("K", signed.shape[1])
        return Quantized(signed, scales.reshape(len(codes), -1), k), bits


def _spread(size: int) -> slice:
    return slice(None, None, max(1, size // _SAMPLE))
