"""A rule file in an editor, with the files that its names may refer to."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from matcher.engine.rulebook import VOCABULARY, shipped_folder
from matcher.lsp.cursor import Cursor
from matcher.rewrite.contrib import contrib_faults
from patterns import Diagnostic, Loaded, RuleError, syntax
from patterns.diagnostics import Span
from patterns.functions import FUNCTIONS
from patterns.loader import Texts, load_texts, read_text, rule_files
from patterns.ops import signature
from patterns.parser import parse
from patterns.scope import Item, Scope


class Document:
    """`name` is a path, or the URI of a text that has none. `unsaved` holds the editor's other texts."""

    def __init__(self, name: str, text: str, unsaved: Mapping[str, str]) -> None:
        self.name, self.text, self._unsaved = name, text, unsaved

    def _texts_in(self, folder: Path) -> Iterator[tuple[str, str]]:
        with suppress(RuleError, OSError):
            for path in rule_files([folder]):
                with suppress(RuleError):  # a neighbour that cannot be read is not this file's fault
                    yield str(path), read_text(path)

    @cached_property
    def _library(self) -> Texts:
        return tuple(self._texts_in(shipped_folder()))

    @cached_property
    def _neighbours(self) -> dict[str, str]:
        path = Path(self.name)
        found = self._texts_in(path.parent) if path.is_absolute() else ()
        return {name: self._unsaved.get(name, text) for name, text in found if Path(name) != path}

    @cached_property
    def _texts(self) -> Texts:
        """With the neighbours that it needs. Others may be unrelated, and reuse its rules' names."""
        is_shipped = Path(self.name).parent.resolve() == shipped_folder().resolve()
        known = set() if is_shipped else {name for file in _parsed(self._library) for name in _defined(file)}
        texts = [(self.name, self.text)]
        for name, text in texts:
            known |= _defined(file := parse(text, name)[0])
            for other in self._neighbours.items() if (wanted := _mentioned(file) - known) else ():
                if other not in texts and (defined := _defined(parse(other[1], other[0])[0])) & wanted:
                    texts.append(other)
                    known |= defined
                    wanted -= defined
        return tuple(texts)

    @cached_property
    def loaded(self) -> Loaded:
        return load_texts(self._texts, self._library, VOCABULARY)

    def faults(self) -> list[Diagnostic]:
        faults = {*self.loaded.faults, *contrib_faults(self.loaded.rules)}
        return sorted(fault for fault in faults if fault.span.file == self.name)

    def example_faults(self) -> list[Diagnostic]:
        """These need graphs to be built and matched, which takes a while."""
        from matcher.fuzz.examples import graph_faults

        rules = [rule for rule in self.loaded.rules if rule.span.file == self.name]
        return [fault for fault in graph_faults(rules) if fault.span.file == self.name]

    @cached_property
    def _scope(self) -> Scope:
        return Scope(_parsed(self._texts), VOCABULARY, lambda: _parsed(self._library))

    def items(self) -> dict[str, Item]:
        """All that can be named here: its own, then the shipped ones, then a neighbour's."""
        files = _parsed((*self._neighbours.items(), *self._library, *reversed(self._texts)))
        return {item.name.text: item for file in files for item in file.items}

    def item_named(self, name: str) -> Item | None:
        found = self._scope.candidates(syntax.Name(Span(self.name, 0, 0, self.text), name))
        return found[0] if found else None if self._scope.is_built_in(name) else self.items().get(name)

    def binding_at(self, cursor: Cursor) -> syntax.Binding | None:
        """The parameter or let that a name refers to. For a dimension, the first whose guard has it."""
        items = parse(self.text, self.name)[0].items
        around = (item for item in items if item.span.start <= cursor.start < item.span.end)
        definition = next(around, None)
        if cursor.starts_an_argument and cursor.after == "=" and cursor.callee:
            definition = self.item_named(cursor.callee)
        if not isinstance(definition, syntax.Definition):
            return None
        bindings = definition.parameters + definition.lets
        named = (binding for binding in bindings if binding.name.text == cursor.word)
        sized = (binding for binding in bindings if cursor.word in syntax.dimension_names((binding,)))
        return next(named, None) or next(sized, None)


def _parsed(texts: Texts) -> list[syntax.File]:
    return [parse(text, name)[0] for name, text in texts]


def _defined(file: syntax.File) -> set[str]:
    return {item.name.text for item in file.items} | file.unparsed


def _mentioned(file: syntax.File) -> set[str]:
    """The names that may be those of rules, defs and classes."""
    names: list[syntax.Name | None] = []
    for item in file.items:
        if isinstance(item, syntax.OpClass):
            names += item.members
            continue
        names += [*item.except_in, item.counts_as]
        formulas = [*item.matched, *item.reading, *(let.value for let in item.lets if let.value)]
        formulas += [formula for example in item.examples for formula in example.formulas]
        for part in (part for formula in formulas for part in syntax.walk(formula)):
            names += part.steps if isinstance(part, syntax.Then) else ()
            names += [part.callee] if isinstance(part, syntax.Call) else []
    return (
        {name.text for name in names if name and not signature(name.text)}
        - FUNCTIONS
        - VOCABULARY.classes.keys()
    )
