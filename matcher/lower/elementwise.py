"""Elementwise ops. Those without an instruction are spelled from those that have one."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from matcher.lower.context import BOOL, FLOAT, Lowering, Site, rank_of, scalar_constant, type_name
from matcher.lower.terms import Term

_LARGEST = float(np.finfo(np.float32).max)
_MAX_MULTIPLIED_POWER = 8
_ROUNDINGS = {ir.DataType.FLOAT16: "round_float16", ir.DataType.BFLOAT16: "round_bfloat16"}
_SAME_NAME = """Neg Abs Sign Floor Ceil Round Sqrt Exp Expm1 Log Log1p Erf Tanh Sigmoid Softplus Relu
    Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Add Sub Mul Equal Less Where"""


def _plain(op: str, order: int = 1) -> Lowering:
    return lambda site: site(op, *site.operands()[::order])


def _folded(op: str) -> Callable[[Site], Term]:
    return lambda site: reduce(lambda x, y: site(op, x, y), site.operands())


def _div(site: Site) -> Term:
    x, y = site.operands()
    # A division is slow, and a product's last digit already depends on the order of its sum.
    if y.scalar and 1e-30 < abs(y.scalar) < 1e30 and x.op in ("matmul", "contract"):
        return site("mul", x, 1 / y.scalar)
    return site("div", x, y)


def _never_negative(term: Term, depth: int = 4) -> bool:
    if term.op in ("add", "reduce_sum", "reduce_mean"):
        return depth > 0 and all(_never_negative(operand, depth - 1) for operand in term.operands)
    is_square = term.op == "mul" and term.operands[0] is term.operands[1]
    return is_square or term.op in ("abs", "exp") or (term.scalar or 0) > 0


def _pow(site: Site) -> Term:
    x = site.x
    # The exponent may be of any type, but a computed one must be exact as a float.
    is_scalar = scalar_constant(site.value(1)) is not None
    y = site.operand(1, any_type=is_scalar, against=rank_of(site.value(0)) or 0)
    if y.scalar is None or not 0 < abs(y.scalar) <= _MAX_MULTIPLIED_POWER:
        return site("pow", x, y)
    if abs(y.scalar) == 0.5:
        if not _never_negative(x):  # a power of -inf or of -0 is not its square root
            x = site("where", site("equal", x, -math.inf), math.inf, site("add", x, 0))
        power = site("sqrt", x)
    elif y.scalar.is_integer():
        power = reduce(lambda product, factor: site("mul", product, factor), [x] * int(abs(y.scalar)))
    else:
        return site("pow", x, y)
    return power if y.scalar > 0 else site("div", 1, power)


def _mod(site: Site) -> Term:
    if not site.setting("fmod", 0):
        raise site.unsupported("with fmod=0")
    return site("fmod", *site.operands())


def _clip(site: Site) -> Term:
    x = site.x
    for name, op, default in (("min", "max", -_LARGEST), ("max", "min", _LARGEST)):
        if site.value(name) is None:
            x = site(op, x, site.setting(name, default))
        elif (bound := scalar_constant(site.value(name))) is not None:
            x = x if math.isnan(bound.item()) else site(op, x, bound.item())
        else:  # a bound that is NaN is no bound
            limit = site("squeeze", site.operand(name))
            x = site(op, x, site("where", site("equal", limit, limit), limit, default * math.inf))
    return x


def _cast(site: Site) -> Term:
    x, source, result = site.operand(0, any_type=True), site.value(0), site.node.outputs[0]
    assert source is not None
    if result.dtype in (source.dtype, FLOAT):
        return x
    if result.dtype == BOOL:
        return site("unequal", x, 0)
    if result.dtype in _ROUNDINGS:
        return site(_ROUNDINGS[result.dtype], x)
    if source.dtype == BOOL:
        return x
    raise site.unsupported(f"to {type_name(result)}")


def _below_zero(site: Site, x: Term, negative: Term) -> Term:
    return site("where", site("less", x, 0), negative, x)


def _elu(site: Site, alpha: float) -> Term:
    return _below_zero(site, site.x, site("mul", site("expm1", site.x), alpha))


def _celu(site: Site) -> Term:
    alpha = site.setting("alpha", 1.0)
    curve = site("mul", site("expm1", site("div", site.x, alpha)), alpha)
    return site("add", site("relu", site.x), site("min", curve, 0))


def _selu(site: Site) -> Term:
    return site("mul", _elu(site, site.setting("alpha", 1.67326319)), site.setting("gamma", 1.05070102))


def _hard_sigmoid(site: Site, alpha: float, beta: float) -> Term:
    return site("relu", site("min", site("add", site("mul", site.x, alpha), beta), 1))


def _shrink(site: Site) -> Term:
    x, bias, limit = site.x, site.setting("bias", 0.0), site.setting("lambd", 0.5)
    above = site("where", site("less", limit, x), site("sub", x, bias), 0)
    return site("where", site("less", x, -limit), site("add", x, bias), above)


def _is_inf(site: Site) -> Term:
    negative = site("equal", site.x, -math.inf if site.setting("detect_negative", 1) else math.nan)
    return site(
        "max", negative, site("equal", site.x, math.inf if site.setting("detect_positive", 1) else math.nan)
    )


def _gelu(site: Site) -> Term:
    return site("gelu_tanh" if site.setting("approximate") == "tanh" else "gelu_erf", site.x)


def _swish(site: Site) -> Term:
    return site("swish", site.x, site.setting("alpha", 1.0))


LOWERINGS: dict[str, Lowering] = {
    **{name: _plain(name.lower()) for name in _SAME_NAME.split()},
    "Div": _div,
    "Pow": _pow,
    "Mod": _mod,
    "Reciprocal": lambda site: site("div", 1, site.x),
    "Min": _folded("min"),
    "Max": _folded("max"),
    "Sum": _folded("add"),
    "Mean": lambda site: site("mul", _folded("add")(site), 1 / len(site.node.inputs)),
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "LessOrEqual": _plain("less_equal"),
    "Greater": _plain("less", -1),
    "GreaterOrEqual": _plain("less_equal", -1),
    "Not": lambda site: site("equal", site.x, 0),
    "And": _plain("min"),
    "Or": _plain("max"),
    "Xor": _plain("unequal"),
    "IsNaN": lambda site: site("unequal", site.x, site.x),
    "IsInf": _is_inf,
    "Gelu": _gelu,
    "GeGLU": lambda site: site("mul", _gelu(site), site.operand(1)),
    "Swish": _swish,
    "SwiGLU": lambda site: site("mul", _swish(site), site.operand(1)),
    "Mish": lambda site: site("mul", site.x, site("tanh", site("softplus", site.x))),
    "Softsign": lambda site: site("div", site.x, site("add", site("abs", site.x), 1)),
    "LeakyRelu": lambda site: _below_zero(site, site.x, site("mul", site.x, site.setting("alpha", 0.01))),
    "PRelu": lambda site: _below_zero(site, site.x, site("mul", *site.operands())),
    "ThresholdedRelu": lambda site: site(
        "where", site("less", site.setting("alpha", 1.0), site.x), site.x, 0
    ),
    "Elu": lambda site: _elu(site, site.setting("alpha", 1.0)),
    "Celu": _celu,
    "Selu": _selu,
    "HardSigmoid": lambda site: _hard_sigmoid(site, site.setting("alpha", 0.2), site.setting("beta", 0.5)),
    "HardSwish": lambda site: site("mul", site.x, _hard_sigmoid(site, 1 / 6, 0.5)),
    "Shrink": _shrink,
}
