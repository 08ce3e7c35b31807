"""Search each distinct neighbourhood once. Models repeat their layers, so most roots have been seen before.

A search is decided by its footprint: the profiles of the values that it reached, which of them are the
same value, and the answers to its reads. Where all that recurs, so do its ways, on the new values.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from matcher.engine.search.compiler import Entry
from matcher.engine.search.match import MappedBindings
from matcher.engine.search.operands import Known, Rest
from matcher.engine.search.profiles import Profiles
from matcher.engine.search.state import Footprint, Way
from matcher.engine.search.terms import Terms

Found = list[tuple[Entry, list[Way]]]


class Trace:
    """The search at one root. Whatever it met has a place in a list, which another root can fill anew."""

    def __init__(self, root: ir.Value, footprint: Footprint, found: Found, profiles: Profiles, terms: Terms):
        self._profiles, self._terms = profiles, terms
        values: list[Any] = [root]
        self._places: dict[Any, int] = {}
        self._opened: list[int] = []
        for place, value in enumerate(values):
            if self._places.setdefault(value, place) == place and value in footprint.opened:
                self._opened += [place] * (value in profiles.neighbours)
                values += profiles.neighbours.get(value, ())
        self._expected = [profiles[value] for value in values]
        self._first_places = [self._places[value] for value in values]
        self._distinct = len(self._places)
        self._derived = [place for place in self._opened if terms.virtuals(values[place])]
        self._places |= {thing: place for place, thing in enumerate(self._with_nodes(values))}
        self._reads = list(
            {(read.question, *map(id, read.arguments)): read for read in footprint.reads}.values()
        )
        self._found = [
            (entry, [(way, self._places_of(way.core), self._places_of(way.slack)) for way in ways])
            for entry, ways in found
        ]

    def _places_of(self, nodes: frozenset[ir.Node]) -> list[int]:
        return [self._places[node] for node in nodes]

    def _with_nodes(self, values: list[Any]) -> list[Any]:
        things = values + [values[place].producer() for place in self._opened]
        for place in self._derived:
            things += self._terms.virtuals(values[place])
        return things

    def replay(self, root: ir.Value) -> Found | None:
        """None if the search at `root` might go otherwise."""
        if (values := self._walk(root)) is None:
            return None
        move = _Move(self._places, things := self._with_nodes(values))
        if any(question(*map(move, arguments)) != answer for question, arguments, answer in self._reads):
            return None
        at = things.__getitem__
        return [
            (
                entry,
                [
                    Way(
                        frozenset(map(at, core)),
                        frozenset(map(at, slack)) if slack else way.slack,
                        MappedBindings(way.bindings, move),
                        way.notes and tuple(type(note)(*map(move, note)) for note in way.notes),
                    )
                    for way, core, slack in ways
                ],
            )
            for entry, ways in self._found
        ]

    def _walk(self, root: ir.Value) -> list[Any] | None:
        values: list[Any] = [root]
        profiles, neighbours, expected = self._profiles, self._profiles.neighbours, self._expected
        for place in self._opened:
            if profiles[value := values[place]] is not expected[place]:
                return None
            values += neighbours[value]
        alike = (
            list(map(profiles.__getitem__, values)) == expected
            and list(map(values.__getitem__, self._first_places)) == values
            and len(set(values)) == self._distinct
        )
        return values if alike else None


@dataclass(slots=True)
class _Move:
    """From what a trace met to its counterpart at another root."""

    places: Mapping[Any, int]
    things: list[Any]

    def __call__(self, thing: Any) -> Any:
        if type(thing) in (ir.Value, ir.Node):  # isinstance is slow on these, which are protocols
            return self.things[self.places[thing]]
        if isinstance(thing, Known) and type(thing.data) is tuple and ir.Value in map(type, thing.data):
            return replace(thing, data=tuple(map(self, thing.data)))  # a run of inputs
        if isinstance(thing, Rest):
            return Rest.of({name: self(setting) for name, setting in thing.settings.items()})
        return thing
