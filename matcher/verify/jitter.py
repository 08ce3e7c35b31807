"""Make a piece of a model round at random (Monte Carlo arithmetic), to see what rounding can do to it."""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcher.ops import Rounding, op_named
from matcher.verify.protos import bodies_of, names_read, op_name

# The most by which a value is moved, as a share of itself. For float32 it is 16 units in the last place:
# more than any kernel's error, so that a quantizer's step that a kernel can flip also flips here.
_AMPLITUDES: dict[int, float] = {
    TensorProto.FLOAT: 2**-19,
    TensorProto.DOUBLE: 2**-19,
    TensorProto.FLOAT16: 2**-10,
}
_ABSOLUTE_SHARE = 1 / 8  # of the amplitude, for ops such as Sigmoid, whose error does not shrink with them
_TERMS_PER_AMPLITUDE = 4096  # a long sum loses its later terms' last digits
# What each lossy `--precision` does to a weight, as jitter on a product's other operand, or on a lookup.
LOSSES = {"bfloat16": 2**-8, "int8": 2**-3, "int4": 2**-2}
# A quantized weight also moves by a step, which is this share of the largest, or 4 times it of a typical one.
_STEPS = {LOSSES["int8"]: 2**-7, LOSSES["int4"]: 2**-4}
_FIRST_OPSET_WITH_AXES_AS_INPUT = 18
_PRODUCTS = frozenset({"MatMul", "Gemm", "Einsum"})
_NARROW_INTEGERS = frozenset({TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16})
_PREFIX = "fusematch.jitter."


def add_jitter(
    model: onnx.ModelProto, types: Mapping[str, int], constants: set[str], loss: float, seed: int
) -> dict[str, str]:
    """Change `model` so that each run draws anew. Returns new names for some of its inputs."""
    if all(entry.domain not in ("", "ai.onnx") for entry in model.opset_import):
        model.opset_import.add(domain="", version=13)
    graph = model.graph
    types = {**types, **{value.name: value.type.tensor_type.elem_type for value in graph.input}}
    types |= {tensor.name: tensor.data_type for tensor in graph.initializer}
    opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    jitter, renamed = _Jitter(types, constants, loss, seed, opset), {}
    for value in graph.input:
        if types[value.name] in _AMPLITUDES:
            renamed[value.name] = jitter.new_name()
            jitter.shake(renamed[value.name], value.name, types[value.name])
            value.name = renamed[value.name]
    jitter.rewrite(graph)
    return renamed


