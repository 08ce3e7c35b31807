"""Softmax and the normalizations."""

from functools import partial
from typing import Any

import numpy as np

from matcher.graph.facts import Array
from matcher.ops import shapes
from matcher.ops.row import Op, Rounding

_row = partial(Op, shape=shapes.like_input(0), rounding=Rounding.SUMMED)


def _onwards(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(range(x.ndim)[axis], x.ndim))


def _log_softmax(x: Array, axis: int, onwards: bool = False) -> Any:
    axes = _onwards(x, axis) if onwards else axis
    shifted = x - x.max(axes, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axes, keepdims=True))


def _softmax(x: Array, axis: int, onwards: bool = False) -> Any:
    axes = _onwards(x, axis) if onwards else axis
    powers = np.exp(x - x.max(axes, keepdims=True))
    return powers / powers.sum(axes, keepdims=True)


def _rms_norm(x: Array, scale: Any, *, axis: int, epsilon: float, **_: Any) -> Any:
    return x / np.sqrt(np.mean(x * x, _onwards(x, axis), keepdims=True) + epsilon) * scale


def _layer_norm(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, **_: Any
) -> Any:
    scaled = _rms_norm(x - x.mean(_onwards(x, axis), keepdims=True), scale, axis=axis, epsilon=epsilon)
    return scaled if bias is None else scaled + bias


def _along_channels(x: Array, *vectors: Array) -> list[Array]:
    return [vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


def _instance_norm(x: Array, scale: Array, bias: Array, epsilon: float) -> Any:
    return _layer_norm(x, *_along_channels(x, scale, bias), axis=2, epsilon=epsilon)


def _batch_norm(
    x: Array, *vectors: Array, epsilon: float, training_mode: int = 0, spatial: int = 1, **_: Any
) -> Any:
    if training_mode or not spatial:
        raise ValueError("only inference over channels is covered")
    scale, bias, mean, variance = _along_channels(x, *vectors)
    return (x - mean) / np.sqrt(variance + epsilon) * scale + bias


ROWS = [
    _row("Softmax", reference=_softmax, flattens_before=13, opcode="softmax"),
    _row("LogSoftmax", reference=_log_softmax, flattens_before=13, opcode="log_softmax"),
    _row("Hardmax", flattens_before=13),
    _row("LayerNormalization", reference=_layer_norm, typed_alike=slice(None), opcode="layer_norm"),
    _row("RMSNormalization", reference=_rms_norm, dtype=1, opcode="rms_norm"),
    _row("InstanceNormalization", reference=_instance_norm),
    _row("BatchNormalization", reference=_batch_norm),
    _row("GroupNormalization"),
]
