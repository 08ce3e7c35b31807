"""Make a piece of a model round at random (Monte Carlo arithmetic), to see what rounding can do to it."""

from collections.abc import Mapping
from functools import partial

import onnx
from onnx import TensorProto, helper

from matcher.ops import Rounding, op_named
from matcher.ops.rounding import FLOATS
from matcher.verify.protos import bodies_of, names_read, op_name
from matcher.verify.writer import NodeWriter

# The most by which a value is moved, as a share of itself. For float32 it is 16 units in the last place:
# more than any kernel's error, so that a quantizer's step that a kernel can flip also flips here.
_AMPLITUDES: dict[int, float] = {
    TensorProto.FLOAT: 16 * FLOATS["float32"].unit,
    TensorProto.DOUBLE: 16 * FLOATS["float32"].unit,
    TensorProto.FLOAT16: FLOATS["float16"].unit,
}
_ABSOLUTE_SHARE = 1 / 8  # of the amplitude, for ops such as Sigmoid, whose error does not shrink with them
_TERMS_PER_AMPLITUDE = 4096  # a long sum loses its later terms' last digits
_NARROW_INTEGERS = frozenset({TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16})


def add_jitter(writer: NodeWriter, types: Mapping[str, int], constants: set[str]) -> dict[str, str]:
    """Change the writer's model so that each run draws anew. Returns new names for some of its inputs."""
    graph = writer.model.graph
    types = {**types, **{value.name: value.type.tensor_type.elem_type for value in graph.input}}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    jitter, renamed = _Jitter(writer, types, constants), {}
    for value in list(graph.input):
        if types[value.name] in _AMPLITUDES:
            renamed[value.name] = writer.new_name()
            jitter.shake(renamed[value.name], value.name, types[value.name])
            value.name = renamed[value.name]
    writer.rewrite(graph, jitter.add)
    return renamed


class _Jitter:
    def __init__(self, writer: NodeWriter, types: Mapping[str, int], constants: set[str]) -> None:
        self._writer, self._types, self._constants = writer, types, constants
        self._op, self._number = writer.op, writer.number

    def add(self, node: onnx.NodeProto) -> None:
        if self._constants.issuperset(names_read(node)):
            self._constants.update(node.output)
            self._writer.add(node)
            return
        for body in bodies_of(node):
            self._constants.update(tensor.name for tensor in body.initializer)
        op = op_named(op_name(node))
        if any(self._types.get(name) in _NARROW_INTEGERS for name in node.output) and not op.reference:
            self._shake_operands(node, self._constants.intersection(node.input))  # the scales that requantize
        self._writer.add(node, within=self.add)
        if op.reference and op.rounding is Rounding.EXACT:
            return
        for position, name in enumerate(node.output):
            if (kind := self._types.get(name, 0)) in _AMPLITUDES:
                node.output[position] = exact = self._writer.new_name()
                growth = self._growth(node.input[0], exact) if op.reduces else None
                self.shake(exact, name, kind, growth, op.rounding in (Rounding.ABSOLUTE, Rounding.GATED))

    def _shake_operands(self, node: onnx.NodeProto, names: set[str]) -> None:
        for position, name in enumerate(node.input):
            if name in names and (kind := self._types.get(name, 0)) in _AMPLITUDES:
                node.input[position] = self._writer.new_name()
                self.shake(name, node.input[position], kind)

    def _growth(self, terms: str, result: str) -> str:
        sizes = [self._op("Cast", self._op("Size", name), to=TensorProto.FLOAT) for name in (terms, result)]
        scaled = self._op("Div", self._op("Div", *sizes), self._number(_TERMS_PER_AMPLITUDE))
        return self._op("Add", scaled, self._number(1))

    def _noise(self, mask: str, limit: float) -> str:
        return self._op("Mul", self._writer.uniform_like(mask, limit), mask)

    def shake(
        self, source: str, result: str, kind: int, growth: str | None = None, absolute: bool = False
    ) -> None:
        """Whole numbers stay as they are: they are counts and masks, which no kernel rounds."""
        amplitude, value = _AMPLITUDES[kind], self._cast(source, kind, TensorProto.FLOAT)
        fractional = self._op("Greater", value, self._op("Floor", value))
        draw = partial(self._noise, self._op("Cast", fractional, to=TensorProto.FLOAT))
        change = self._op("Mul", draw(amplitude), growth) if growth else draw(amplitude)
        wide = TensorProto.DOUBLE if kind == TensorProto.DOUBLE else TensorProto.FLOAT
        factor = self._cast(self._op("Add", change, self._number(1)), TensorProto.FLOAT, wide)
        moved = self._op("Mul", source if kind == wide else value, factor)
        if absolute:
            shift = self._cast(draw(amplitude * _ABSOLUTE_SHARE), TensorProto.FLOAT, wide)
            moved = self._op("Add", moved, shift)
        if kind == wide:
            self._writer.add(helper.make_node("Identity", [moved], [result]))
        else:
            self._writer.add(helper.make_node("Cast", [moved], [result], to=kind))

    def _cast(self, name: str, kind: int, to: int) -> str:
        """A Cast to the same type would still copy."""
        return name if kind == to else self._op("Cast", name, to=to)
