"""Tell when two calls, written out in different places, are the same but for their names and arguments."""

from collections.abc import Hashable, Set
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

from patterns import pattern as p


class Template(NamedTuple):
    """Two patterns with one `key` list their parts and slots in the same order."""

    key: Hashable
    members: list[Any]


def template_of(pattern: p.Pattern, holes: Set[p.Pattern]) -> Template:
    """A name among `holes` counts without the formula that it stands for."""
    numbers: dict[Any, int] = {}

    def outline(thing: Any) -> Hashable:
        if isinstance(thing, p.Pattern | p.Slot | p.Guard):
            if thing in numbers:
                return numbers[thing]
            numbers[thing] = len(numbers)
            if isinstance(thing, p.Literal):
                return repr(thing.value)
            if thing in holes:
                return "hole", outline(thing.slot), outline(thing.guards)  # type: ignore[union-attr]
            return type(thing), *[outline(getattr(thing, name)) for name in _matched_fields(type(thing))]
        if isinstance(thing, tuple):
            return tuple(map(outline, thing))
        return tuple(map(outline, thing.items())) if isinstance(thing, dict) else (thing,)

    return Template(outline(pattern), list(numbers))


@cache
def _matched_fields(kind: type) -> list[str]:
    """A computed constant is checked after the search, by the caller's own formula."""
    if issubclass(kind, p.Computed | p.Slot):
        return []
    return [field.name for field in fields(kind) if field.name != "span"]
