"""The names that can stand at a place."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from lsprotocol.types import CompletionItemKind as Kind

from matcher.engine.rulebook import VOCABULARY
from matcher.lsp import schemas
from matcher.lsp.cursor import Cursor, is_string
from matcher.lsp.document import Document
from matcher.rewrite.contrib import contrib_ops
from patterns import ops, syntax
from patterns.builtins import CONSTANTS, GUARD_WORDS
from patterns.enums import choices_of
from patterns.functions import FUNCTIONS, usage

_STATEMENTS = ("yield", "where", "rewrite", "emit", "match", "reject", "then", "with", "with body")
_OUTSIDE = (
    "rule",
    "def",
    "class",
    "tolerance",
    "assumes finite",
    "priority",
    "except in",
    "counts as",
    "as written",
    "merged",
    "tolerance",
    "assumes finite",
)
_TARGETS = re.compile(r"^[ \t]*((?:\w+, *)*\w+) *(?::[^=\n]*)?=(?!=)", re.MULTILINE)


class Proposal(NamedTuple):
    label: str
    kind: Kind
    detail: str = ""
    text: str = ""  # to insert, if that is not the label


def proposals(document: Document, cursor: Cursor) -> list[Proposal]:
    """The likeliest first."""
    if cursor.word.startswith("#") or (
        len(cursor.before) == 1 and cursor.previous in ("rule", "def", "class")
    ):
        return []
    choices = choices_of(cursor.callee or "", cursor.keyword or "")
    if choices or is_string(cursor.word):
        return [Proposal(f'"{choice}"', Kind.EnumMember) for choice in choices]
    if "." in cursor.word:
        return [Proposal(name, Kind.Function) for name in contrib_ops()]
    if cursor.previous == "with" and cursor.after != "(":
        return [Proposal("body", Kind.Keyword)]
    if cursor.is_a_step:
        return [*_classes(document), *_ops()]
    if cursor.is_in_a_guard:
        return [Proposal(word, Kind.TypeParameter, meaning) for word, meaning in GUARD_WORDS.items()]
    if not _is_in_a_body(cursor):
        is_rule_named = cursor.previous in ("in", "as", ",")
        return (
            list(_callable(document))
            if is_rule_named
            else [Proposal(word, Kind.Keyword) for word in _OUTSIDE]
        )
    return [
        *_argument_names(document, cursor),
        *(Proposal(name, Kind.Variable) for name in _own_names(document, cursor)),
        *_callable(document),
        *_ops(),
        *_classes(document),
        *(Proposal(name, Kind.Function, usage(name)) for name in sorted(FUNCTIONS)),
        *(Proposal(name, Kind.Constant) for name in CONSTANTS),
        *(Proposal(word, Kind.Keyword) for word in (() if cursor.callee else (*_STATEMENTS, *_OUTSIDE[:3]))),
    ]


def _is_in_a_body(cursor: Cursor) -> bool:
    if "{" in cursor.before:
        return "}" not in cursor.before
    return cursor.before[:1] == ("def",) and "=" in cursor.before


def _ops() -> Iterator[Proposal]:
    return (Proposal(name, Kind.Function, schemas.signature_text(name)) for name in sorted(ops.op_names()))


def _classes(document: Document) -> Iterator[Proposal]:
    declared = (name for name, item in document.items().items() if isinstance(item, syntax.OpClass))
    return (Proposal(name, Kind.Class) for name in (*VOCABULARY.classes, *declared))


def _callable(document: Document) -> Iterator[Proposal]:
    for name, item in document.items().items():
        if isinstance(item, syntax.Definition):
            parameters = ", ".join(parameter.span.text for parameter in item.parameters)
            yield Proposal(name, Kind.Method, f"{'rule' if item.is_rule else 'def'} {name}({parameters})")


def _argument_names(document: Document, cursor: Cursor) -> Iterator[Proposal]:
    if not (cursor.starts_an_argument and cursor.callee):
        return
    names = {name: kind.lower() for name, kind in sorted(schemas.attributes_of(cursor.callee).items())}
    if isinstance(callee := document.item_named(cursor.callee), syntax.Definition):
        names = {parameter.name.text: parameter.span.text for parameter in callee.parameters}
    for name, detail in names.items():
        yield Proposal(name, Kind.Property, detail, name if cursor.after == "=" else f"{name}=")


def _own_names(document: Document, cursor: Cursor) -> list[str]:
    """The parameters, dimensions and lets of the item, which need not parse."""
    text = document.text[cursor.item.start : cursor.item.stop]
    head = re.split(r"\)\s*[={\w]", text.partition("(")[2])[0]
    names = re.findall(r"[^\W\d]\w*", " ".join([head, *_TARGETS.findall(text)]))
    return [name for name in dict.fromkeys(names) if name not in (*GUARD_WORDS, *CONSTANTS, "_", cursor.word)]
