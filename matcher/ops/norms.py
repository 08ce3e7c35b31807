"""Softmax and the normalizations."""

from functools import partial
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops import shapes
from matcher.ops.axes import before_axis
from matcher.ops.row import Blocked, Op, Response, Rounding, Sketch
from matcher.ops.sampling import operands as o

_row = partial(Op, shape=shapes.like_input(0), rounding=Rounding.SUMMED, response=Response.NORMALIZES)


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


def _skip_rms_norm(x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float) -> Any:
    return _rms_norm(x + skip + (0 if bias is None else bias), gamma, axis=-1, epsilon=epsilon)


def _skip_layer_norm(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float,
) -> Any:
    return _layer_norm(x + skip + (0 if bias is None else bias), gamma, beta, axis=-1, epsilon=epsilon)


def _statistic(node: ir.Node, opset: int) -> Sketch:
    shape = shapes.input_shape(node)
    kept = shape[: range(len(shape))[node.attributes.get_int("axis", -1)]]
    return kept + (1,) * (len(shape) - len(kept))


def _stash_type(node: ir.Node) -> ir.DataType:
    return ir.DataType(node.attributes.get_int("stash_type", 1))


def _embedded(node: ir.Node, opset: int) -> Sketch:
    return shapes.input_shape(node) + shapes.input_shape(node, 2)[1:]


_STATISTIC = (_statistic, _stash_type)
_SKIP_RESULTS = ((shapes.unknown, ir.DataType.FLOAT),) * 2 + ((shapes.like_input(0), 0),)
# onnxruntime has these two in ONNX's own domain, LayerNormalization also before opset 17.
_OVER_AXES = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}

# fmt: off
ROWS = [
    _row("Softmax", reference=_softmax, flattens_before=13, opcode="softmax", kept_apart=before_axis,
         ignores_sizes=True),
    _row("LogSoftmax", reference=_log_softmax, flattens_before=13, opcode="log_softmax",
         kept_apart=before_axis),
    _row("Hardmax", flattens_before=13, response=Response.CHOICE),
    _row("LayerNormalization", reference=_layer_norm, opcode="layer_norm", dtype=1, typed_alike=slice(None),
         more_results=(_STATISTIC, _STATISTIC), defaults=_OVER_AXES, sampler=o.LAYER_NORM,
         kept_apart=before_axis, ignores_sizes=True),
    _row("SimplifiedLayerNormalization", reference=_rms_norm, opcode="rms_norm", dtype=1,
         more_results=(_STATISTIC,), defaults=_OVER_AXES, sampler=o.LAYER_NORM),
    _row("RMSNormalization", reference=_rms_norm, opcode="rms_norm", dtype=1, sampler=o.LAYER_NORM,
         kept_apart=before_axis),
    _row("InstanceNormalization", reference=_instance_norm, sampler=o.CHANNEL_NORM),
    _row("BatchNormalization", reference=_batch_norm, sampler=o.CHANNEL_NORM, blocked=Blocked.WANTED),
    _row("GroupNormalization", sampler=o.CHANNEL_NORM),
    *map(_row, ("LpNormalization", "MeanVarianceNormalization", "LRN")),

    _row("com.microsoft.SkipLayerNormalization", reference=_skip_layer_norm, more_results=_SKIP_RESULTS,
         defaults={"epsilon": 1e-12}),
    _row("com.microsoft.SkipSimplifiedLayerNormalization", reference=_skip_rms_norm,
         more_results=_SKIP_RESULTS, defaults={"epsilon": 1e-12}),
    _row("com.microsoft.EmbedLayerNormalization", shape=_embedded, dtype=2,
         more_results=((lambda node, opset: shapes.input_shape(node)[:1], ir.DataType.INT32), (_embedded, 2)),
         defaults={"epsilon": 1e-12, "mask_index_type": 1}),
]
# fmt: on
