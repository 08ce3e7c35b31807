"""Compute conditions, attributes and constants from what a match has bound."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import helper

from patterns import data
from patterns import pattern as p
from patterns.data import UnprovenError
from patterns.functions import ARITHMETIC, OF_DATA, OF_VALUES, OPERATORS

__all__ = ["Bindings", "Facts", "UnprovenError", "applies", "evaluate", "holds"]

# A name holds data, an array or Facts. The slot of an optional operand holds whether it is there.
Bindings = Mapping[p.Slot, Any]


class Facts(ABC):
    """What is known of a value. A method gives None for what is not."""

    @abstractmethod
    def contents(self) -> Any: ...

    @abstractmethod
    def shape(self) -> tuple[Any, ...] | None: ...

    @abstractmethod
    def dtype(self) -> int | None: ...

    def constant(self) -> bool:
        return True

    def readers(self) -> int | None:
        return 1


class _Constant(Facts):
    def __init__(self, given: Any) -> None:
        self._given = given

    def contents(self) -> Any:
        is_array = isinstance(self._given, np.ndarray | np.generic)
        return data.from_array(self._given) if is_array else self._given

    def shape(self) -> tuple[Any, ...]:
        return tuple(np.shape(self._given))

    def dtype(self) -> int | None:
        is_array = isinstance(self._given, np.ndarray | np.generic)
        return helper.np_dtype_to_tensor_dtype(self._given.dtype) if is_array else None


def evaluate(pattern: p.Pattern, bindings: Bindings) -> Any:
    """Data, or None for what is absent. Raises UnprovenError, also for a division by zero or the like."""
    try:
        return _Evaluator(bindings).contents(pattern)
    except RecursionError:
        raise UnprovenError("it is nested too deeply") from None


def applies(condition: p.Condition, bindings: Bindings) -> bool:
    return condition.within is None or condition.within in bindings


def holds(condition: p.Condition, bindings: Bindings) -> bool:
    """Whether a test is proven false or true. Raises UnprovenError. An `is` is matched, not tested."""
    if condition.subject is not None or not applies(condition, bindings):
        return True
    return bool(evaluate(p.Computed(condition.test.span, "all", (condition.test,)), bindings))


class _Evaluator:
    def __init__(self, bindings: Bindings) -> None:
        self._bindings = bindings
        self._known: dict[p.Pattern, Facts | None] = {}

    def contents(self, pattern: p.Pattern) -> Any:
        if (facts := self._facts(pattern)) is None:
            return None
        return _proven(facts.contents(), f"'{pattern.span.text}' is not a constant")

    def _facts(self, pattern: p.Pattern) -> Facts | None:
        if pattern not in self._known:
            found = self._find(pattern)
            self._known[pattern] = found if found is None or isinstance(found, Facts) else _Constant(found)
        return self._known[pattern]

    def _find(self, pattern: p.Pattern) -> Any:
        match pattern:
            case p.Literal():
                return pattern.value
            case p.Named(slot=slot) | p.Dimension(slot=slot) if slot in self._bindings:
                return self._bindings[slot]
            case p.Named():
                return self._facts(pattern.inner)
            case p.Optional():
                return self._facts(pattern.present if self._bindings.get(pattern.slot) else pattern.default)
            case p.Items():
                return self._apply("Join", [self._items(item) for item in pattern.items])
            case p.Op(domain="") if pattern.op in ARITHMETIC:
                return self._apply(pattern.op, [self.contents(part) for part in p.children(pattern)])
            case p.Computed() if not isinstance(pattern, p.Dimension):
                return self._computed(pattern.function, pattern.arguments)
        raise UnprovenError(f"the match does not determine '{pattern.span.text}'")

    def _items(self, item: p.Pattern) -> Any:
        if isinstance(item, p.Spread):
            return self.contents(item.inner)
        return (self.contents(item) if isinstance(item, p.Items) else data.single(self.contents(item)),)

    def _truth(self, pattern: p.Pattern) -> bool:
        return bool(self._apply("all", [self.contents(pattern)]))

    def _computed(self, function: str, arguments: tuple[p.Pattern, ...]) -> Any:
        if function == "Or":
            return data.any_of(lambda part=part: self._truth(part) for part in arguments)
        if function == "And":
            return not data.any_of(lambda part=part: not self._truth(part) for part in arguments)
        if function == "If":
            return self._facts(arguments[1 if self._truth(arguments[0]) else 2])
        if function in OF_VALUES:
            return self._about(function, arguments)
        if function in ("Equal", "NotEqual") and any(map(p.is_none, arguments)):
            return all(self._facts(part) is None for part in arguments) == (function == "Equal")
        return self._apply(function, [self.contents(part) for part in arguments])

    def _apply(self, function: str, operands: list[Any]) -> Any:
        if function in ARITHMETIC and any(operand is None for operand in operands):
            return None
        try:
            return (OPERATORS.get(function) or OF_DATA[function])(*operands)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise UnprovenError(str(error)) from None

    def _about(self, function: str, arguments: tuple[p.Pattern, ...]) -> Any:
        if function == "opset":
            return _proven(self._bindings.get(p.OPSET), "the opset is unknown")
        if function == "proven":
            with suppress(UnprovenError):
                return self._truth(arguments[0])
            return False
        if function == "present":
            return self._is_present(arguments[0])
        name = f"'{arguments[0].span.text}'"
        facts: Facts = _proven(self._facts(arguments[0]), f"{name} is absent")
        if function in ("constant", "dtype", "readers"):
            return _proven(getattr(facts, function)(), f"the {function} of {name} is unknown")
        if function == "axes_of":
            axes = tuple(map(self._whole, data.items(self.contents(arguments[1]))))
            return data.as_axes(axes, len(facts.shape() or ()))
        shape = _proven(facts.shape(), f"the rank of {name} is unknown")
        return (
            shape if function == "shape" else self._apply("len" if function == "rank" else "product", [shape])
        )

    def _whole(self, number: Any) -> int:
        return int(self._apply("floor", [number])) if not isinstance(number, int) else number

    def _is_present(self, pattern: p.Pattern) -> bool:
        match pattern:
            case p.Optional():
                return bool(self._bindings.get(pattern.slot))
            case p.Named():
                return pattern.slot in self._bindings or self._is_present(pattern.inner)
        return isinstance(pattern, p.Literal | p.Computed) and self._facts(pattern) is not None


def _proven(value: Any, otherwise: str) -> Any:
    if value is None:
        raise UnprovenError(otherwise)
    return value
