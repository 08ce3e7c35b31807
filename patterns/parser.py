"""Text to syntax tree."""

import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import lark
import platformdirs
from lark import Token
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive, v_args

from patterns import syntax
from patterns.diagnostics import Diagnostic, Span
from patterns.limits import MAX_DEPTH
from patterns.syntax_errors import syntax_fault

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "@": "MatMul", "**": "Pow"}
_OPERATIONS = {
    "//": "FloorDiv",
    "%": "Mod",
    "==": "Equal",
    "!=": "NotEqual",
    "<": "Less",
    "<=": "LessOrEqual",
    ">": "Greater",
    ">=": "GreaterOrEqual",
    "in": "In",
    "not in": "NotIn",
}
_ITEM_START = re.compile(r"^[ \t]*(?:rule|def|class)[ \t]+(\w+)", re.MULTILINE)
_BRACKET = re.compile(r"""[][()]|#.*|"[^"\n]*"|'[^'\n]*'""")  # or text that can hide one
_TOO_DEEP = f"this formula is nested more than {MAX_DEPTH} deep"


@cache
def grammar(verbatim: bool = False) -> lark.Lark:
    """With `verbatim`, trees keep their keywords and punctuation."""
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    # The tables are a pickle, so they lie in the user's own folder and not in Lark's, which all can write.
    folder = platformdirs.user_cache_path("fusematch")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    version = zlib.crc32(f"{text} {verbatim} {lark.__version__} {sys.version}".encode())
    tables = str(folder / f"grammar-{version:08x}.lark")
    return lark.Lark(text, parser="lalr", propagate_positions=True, keep_all_tokens=verbatim, cache=tables)


@lru_cache(maxsize=64)
def parse(text: str, name: str) -> tuple[syntax.File, tuple[Diagnostic, ...]]:
    """After a syntax error each item is parsed alone, so that one fault does not hide the others."""
    items, faults = _parse_range(text, name, 0, len(text))
    if not faults:
        return syntax.File(name, tuple(items)), ()
    items, faults = [], []
    names = {found.start(): found[1] for found in _ITEM_START.finditer(text)}
    unparsed = set()
    for start, end in pairwise(sorted({0, *names, len(text)})):
        found_items, found_faults = _parse_range(text, name, start, end)
        items += found_items
        faults += found_faults
        if found_faults and start in names:
            unparsed.add(names[start])
    return syntax.File(name, tuple(items), frozenset(unparsed)), tuple(faults)


