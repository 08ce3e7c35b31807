"""Settings and lists as plain data: what their patterns settle, with free draws for the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from matcher.fuzz.graphs.formula import FLOAT, INT64, DiscardError, Value, data_of, leaf
from matcher.fuzz.instances.context import Context
from matcher.ops import op_named
from patterns import pattern as p
from patterns.data import Axis, plain


class SettingData:
    """Those of one op. `earlier` holds its operands, and grows as they are made."""

    def __init__(self, context: Context, op: p.Op, earlier: Sequence[Value]) -> None:
        self._context, self._choices, self._op, self._earlier = context, context.choices, op, earlier

    def foreseen(self, pattern: p.Pattern | None) -> Any:
        """None for what is not settled yet, also within a list."""
        bound = self._context.bound
        match pattern:
            case p.Literal():
                return pattern.value
            case p.Dimension():
                return bound.sizes.get(pattern.slot)
            case p.Named():
                found = bound.values.get(pattern.slot, bound.data.get(pattern.slot))
                return self.foreseen(pattern.inner) if found is None else _from_the_end(data_of(found))
            case p.Items(items=items) | p.Computed(function="List", arguments=items):
                return (
                    None
                    if any(isinstance(item, p.Spread) for item in items)
                    else tuple(map(self.foreseen, items))
                )
        return None

    def datum(self, name: str, pattern: p.Pattern, free: Callable[[], Any] | None) -> Any:
        context = self._context
        match pattern:
            case p.Dimension() if pattern.slot not in context.bound.sizes and free and (size := free()) > 0:
                context.bound.pinned |= {size}
                return context.bound.sizes.setdefault(pattern.slot, size)
            case p.Items(items=items) | p.Computed(function="List", arguments=items) if free:
                return self._list(name, items, tuple(np.ravel(free() or ()).tolist()))
            case p.Literal() | p.Computed():
                return _from_the_end(plain(context.computed(pattern)))
            case p.Choice():
                return self.datum(name, self._choices.vary("alternative", pattern.options), free)
            case p.Optional():
                absent = context.is_absent(pattern)
                return pattern.default.value if absent else self.datum(name, pattern.present, free)
            case p.Named():
                if (
                    (data := self.foreseen(pattern)) is None
                    or not is_whole(data)
                    or p.children(pattern.inner)
                ):
                    data = self.datum(name, pattern.inner, free)
                return self._named(pattern, name, data)
        return free() if free else None

    def _named(self, named: p.Named, name: str, data: Any) -> Any:
        bound = self._context.bound
        if named.slot in bound.data or named.slot in bound.values:
            return _from_the_end(data_of(bound.values.get(named.slot, bound.data.get(named.slot))))
        if data is None:
            raise DiscardError(f"the fuzzer knows no value for '{name}' of {self._op.op}")
        if isinstance(named.inner, p.Anything):
            data = self._context.solver.data(bound, named.slot, data, np.asarray(data).dtype.kind == "i")
        if named.guards and np.asarray(data).dtype.kind in "if":
            value = leaf(
                named.slot.name, "weight", data, INT64 if np.asarray(data).dtype.kind == "i" else FLOAT
            )
            if not any(bound.satisfy(guard, value) for guard in named.guards):
                raise DiscardError(f"'{named.slot.name}' is {data}, against its guard")
        bound.data[named.slot] = data
        if name in ("axis", "axes") and self._earlier:
            rank = len(self._earlier[0].shape) + np.size(data) * op_named(self._op.op).axes_of_result
            bound.data[named.slot] = _as_axes(data, rank, ordered=self._op.op in ("Slice", "Pad"))
        return data

    def _list(self, name: str, items: Sequence[p.Pattern], drawn: tuple[Any, ...]) -> tuple[Any, ...]:
        """What is settled stays, and the other items come from a list that was drawn freely."""
        settled: list[tuple[Any, ...] | None] = []
        for item in items:
            inner = item.inner if isinstance(item, p.Spread) else item
            is_computed = isinstance(inner, p.Computed) and not isinstance(inner, p.Dimension)
            data = self.datum(name, inner, None) if is_computed else self.foreseen(inner)
            settled.append(None if data is None else tuple(np.ravel(data).tolist()))
        runs = [at for at, item in enumerate(items) if isinstance(item, p.Spread) and settled[at] is None]
        lengths = [len(data) if data is not None else int(at not in runs) for at, data in enumerate(settled)]
        for _ in range(len(drawn) - sum(lengths) if runs else 0):
            lengths[self._choices.pick(runs)] += 1
        taken = {axis for data in settled for axis in data or ()}
        spare = [axis for axis in drawn if axis not in taken]
        result: list[Any] = []
        for item, data, length in zip(items, settled, lengths, strict=True):
            if name == "perm" and data is None:
                own, spare = tuple(spare[:length]), spare[length:]
            else:
                own = (
                    (*drawn, *[1] * sum(lengths))[len(result) : len(result) + length]
                    if data is None
                    else data
                )
            if isinstance(item, p.Spread):
                result += own if data is not None else self.datum(name, item.inner, partial(tuple, own))
            elif own:
                result.append(
                    own[0] if data is not None else self.datum(name, item, partial(own.__getitem__, 0))
                )
        if name == "perm" and sorted(result) != list(range(len(result))):
            raise DiscardError(f"{result} is no permutation")
        return tuple(result)


def is_whole(data: Any) -> bool:
    return data is not None and not (isinstance(data, tuple) and None in data)


def _as_axes(data: Any, rank: int, ordered: bool) -> Any:
    """As conditions see them."""
    if not isinstance(data, tuple):
        return Axis(data, rank)
    axes = [Axis(axis, rank) for axis in data]
    return tuple(axes if ordered else sorted(axes))


def _from_the_end(data: Any) -> Any:
    """A bound axis counts from the end again, so that it names the same axis at another rank."""
    if isinstance(data, tuple):
        return tuple(map(_from_the_end, data))
    return int(data) - data.rank if isinstance(data, Axis) else data
