"""Text to syntax tree."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import lark
from lark import Token
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive, v_args

from patterns import syntax
from patterns.diagnostics import Diagnostic, Span, suggestion
from patterns.limits import MAX_DEPTH

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "@": "MatMul", "**": "Pow"}
_ITEM_START = re.compile(r"^[ \t]*(?:rule|def|class)[ \t]+(\w+)", re.MULTILINE)
_BRACKET = re.compile(r"""[][()]|#.*|"[^"\n]*"|'[^'\n]*'""")  # or text that can hide one
_TOO_DEEP = f"this formula is nested more than {MAX_DEPTH} deep"
_TERMINALS = {"NAME": "a name", "NUMBER": "a number", "STRING": "a string", "$END": "the end of the file"}
_CONTINUATIONS = {"+", "-", "*", "/", "@", "**", "|", "~", "then", ";", "("}


@cache
def grammar(verbatim: bool = False) -> lark.Lark:
    """With `verbatim`, trees keep their keywords and punctuation."""
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return lark.Lark(text, parser="lalr", propagate_positions=True, keep_all_tokens=verbatim)


def parse(text: str, name: str) -> tuple[syntax.File, list[Diagnostic]]:
    """After a syntax error each item is parsed alone, so that one fault does not hide the others."""
    items, faults = _parse_range(text, name, 0, len(text))
    if not faults:
        return syntax.File(name, tuple(items)), []
    items, faults = [], []
    names = {found.start(): found[1] for found in _ITEM_START.finditer(text)}
    unparsed = set()
    for start, end in pairwise(sorted({0, *names, len(text)})):
        found_items, found_faults = _parse_range(text, name, start, end)
        items += found_items
        faults += found_faults
        if found_faults and start in names:
            unparsed.add(names[start])
    return syntax.File(name, tuple(items), frozenset(unparsed)), faults


def _parse_range(text: str, name: str, start: int, end: int) -> tuple[list[Any], list[Diagnostic]]:
    builder = _Builder(Span(name, start, end, text))
    if (bracket := _too_deep(text, start, end)) is not None:
        return [], [Diagnostic(Span(name, bracket, bracket + 1, text), _TOO_DEEP)]
    try:
        tree = grammar().parse(text[start:end])
    except lark.UnexpectedInput as error:
        return [], [_syntax_fault(error, builder.whole)]
    for depth, subtree in _with_depths(tree):
        if depth > MAX_DEPTH and not subtree.meta.empty:
            message = f"{_TOO_DEEP}; each operator of a long sum or product is one level"
            return [], [Diagnostic(builder.span(subtree.meta), message)]
    items = builder.transform(tree)
    return ([], builder.faults) if builder.faults else (items, [])


def _too_deep(text: str, start: int, end: int) -> int | None:
    """The first bracket past the limit. Parsing up to a million of them would take many seconds."""
    depth = 0
    for found in _BRACKET.finditer(text, start, end):
        depth += (found[0] in "([") - (found[0] in ")]")
        if depth > MAX_DEPTH:
            return found.start()
    return None


def _with_depths(tree: lark.ParseTree) -> Iterator[tuple[int, lark.ParseTree]]:
    pending = [(0, tree)]
    while pending:
        depth, current = pending.pop()
        yield depth, current
        pending += [(depth + 1, child) for child in current.children if isinstance(child, lark.Tree)]


def _syntax_fault(error: lark.UnexpectedInput, whole: Span) -> Diagnostic:
    start = whole.start + (error.pos_in_stream or 0)
    if not isinstance(error, lark.UnexpectedToken):
        hint = "; a power is written **" if whole.source[start] == "^" else ""
        message = f"syntax error: unexpected character {whole.source[start]!r}{hint}"
        return Diagnostic(replace(whole, start=start, end=start + 1), message)
    token = error.token
    expected = sorted(_spelling(name) for name in error.accepts or error.expected if name != "DOTTED_NAME")
    if "a number" in expected and "'('" in expected:
        expected = ["a formula"]
    elif "'@'" in expected:
        expected = ["an operator", *(word for word in expected if word.strip("'") not in _CONTINUATIONS)]
    wanted = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
    if token.type == "$END":
        start = whole.start + (token.end_pos or 0)
        return Diagnostic(replace(whole, start=start, end=start), f"syntax error: expected {wanted} next")
    hint = suggestion(token, [word.strip("'") for word in expected if word[0] == "'"])
    message = f"syntax error: expected {wanted}, found '{token[:40]}'{hint}"
    return Diagnostic(replace(whole, start=start, end=start + len(token)), message)


def _spelling(terminal: str) -> str:
    return _TERMINALS.get(terminal) or f"'{grammar().get_terminal(terminal).pattern.value}'"


