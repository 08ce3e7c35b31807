"""Products of matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import Array, Shape
from matcher.graph.products import Kind, Ports
from matcher.ops import axes, shapes
from matcher.ops.elementwise import ACTIVATIONS
from matcher.ops.row import Op, Rounding, Sketch
from matcher.ops.sampling import operands as o

_row = partial(Op, rounding=Rounding.SUMMED, typed_alike=slice(None))


def _gemm(a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, **flags: int) -> Any:
    if a.dtype.kind != "f" and (alpha, beta) != (1, 1):
        raise TypeError("how integers are scaled is not specified")
    product = (a.mT if flags["transA"] and a.ndim > 1 else a) @ (b.T if flags["transB"] else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None or not beta else product + (c if beta == 1 else beta * c)


def _einsum(*operands: Array, equation: str) -> Any:
    return np.einsum(equation, *operands, optimize=True)


def _einsum_shape(node: ir.Node, opset: int) -> Sketch:
    terms, arrow, result = node.attributes["equation"].as_string().replace(" ", "").partition("->")
    lengths: dict[str, Dim] = {}
    batch: Sequence[Dim | None] = ()
    for position, term in enumerate(terms.split(",")):
        shape, (before, _, after) = shapes.input_shape(node, position), term.partition("...")
        end = len(shape) - len(after)
        batch = shapes.broadcast(batch, shape[len(before) : end])
        for label, size in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            lengths[label] = dims.broadcast(lengths.get(label, 1), size)
    if not arrow:
        result = "..." + "".join(sorted(label for label in lengths if terms.count(label) == 1))
    before, dots, after = result.partition("...")
    return [*map(lengths.__getitem__, before), *(batch if dots else ()), *map(lengths.__getitem__, after)]


def _fused_shape(node: ir.Node, opset: int) -> Sketch:
    def operand(position: int, letter: str) -> Shape:
        shape = shapes.input_shape(node, position)
        if node.attributes.get_int(f"transBatch{letter}") and len(shape) > 2:
            shape = (*shape[1:-1], shape[0], shape[-1])
        return shape[:-2] + shape[-2:][::-1] if node.attributes.get_int(f"trans{letter}") else shape

    return shapes.product_of(operand(0, "A"), operand(1, "B"))


_SCALED = {"alpha": 1.0, "transA": 0, "transB": 0}

# fmt: off
ROWS = [
    _row("MatMul", shape=shapes.matmul, reference=np.matmul, product=Ports(), sampler=o.MATMUL,
         kept_apart=axes.matmul, ignores_sizes=True),
    _row("Gemm", shape=shapes.gemm, reference=_gemm, product=Ports(bias=2), sampler=o.GEMM,
         kept_apart=axes.gemm, ignores_sizes=True,
         activations=ACTIVATIONS | {"Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"}),
    _row("Einsum", shape=_einsum_shape, reference=_einsum, product=Ports(kind=Kind.EINSUM), sampler=o.EINSUM,
         multilinear=True),
    *(Op(name, trusts_onnx=True, rounding=Rounding.SUMMED, sampler=o.recurrent(gates))
      for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))),
    _row("com.microsoft.FusedMatMul", shape=_fused_shape, product=Ports(),
         defaults=_SCALED | {"transBatchA": 0, "transBatchB": 0}),
]
# fmt: on
