"""Elementwise ops. Those whose row has no opcode are spelled from those that have one."""

import math
from functools import partial, reduce

import onnx_ir as ir

from matcher.lower.context import BOOL, FLOAT, LOWEST, Lowering, Site, rank_of, scalar_constant, type_name
from matcher.lower.program import Instruction
from matcher.ops import Op, op_named

_MAX_MULTIPLIED_POWER = 8
_ROUNDINGS = {ir.DataType.FLOAT16: "round_float16", ir.DataType.BFLOAT16: "round_bfloat16"}


def from_row(op: Op) -> Lowering | None:
    """For an op that is one instruction, perhaps with its operands swapped."""
    opcode = op.opcode or op_named(op.mirror).opcode
    if not op.elementwise or not opcode:
        return None

    def lower(site: Site) -> Instruction:
        operands = site.operands() if op.opcode else site.operands()[::-1]
        if op.associative:
            return reduce(partial(site, opcode), operands)
        return site(opcode, *operands, *map(site.setting, op.parameters))

    return lower


def _div(site: Site) -> Instruction:
    x, y = site.operands()
    # A division is slow, and a product's last digit already depends on the order of its sum.
    if y.scalar and 1e-30 < abs(y.scalar) < 1e30 and x.op in ("matmul", "contract"):
        return site("mul", x, 1 / y.scalar)
    return site("div", x, y)


def _never_negative(value: Instruction, depth: int = 4) -> bool:
    if value.op in ("add", "reduce_sum", "reduce_mean"):
        return depth > 0 and all(_never_negative(operand, depth - 1) for operand in value.operands)
    is_square = value.op == "mul" and value.operands[0] is value.operands[1]
    return is_square or value.op in ("abs", "exp") or (value.scalar or 0) > 0


def _pow(site: Site) -> Instruction:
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


def _mod(site: Site) -> Instruction:
    if not site.setting("fmod"):
        raise site.unsupported("with fmod=0")
    return site("fmod", *site.operands())


def _clip(site: Site) -> Instruction:
    x = site.x
    for name, op, default in (("min", "max", LOWEST), ("max", "min", -LOWEST)):
        if site.value(name) is None:
            x = site(op, x, site.setting(name, default))
        elif (bound := scalar_constant(site.value(name))) is not None:
            x = x if math.isnan(bound.item()) else site(op, x, bound.item())
        else:  # a bound that is NaN is no bound
            limit = site("squeeze", site.operand(name))
            x = site(op, x, site("where", site("equal", limit, limit), limit, default * math.inf))
    return x


def _cast(site: Site) -> Instruction:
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


def _below_zero(site: Site, x: Instruction, negative: Instruction) -> Instruction:
    return site("where", site("less", x, 0), negative, x)


def _elu(site: Site, alpha: float) -> Instruction:
    return _below_zero(site, site.x, site("mul", site("expm1", site.x), alpha))


def _celu(site: Site) -> Instruction:
    alpha = site.setting("alpha")
    curve = site("mul", site("expm1", site("div", site.x, alpha)), alpha)
    return site("add", site("relu", site.x), site("min", curve, 0))


def _selu(site: Site) -> Instruction:
    return site("mul", _elu(site, site.setting("alpha")), site.setting("gamma"))


def _hard_sigmoid(site: Site, alpha: float, beta: float) -> Instruction:
    return site("relu", site("min", site("add", site("mul", site.x, alpha), beta), 1))


def _shrink(site: Site) -> Instruction:
    x, bias, limit = site.x, site.setting("bias"), site.setting("lambd")
    above = site("where", site("less", limit, x), site("sub", x, bias), 0)
    return site("where", site("less", x, -limit), site("add", x, bias), above)


def _is_inf(site: Site) -> Instruction:
    negative = site("equal", site.x, -math.inf if site.setting("detect_negative") else math.nan)
    return site(
        "max", negative, site("equal", site.x, math.inf if site.setting("detect_positive") else math.nan)
    )


def _gelu(site: Site) -> Instruction:
    return site("gelu_tanh" if site.setting("approximate") == "tanh" else "gelu_erf", site.x)


def _swish(site: Site) -> Instruction:
    return site("swish", site.x, site.setting("alpha"))


LOWERINGS: dict[str, Lowering] = {
    "Div": _div,
    "Pow": _pow,
    "Mod": _mod,
    "Reciprocal": lambda site: site("div", 1, site.x),
    "Mean": lambda site: site(
        "mul", reduce(partial(site, "add"), site.operands()), 1 / len(site.node.inputs)
    ),
    "Clip": _clip,
    "Cast": _cast,
    "CastLike": _cast,
    "Not": lambda site: site("equal", site.x, 0),
    "IsNaN": lambda site: site("unequal", site.x, site.x),
    "IsInf": _is_inf,
    "Gelu": _gelu,
    "GeGLU": lambda site: site("mul", _gelu(site), site.operand(1)),
    "SwiGLU": lambda site: site("mul", _swish(site), site.operand(1)),
    "Mish": lambda site: site("mul", site.x, site("tanh", site("softplus", site.x))),
    "Softsign": lambda site: site("div", site.x, site("add", site("abs", site.x), 1)),
    "LeakyRelu": lambda site: site("leaky_relu", site.x, site.setting("alpha")),
    "PRelu": lambda site: site("leaky_relu", *site.operands()),
    "ThresholdedRelu": lambda site: site("where", site("less", site.setting("alpha"), site.x), site.x, 0),
    "Elu": lambda site: _elu(site, site.setting("alpha")),
    "Celu": _celu,
    "Selu": _selu,
    "HardSigmoid": lambda site: _hard_sigmoid(site, site.setting("alpha"), site.setting("beta")),
    "HardSwish": lambda site: site("mul", site.x, _hard_sigmoid(site, 1 / 6, 0.5)),
    "Shrink": _shrink,
    # What the rules in rules/lowering emit.
    "kernel.GeluErf": lambda site: site("gelu_erf", site.x),
    "kernel.GeluTanh": lambda site: site("gelu_tanh", site.x),
    "kernel.Swish": _swish,
    "kernel.Snake": lambda site: site("snake", *site.operands()),
}
