"""Arithmetic, comparisons, activations and selection."""

from functools import reduce

import onnx_ir as ir

from matcher.load.tensorflow.builder import UnsupportedError
from matcher.load.tensorflow.nodes import IDENTITIES
from matcher.load.tensorflow.ops.context import ALL, Convert, Op, converts

_SAME_NAME = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Log Neg Reciprocal Relu Selu Sigmoid
    Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh
""".split()  # noqa: SIM905
_UNARY = {
    **{name: name for name in _SAME_NAME},
    **dict.fromkeys(IDENTITIES, "Identity"),
    "Inv": "Reciprocal",
    "IsInf": "IsInf",
    "IsNan": "IsNaN",
    "LogicalNot": "Not",
    "PlaceholderWithDefault": "Identity",  # whose default is computed
    "Rint": "Round",
}
_BINARY = {
    "Add": "Add",
    "AddV2": "Add",
    "Div": "Div",
    "Greater": "Greater",
    "GreaterEqual": "GreaterOrEqual",
    "Less": "Less",
    "LessEqual": "LessOrEqual",
    "LogicalAnd": "And",
    "LogicalOr": "Or",
    "Maximum": "Max",
    "Minimum": "Min",
    "Mul": "Mul",
    "Pow": "Pow",
    "RealDiv": "Div",
    "Sub": "Sub",
}
_FORMULAS: dict[str, Convert] = {
    "Erfc": lambda op: op.emit("Sub", op.number(1, op[0]), op.emit("Erf", op[0])),
    "IsFinite": lambda op: op.emit("Not", op.emit("Or", op.emit("IsNaN", op[0]), op.emit("IsInf", op[0]))),
    "LeakyRelu": lambda op: op.emit("LeakyRelu", op[0], alpha=op.node.get("alpha", "f", 0.2)),
    "LogSoftmax": lambda op: op.emit("LogSoftmax", op[0], axis=-1),
    "Relu6": lambda op: op.emit("Clip", op[0], op.number(0, op[0]), op.number(6, op[0])),
    "Round": lambda op: op[0] if op.dtype(op[0]).is_integer() else op.emit("Round", op[0]),
    "Rsqrt": lambda op: op.emit("Reciprocal", op.emit("Sqrt", op[0])),
    "Softmax": lambda op: op.emit("Softmax", op[0], axis=-1),
    "Square": lambda op: op.emit("Mul", op[0], op[0]),
}


def _renamed(onnx_name: str, arity: int) -> Convert:
    return lambda op: op.emit(onnx_name, *op.inputs[:arity])


for _arity, _table in ((1, _UNARY), (2, _BINARY)):
    for _name, _onnx_name in _table.items():
        converts(_name, arity=_arity, typed=ALL)(_renamed(_onnx_name, _arity))
for _name, _formula in _FORMULAS.items():
    converts(_name)(_formula)


@converts("IdentityN", arity=0, typed=slice(0))
def _forward(op: Op) -> list[ir.Value]:
    return op.inputs


@converts("ReadVariableOp")
def read_variable(op: Op) -> ir.Value:
    if op.node.inputs[0] not in op.scope.handles:
        raise UnsupportedError("of a variable that is chosen at run time")
    return op[0]


@converts("Cast")
def _cast(op: Op) -> ir.Value:
    if op.node.get("Truncate", "b", False):
        raise UnsupportedError("with Truncate")
    if op[0].dtype is None or op[0] in op.scope.guessed:
        op[0].dtype = op.type_setting("SrcT")
    return op.cast(op[0], op.type_setting("DstT"))


@converts("AddN", typed=ALL)
def _add_all(op: Op) -> ir.Value:
    return reduce(lambda total, term: op.emit("Add", total, term), op.inputs)


@converts("BiasAdd", "BiasAddV1", arity=2, typed=ALL)
def _bias_add(op: Op) -> ir.Value:
    bias = op[1]
    if op.node.get("data_format", "s", "NHWC").startswith("NC") and (rank := op.rank(op[0])) > 2:
        bias = op.emit("Unsqueeze", bias, list(range(1, rank - 1)))
    return op.emit("Add", op[0], bias)


@converts("SquaredDifference", arity=2, typed=ALL)
def _squared_difference(op: Op) -> ir.Value:
    difference = op.emit("Sub", op[0], op[1])
    return op.emit("Mul", difference, difference)


@converts("Equal", "NotEqual", arity=2, typed=ALL)
def _equal(op: Op) -> ir.Value:
    equal = op.emit("Equal", op[0], op[1])
    return equal if op.node.op == "Equal" else op.emit("Not", equal)


@converts("Log1p")
def _log1p(op: Op) -> ir.Value:
    """x / ((1 + x) - 1) undoes the rounding of the sum, which would swamp a small x."""
    one = op.number(1, op[0])
    total = op.emit("Add", op[0], one)
    rounded = op.emit("Sub", total, one)
    corrected = op.emit("Mul", op.emit("Log", total), op.emit("Div", op[0], rounded))
    unchanged = op.emit(
        "Or", op.emit("Equal", total, one), op.emit("Equal", total, op.number(float("inf"), op[0]))
    )
    return op.emit("Where", unchanged, op[0], corrected)


@converts("Expm1")
def _expm1(op: Op) -> ir.Value:
    """tanh(x / 2) * (exp(x) + 1), in which nothing cancels."""
    half = op.emit("Tanh", op.emit("Mul", op[0], op.number(0.5, op[0])))
    return op.emit("Mul", half, op.emit("Add", op.emit("Exp", op[0]), op.number(1, op[0])))


@converts("FloorMod", arity=2, typed=ALL)
def _floor_mod(op: Op) -> ir.Value:
    """The remainder with the divisor's sign, which ONNX has for integers only."""
    if op.dtype(op[0]).is_integer():
        return op.emit("Mod", op[0], op[1])
    rest = op.emit("Mod", op[0], op[1], fmod=1)
    opposed = op.emit("Less", op.emit("Mul", rest, op.emit("Sign", op[1])), op.number(0, rest))
    return op.emit("Where", opposed, op.emit("Add", rest, op[1]), rest)


