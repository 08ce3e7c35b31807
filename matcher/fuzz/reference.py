"""What a model computes, in float64 and with a bound on the rounding of its own types."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcher.fuzz.bounded import (
    EXACT,
    NARROW,
    SINGLE,
    Bounded,
    distance,
    near_zero,
    pointwise,
    summed,
    unless,
)
from matcher.fuzz.estimate import estimate
from matcher.fuzz.execute import CannotRunError
from matcher.fuzz.op_functions import CURVES, FLAT_CURVES, GATES, ROUNDED, UNROUNDED, VIEWS
from matcher.graph.facts import Array
from matcher.graph.operands import input_names, schema_of


def evaluate(model: onnx.ModelProto, feeds: Mapping[str, Array], exact: bool = False) -> list[Bounded]:
    """With `exact`, the bounds are those of float64. Raises CannotRunError."""
    evaluator = _Evaluator(model, exact)
    for tensor in model.graph.initializer:
        evaluator.constant(tensor.name, numpy_helper.to_array(tensor))
    for name, array in feeds.items():
        evaluator.values[name], evaluator.types[name] = Bounded.exact(array), array.dtype
    with np.errstate(all="ignore"):
        try:
            return evaluator.graph(model.graph)
        except (ValueError, IndexError, TypeError, KeyError) as error:  # numpy's words for an invalid graph
            raise CannotRunError(str(error)) from None


class _Evaluator:
    def __init__(self, model: onnx.ModelProto, exact: bool) -> None:
        self._model, self._exact = model, exact
        self._opset = next(entry.version for entry in model.opset_import if not entry.domain)
        self.values: dict[str, Bounded] = {}
        self.types: dict[str, np.dtype[Any]] = {}
        self._form = SINGLE

    def constant(self, name: str, array: Array) -> None:
        value = Bounded.exact(array)
        if (
            array.size == 1
            and value.value.dtype.kind == "f"
            and np.isfinite(value.value)
            and value.value * 256 % 1
        ):
            # It stands for a number such as sqrt(2), which its type could only round.
            unit = NARROW.get(array.dtype.name, SINGLE).unit
            value = Bounded(value.value, np.asarray(2 * unit * np.abs(value.value)))
        self.values[name], self.types[name] = value, array.dtype

    def graph(self, graph: onnx.GraphProto) -> list[Bounded]:
        for node in graph.node:
            settings = self._settings(node)
            if node.op_type == "Constant":
                self.constant(node.output[0], numpy_helper.to_array(settings["value"]))
                continue
            dtype = self.types[node.input[-1 if node.op_type == "Where" else 0]]
            if node.op_type == "Cast":
                dtype = helper.tensor_dtype_to_np_dtype(settings["to"])
            self._form = EXACT if self._exact else NARROW.get(dtype.name, SINGLE)
            operands = [self.values[name] if name else None for name in node.input]
            if node.domain or (result := self._op(node.op_type, operands, settings, dtype)) is None:
                name = node.output[0]
                self.values[name], self.types[name] = estimate(node, self._model, self.values, self.types)
            else:
                self.values[node.output[0]] = result
                self.types[node.output[0]] = result.value.dtype if result.value.dtype == bool else dtype
        return [self.values[output.name] for output in graph.output]

    def _settings(self, node: onnx.NodeProto) -> dict[str, Any]:
        """Attributes with their defaults, and integer inputs by name."""
        schema = None if node.domain else schema_of(node.op_type, self._opset)
        defaults = (
            [a.default_value for a in schema.attributes.values() if a.default_value.type] if schema else []
        )
        settings = {a.name: helper.get_attribute_value(a) for a in (*defaults, *node.attribute)}
        for formal, name in list(zip(input_names(node.op_type, self._opset), node.input, strict=False))[1:]:
            if name and self.types[name].kind == "i" and node.op_type != "Pow":
                settings[formal] = self.values[name].value.tolist()
        return {name: data.decode() if isinstance(data, bytes) else data for name, data in settings.items()}

    def _op(
        self, op: str, given: Sequence[Bounded | None], settings: dict[str, Any], dtype: np.dtype[Any]
    ) -> Bounded | None:
        operands = [operand for operand in given if operand is not None]
        x = operands[0]
        if op in VIEWS:
            moved = Bounded(*(np.asarray(VIEWS[op](part, settings)) for part in (x.value, x.error)))
            return unless(np.asarray(any(index.error.any() for index in operands[1:])), moved)
        if op == "If":
            return self.graph(settings["then_branch" if x.value.item() else "else_branch"])[0]
        if op == "Where":
            parts = (
                np.where(x.value, *pair)
                for pair in zip(*((o.value, o.error) for o in operands[1:]), strict=True)
            )
            return unless(x.error > 0, Bounded(*parts))
        if op == "Cast":
            if settings["to"] == TensorProto.BOOL:
                return unless(near_zero(x) & (x.error > 0), Bounded.exact(x.value != 0))
            return None if dtype.kind in "iu" else pointwise(np.float64, (x,), self._form)
        if dtype.kind in "iu":
            return None
        if op == "Clip":
            for bound, limit in zip(given[1:], ("Max", "Min"), strict=False):
                x = self._point(limit, x, bound) if bound else x
            return x if self._opset >= 11 else None
        if op in GATES:
            return self._point(
                "Mul", x, pointwise(lambda v: GATES[op](v, **settings), (x,), self._form, 4, 4)
            )
        if op in ("Max", "Min", "Sum"):
            return reduce(lambda left, right: self._point(op, left, right), operands)
        if any(op in table for table in (UNROUNDED, ROUNDED, CURVES, FLAT_CURVES)):
            return self._point(op, *operands, **settings)
        return self._over_axes(op, operands, settings)

    def _point(self, op: str, *given: Bounded | float, **settings: Any) -> Bounded:
        operands = tuple(o if isinstance(o, Bounded) else Bounded.exact(float(o)) for o in given)
        tables = ((UNROUNDED, 0, 0), (ROUNDED, 1, 0), (CURVES, 4, 0), (FLAT_CURVES, 4, 4))
        function, units, floor = next(
            (table[op], units, floor) for table, units, floor in tables if op in table
        )
        # Float attributes are float32, whatever the tensor's type.
        form = SINGLE if settings and self._exact else self._form
        result = pointwise(lambda *values: function(*values, **settings), operands, form, units, floor)
        x = operands[0]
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
            axes = tuple(range(settings["axis"] % rank, rank)) if self._opset < 13 else (settings["axis"],)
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
        if not op.startswith("Reduce") or settings.get("noop_with_empty_axes"):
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
