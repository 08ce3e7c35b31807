"""Prove with z3 that a rule which moves elements holds for all sizes that its guards and conditions allow.

A tensor is a list of sizes, and a function from a place to an element. Nothing is known of an elementwise op
but that equal operands give equal results, so the proof holds for every element type.
"""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

import z3

from matcher.fuzz.instances.conditions import clauses_in
from matcher.fuzz.properties.solving import ORDER, RING, UntranslatableError, require, solver
from matcher.ops import op_named
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

_ELEMENT = z3.DeclareSort("element")
_LONGEST = 2**31 - 1  # onnxruntime takes it for the end of any axis
_MOST_READS = 2000
_PLAIN_WORDS = {*ELEMENT_TYPES, "float", "weight", "computed"}
# Not Div or Mod, which may trap on an element that only the replacement computes.
_BROADCASTING = {"Add", "Sub", "Mul", "Max", "Min", "Where", "And", "Or", "Xor", *ORDER}


@dataclass(frozen=True)
class _Tensor:
    shape: Sequence[Any]
    at: Callable[[Sequence[Any]], Any]


def prove_for_all_sizes(rule: p.Rule) -> list[str] | None:
    """What was assumed, or None if there is no proof."""
    with suppress(UntranslatableError, RecursionError):
        if solver().check(_Translation().refutation(rule)) == z3.unsat:
            return [f"no axis is longer than {_LONGEST:,}", "each op computes what ONNX specifies"]
    return None


class _Translation:
    def __init__(self) -> None:
        self._named: dict[p.Slot, tuple[p.Named, _Tensor]] = {}
        self._sizes: dict[p.Slot, Any] = {}
        self._valid: list[Any] = []  # given of the original, and to be shown of the replacement
        self._replacing, self._reads = False, 0

    def refutation(self, rule: p.Rule) -> Any:
        """What is true of sizes, and a place, that the rule gets wrong."""
        require(len(rule.replacements) == 1 and not (rule.other_roots or rule.with_body))
        before = self._tensor(rule.pattern)
        given, self._valid, self._replacing = self._valid, [], True
        for where in rule.conditions:
            for clause in [] if where.subject or where.within else clauses_in(where.test):
                with suppress(UntranslatableError):  # to leave one out only makes the proof harder
                    given.append(self._truth(clause))
        after = self._tensor(rule.replacements[0])
        require(len(before.shape) == len(after.shape))
        place = [z3.FreshInt() for _ in before.shape]
        inside = z3.And(*(z3.And(at >= 0, at < size) for at, size in zip(place, before.shape, strict=True)))
        same = [
            *map(operator.eq, before.shape, after.shape),
            z3.Implies(inside, before.at(place) == after.at(place)),
        ]
        return z3.And(*given, z3.Not(z3.And(*self._valid, *same)))

    def _tensor(self, pattern: p.Pattern | None) -> _Tensor:
        match pattern:
            case p.Named():
                if pattern.slot not in self._named:
                    self._named[pattern.slot] = pattern, self._name(pattern)
                first, tensor = self._named[pattern.slot]
                require(first is pattern)
                return tensor
            case p.Op(domain="", open_ended=False, rest=None):
                return self._op(pattern)
        raise UntranslatableError

    def _name(self, named: p.Named) -> _Tensor:
        guard = named.guards[0] if len(named.guards) == 1 and not self._replacing else None
        axes = guard.shape if guard and guard.words <= _PLAIN_WORDS else None
        axes = None if "..." in (axes or ()) else axes
        if not isinstance(named.inner, p.Anything):
            tensor = self._tensor(named.inner)
        elif axes is None:
            raise UntranslatableError
        else:
            read = z3.FreshFunction(z3.IntSort(), *(z3.IntSort() for _ in axes), _ELEMENT)
            tensor = _Tensor([z3.FreshInt() for _ in axes], lambda place: self._counted(read(0, *place)))
            self._valid += [z3.And(size >= 0, size <= _LONGEST) for size in tensor.shape]
        require(axes is None or len(axes) == len(tensor.shape))
        for axis, size in zip(axes or (), tensor.shape, strict=False):
            if axis != "_":
                self._valid.append(
                    size == (self._sizes.setdefault(axis, size) if isinstance(axis, p.Slot) else axis)
                )
        return tensor

    def _counted(self, element: Any) -> Any:
        """A shared part is read once for each path to it."""
        self._reads += 1
        require(self._reads < _MOST_READS)
        return element

    def _op(self, op: p.Op) -> _Tensor:
        operands, settings = [*map(self._tensor, op.inputs)], op.settings
        require(operands)
        x, rank, row = operands[0], len(operands[0].shape), op_named(op.op)
        match op.op, len(operands), sorted(settings):
            case "Transpose", 1, ["perm"]:
                order = _axes(settings["perm"], rank)
                require(len(order) == rank)
                return _Tensor(
                    [x.shape[a] for a in order], lambda at: x.at([at[order.index(a)] for a in range(rank)])
                )
            case "Unsqueeze", 1, ["axes"]:
                return _unsqueezed(x, settings["axes"])
            case "Squeeze", 1, ["axes"]:
                return self._squeezed(x, _axes(settings["axes"], rank))
            case "Concat", _, ["axis"]:
                axis = _axes(settings["axis"], rank)[0]
                return reduce(lambda a, b: self._joined(a, b, axis), operands)
            case "Slice", 1, ["axes", "ends", "starts"]:
                return self._sliced(x, _axes(settings["axes"], rank), settings["starts"], settings["ends"])
            case name, count, [] if name in _BROADCASTING or (
                count == 1 and row.elementwise and not row.random
            ):
                return self._mapped(name, operands)
        raise UntranslatableError

    def _squeezed(self, x: _Tensor, gone: Sequence[int]) -> _Tensor:
        self._valid += [x.shape[axis] == 1 for axis in gone]
        kept = [axis for axis in range(len(x.shape)) if axis not in gone]
        return _Tensor(
            [x.shape[axis] for axis in kept],
            lambda at: x.at(
                [at[kept.index(axis)] if axis in kept else z3.IntVal(0) for axis in range(len(x.shape))]
            ),
        )

    def _joined(self, a: _Tensor, b: _Tensor, axis: int) -> _Tensor:
        require(len(a.shape) == len(b.shape))
        self._valid += [a.shape[other] == b.shape[other] for other in range(len(a.shape)) if other != axis]
        seam = a.shape[axis]
        return _Tensor(
            _with(a.shape, axis, seam + b.shape[axis]),
            lambda at: z3.If(at[axis] < seam, a.at(at), b.at(_with(at, axis, at[axis] - seam))),
        )

    def _sliced(self, x: _Tensor, axes: Sequence[int], *bounds: p.Pattern) -> _Tensor:
        starts, ends = ([*map(self._number, _items(each))] for each in bounds)
        require(len(axes) == len(starts) == len(ends))
        shape, offsets = list(x.shape), [0] * len(x.shape)
        for axis, start, end in zip(axes, starts, ends, strict=True):
            self._valid.append(shape[axis] <= _LONGEST)
            offsets[axis], stop = _clamped(start, shape[axis]), _clamped(end, shape[axis])
            shape[axis] = z3.If(stop > offsets[axis], stop - offsets[axis], 0)
        return _Tensor(shape, lambda at: x.at([*map(operator.add, at, offsets)]))

    def _mapped(self, name: str, operands: Sequence[_Tensor]) -> _Tensor:
        rank = max(len(x.shape) for x in operands)
        shape = [z3.IntVal(1)] * rank
        for x in operands:
            for axis, size in enumerate(x.shape, rank - len(x.shape)):
                self._valid.append(z3.Or(size == shape[axis], size == 1, shape[axis] == 1))
                shape[axis] = z3.If(size == 1, shape[axis], size)
        function = z3.Function(name, *(_ELEMENT for _ in operands), _ELEMENT)

        def read(x: _Tensor, place: Sequence[Any]) -> Any:
            own = zip(place[rank - len(x.shape) :], x.shape, strict=True)
            return x.at([z3.If(size == 1, 0, at) for at, size in own])

        return _Tensor(shape, lambda place: function(*(read(x, place) for x in operands)))

    def _truth(self, test: p.Pattern) -> Any:
        match test:
            case p.Computed(function="And" | "Or"):
                return (z3.And if test.function == "And" else z3.Or)(*map(self._truth, test.arguments))
            case p.Computed(function="not", arguments=(inner,)):
                return z3.Not(self._truth(inner))
            case p.Computed() if test.function in ORDER:
                return ORDER[test.function](*map(self._number, test.arguments))
        raise UntranslatableError

    def _number(self, pattern: p.Pattern) -> Any:
        match pattern:
            case p.Literal(value=int() as number):
                return z3.IntVal(int(number))
            case p.Dimension() if pattern.slot in self._sizes:
                return self._sizes[pattern.slot]
            case p.Computed(function="FloorDiv" | "Mod", arguments=(left, p.Literal(value=int() as by))) if (
                by > 0
            ):
                return self._number(left) % by if pattern.function == "Mod" else self._number(left) / by
            case p.Computed() if pattern.function in RING:
                return RING[pattern.function](*map(self._number, pattern.arguments))
        raise UntranslatableError


