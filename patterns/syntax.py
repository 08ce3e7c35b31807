"""The syntax tree: a rule file as it was written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from patterns.diagnostics import Span


@dataclass(frozen=True, eq=False)
class Syntax:
    span: Span


@dataclass(frozen=True, eq=False)
class Name(Syntax):
    text: str


@dataclass(frozen=True, eq=False)
class Constant(Syntax):
    value: int | float | str


@dataclass(frozen=True, eq=False)
class Items(Syntax):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Arithmetic(Syntax):
    """An operator, under the name of its ONNX op."""

    op: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Call(Syntax):
    callee: Name
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[Name, Expression], ...]
    open_ended: bool  # ends in `...`

    @property
    def is_op(self) -> bool:
        return "." in self.callee.text or self.callee.text[0].isupper()


@dataclass(frozen=True, eq=False)
class Alternatives(Syntax):
    options: tuple[Expression, ...]
    same: bool  # joined by `~`


@dataclass(frozen=True, eq=False)
class Then(Syntax):
    seed: Expression
    steps: tuple[Name, ...]
    quantifier: str  # "", "?", "*" or "+"
    every: bool


Expression: TypeAlias = Name | Constant | Items | Arithmetic | Call | Alternatives | Then


@dataclass(frozen=True, eq=False)
class Guard(Syntax):
    """Conditions that all hold."""

    words: tuple[Name, ...]
    shapes: tuple[tuple[int | str, ...], ...]


@dataclass(frozen=True, eq=False)
class Binding(Syntax):
    """A parameter with its default, or a named value with its formula. One of `guards` must hold."""

    name: Name
    guards: tuple[Guard, ...]
    value: Expression | None


@dataclass(frozen=True, eq=False)
class Example(Syntax):
    matches: bool
    formula: Expression
    parameters: tuple[Binding, ...]


@dataclass(frozen=True, eq=False)
class Definition(Syntax):
    """A `rule` or a `def`. The checker sees to it that there is one result and at most one emit."""

    name: Name
    is_rule: bool
    parameters: tuple[Binding, ...]
    lets: tuple[Binding, ...]
    results: tuple[Expression, ...]
    emits: tuple[Call, ...] = ()
    examples: tuple[Example, ...] = ()
    priority: int = 0
    as_written: bool = False
    except_in: tuple[Name, ...] = ()

    @property
    def dimensions(self) -> set[str]:
        return dimension_names(self.parameters + self.lets)


@dataclass(frozen=True, eq=False)
class OpClass(Syntax):
    name: Name
    members: tuple[Name, ...]


@dataclass(frozen=True, eq=False)
class File:
    name: str
    items: tuple[Definition | OpClass, ...]
    unparsed: frozenset[str] = frozenset()  # names of the items that have syntax errors


def dimension_names(bindings: tuple[Binding, ...]) -> set[str]:
    shapes = (shape for binding in bindings for guard in binding.guards for shape in guard.shapes)
    return {axis for shape in shapes for axis in shape if isinstance(axis, str)} - {"...", "_"}


def children(expression: Expression) -> tuple[Expression, ...]:
    match expression:
        case Items(items=parts) | Arithmetic(operands=parts) | Alternatives(options=parts):
            return parts
        case Call():
            return expression.arguments + tuple(value for _, value in expression.keywords)
        case Then():
            return (expression.seed,)
    return ()


def walk(expression: Expression) -> Iterator[Expression]:
    pending = [expression]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(children(current)))
