"""What a model computes, in float64 and with a bound on the rounding of its own types."""

import math
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import partial, reduce
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from matcher import ops
from matcher.fuzz.graphs.execute import CannotRunError
from matcher.fuzz.properties.bounded import (
    EXACT,
    SINGLE,
    Bounded,
    distance,
    format_of,
    near_zero,
    pointwise,
    summed,
    unless,
)
from matcher.fuzz.properties.estimate import Typed, estimate
from matcher.graph.facts import Array
from matcher.graph.operands import input_names
from matcher.ops import FAILURES, Rounding, defaults, op_named

# Units of relative error, and of absolute error.
_UNITS = {
    Rounding.EXACT: (0, 0),
    Rounding.NEAREST: (1, 0),
    Rounding.RELATIVE: (4, 0),
    Rounding.ABSOLUTE: (4, 4),
}
_STEEPEST = 1e3


class Arithmetic(Enum):
    bounded = auto()  # with a bound on the rounding of the model's own types
    backward = auto()  # the same, for inputs that were rounded themselves
    exact = auto()  # with the bounds of float64
    ideal = auto()  # the same, but each op's result is rounded correctly to its type


def evaluate(
    model: onnx.ModelProto,
    feeds: Mapping[str, Array],
    arithmetic: Arithmetic = Arithmetic.bounded,
    source: onnx.ModelProto | None = None,
) -> list[Bounded]:
    """Raises CannotRunError.

    The constants that `model` has and its `source` lacks were rounded when they were folded.
    """
    evaluator = _Evaluator(model, arithmetic)
    kept = {tensor.raw_data for tensor in (source or model).graph.initializer}

    def strays(kind: str, flag: int) -> None:
        evaluator.strayed = True

    with np.errstate(all="ignore"):
        for tensor in model.graph.initializer:
            evaluator.constant(tensor.name, numpy_helper.to_array(tensor), folded=tensor.raw_data not in kept)
        for name, array in feeds.items():
            evaluator.feed(name, array)
    with np.errstate(all="ignore", over="call", under="call", call=strays):
        try:
            results = evaluator.graph(model.graph)
        except FAILURES as error:  # numpy's words for an invalid graph
            raise CannotRunError(str(error)) from None
    rough = evaluator.estimated or any(
        format_of(dtype).unit > SINGLE.unit for _, dtype in evaluator.values.values()
    )
    return [
        Bounded(x.value, x.error, evaluator.strayed, evaluator.traps, evaluator.estimated, rough)
        for x in results
    ]


def _data(attribute: onnx.AttributeProto) -> Any:
    data = helper.get_attribute_value(attribute)
    if isinstance(data, onnx.TensorProto):
        return numpy_helper.to_array(data)
    return data.decode() if isinstance(data, bytes) else data


def _held(value: Array, dtype: np.dtype[Any]) -> Array:
    """As a tensor of that type holds it."""
    with np.errstate(all="ignore"):
        return Bounded.exact(np.asarray(value).astype(dtype)).value


