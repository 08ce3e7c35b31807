"""The one layout of rule files.

It depends only on the tokens, the comments, and the blank lines between statements. Tokens keep their
spelling and order; only `;` and trailing commas go.
"""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import TypeAlias

from lark import ParseTree, Token, Tree

from patterns.diagnostics import RuleError
from patterns.layout import INDENT, Block, Page, Word, words_of
from patterns.parser import grammar, parse

Part: TypeAlias = Word | Block
Branch: TypeAlias = ParseTree | Token

_NO_SPACE_BEFORE = {",", ")", "]", ":", ";"}
_NO_SPACE_AFTER = {"(", "["}
_PRECEDENCE = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "%": 1, "@": 1, "**": 2}


def format_text(text: str, name: str) -> str:
    """Raises RuleError if `text` has a syntax error."""
    if faults := parse(text, name)[1]:
        raise RuleError(faults)
    tree = grammar(verbatim=True).parse(text)
    tokens = _kept_tokens(tree)
    words, last_comments = _words(tokens, text)
    builder, page = _Builder(dict(zip(map(id, tokens), words, strict=True))), Page()
    after_body = False
    for item in tree.children:
        head, statements, closing = builder.item(item)
        if after_body or closing:
            page.comments([""], 0)
        _write_item(page, head, statements, closing)
        after_body = closing is not None
    page.comments(_without_last_blank([""] * after_body + last_comments), 0)
    return page.text()


def _kept_tokens(tree: ParseTree) -> list[Token]:
    tokens: list[Token] = list(tree.scan_values(lambda value: isinstance(value, Token)))
    return [token for token, after in zip_longest(tokens, tokens[1:]) if not _is_spare(token, after)]


def _is_spare(token: Token, following: Token | None) -> bool:
    if token == ";" and following is not None and following.type == "NAME":
        # A name such as `then` would be read as the keyword.
        return all(terminal.pattern.value != following for terminal in grammar().terminals)
    return token == ";" or (token == "," and following == ")")


def _words(tokens: Sequence[Token], text: str) -> tuple[list[Word], list[str]]:
    """A word for each token, with the comments around it, and the comments after the last."""
    words: list[Word] = []
    start = 0
    for token in [*tokens, Token("END", "", start_pos=len(text))]:
        lines = text[start : token.start_pos].split("\n")
        if words:
            words[-1].beside = _comment_in(lines.pop(0))
        # The last line is the token's own, and one that held only a spare token is not blank.
        whole_lines = lines if token.type == "END" else lines[:-1]
        above = [_comment_in(line) for line in whole_lines if "#" in line or not re.search("[;,]", line)]
        spaced = token not in _NO_SPACE_BEFORE and not (words and words[-1].text in _NO_SPACE_AFTER)
        words.append(Word(str(token), spaced, above))
        start = token.end_pos or 0
    return words[:-1], words[-1].above


def _comment_in(line: str) -> str:
    return "".join(line.partition("#")[1:]).rstrip(" \t")


def _without_last_blank(lines: list[str]) -> list[str]:
    return lines[: max((position + 1 for position, line in enumerate(lines) if line), default=0)]


def _write_item(page: Page, head: Block, statements: list[Part], closing: Word | None) -> None:
    _start_line(page, head, 0)
    whole = Block([head, *statements, *filter(None, [closing])], "never")
    if closing is None or (len(statements) <= 1 and page.fits(whole)):
        page.write(whole, INDENT)
        return
    page.write(head, INDENT)
    first = words_of([*statements, closing][0])[0]
    first.above = _without_last_blank(first.above[::-1])[::-1]
    for statement in statements:
        _start_line(page, statement, INDENT)
        page.write(statement, 2 * INDENT)
    closing.above = _without_last_blank(closing.above)
    _start_line(page, closing, INDENT)
    page.new_line(0)
    page.write(closing, 0)


def _start_line(page: Page, part: Part, indent: int) -> None:
    first = words_of(part)[0]
    page.comments(first.above, indent)
    first.above = []


