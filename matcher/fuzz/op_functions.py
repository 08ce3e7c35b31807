"""Elementwise and layout ops as numpy functions, by how they round."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from matcher.graph.facts import Array

_erf = np.vectorize(math.erf, otypes=[float])


def _sigmoid(x: Array) -> Array:
    return np.asarray(np.exp(-np.logaddexp(0, -x)))


def _gelu_gate(x: Array, approximate: str) -> Any:
    if approximate == "tanh":
        return 0.5 + 0.5 * np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))
    return 0.5 + 0.5 * _erf(x / 2**0.5)


UNROUNDED: dict[str, Callable[..., Any]] = {
    **{"Neg": np.negative, "Abs": np.abs, "Sign": np.sign, "Floor": np.floor, "Ceil": np.ceil},
    **{"Round": np.rint, "Max": np.maximum, "Min": np.minimum, "IsNaN": np.isnan, "Equal": np.equal},
    **{"Less": np.less, "Greater": np.greater, "LessOrEqual": np.less_equal, "Not": np.logical_not},
    **{"GreaterOrEqual": np.greater_equal, "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor},
    "Relu": lambda x: np.maximum(x, 0),
}
ROUNDED: dict[str, Callable[..., Any]] = {
    **{"Add": np.add, "Sum": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide},
    **{"Sqrt": np.sqrt, "Reciprocal": np.reciprocal},
    "PRelu": lambda x, slope: np.where(x < 0, x * slope, x),
}
CURVES: dict[str, Callable[..., Any]] = {
    **{"Exp": np.exp, "Pow": np.float_power, "Sinh": np.sinh, "Cosh": np.cosh, "Tan": np.tan},
    **{"Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan},
    **{"Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh},
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "LeakyRelu": lambda x, alpha: np.where(x < 0, alpha * x, x),
    "ThresholdedRelu": lambda x, alpha: np.where(x > alpha, x, 0.0),
    "Shrink": lambda x, bias, lambd: np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0.0)),
}
# Implementations of these promise an absolute error, not a relative one.
FLAT_CURVES: dict[str, Callable[..., Any]] = {
    **{"Erf": _erf, "Tanh": np.tanh, "Sigmoid": _sigmoid, "Log": np.log, "Sin": np.sin, "Cos": np.cos},
    "Softplus": lambda x: np.logaddexp(0, x),
    "HardSigmoid": lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1),
    "Elu": lambda x, alpha: np.where(x < 0, alpha * np.expm1(x), x),
    "Celu": lambda x, alpha: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)),
    "Selu": lambda x, alpha, gamma: gamma * np.where(x < 0, alpha * np.expm1(x), x),
}
# x times a curve.
GATES: dict[str, Callable[..., Any]] = {
    "Gelu": _gelu_gate,
    "Swish": lambda x, alpha: _sigmoid(alpha * x),
    "Mish": lambda x: np.tanh(np.logaddexp(0, x)),
    "HardSwish": lambda x: np.clip(x / 6 + 0.5, 0, 1),
}
VIEWS: dict[str, Callable[[Array, Mapping[str, Any]], Any]] = {
    "Identity": lambda x, s: x,
    "Transpose": lambda x, s: x.transpose(s.get("perm")),
    "Reshape": lambda x, s: x.reshape(
        [size or (0 if s.get("allowzero") else x.shape[at]) for at, size in enumerate(s["shape"])]
    ),
    "Flatten": lambda x, s: x.reshape(math.prod(x.shape[: s["axis"]]), math.prod(x.shape[s["axis"] :])),
    "Squeeze": lambda x, s: x.squeeze(tuple(s["axes"]) if "axes" in s else None),
    "Unsqueeze": lambda x, s: np.expand_dims(x, tuple(s["axes"])),
    "Expand": lambda x, s: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(s["shape"]))),
    "Tile": lambda x, s: np.tile(x, s["repeats"]),
    "Gather": lambda x, s: np.take(x, s["indices"], s["axis"]),
}