def _unsqueezed(x: _Tensor, axes: p.Pattern) -> _Tensor:
    rank = len(x.shape) + len(_items(axes))
    kept = [axis for axis in range(rank) if axis not in _axes(axes, rank)]
    shape = [x.shape[kept.index(axis)] if axis in kept else z3.IntVal(1) for axis in range(rank)]
    return _Tensor(shape, lambda at: x.at([at[axis] for axis in kept]))


def _items(pattern: p.Pattern) -> Sequence[p.Pattern]:
    match pattern:
        case p.Literal(value=tuple() as items):
            return [p.Literal(pattern.span, item) for item in items]
        case p.Computed(function="Join", arguments=(p.Items(items=parts),)):
            return parts
        case p.Computed(function="List", arguments=parts):
            return parts
    return [pattern]


def _axes(pattern: p.Pattern, rank: int) -> list[int]:
    """Counted from the front. They must be spelled out, and distinct."""
    items = _items(pattern)
    numbers = [item.value for item in items if isinstance(item, p.Literal)]
    axes = [axis % rank for axis in numbers if isinstance(axis, int) and -rank <= axis < rank]
    require(0 < len(set(axes)) == len(items))
    return axes


def _clamped(place: Any, size: Any) -> Any:
    place = z3.If(place < 0, place + size, place)
    return z3.If(place < 0, 0, z3.If(place > size, size, place))


def _with(items: Sequence[Any], at: int, item: Any) -> list[Any]:
    return [*items[:at], item, *items[at + 1 :]]