@v_args(meta=True)
class _Builder(Transformer_NonRecursive[Token, list[Any]]):
    """One method for each production of the grammar."""

    def __init__(self, whole: Span) -> None:
        super().__init__()
        self.whole = whole
        self.faults: list[Diagnostic] = []

    def span(self, place: Meta | Token) -> Span:
        start, end = place.start_pos or 0, place.end_pos or 0
        return Span(self.whole.file, self.whole.start + start, self.whole.start + end, self.whole.source)

    def _name(self, token: Token) -> syntax.Name:
        return syntax.Name(self.span(token), str(token))

    def _integer(self, token: Token) -> int:
        if token.isdigit() and len(token) < 19:
            return int(token)
        self.faults.append(Diagnostic(self.span(token), "expected a whole number"))
        return 0

    def start(self, _: Meta, parts: list[Any]) -> list[Any]:
        return parts

    def rule(self, meta: Meta, parts: list[Any]) -> syntax.Definition:
        return self._definition(meta, parts, is_rule=True)

    def definition(self, meta: Meta, parts: list[Any]) -> syntax.Definition:
        return self._definition(meta, parts, is_rule=False)

    def _definition(self, meta: Meta, parts: list[Any], is_rule: bool) -> syntax.Definition:
        name, parameters, *body = parts
        fields: dict[str, Any] = {"lets": (), "results": ()}
        for part in body:
            key, value = part if isinstance(part, tuple) else ("results", (part,))
            fields[key] = fields.get(key, ()) + value if isinstance(value, tuple) else value
        return syntax.Definition(self.span(meta), self._name(name), is_rule, parameters, **fields)

    def op_class(self, meta: Meta, parts: list[Any]) -> syntax.OpClass:
        name, *members = map(self._name, parts)
        return syntax.OpClass(self.span(meta), name, tuple(members))

    # Modifiers and statements give the field of Definition that they add to.

    def priority(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "priority", self._integer(parts[1]) * (-1 if parts[0] else 1)

    def as_written(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "as_written", True

    def except_in(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "except_in", tuple(map(self._name, parts))

    def let(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "lets", (self.parameter(meta, parts),)

    def result(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "results", (parts[0],)

    def emit(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "emits", (parts[0],)

    def example(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "examples", (syntax.Example(self.span(meta), parts[0] == "match", parts[1], parts[2] or ()),)

    def parameters(self, _: Meta, parts: list[Any]) -> tuple[Any, ...]:
        return tuple(parts)

    guards = parameters

    def parameter(self, meta: Meta, parts: list[Any]) -> syntax.Binding:
        return syntax.Binding(self.span(meta), self._name(parts[0]), parts[1] or (), parts[2])

    def guard(self, meta: Meta, parts: list[Any]) -> syntax.Guard:
        words = tuple(self._name(part) for part in parts if isinstance(part, Token))
        return syntax.Guard(self.span(meta), words, tuple(part for part in parts if isinstance(part, tuple)))

    def shape(self, _: Meta, parts: list[Any]) -> tuple[int | str, ...]:
        return tuple(self._integer(part) if part.type == "NUMBER" else str(part) for part in parts)

    def choice(self, meta: Meta, parts: list[Any]) -> syntax.Alternatives:
        return syntax.Alternatives(self.span(meta), tuple(parts), same=False)

    def same(self, meta: Meta, parts: list[Any]) -> syntax.Alternatives:
        return syntax.Alternatives(self.span(meta), tuple(parts), same=True)

    def then(self, meta: Meta, parts: list[Any]) -> syntax.Then:
        seed, every, steps, quantifier = parts
        return syntax.Then(self.span(meta), seed, steps, str(quantifier or ""), bool(every))

    def steps(self, _: Meta, parts: list[Any]) -> tuple[syntax.Name, ...]:
        return tuple(map(self._name, parts))

    def binary(self, meta: Meta, parts: list[Any]) -> syntax.Arithmetic:
        return syntax.Arithmetic(self.span(meta), _OPERATORS[parts[1]], (parts[0], parts[2]))

    def negation(self, meta: Meta, parts: list[Any]) -> syntax.Arithmetic:
        return syntax.Arithmetic(self.span(meta), "Neg", (parts[1],))

    def group(self, _: Meta, parts: list[Any]) -> Any:
        return parts[0]

    def number(self, meta: Meta, parts: list[Any]) -> syntax.Constant:
        whole = parts[0].isdigit() and len(parts[0]) < 20 and int(parts[0]) < 2**63
        return syntax.Constant(self.span(meta), int(parts[0]) if whole else float(parts[0]))

    def string(self, meta: Meta, parts: list[Any]) -> syntax.Constant:
        return syntax.Constant(self.span(meta), parts[0][1:-1])

    def name(self, _: Meta, parts: list[Any]) -> syntax.Name:
        return self._name(parts[0])

    def items(self, meta: Meta, parts: list[Any]) -> syntax.Items:
        return syntax.Items(self.span(meta), tuple(parts))

    def keyword(self, _: Meta, parts: list[Any]) -> tuple[syntax.Name, Any]:
        return self._name(parts[0]), parts[1]

    def call(self, meta: Meta, parts: list[Any]) -> syntax.Call:
        callee, *given = parts
        open_ended = bool(given) and isinstance(given[-1], Token)
        given = given[:-1] if open_ended else given
        arguments = [part for part in given if isinstance(part, syntax.Syntax)]
        keywords = [part for part in given if isinstance(part, tuple)]
        if given != arguments + keywords:
            message = "arguments come in this order: by position, by name, then '...'"
            self.faults.append(Diagnostic(self.span(meta), message))
        return syntax.Call(self.span(meta), self._name(callee), tuple(arguments), tuple(keywords), open_ended)  # type: ignore[arg-type]
