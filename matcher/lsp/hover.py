"""What a name means, and where it is defined."""

import re
from itertools import takewhile

from matcher.engine.rulebook import VOCABULARY
from matcher.lsp import schemas
from matcher.lsp.cursor import Cursor, is_name
from matcher.lsp.document import Document
from patterns import syntax
from patterns.builtins import CONSTANTS, GUARD_WORDS
from patterns.functions import FUNCTIONS, usage
from patterns.scope import Item


def definition_at(document: Document, cursor: Cursor) -> Item | syntax.Binding | None:
    if not is_name(cursor.word):
        return None
    is_called = cursor.after == "(" or cursor.is_a_step
    return (None if is_called else document.binding_at(cursor)) or (
        None if cursor.after == "=" and cursor.starts_an_argument else document.item_named(cursor.word)
    )


def hover_at(document: Document, cursor: Cursor) -> str | None:
    word, callee = cursor.word, cursor.callee
    if callee and cursor.starts_an_argument and cursor.after == "=" and word in schemas.attributes_of(callee):
        return schemas.attribute_text(callee, word)
    if cursor.is_in_a_guard and word in GUARD_WORDS:
        return f"Holds for {GUARD_WORDS[word]}."
    if (found := definition_at(document, cursor)) is not None:
        return source_text(found)
    if word in VOCABULARY.classes:
        return f"The class of {', '.join(sorted(VOCABULARY.classes[word]))}."
    if word in FUNCTIONS:
        return _fenced(usage(word))
    if word in CONSTANTS and CONSTANTS[word] is not None:
        return _fenced(f"{word} = {CONSTANTS[word]}")
    return schemas.op_text(word) if is_name(word) and schemas.schema_named(word) else None


def source_text(part: Item | syntax.Binding) -> str:
    """An item comes with the comment above it."""
    span = part.span
    above = [] if isinstance(part, syntax.Binding) else span.source[: span.start].split("\n")[-2::-1]
    comment = [*takewhile(lambda line: line.startswith("#"), above)][::-1]
    return _fenced("\n".join([*comment, span.text]))


def _fenced(text: str) -> str:
    """A comment in a rule file may hold backticks, and must not end the block."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}fuse\n{text}\n{fence}"