class _Jitter:
    def __init__(
        self, types: Mapping[str, int], constants: set[str], loss: float, seed: int, opset: int
    ) -> None:
        self._types, self._constants, self._loss, self._opset = types, constants, loss, opset
        self._serials, self._random = itertools.count(), np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._matrices: set[str] = set()  # the constant ones, in float32

    def new_name(self) -> str:
        return f"{_PREFIX}{next(self._serials)}"

    def rewrite(self, graph: onnx.GraphProto) -> None:
        self._matrices |= {
            t.name for t in graph.initializer if t.data_type == TensorProto.FLOAT and len(t.dims) == 2
        }
        for node in graph.node:
            if self._constants.issuperset(names_read(node)):
                self._constants.update(node.output)
                self._nodes.append(node)
            else:
                self._add(node)
        nodes, self._nodes = self._nodes, []
        del graph.node[:]
        graph.node.extend(nodes)

    def _add(self, node: onnx.NodeProto) -> None:
        before = self._nodes
        for body in bodies_of(node):
            self._nodes = []
            self._constants.update(tensor.name for tensor in body.initializer)
            self.rewrite(body)
        self._nodes = before

        op = op_named(op_name(node))
        has_weight = op.name in _PRODUCTS and not self._constants.isdisjoint(node.input[:2])
        if self._loss and has_weight:
            self._shake_operands(node, set(node.input[:2]) - self._constants, self._loss)
        elif any(self._types.get(name) in _NARROW_INTEGERS for name in node.output) and not op.reference:
            self._shake_operands(node, self._constants.intersection(node.input))  # the scales that requantize
        self._nodes.append(node)
        is_lookup = bool(self._loss) and op.name == "Gather" and node.input[0] in self._constants
        if op.reference and op.rounding is Rounding.EXACT and not is_lookup:
            return
        for position, name in enumerate(node.output):
            if (kind := self._types.get(name, 0)) in _AMPLITUDES:
                node.output[position] = exact = self.new_name()
                growth = self._growth(node.input[0], exact) if op.reduces else None
                absolute = op.rounding in (Rounding.ABSOLUTE, Rounding.GATED)
                if is_lookup and node.input[0] in self._matrices and self._loss in _STEPS:
                    peaks = self._along_rows("ReduceMax", exact)
                    exact = self._moved(exact, peaks, _STEPS[self._loss])
                if has_weight and self._loss in _STEPS and self._is_quantizable(node):
                    exact = self._moved(
                        exact, self._reach_of_one_input(node.input[0], exact), 4 * _STEPS[self._loss]
                    )
                self.shake(exact, name, kind, self._loss * is_lookup, growth, absolute)

    def _is_quantizable(self, product: onnx.NodeProto) -> bool:
        is_flipped = any(attribute.name == "transA" and attribute.i for attribute in product.attribute)
        return product.op_type != "Einsum" and product.input[1] in self._matrices and not is_flipped

    def _reach_of_one_input(self, x: str, product: str) -> str:
        """A weight's error does not shrink with it, so an outlier of `x` moves small results too."""
        length = self._op("Add", [self._along_rows("ReduceL2", x), self._number(1e-30)])
        share = self._op("Div", [self._along_rows("ReduceMax", x), length])
        return self._op("Mul", [share, self._along_rows("ReduceMean", product)])

    def _along_rows(self, reduction: str, name: str) -> str:
        sizes = self._op("Abs", [name])
        if self._opset < _FIRST_OPSET_WITH_AXES_AS_INPUT:
            return self._op(reduction, [sizes], axes=[-1])
        return self._op(reduction, [sizes, self._op("Constant", [], value_ints=[-1])])

    def _moved(self, name: str, sizes: str, share: float) -> str:
        return self._op("Add", [name, self._noise(name, sizes, share)])

    def _noise(self, like: str, sizes: str, limit: float) -> str:
        seed = float(self._random.integers(2**24))
        return self._op(
            "Mul", [self._op("RandomUniformLike", [like], low=-limit, high=limit, seed=seed), sizes]
        )

    def _shake_operands(self, node: onnx.NodeProto, names: set[str], amplitude: float = 0) -> None:
        for position, name in enumerate(node.input):
            if name in names and (kind := self._types.get(name, 0)) in _AMPLITUDES:
                node.input[position] = self.new_name()
                self.shake(name, node.input[position], kind, amplitude)

    def _growth(self, terms: str, result: str) -> str:
        sizes = [
            self._op("Cast", [self._op("Size", [name])], to=TensorProto.FLOAT) for name in (terms, result)
        ]
        scaled = self._op("Div", [self._op("Div", sizes), self._number(_TERMS_PER_AMPLITUDE)])
        return self._op("Add", [scaled, self._number(1)])

    def shake(
        self,
        source: str,
        result: str,
        kind: int,
        amplitude: float = 0,
        growth: str | None = None,
        absolute: bool = False,
    ) -> None:
        """Whole numbers stay as they are: they are counts and masks, which no kernel rounds."""
        amplitude = amplitude or _AMPLITUDES[kind]
        value = self._op("Cast", [source], to=TensorProto.FLOAT)
        fractional = self._op("Greater", [value, self._op("Floor", [value])])
        inexact = self._op("Cast", [fractional], to=TensorProto.FLOAT)

        draw = partial(self._noise, value, inexact)
        change = self._op("Mul", [draw(amplitude), growth]) if growth else draw(amplitude)
        factor = self._op("Add", [change, self._number(1)])
        wide = TensorProto.DOUBLE if kind == TensorProto.DOUBLE else TensorProto.FLOAT
        moved = self._op("Mul", [self._op("Cast", [name], to=wide) for name in (source, factor)])
        if absolute:
            moved = self._op("Add", [moved, self._op("Cast", [draw(amplitude * _ABSOLUTE_SHARE)], to=wide)])
        self._nodes.append(helper.make_node("Cast", [moved], [result], to=kind))

    def _number(self, number: float) -> str:
        return self._op("Constant", [], value=numpy_helper.from_array(np.array(number, np.float32)))

    def _op(self, op_type: str, inputs: Iterable[str], **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op_type, list(inputs), [self.new_name()], **attributes))
        return self._nodes[-1].output[0]
