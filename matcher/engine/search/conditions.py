"""What a finished match must still satisfy: its `where`s, and the constants that depend on it."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx_ir as ir

from matcher.engine.search.operands import VIEW_OF_CONSTANT, Known, Operand, Rest, is_fixed, operand_shape
from matcher.engine.search.terms import TERM
from matcher.graph.dims import Dim, as_declared, as_usual
from matcher.graph.facts import contents_of, is_constant, small_constant
from matcher.graph.fields import Field
from matcher.graph.readers import uses_of
from matcher.ops import op_of
from patterns import data, evaluation
from patterns import pattern as p
from patterns.data import UnprovenError

Bindings = Mapping[p.Slot, Any]
_FEW_USES = 32  # a value with more is counted anew only when their number changes
_COUNTED = Field("counted_readers", (0, 0))  # uses and readers


class OperandFacts(evaluation.Facts):
    """Sizes are the proven ones. `hints` also trusts the names and shapes that the file declares."""

    def __init__(self, operand: Operand, hints: bool = False) -> None:
        self.operand, self._hints = operand, hints

    def _declared(self, size: Dim) -> Dim:
        return as_declared(size) if self._hints else as_usual(size)

    def contents(self) -> Any:
        operand = self.operand
        if isinstance(operand, Known):
            return _known_contents(operand)
        if (array := small_constant(operand)) is not None:
            return data.from_array(array)
        if operand.const_value is not None and is_constant(operand):
            return data.from_array(operand.const_value.numpy())
        if (term := TERM.of(operand)) and VIEW_OF_CONSTANT.of(operand) and (source := term.inputs[0]):
            whole = OperandFacts(source).contents()
            return None if whole is None else whole.T
        sizes = contents_of(operand)
        if sizes is None or sizes.ndim > 1 or any(size is None for size in sizes.flat):
            return None
        return tuple(map(self._declared, sizes)) if sizes.ndim else self._declared(sizes.item())

    def shape(self) -> tuple[Any, ...] | None:
        shape = operand_shape(self.operand)
        return shape and tuple(map(self._declared, shape))

    def dtype(self) -> int | None:
        return None if self.operand.dtype is None else int(self.operand.dtype)

    def constant(self) -> bool:
        return is_fixed(self.operand)

    def readers(self) -> int:
        """A node that asks only for the shape is none. A step inside one node has that node."""
        value = self.operand
        if isinstance(value, Known) or TERM.of(value):
            return 1
        uses, (counted, readers) = uses_of(value), _COUNTED.of(value)
        if len(uses) <= _FEW_USES or len(uses) != counted:
            readers = len({node for node, _ in uses if not op_of(node).reads_shape})
            _COUNTED.set(value, (len(uses), readers))
        return readers + value.is_graph_output()


def _known_contents(known: Known) -> Any:
    many = isinstance(known.data, tuple)
    items = known.data if many else (known.data,)
    if known.rank is not None and all(isinstance(axis, int) for axis in items):
        items = [data.Axis(axis, known.rank) for axis in items]
        items = items if known.ordered else sorted(items)
    else:
        items = [OperandFacts(item) if isinstance(item, ir.Value) else item for item in items]
    return tuple(items) if many else items[0]


def facts_of(bindings: Bindings, opset: int, hints: bool = False) -> evaluation.Bindings:
    """The bindings as `patterns.evaluation` takes them."""
    facts = {
        slot: OperandFacts(bound, hints) if isinstance(bound, ir.Value | Known) else bound
        for slot, bound in bindings.items()
    }
    rests = {slot: tuple(bound.settings) for slot, bound in bindings.items() if isinstance(bound, Rest)}
    return {**facts, **rests, p.OPSET: opset}


def as_known(found: Any) -> Known:
    """Computed data, with axes in the form that settings have."""
    found = data.plain(found)
    items = found if isinstance(found, tuple) else (found,)
    if not items or not all(isinstance(item, data.Axis) for item in items):
        return Known(found)
    rank = items[0].rank
    axes = tuple(int(axis) - rank for axis in items)
    return Known(
        axes if isinstance(found, tuple) else axes[0], rank=rank, ordered=axes != tuple(sorted(axes))
    )


def computed_value(pattern: p.Pattern, bindings: Bindings, opset: int) -> Any:
    """None if the match does not determine it."""
    try:
        return data.plain(evaluation.evaluate(pattern, facts_of(bindings, opset)))
    except UnprovenError:
        return None


def tested_operand(condition: p.Condition, bindings: Bindings, opset: int) -> Operand | None:
    """What the pattern of an `is` is held against."""
    test = condition.test
    while isinstance(test, p.Named | p.Optional):
        if isinstance(bound := bindings.get(test.slot), ir.Value | Known):
            return bound
        test = test.inner if isinstance(test, p.Named) else test.present if bound else test.default
    return None if (found := computed_value(test, bindings, opset)) is None else as_known(found)


def unmet(rule: p.Rule, bindings: Bindings, opset: int) -> Iterator[tuple[p.Condition, str]]:
    """The tests that do not hold, each with the reason if it is only unproven."""
    facts = facts_of(bindings, opset, hints=not rule.replacements) if rule.conditions else {}
    for condition in rule.conditions:
        try:
            if not evaluation.holds(condition, facts):
                yield condition, ""
        except UnprovenError as error:
            yield condition, str(error)
