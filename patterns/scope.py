"""Which definition a name refers to."""

from collections.abc import Callable, Sequence
from functools import cached_property

from patterns import ops, syntax
from patterns.diagnostics import Diagnostic
from patterns.functions import FUNCTIONS

Item = syntax.Definition | syntax.OpClass


class Scope:
    """A name is sought in its own file, then in the other files, then in the library."""

    def __init__(
        self,
        files: Sequence[syntax.File],
        vocabulary: ops.Vocabulary,
        read_library: Callable[[], Sequence[syntax.File]] | None = None,
    ) -> None:
        self.files = files
        self.vocabulary = vocabulary
        self._read_library = read_library
        self.unparsed = frozenset(name for file in files for name in file.unparsed)
        self._items: dict[str, list[Item]] = {}
        self._own = {item for file in files for item in file.items}
        for file in files:
            for item in file.items:
                self._items.setdefault(item.name.text, []).append(item)

    @cached_property
    def library(self) -> "Scope | None":
        """It is read only if a name is not found here."""
        return self._read_library and Scope(self._read_library(), self.vocabulary)

    def definitions(self) -> list[syntax.Definition]:
        return [item for file in self.files for item in file.items if isinstance(item, syntax.Definition)]

    def names(self) -> list[str]:
        return [*self._items, *(self.library.names() if self.library else [])]

    def candidates(self, name: syntax.Name) -> list[Item]:
        found = self._items.get(name.text, [])
        if found or self.is_built_in(name.text) or not self.library:
            return [item for item in found if item.span.file == name.span.file][:1] or found
        return self.library.candidates(name)

    def is_built_in(self, name: str) -> bool:
        return name in FUNCTIONS or name in self.vocabulary.classes or ops.signature(name) is not None

    def is_class(self, name: syntax.Name) -> bool:
        if "." in name.text or not name.text[0].isupper() or ops.signature(name.text):
            return False
        found = self.candidates(name)
        return name.text in self.vocabulary.classes or any(isinstance(item, syntax.OpClass) for item in found)

    def home_of(self, item: Item) -> "Scope":
        """The scope in which the names inside `item` are sought."""
        return self if item in self._own or not self.library else self.library

    def ops_of(self, name: syntax.Name) -> frozenset[str]:
        """The ops that a class or an op name stands for."""
        found, seen, pending = set[str](), set[Item](), [(self, name)]
        while pending:
            scope, current = pending.pop()
            item = next(iter(scope.candidates(current)), None)
            if not isinstance(item, syntax.OpClass):
                found |= self.vocabulary.classes.get(current.text, {current.text})
            elif item not in seen:
                seen.add(item)
                pending += [(scope.home_of(item), member) for member in item.members]
        return frozenset(found)

    def duplicates(self) -> list[Diagnostic]:
        """Rule names are global. A def or a class may be declared once in each file."""
        faults = []
        for name, items in self._items.items():
            first_by_place: dict[str | None, Item] = {}
            for item in items:
                places = [item.span.file, None] if _is_rule(item) else [item.span.file]
                earlier = [first_by_place.setdefault(place, item) for place in places]
                if first := next((other for other in earlier if other is not item), None):
                    message = f"duplicate name: '{name}' is already defined at {first.name.span}"
                    faults.append(Diagnostic(item.name.span, message))
        return faults


def _is_rule(item: Item) -> bool:
    return isinstance(item, syntax.Definition) and item.is_rule
