"""Ops that work on each element by itself."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import ORDINARY_TYPES, Array
from matcher.ops import lengths, shapes
from matcher.ops.row import Blocked, Op, Response, Rounding
from matcher.ops.sampling import operands as o

EXACT, NEAREST, RELATIVE, ABSOLUTE = Rounding.EXACT, Rounding.NEAREST, Rounding.RELATIVE, Rounding.ABSOLUTE
SUMMED = Rounding.SUMMED
_TYPES_BY_CODE = {int(dtype): dtype for dtype in ir.DataType}
_erf = np.vectorize(math.erf, otypes=[float])


def row(name: str, reference: Callable[..., Any], rounding: Rounding, opcode: str = "", **more: Any) -> Op:
    more = {"classes": ("Elementwise",), "shape": shapes.broadcast_inputs, "sampler": o.ELEMENTWISE, **more}
    return Op(name, elementwise=True, reference=reference, rounding=rounding, opcode=opcode, **more)


def _gated(name: str, gate: Callable[..., Any], opcode: str = "", **more: Any) -> Op:
    return row(name, lambda x, **given: x * gate(x, **given), Rounding.GATED, opcode, gate=gate, **more)


_alike = partial(row, typed_alike=slice(None))
_monoid = partial(_alike, commutative=True, associative=True)
_test = partial(row, rounding=EXACT, dtype=ir.DataType.BOOL)
_logic = partial(_test, commutative=True, associative=True)
_bits = partial(_monoid, rounding=EXACT, classes=())
_unlisted = partial(row, classes=())  # for ops that `then Elementwise` does not take


def _from_the_left(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *operands: reduce(function, operands)


def _divide(left: Array, right: Array) -> Any:
    if left.dtype.kind not in "iu":
        return left / right
    if not right.all():
        raise ZeroDivisionError
    return (left - np.fmod(left, right)) // right  # ONNX truncates


def _mod(left: Array, right: Array, fmod: int) -> Any:
    if left.dtype.kind in "iu" and not right.all():
        raise ZeroDivisionError
    return np.fmod(left, right) if fmod else np.mod(left, right)


def _power(base: Array, exponent: Array) -> Any:
    result = np.float_power(base, exponent)
    if base.dtype.kind in "iu" and not (np.abs(result) <= min(np.iinfo(base.dtype).max, 2**53)).all():
        raise OverflowError("out of range, where the result depends on the machine")
    return result


def _clip(x: Array, min: Any = None, max: Any = None) -> Any:
    """A bound that is NaN is no bound."""
    x = x if min is None else np.where(x < min, min, x)
    return x if max is None else np.where(x > max, max, x)


def _converted(x: Array, dtype: np.dtype[Any]) -> Array:
    if not {ir.DataType.from_numpy(x.dtype), ir.DataType.from_numpy(dtype)} <= ORDINARY_TYPES:
        raise TypeError("strings and the narrowest types have rules of their own")
    result = x.astype(dtype)
    if result.dtype.kind in "iu" and not np.array_equal(np.trunc(x.astype(np.float64)), result):
        raise OverflowError("out of range, where the result depends on the machine")
    return result


def _cast(x: Array, to: int, **_: Any) -> Array:
    return _converted(x, ir.DataType(to).numpy())


def _cast_like(x: Array, like: Array, **_: Any) -> Array:
    return _converted(x, like.dtype)


def _cast_type(node: ir.Node) -> ir.DataType | None:
    return _TYPES_BY_CODE.get(node.attributes.get_int("to", 0))


def _like_type(node: ir.Node) -> ir.DataType | None:
    return None if node.inputs[1] is None else node.inputs[1].dtype


def _is_inf(x: Array, detect_negative: int, detect_positive: int) -> Any:
    return (x == -np.inf) & bool(detect_negative) | (x == np.inf) & bool(detect_positive)


def _sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _gelu_gate(x: Array, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 + 0.5 * _erf(x / math.sqrt(2))


def _swish_gate(x: Array, alpha: float) -> Any:
    return _sigmoid(alpha * x)


def _gelu(x: Array, bias: Array | None = None, approximate: str = "none") -> Any:
    x = x if bias is None else x + bias
    return x * _gelu_gate(x, approximate)


def _elu(x: Array, alpha: float) -> Any:
    return np.where(x < 0, alpha * np.expm1(x), x)


def _celu(x: Array, alpha: float) -> Any:
    return np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha))


def _shrink(x: Array, bias: float, lambd: float) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0.0))


_FIRST = shapes.like_input(0)
ACTIVATIONS = frozenset({"Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"})

# fmt: off
ROWS = [
    _monoid("Add", np.add, NEAREST, "add", on_lengths=operator.add, blocked=Blocked.KEPT),
    _monoid("Mul", np.multiply, NEAREST, "mul", on_lengths=operator.mul, blocked=Blocked.KEPT),
    _monoid("Sum", _from_the_left(np.add), NEAREST, "add", blocked=Blocked.KEPT),
    _monoid("Max", _from_the_left(np.maximum), EXACT, "max", on_lengths=lengths.largest),
    _monoid("Min", _from_the_left(np.minimum), EXACT, "min", on_lengths=lengths.smallest),
    _alike("Mean", lambda *xs: reduce(np.add, xs) / len(xs), SUMMED, commutative=True),
    _alike("Sub", np.subtract, NEAREST, "sub", on_lengths=operator.sub),
    _alike("Div", _divide, NEAREST, "div", on_lengths=lengths.quotient, sampler=o.DIVISION,
           blocked=Blocked.KEPT),
    row("Mod", _mod, EXACT, on_lengths=lengths.remainder, sampler=o.DIVISION),
    row("Pow", _power, RELATIVE, "pow"),
    row("Neg", np.negative, EXACT, "neg", on_lengths=operator.neg),
    row("Abs", np.abs, EXACT, "abs", on_lengths=lengths.absolute),
    row("Sign", np.sign, EXACT, "sign"),
    row("Floor", np.floor, EXACT, "floor", response=Response.STEP),
    row("Ceil", np.ceil, EXACT, "ceil", response=Response.STEP),
    row("Round", np.rint, EXACT, "round", response=Response.STEP),
    row("Clip", _clip, EXACT, shape=_FIRST, clamps=True),
    row("Sqrt", np.sqrt, NEAREST, "sqrt"),
    row("Reciprocal", np.reciprocal, NEAREST),

    row("Exp", np.exp, RELATIVE, "exp", response=Response.SATURATES),
    row("Log", np.log, ABSOLUTE, "log", response=Response.LOGARITHM),
    row("Expm1", np.expm1, RELATIVE, "expm1"),
    row("Log1p", np.log1p, RELATIVE, "log1p", response=Response.LOGARITHM),
    row("Erf", _erf, ABSOLUTE, "erf", blocked=Blocked.KEPT, response=Response.SATURATES),
    row("Sin", np.sin, ABSOLUTE, "sin", response=Response.ANGLE),
    row("Cos", np.cos, ABSOLUTE, "cos", response=Response.ANGLE),
    row("Tan", np.tan, RELATIVE, "tan", response=Response.ANGLE),
    row("Asin", np.arcsin, RELATIVE, "asin"),
    row("Acos", np.arccos, RELATIVE, "acos"),
    row("Atan", np.arctan, RELATIVE, "atan"),
    row("Sinh", np.sinh, RELATIVE, "sinh"),
    row("Cosh", np.cosh, RELATIVE, "cosh"),
    row("Tanh", np.tanh, ABSOLUTE, "tanh", blocked=Blocked.KEPT, response=Response.SATURATES),
    row("Asinh", np.arcsinh, RELATIVE, "asinh"),
    row("Acosh", np.arccosh, RELATIVE, "acosh"),
    row("Atanh", np.arctanh, RELATIVE, "atanh"),

    row("Relu", lambda x: np.maximum(x, 0), EXACT, "relu", blocked=Blocked.KEPT, clamps=True),
    row("Sigmoid", _sigmoid, ABSOLUTE, "sigmoid", blocked=Blocked.KEPT, response=Response.SATURATES),
    row("Softplus", lambda x: np.logaddexp(0, x), ABSOLUTE, "softplus", response=Response.SATURATES),
    row("Softsign", lambda x: x / (1 + np.abs(x)), RELATIVE),
    row("LeakyRelu", lambda x, alpha: np.where(x < 0, alpha * x, x), RELATIVE),
    row("PRelu", lambda x, slope: np.where(x < 0, x * slope, x), NEAREST, shape=_FIRST),
    row("ThresholdedRelu", lambda x, alpha: np.where(x > alpha, x, 0.0), RELATIVE),
    row("HardSigmoid", lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), ABSOLUTE,
        blocked=Blocked.KEPT),
    row("Elu", _elu, ABSOLUTE),
    row("Celu", _celu, ABSOLUTE),
    row("Selu", lambda x, alpha, gamma: gamma * _elu(x, alpha), ABSOLUTE),
    row("Shrink", _shrink, RELATIVE),
    _gated("Gelu", _gelu_gate, blocked=Blocked.KEPT),
    _gated("Swish", _swish_gate, "swish", parameters=("alpha",)),
    _gated("Mish", lambda x: np.tanh(np.logaddexp(0, x))),
    _gated("HardSwish", lambda x: np.clip(x / 6 + 0.5, 0, 1), blocked=Blocked.KEPT),
    _unlisted("GeGLU", lambda x, y, approximate: _gelu(x, None, approximate) * y, SUMMED, shape=_FIRST),
    _unlisted("SwiGLU", lambda x, y, alpha: x * _swish_gate(x, alpha) * y, SUMMED, shape=_FIRST),

    _test("Equal", np.equal, opcode="equal", commutative=True, on_lengths=lengths.equal),
    _test("Less", np.less, opcode="less", mirror="Greater", on_lengths=lengths.less),
    _test("LessOrEqual", np.less_equal, opcode="less_equal", mirror="GreaterOrEqual",
          on_lengths=lengths.less_or_equal),
    _test("Greater", np.greater, mirror="Less"),
    _test("GreaterOrEqual", np.greater_equal, mirror="LessOrEqual"),
    _test("IsNaN", np.isnan),
    _test("IsInf", _is_inf),
    _test("Not", np.logical_not, on_lengths=lengths.negate),
    _logic("And", np.logical_and, opcode="min"),
    _logic("Or", np.logical_or, opcode="max"),
    _logic("Xor", np.logical_xor, opcode="unequal"),
    row("Where", np.where, EXACT, "where", dtype=1, typed_alike=slice(1, None), on_lengths=lengths.where,
        sampler=o.SELECTION),
    _bits("BitwiseAnd", np.bitwise_and),
    _bits("BitwiseOr", np.bitwise_or),
    _bits("BitwiseXor", np.bitwise_xor),
    _unlisted("BitwiseNot", np.invert, EXACT),

    row("Cast", _cast, NEAREST, dtype=_cast_type, casts=True),
    Op("CastLike", shape=_FIRST, dtype=_like_type, reference=_cast_like, rounding=NEAREST, casts=True),

    _gated("com.microsoft.Gelu", _gelu_gate, "gelu_erf", classes=()),
    _gated("com.microsoft.QuickGelu", _swish_gate, "swish", classes=(),
           parameters=("alpha",), defaults={"alpha": 1.702}),
    _unlisted("com.microsoft.BiasGelu", _gelu, SUMMED, shape=shapes.biased),
    _unlisted("com.microsoft.FastGelu", partial(_gelu, approximate="tanh"), SUMMED, shape=shapes.biased),
]
# fmt: on
