"""Write a pattern out as new nodes, from the bindings of a match."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.engine.search.find import computed_value
from matcher.engine.search.operands import Known, Operand
from matcher.engine.search.terms import Term, virtual_term
from matcher.graph.builder import Builder, BuildError
from matcher.graph.operands import schema_of
from matcher.normalize.inference import infer
from patterns import pattern as p

_INDEX_INPUTS = {"shape", "indices", "repeats", "steps", "axis", "k"}


class Instantiator:
    """Takes the first of any alternatives. Raises BuildError for what the bindings do not determine."""

    def __init__(self, builder: Builder, bindings: Mapping[p.Slot, Any], dtype: ir.DataType | None) -> None:
        self._builder = builder
        self._bindings = dict(bindings)
        self._dtype = dtype or ir.DataType.FLOAT  # of a literal with no tensor beside it

    def value(self, pattern: p.Pattern) -> ir.Value:
        return self._tensor(self._operand(pattern), self._dtype)

    def _operand(self, pattern: p.Pattern) -> Operand:
        match pattern:
            case p.Literal():
                return Known(pattern.value)
            case p.Computed() if (data := computed_value(pattern, self._bindings)) is not None:
                return Known(data)
            case p.Optional():
                return self._operand(pattern.default if self._is_absent(pattern) else pattern.present)
            case p.Named():
                if pattern.slot not in self._bindings:
                    self._bindings[pattern.slot] = self._operand(pattern.inner)
                return self._real(self._bindings[pattern.slot])
            case p.Choice():
                return self._operand(pattern.options[0])
            case p.Op(open_ended=False):
                return self._op(pattern)
        raise BuildError(f"the match does not determine '{pattern.span.text}'")

    def _is_absent(self, pattern: p.Pattern | None) -> bool:
        return isinstance(pattern, p.Optional) and not self._bindings.get(pattern.slot)

    def _real(self, operand: Operand) -> Operand:
        term: Term | None = virtual_term(operand)
        if term is None:
            return operand
        return self._node(term.op, [given and self._real(given) for given in term.inputs], term.given)

    def _op(self, op: p.Op) -> Operand:
        if not op.domain and op.op in ("Add", "Sub", "Mul", "Div"):
            neutral = 0 if op.op in ("Add", "Sub") else 1
            for position in (1, 0) if op.op in ("Add", "Mul") else (1,):
                left_out, other = op.inputs[position], op.inputs[1 - position]
                if other and self._is_absent(left_out) and left_out.default.value == neutral:  # type: ignore[union-attr]
                    return self._operand(other)
        schema = None if op.domain else schema_of(op.op, self._builder.opset)
        inputs: list[Operand | None] = []
        for position, given in enumerate(op.inputs):
            required = schema is not None and position < schema.min_input
            if isinstance(given, p.Optional) and self._is_absent(given):
                inputs.append(self._default(given) if required else None)
            else:
                inputs.append(self._operand(given) if given else None)
        return self._node(
            op.op, inputs, {name: self._operand(value) for name, value in op.settings.items()}, op.domain
        )

    def _default(self, optional: p.Optional) -> Known:
        """An absent operand that the op requires, in the shape of its guard where that is fixed."""
        named = (part for part in p.walk(optional.present) if isinstance(part, p.Named))
        for guard in (guard for part in named for guard in part.guards if guard.shape is not None):
            sizes = [
                self._bindings.get(axis) if isinstance(axis, p.Slot) else axis for axis in guard.shape or ()
            ]
            if all(isinstance(size, int) for size in sizes):
                return Known(np.full(sizes, optional.default.value).tolist())  # type: ignore[arg-type]
        return Known(optional.default.value)

    def _node(
        self, op: str, inputs: list[Operand | None], settings: Mapping[str, Operand], domain: str = ""
    ) -> ir.Value:
        types = [given.dtype for given in inputs if isinstance(given, ir.Value)]
        beside = next(
            (dtype for dtype in types if dtype and (op != "Where" or dtype != ir.DataType.BOOL)), self._dtype
        )
        schema = None if domain else schema_of(op, self._builder.opset)
        names = [formal.name for formal in schema.inputs] if schema else []
        values = [
            self._tensor(given, ir.DataType.INT64 if _INDEX_INPUTS & {*names[at : at + 1]} else beside)
            if given
            else None
            for at, given in enumerate(inputs)
        ]
        result = self._builder.op(
            op, values, {name: _setting(given) for name, given in settings.items()}, domain
        )
        infer(self._builder.nodes[-1], self._builder.opset)
        return result

    def _tensor(self, operand: Operand, dtype: ir.DataType) -> ir.Value:
        return self._builder.constant(operand.data, dtype.numpy()) if isinstance(operand, Known) else operand


def _setting(operand: Operand) -> Any:
    if isinstance(operand, ir.Value):
        return operand
    # Axes count from the front again, the only way that opsets below 11 allow.
    return np.mod(operand.data, operand.rank) if operand.rank else operand.data