def _parse_range(text: str, name: str, start: int, end: int) -> tuple[list[Any], list[Diagnostic]]:
    builder = _Builder(Span(name, start, end, text))
    if (bracket := _too_deep(text, start, end)) is not None:
        return [], [Diagnostic(Span(name, bracket, bracket + 1, text), _TOO_DEEP)]
    try:
        tree = grammar().parse(text[start:end])
    except lark.UnexpectedInput as error:
        return [], [syntax_fault(error, builder.whole, grammar())]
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
        fields: dict[str, Any] = {"lets": (), "yields": ()}
        for part in body:
            key, value = part if isinstance(part, tuple) else self.result(meta, [part])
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

    def counts_as(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "counts_as", self._name(parts[0])

    def merged(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "merged", True

    def tolerance(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        if not float(parts[0]) < 1:
            self.faults.append(Diagnostic(self.span(parts[0]), "a tolerance must be below 1"))
        return "tolerance", float(parts[0])

    def assumes_finite(self, _: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "assumes_finite", True

    def let(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        *targets, value = parts
        if len(targets) == 1:
            [(name, guards)] = targets
            return "lets", (syntax.Binding(self.span(meta), name, guards, value),)
        return "lets", tuple(
            syntax.Binding(self.span(meta), name, guards, syntax.Result(name.span, value, at, len(targets)))
            for at, (name, guards) in enumerate(targets)
        )

    def target(self, _: Meta, parts: list[Any]) -> tuple[syntax.Name, Any]:
        return self._name(parts[0]), parts[1] or ()

    def result(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        return "yields", (syntax.Statement(self.span(meta), "yield", tuple(parts)),)

    def where(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        _, first, _, second = parts
        if isinstance(second, syntax.Call) and second.callee.text == "not" and second.arguments:
            return "conditions", (syntax.Where(self.span(meta), first, second.arguments[0], negated=True),)
        test, subject = (second, first) if second else (first, None)
        return "conditions", (syntax.Where(self.span(meta), test, subject),)

    def replacement(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        word, *formulas, body = parts
        return "replacements", (syntax.Statement(self.span(meta), str(word), tuple(formulas), bool(body)),)

    def example(self, meta: Meta, parts: list[Any]) -> tuple[str, Any]:
        word, *formulas, given = parts
        return "examples", (syntax.Example(self.span(meta), word == "match", tuple(formulas), given or ()),)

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

    def conditional(self, meta: Meta, parts: list[Any]) -> syntax.Operation:
        return syntax.Operation(self.span(meta), "If", (parts[2], parts[0], parts[4]))

    def logic(self, meta: Meta, parts: list[Any]) -> syntax.Operation:
        return syntax.Operation(self.span(meta), parts[1].capitalize(), tuple(parts[::2]))

    def inversion(self, meta: Meta, parts: list[Any]) -> syntax.Call:
        return syntax.Call(self.span(meta), self._name(parts[0]), (parts[1],), (), open_ended=False)

    def comparator(self, _: Meta, parts: list[Any]) -> str:
        return " ".join(parts)

    def comparison(self, meta: Meta, parts: list[Any]) -> syntax.Operation:
        links = tuple(
            syntax.Operation(self.span(meta), _OPERATIONS[sign], pair)
            for sign, pair in zip(parts[1::2], pairwise(parts[::2]), strict=True)
        )
        return links[0] if len(links) == 1 else syntax.Operation(self.span(meta), "And", links)

    def index(self, meta: Meta, parts: list[Any]) -> syntax.Operation:
        return syntax.Operation(self.span(meta), "Index", tuple(parts))

    def slice(self, meta: Meta, parts: list[Any]) -> syntax.Operation:
        operands = tuple(part or syntax.Constant(self.span(meta), None) for part in parts)
        return syntax.Operation(self.span(meta), "Slice", operands)

    def spread(self, meta: Meta, parts: list[Any]) -> syntax.Spread:
        return syntax.Spread(self.span(meta), parts[1])

    def binary(self, meta: Meta, parts: list[Any]) -> syntax.Arithmetic | syntax.Operation:
        if parts[1] in _OPERATIONS:
            return syntax.Operation(self.span(meta), _OPERATIONS[parts[1]], (parts[0], parts[2]))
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

    def rest(self, _: Meta, parts: list[Any]) -> list[Any]:
        return [parts[1] and self._name(parts[1])]

    def call(self, meta: Meta, parts: list[Any]) -> syntax.Call:
        callee, *given = parts
        if [None] in given and all(isinstance(part, tuple) for part in given[given.index([None]) + 1 :]):
            given.append(given.pop(given.index([None])))  # attributes may also follow a bare `...`
        ending = given.pop() if given and isinstance(given[-1], list) else []
        arguments: list[Any] = [part for part in given if isinstance(part, syntax.Syntax)]
        keywords = [part for part in given if isinstance(part, tuple)]
        if given != arguments + keywords:
            message = "arguments come in this order: by position, by name, then '...'"
            if any(isinstance(part, list) and part[0] for part in given):
                message += "; a run of inputs is written *name"
            self.faults.append(Diagnostic(self.span(meta), message))
        name, rest = self._name(callee), next(iter(ending), None)
        return syntax.Call(self.span(meta), name, tuple(arguments), tuple(keywords), ending == [None], rest)
