"""Matrix products."""

import re
from string import ascii_lowercase

import onnx_ir as ir

from matcher.load.tensorflow.builder import UnsupportedError
from matcher.load.tensorflow.ops.context import ALL, Op, converts
from matcher.support.errors import InputError

_TERM = r"[A-Za-z]*(?:\.\.\.)?[A-Za-z]*"
_EQUATION = re.compile(rf"{_TERM}(?:,{_TERM})?->{_TERM}")


@converts("MatMul", arity=2, typed=ALL)
def _matmul(op: Op) -> ir.Value:
    operands = (
        op.transposed(value, [1, 0]) if op.node.get(flag, "b", False) else op.sized(value, (None, None))
        for value, flag in zip(op.inputs, ("transpose_a", "transpose_b"), strict=False)
    )
    return op.emit("MatMul", *operands)


@converts("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", arity=2, typed=ALL)
def _batch_matmul(op: Op) -> ir.Value:
    operands = op.inputs[:2]
    if "Tout" in op.node.attributes:
        operands = [op.cast(value, op.type_setting("Tout")) for value in operands]
    flags = [op.node.get(flag, "b", False) for flag in ("adj_x", "adj_y")]
    for position, value in enumerate(operands):
        if not flags[position]:
            continue
        if (shape := op.shape(value)) is None:
            operands[position] = op.emit("Einsum", value, equation="...ij->...ji")
        else:
            rank = len(shape)
            operands[position] = op.transposed(value, [*range(rank - 2), rank - 1, rank - 2])
    return op.emit("MatMul", *operands)


@converts("Einsum", typed=ALL)
def _einsum(op: Op) -> ir.Value:
    equation = op.node.need("equation", "s").replace(" ", "")
    if len(equation) > 256 or not _EQUATION.fullmatch(equation) or equation.count(",") + 1 != len(op.inputs):
        raise InputError(f"{equation[:80]!r} is not an equation for {len(op.inputs)} inputs")
    letters = dict.fromkeys(filter(str.isalpha, equation))
    if len(letters) > len(ascii_lowercase):
        raise UnsupportedError("with more than 26 labels")
    if not equation.islower():  # older runtimes take small letters only
        equation = equation.translate(str.maketrans("".join(letters), ascii_lowercase[: len(letters)]))
    return op.emit("Einsum", *op.inputs, equation=equation)
