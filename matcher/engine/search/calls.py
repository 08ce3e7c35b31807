"""Tell when two calls, written out in different places, are the same but for their names and arguments."""

from collections.abc import Hashable, Set
from functools import lru_cache
from typing import NamedTuple

from patterns import pattern as p

Member = p.Pattern | p.Slot


class Template(NamedTuple):
    """Two patterns with one `key` list their parts and slots in the same order."""

    key: Hashable
    members: list[Member]


def template_of(pattern: p.Pattern, holes: Set[p.Pattern]) -> Template:
    """A name among `holes` counts without the formula that it stands for."""
    members: list[Member] = [pattern]
    numbers: dict[Member, int] = {pattern: 0}
    key: list[Hashable] = []
    for member in members:
        if isinstance(member, p.Slot):
            continue
        label, links = _split(member, member in holes)
        key.append(label)
        for link in links:
            if link not in numbers:
                numbers[link] = len(members)
                members.append(link)
            key.append(numbers[link])
    return Template(tuple(key), members)


@lru_cache(maxsize=8192)
def _split(part: p.Pattern, is_hole: bool) -> tuple[tuple[type, Hashable], list[Member]]:
    """What the part says by itself, and the parts and slots that it refers to."""
    label: Hashable = None  # a computed constant is checked after the search, by the caller's own formula
    slots: list[p.Slot] = []
    match part:
        case p.Op():
            given = tuple(operand is None for operand in part.inputs)
            label = (
                part.domain,
                part.op,
                given,
                tuple(part.settings),
                part.open_ended,
                part.rest is None,
                part.verbatim,
            )
            slots = [part.rest] if part.rest else []
        case p.Named():
            shapes = [guard.shape or () for guard in part.guards]
            slots = [part.slot, *(axis for shape in shapes for axis in shape if isinstance(axis, p.Slot))]
            sizes = (tuple(None if isinstance(axis, p.Slot) else axis for axis in shape) for shape in shapes)
            label = part.shared, *((guard.words, guard.shape is None) for guard in part.guards), *sizes
        case p.Literal():
            label = repr(part.value)
        case p.Choice():
            label = part.same
        case p.Then():
            label = part.ops, part.least, part.most, part.views_only
        case p.Optional():
            label, slots = repr(part.default.value), [part.slot]
        case p.Result():
            label, slots = (part.index, part.count), [part.slot]
    return (type(part), label), [*slots, *(() if is_hole else p.children(part))]
