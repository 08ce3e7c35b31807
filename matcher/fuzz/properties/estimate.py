"""An op that the reference lacks: onnxruntime runs it, and perturbing its operands estimates a bound."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper

from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.properties.bounded import SINGLE, Bounded, distance, format_of, unless
from matcher.graph.facts import Array
from matcher.graph.operands import input_names
from matcher.ops import op_named

Typed = tuple[Bounded, np.dtype[Any]]

_PERTURBATIONS = 4
_SUMMING = 16  # units of error that a sum in float32 may gather
_DECIDE_SHAPES = ("scales", "roi")


@lru_cache(maxsize=64)
def _session(node: bytes, types: tuple[int, ...], opset: int) -> Session:
    alone = onnx.NodeProto.FromString(node)
    names = filter(None, alone.input)
    inputs = [
        helper.make_tensor_value_info(name, dtype, None) for name, dtype in zip(names, types, strict=True)
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in alone.output if name]
    imports = [helper.make_opsetid(domain, 1 if domain else opset) for domain in {"", alone.domain}]
    graph = helper.make_graph([alone], "op", inputs, outputs)
    return Session(onnx.ModelProto(ir_version=10, graph=graph, opset_import=imports))


def estimate(node: onnx.NodeProto, opset: int, given: Sequence[Typed | None]) -> list[Typed]:
    """The results that the node names. Raises CannotRunError."""
    alone = onnx.NodeProto(op_type=node.op_type, domain=node.domain, attribute=node.attribute)
    alone.input.extend(f"x{at}" if operand else "" for at, operand in enumerate(given))
    alone.output.extend(f"y{at}" if name else "" for at, name in enumerate(node.output))
    operands = {name: operand for name, operand in zip(alone.input, given, strict=True) if operand}
    types = tuple(helper.np_dtype_to_tensor_dtype(dtype) for _, dtype in operands.values())
    if op_named(node.op_type).multilinear and not node.domain and operands["x0"][1].kind == "f":
        return [_summed(alone, opset, operands)]
    session = _session(alone.SerializeToString(), types, opset)
    formals = () if node.domain else input_names(node.op_type, opset)
    steady = {f"x{at}" for at, name in enumerate(formals) if name in _DECIDE_SHAPES}
    unit = max(SINGLE.unit, *(format_of(dtype).unit for _, dtype in operands.values()))
    random = np.random.default_rng(0)

    def perturbed(name: str, operand: Bounded, scale: int) -> Array:
        if not scale or operand.value.dtype.kind != "f" or name in steady:
            return operand.value
        slack = np.nan_to_num(operand.error + 8 * unit * np.abs(operand.value), posinf=0)
        return np.asarray(operand.value + random.uniform(-scale, scale, operand.value.shape) * slack)

    runs = [
        session.run(
            {name: perturbed(name, part, scale).astype(dtype) for name, (part, dtype) in operands.items()}
        )
        for scale in (0, *[2] * _PERTURBATIONS)
    ]
    parts = [part for part, _ in operands.values()]
    unknown = op_named(node.op_type).random or not all(np.isfinite(part.error).all() for part in parts)
    return [_spread(samples, parts, unit, unknown) for samples in zip(*runs, strict=True)]


def _summed(node: onnx.NodeProto, opset: int, operands: Mapping[str, Typed]) -> Typed:
    """The op itself gives its bound, when it runs on its operands' magnitudes."""
    dtype = operands["x0"][1]
    wide = np.promote_types(dtype, np.float32)
    session = _session(
        node.SerializeToString(), (helper.np_dtype_to_tensor_dtype(wide),) * len(operands), opset
    )

    def run(side: Callable[[Bounded], Array]) -> Array:
        feeds = {name: np.asarray(side(operand), wide) for name, (operand, _) in operands.items()}
        return np.asarray(session.run(feeds)[0], float)

    value, size, widest = (
        run(lambda x: x.value),
        run(lambda x: abs(x.value)),
        run(lambda x: abs(x.value) + x.error),
    )
    form = format_of(dtype)
    error = (
        abs(widest - size)
        + (form.unit + _SUMMING * SINGLE.unit) * widest
        + form.tiny
        + _SUMMING * SINGLE.tiny
    )
    return Bounded(value, np.where(widest <= form.huge, error, np.inf)), dtype


def _largest(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def _spread(samples: Sequence[Array], operands: Sequence[Bounded], unit: float, unknown: bool) -> Typed:
    result, *others = samples
    if not isinstance(result, np.ndarray) or result.dtype.kind in "OUS":
        raise CannotRunError("an op gives no numbers")
    if any(other.shape != result.shape for other in others):
        raise CannotRunError("the shape that an op gives depends on rounding")
    value = Bounded.exact(result).value
    error = np.asarray(reduce(np.maximum, (distance(Bounded.exact(other).value, value) for other in others)))
    if value.dtype.kind != "f":
        return unless((error > 0) | unknown, Bounded.exact(value)), result.dtype
    # A few samples say little about one element, and more about all.
    size = max(
        _largest(part) for part in (value, *(given.value for given in operands)) if part.dtype.kind == "f"
    )
    bound = np.full(value.shape, 4 * _largest(error) + 8 * unit * size)
    return unless(~np.isfinite(value + error) | unknown, Bounded(value, bound)), result.dtype
