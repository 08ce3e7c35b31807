"""A rule with one constant, operand, attribute or condition changed, as the text of a rule file."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from patterns import ops, syntax
from patterns.diagnostics import Span
from patterns.parser import parse

KINDS = ("constant", "operand", "attribute", "condition")
_OPERATORS = {"Add": ("+", "-"), "Sub": ("-", "+"), "Mul": ("*", "/"), "Div": ("/", "*")}
_COMPARISONS = {
    **{
        "Less": ("<", "<="),
        "Greater": (">", ">="),
        "LessOrEqual": ("<=", ">"),
        "GreaterOrEqual": (">=", "<"),
    },
    **{"Equal": ("==", ">="), "NotEqual": ("!=", "=="), "And": ("and", "or")},
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    start: int
    end: int
    new: str

    def applied(self, text: str) -> str:
        return text[: self.start] + self.new + text[self.end :]

    def described(self, text: str) -> str:
        before, after = text[: self.start].rpartition("\n")[2], text[self.end :].partition("\n")[0]
        return " ".join(f"{before[-40:]}<<{text[self.start : self.end]} => {self.new}>>{after[:30]}".split())


def alone(name: str, file_text: str) -> str:
    """The rule, with the classes, defs and rules of its file that it needs."""
    items = {item.name.text: item.span.text for item in parse(file_text, name)[0].items}
    needed, pending = set(), [name]
    while pending:
        if (current := pending.pop()) in items and current not in needed:
            needed.add(current)
            pending += re.findall(r"\b[A-Z]\w*|\w+(?=\()", items[current])
    return "\n\n".join(text for item, text in items.items() if item in needed) + "\n"


def mutants(text: str) -> list[Mutant]:
    definitions = (item for item in parse(text, "")[0].items if isinstance(item, syntax.Definition))
    return list(dict.fromkeys(mutant for definition in definitions for mutant in _of_definition(definition)))


def _at(kind: str, span: Span, new: str) -> Mutant:
    return Mutant(kind, span.start, span.end, new)


def _of_definition(definition: syntax.Definition) -> Iterator[Mutant]:
    names = [parameter.name.text for parameter in definition.parameters]
    bindings = (*definition.parameters, *definition.lets)
    formulas = [*definition.matched, *definition.reading, *(b.value for b in bindings if b.value)]
    tests = {part for where in definition.conditions for part in syntax.walk(where.test)}
    for part in (part for formula in formulas for part in syntax.walk(formula)):
        for mutant in _of_expression(part, names):
            yield Mutant("condition", mutant.start, mutant.end, mutant.new) if part in tests else mutant
    for where in definition.conditions:
        yield _at("condition", where.span, "")
    for binding in bindings:
        for guard in binding.guards:
            yield from (
                _at("condition", word.span, "") for word in guard.words if guard.shapes or guard.words[1:]
            )
        if binding.guards:
            yield Mutant("condition", binding.name.span.end, binding.guards[-1].span.end, "")


def _of_expression(part: syntax.Expression, names: list[str]) -> Iterator[Mutant]:
    match part:
        case syntax.Constant(value=int() | float() as number):
            yield _at("constant", part.span, repr(number + 1 if isinstance(number, int) else number * 1.1))
        case syntax.Name() if part.text in names and names[1:]:
            yield _at("operand", part.span, names[names.index(part.text) - 1])
        case syntax.Arithmetic(operands=(left, right)):
            yield from _between("operand", left, right, *_OPERATORS.get(part.op, ("@", "*")))
        case syntax.Operation(operands=(left, right)) if part.function in _COMPARISONS:
            yield from _between("condition", left, right, *_COMPARISONS[part.function])
            if part.function == "And":
                yield from (
                    _at("condition", side.span, f"({side.span.text} or true)") for side in (left, right)
                )
        case syntax.Call():
            yield from _of_call(part)


def _between(kind: str, left: syntax.Syntax, right: syntax.Syntax, old: str, new: str) -> Iterator[Mutant]:
    if (at := left.span.source.find(old, left.span.end, right.span.start)) >= 0:
        yield Mutant(kind, at, at + len(old), new)


def _of_call(call: syntax.Call) -> Iterator[Mutant]:
    source, end = call.span.source, call.span.end - 1
    if len(call.arguments) > 1:
        one, other = (argument.span for argument in call.arguments[-2:])
        yield Mutant(
            "operand", one.start, other.end, f"{other.text}{source[one.end : other.start]}{one.text}"
        )
    for name, value in call.keywords:
        yield Mutant("attribute", source.rfind(",", 0, name.span.start), value.span.end, "")
        yield _at("attribute", value.span, "_")
    if call.rest:
        yield Mutant("attribute", source.rfind(",", 0, call.rest.span.start), call.rest.span.end, "")
    elif (
        not call.open_ended
        and (known := ops.signature(call.callee.text))
        and len(known.attributes) > len(call.keywords)
    ):
        yield Mutant("attribute", end, end, ", ...")