@converts("FloorDiv", arity=2, typed=ALL)
def _floor_div(op: Op) -> ir.Value:
    if op.dtype(op[0]).is_integer():  # ONNX's Div rounds towards zero
        return op.emit("Div", op.emit("Sub", op[0], _floor_mod(op)), op[1])
    return op.emit("Floor", op.emit("Div", op[0], op[1]))


@converts("Mod", "TruncateMod", arity=2, typed=ALL)
def _truncated_mod(op: Op) -> ir.Value:
    if op.dtype(op[0]).is_integer():
        return op.emit("Sub", op[0], op.emit("Mul", op.emit("Div", op[0], op[1]), op[1]))
    return op.emit("Mod", op[0], op[1], fmod=1)


@converts("DivNoNan", "MulNoNan", arity=2, typed=ALL)
def _unless_zero(op: Op) -> ir.Value:
    zero = op.number(0, op[0])
    return op.emit("Where", op.emit("Equal", op[1], zero), zero, op.emit(op.node.op[:3], op[0], op[1]))


@converts("ClipByValue", arity=3, typed=ALL)
def _clip(op: Op) -> ir.Value:
    return op.emit("Max", op.emit("Min", op[0], op[2]), op[1])


def where(op: Op, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    if chosen.dtype == ir.DataType.BOOL:  # onnxruntime has no Where for it
        otherwise = op.emit("And", op.emit("Not", condition), other)
        return op.emit("Or", op.emit("And", condition, chosen), otherwise)
    return op.emit("Where", condition, chosen, other)


@converts("Select", "SelectV2", arity=3, typed=slice(1, 3))
def _select(op: Op) -> ir.Value:
    condition = op[0]
    if condition.dtype is None or condition in op.scope.guessed:
        condition.dtype = ir.DataType.BOOL
    if op.node.op == "Select" and op.rank(condition) == 1:  # a vector picks whole rows
        rank = op.rank(op[1] if op.shape(op[1]) is not None else op[2])
        if rank > 1:
            condition = op.emit("Unsqueeze", condition, list(range(1, rank)))
    return where(op, condition, op[1], op[2])