def _runs(parts: Sequence[Part], starts_run: Callable[[Part, Part], bool]) -> list[Part]:
    """Cut between two neighbours where `starts_run` says so. Lines break only at the cuts."""
    runs = [[parts[0]]]
    for before, part in pairwise(parts):
        if starts_run(before, part):
            runs.append([])
        runs[-1].append(part)
    return [Block(run, "never") for run in runs]


def _is(part: Part, *texts: str) -> bool:
    return isinstance(part, Word) and part.text in texts


def _join(*parts: Part) -> None:
    for part in parts:
        words_of(part)[0].spaced = False


class _Builder:
    """Says for each production where its spaces go and where its lines may break."""

    def __init__(self, words: dict[int, Word]) -> None:
        self._words = words  # by the id of the token, since equal tokens differ in their comments

    def item(self, item: Branch) -> tuple[Block, list[Part], Word | None]:
        """The head, and the statements and closing brace of a body."""
        assert isinstance(item, Tree)
        parts = self._parts(item.children)
        if item.data == "op_class":
            members = Block(_runs(parts[3:], lambda _, part: _is(part, "|")), "needed", indent=0)
            return Block([Block(parts[:3], "never"), members], "all"), [], None
        _join(parts[2])
        if _is(parts[3], "="):
            if isinstance(formula := parts[4], Block) and formula.breaks == "all":
                formula.indent = 0
            return Block([Block(parts[:4], "never"), formula], "all"), [], None
        brace = next(position for position, part in enumerate(parts) if _is(part, "{"))
        pieces = [Block(parts[:3], "never", 2 * INDENT), *parts[3:brace]]
        head = Block([Block(pieces, "needed", 2 * INDENT), parts[brace]], "never")
        *body, closing = parts[brace + 1 :]
        assert isinstance(closing, Word)
        return head, _runs(body, lambda _, part: not _is(part, ";")) if body else [], closing

    def _parts(self, branches: Sequence[Branch | None]) -> list[Part]:
        return [
            self._block(branch) if isinstance(branch, Tree) else self._words[id(branch)]
            for branch in branches
            if isinstance(branch, Tree) or id(branch) in self._words
        ]

    def _block(self, tree: ParseTree) -> Part:
        parts = self._parts(_chain(tree))
        match tree.data:
            case "choice" | "same":
                return Block(_runs(parts, lambda _, part: _is(part, "|", "~")), "all")
            case "logic" | "conditional" | "where":
                return Block(
                    _runs(parts, lambda _, part: _is(part, "and", "or", "if", "else", "is")), "needed"
                )
            case "comparison":
                return Block(
                    _runs(parts, lambda _, part: any(part is sign for sign in parts[1::2])), "needed"
                )
            case "result" | "replacement":
                return Block(_runs(parts, lambda before, _: _is(before, ",")), "needed")
            case "index" | "slice":
                _join(*parts[1:])
            case "binary":
                return Block(_runs(parts, lambda _, part: _is(part, *_PRECEDENCE)), "needed")
            case "then" | "example":
                if _is(parts[-1], "+", "*", "?"):
                    _join(parts[-1])
                return Block(_runs(parts, lambda _, part: _is(part, "then", "with")), "needed")
            case "steps" | "guards":
                return Block(_runs(parts, lambda _, part: _is(part, "|")), "needed")
            case "call" | "parameters" | "items" | "except_in":
                if tree.data == "call":
                    _join(parts[1])
                indent = 2 * INDENT if tree.data == "parameters" else INDENT
                return Block(_runs(parts, lambda before, _: _is(before, ",")), "needed", indent)
            case "keyword" | "negation" | "spread" | "rest":
                _join(*parts[1:])
            case "priority":
                _join(*parts[2:])
        return Block(parts, "never")


def _chain(tree: ParseTree) -> list[Branch]:
    """The children, with `a + b - c` as one list."""
    first, *rest = tree.children
    if not (isinstance(first, Tree) and first.data == tree.data == "binary"):
        return tree.children
    same_level = _PRECEDENCE[str(first.children[1])] == _PRECEDENCE[str(rest[0])]
    return [*_chain(first), *rest] if same_level else tree.children
