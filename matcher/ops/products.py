"""Products of matrices."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops import shapes
from matcher.ops.row import Op, Rounding

_row = partial(Op, rounding=Rounding.SUMMED, typed_alike=slice(None))


def _gemm(a: Array, b: Array, c: Array | None = None, *, alpha: float, beta: float, **flags: int) -> Any:
    if a.dtype.kind != "f" and (alpha, beta) != (1, 1):
        raise TypeError("how integers are scaled is not specified")
    product = (a.mT if flags["transA"] and a.ndim > 1 else a) @ (b.T if flags["transB"] else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None or not beta else product + (c if beta == 1 else beta * c)


def _einsum(*operands: Array, equation: str) -> Any:
    return np.einsum(equation, *operands, optimize=True)


ROWS = [
    _row("MatMul", shape=shapes.matmul, reference=np.matmul),
    _row("Gemm", shape=shapes.gemm, reference=_gemm),
    _row("Einsum", reference=_einsum),
    Op("MatMulInteger", shape=shapes.matmul, dtype=ir.DataType.INT32),
]