class _Evaluator:
    def __init__(self, model: onnx.ModelProto, arithmetic: Arithmetic) -> None:
        self._arithmetic, self._exact = arithmetic, arithmetic in (Arithmetic.exact, Arithmetic.ideal)
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self.values: dict[str, Typed] = {}
        self.estimated = self.strayed = self.traps = False
        self._form = SINGLE

    def feed(self, name: str, array: Array) -> None:
        given = Bounded.exact(array)
        if self._arithmetic is Arithmetic.backward and given.value.dtype.kind == "f":
            given = Bounded(
                given.value, format_of(array.dtype).unit * np.nan_to_num(abs(given.value), posinf=0)
            )
        self.values[name] = given, array.dtype

    def constant(self, name: str, array: Array, folded: bool = False) -> None:
        value, form = Bounded.exact(array).value, format_of(array.dtype)
        error = np.zeros(value.shape)
        if value.dtype.kind == "f" and self._arithmetic is not Arithmetic.ideal:
            size = np.nan_to_num(np.abs(value), posinf=0)
            if array.size == 1 and size * 256 % 1:  # it stands for a number such as sqrt(2)
                error = np.asarray(2 * max(form.unit, SINGLE.unit) * size)
            if folded:
                error = np.where(
                    np.isfinite(value), np.maximum(error, 4 * form.unit * size) + form.tiny, np.inf
                )
        self.values[name] = Bounded(value, error), array.dtype

    def graph(self, graph: onnx.GraphProto) -> list[Bounded]:
        for node in graph.node:
            op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            settings = {**defaults(op, self._opset), **{a.name: _data(a) for a in node.attribute}}
            if op == "Constant":
                self.constant(node.output[0], settings["value"])
                continue
            given = [self.values[name] if name else None for name in node.input]
            if not (results := self._node(op, given, settings, len(node.output))):
                with np.errstate(all="ignore"):
                    results = estimate(node, self._opset, given)
                if results[0][1].kind == "f":
                    self.estimated = True
                    # ONNX does not say what such ops as MaxPool make of a NaN.
                    self.strayed |= not op_named(op).multilinear and any(
                        np.isnan(x[0].value).any() for x in given if x
                    )
            if self._arithmetic is Arithmetic.ideal:
                results = [(Bounded(_held(x.value, dtype), x.error), dtype) for x, dtype in results]
            self.values.update(zip(filter(None, node.output), results, strict=False))
        return [self.values[output.name][0] for output in graph.output]

    def _node(
        self, op: str, given: Sequence[Typed | None], settings: dict[str, Any], count: int
    ) -> list[Typed]:
        """Nothing if the op is left to onnxruntime."""
        operands = [operand and operand[0] for operand in given]
        first, dtype = given[-1 if op == "Where" else 0] or (None, None)
        if first is None or dtype is None:
            return []
        if op == "If":
            branch = settings["then_branch" if first.value.item() else "else_branch"]
            return [self.values[branch.output[0].name] for _ in self.graph(branch)]
        if op_named(op).moves:
            return [(moved, dtype) for moved in self._moved(op, operands, settings, count)]
        if op == "Cast":
            dtype = helper.tensor_dtype_to_np_dtype(settings["to"])
        self._form = EXACT if self._exact else format_of(dtype)
        for formal, operand in list(zip(input_names(op, self._opset), operands, strict=False))[1:]:
            if operand and formal == "axes":
                settings[formal] = operand.value.tolist()
        result = self._op(op, operands, settings, dtype) if count == 1 else None
        return (
            [] if result is None else [(result, result.value.dtype if result.value.dtype == bool else dtype)]
        )

    def _moved(
        self, op: str, given: Sequence[Bounded | None], settings: dict[str, Any], count: int
    ) -> list[Bounded]:
        """The errors move as the values do."""
        moving = len(given) if op == "Concat" else 1
        places = [operand.value if operand else None for operand in given[moving:]]
        values, errors = (
            ops.evaluate(
                op, [*(getattr(x, side) for x in given[:moving]), *places], settings, self._opset, count
            )
            for side in ("value", "error")
        )
        unsure = np.asarray(any(operand.error.any() for operand in given[moving:] if operand))
        return [unless(unsure, Bounded(*pair)) for pair in zip(values, errors, strict=True)]

    def _op(
        self, op: str, given: Sequence[Bounded | None], settings: dict[str, Any], dtype: np.dtype[Any]
    ) -> Bounded | None:
        operands = [operand for operand in given if operand is not None]
        x, row = operands[0], op_named(op)
        if op == "Where":
            pairs = zip(*((operand.value, operand.error) for operand in operands[1:]), strict=True)
            return unless(x.error > 0, Bounded(*(np.where(x.value, *pair) for pair in pairs)))
        if op == "Cast":
            return self._cast(x, dtype)
        if dtype.kind in "iu":
            return self._whole(op, given, settings) if row.elementwise and row.reference else None
        if op == "Clip":
            bounds = (
                given[1:] if self._opset >= 11 else [Bounded.exact(settings[end]) for end in ("min", "max")]
            )
            for bound, limit in zip(bounds, ("Max", "Min"), strict=False):
                x = self._point(limit, x, bound) if bound else x
            return x
        if row.elementwise and (gate := row.gate):
            return self._point("Mul", x, pointwise(lambda v: gate(v, **settings), (x,), self._form, 4, 4))
        if row.elementwise and row.associative:
            return reduce(lambda left, right: self._point(op, left, right), operands)
        if row.elementwise and row.reference and row.rounding in _UNITS:
            return self._point(op, *operands, **settings)
        return self._over_axes(op, operands, settings)

    def _whole(self, op: str, given: Sequence[Bounded | None], settings: dict[str, Any]) -> Bounded:
        """Integers are exact and wrap around, except in a power."""
        arrays = [operand.value if operand else None for operand in given]
        errors = [operand.error for operand in given if operand]
        unknown = reduce(np.add, errors) > 0
        left, right = arrays[0], arrays[-1]
        assert left is not None
        if op_named(op).sampler.divides and right is not None:
            traps = (right == 0) | ((left == np.iinfo(left.dtype).min) & (right.astype(np.int64) == -1))
            self.traps |= bool(traps.any())
            arrays[1], unknown = np.where(traps, right.dtype.type(1), right), unknown | traps
        if op == "Pow" and right is not None:
            beyond = ~(np.abs(np.float_power(left, right)) <= min(np.iinfo(left.dtype).max, 2**53))
            self.strayed |= bool(beyond.any())
            arrays[0], unknown = np.where(beyond, left.dtype.type(1), left), unknown | beyond
        (value,) = ops.evaluate(op, arrays, settings, self._opset)
        return unless(unknown, Bounded.exact(value))

    def _cast(self, x: Bounded, dtype: np.dtype[Any]) -> Bounded:
        """A Cast rounds on purpose, so what it does to an exact operand is no error."""
        if dtype.kind == "b":
            return unless(near_zero(x) & (x.error > 0), Bounded.exact(x.value != 0))
        value = _held(x.value, dtype)
        if dtype.kind in "iu":
            low, high = (np.trunc(x.value + side * 4 * x.error) for side in (-1, 1))
            self.strayed |= x.value.dtype.kind == "f" and bool((np.trunc(x.value) != value).any())
            undefined = (low != high) | (low != value) if x.value.dtype.kind == "f" else x.error > 0
            return unless(undefined, Bounded.exact(value))
        form = format_of(dtype)
        error = np.where(x.error > 0, x.error + form.unit * np.abs(value) + form.tiny, 0)
        return unless(
            np.isinf(value) & np.isfinite(x.value), Bounded(value, np.nan_to_num(error, nan=0, posinf=np.inf))
        )

    def _point(self, op: str, *given: Bounded | float, **settings: Any) -> Bounded:
        operands = tuple(o if isinstance(o, Bounded) else Bounded.exact(float(o)) for o in given)
        row = op_named(op)
        assert row.reference is not None
        # Float attributes are float32, whatever the tensor's type.
        form = SINGLE if settings and self._form is EXACT else self._form
        result = pointwise(partial(row.reference, **settings), operands, form, *_UNITS[row.rounding])
        x = operands[0]
        if row.rounding is Rounding.EXACT or settings:  # such as Floor or Shrink, next to a step
            result = unless(
                result.error
                > _STEEPEST * sum(o.error + form.unit * np.abs(o.value) + form.unit for o in operands),
                result,
            )
        # What lies between the corners.
        if op in ("Div", "Reciprocal"):
            return unless(near_zero(operands[-1]), result)
        if op == "Pow":
            power = operands[1]
            whole = (power.value > 0) & (power.value % 1 == 0) & (power.error == 0)
            may_be_whole = np.abs(power.value - np.rint(power.value)) <= 4 * power.error
            return unless(
                (near_zero(x) & ~whole) | ((x.value < 0) & (power.error > 0) & may_be_whole), result
            )
        if op in ("Sin", "Cos", "Tan"):
            return unless((x.error > 0.1) | (op == "Tan") * (np.abs(np.cos(x.value)) <= 4 * x.error), result)
        if op == "Equal":
            slack = x.error + operands[1].error
            return unless((slack > 0) & (distance(x.value, operands[1].value) <= slack), result)
        return result

    def _sum(self, x: Bounded, axes: tuple[int, ...], keepdims: bool = True, mean: bool = False) -> Bounded:
        count = math.prod(x.value.shape[axis] for axis in axes)
        total = summed(lambda v: v.sum(axes, keepdims=keepdims), (x,), count, self._form)
        return self._point("Div", total, count) if mean else total

    def _peak(self, x: Bounded, axes: tuple[int, ...], keepdims: bool = True) -> Bounded:
        value = np.asarray(x.value.max(axes, keepdims=keepdims, initial=-np.inf))
        error = np.asarray(x.error.max(axes, keepdims=keepdims, initial=0))
        return unless(np.isnan(value) | (x.value.size == 0), Bounded(value, error))

    def _product(self, left: Bounded, right: Bounded) -> Bounded:
        return summed(np.matmul, (left, right), left.value.shape[-1], self._form)

    def _over_axes(self, op: str, operands: list[Bounded], settings: dict[str, Any]) -> Bounded | None:
        point, x = self._point, operands[0]
        rank = x.value.ndim
        if op == "MatMul":
            return self._product(*operands)
        if op == "Gemm":
            left, right = (
                Bounded(o.value.T, o.error.T) if settings[flag] else o
                for o, flag in zip(operands, ("transA", "transB"), strict=False)
            )
            result = point("Mul", self._product(left, right), settings["alpha"])
            return (
                point("Add", result, point("Mul", operands[2], settings["beta"])) if operands[2:] else result
            )
        if op in ("Softmax", "LogSoftmax"):
            onwards = self._opset < op_named(op).flattens_before
            axes = tuple(range(settings["axis"] % rank, rank)) if onwards else (settings["axis"],)
            shifted = point("Sub", x, self._peak(x, axes))
            total = self._sum(powers := point("Exp", shifted), axes)
            return (
                point("Div", powers, total) if op == "Softmax" else point("Sub", shifted, point("Log", total))
            )
        if op in ("LayerNormalization", "RMSNormalization"):
            axes = tuple(range(settings["axis"] % rank, rank))
            variance = squares = self._sum(point("Mul", x, x), axes, mean=True)
            if op == "LayerNormalization":
                x = point("Sub", x, self._sum(x, axes, mean=True))
                two_pass = self._sum(point("Mul", x, x), axes, mean=True)
                variance = Bounded(two_pass.value, two_pass.error + squares.error)  # it may be taken in one
            epsilon = Bounded(
                np.asarray(settings["epsilon"]), np.asarray(abs(settings["epsilon"]) * SINGLE.unit)
            )
            result = point(
                "Mul", point("Div", x, point("Sqrt", point("Add", variance, epsilon))), operands[1]
            )
            return point("Add", result, operands[2]) if operands[2:] else result
        if not op_named(op).reduces or settings.get("noop_with_empty_axes"):
            return None
        axes, keep = (
            tuple(np.ravel(settings.get("axes", [])).tolist() or range(rank)),
            bool(settings["keepdims"]),
        )
        if op in ("ReduceSum", "ReduceMean", "ReduceL1"):
            return self._sum(point("Abs", x) if op == "ReduceL1" else x, axes, keep, op == "ReduceMean")
        if op in ("ReduceL2", "ReduceSumSquare"):
            total = self._sum(point("Mul", x, x), axes, keep)
            return point("Sqrt", total) if op == "ReduceL2" else total
        if op == "ReduceMin":
            return point("Neg", self._peak(point("Neg", x), axes, keep))
        return self._peak(x, axes, keep) if op == "ReduceMax" else None
