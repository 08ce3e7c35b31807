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
    value: int | float | str | None  # None is a bound that a slice leaves out


@dataclass(frozen=True, eq=False)
class Items(Syntax):
    items: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Arithmetic(Syntax):
    """An operator, under the name of its ONNX op."""

    op: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Operation(Syntax):
    """An operator that only computes, such as a comparison or an index."""

    function: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True, eq=False)
class Spread(Syntax):
    inner: Expression


@dataclass(frozen=True, eq=False)
class Result(Syntax):
    """What one name of `a, b = source` stands for. All of them share `source`."""

    source: Expression
    index: int
    count: int


@dataclass(frozen=True, eq=False)
class Call(Syntax):
    callee: Name
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[Name, Expression], ...]
    open_ended: bool  # ends in `...`
    rest: Name | None = None  # ends in `...rest`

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


Expression: TypeAlias = (
    Name | Constant | Items | Arithmetic | Operation | Spread | Result | Call | Alternatives | Then
)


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
class Statement(Syntax):
    """A `yield`, an `emit` or a `rewrite`, with a formula for each root."""

    keyword: str
    formulas: tuple[Expression, ...]
    with_body: bool = False


@dataclass(frozen=True, eq=False)
class Where(Syntax):
    test: Expression
    subject: Expression | None  # the pattern of `subject is test` or `test is not subject`
    negated: bool = False


@dataclass(frozen=True, eq=False)
class Example(Syntax):
    matches: bool
    formulas: tuple[Expression, ...]
    parameters: tuple[Binding, ...]


@dataclass(frozen=True, eq=False)
class Definition(Syntax):
    """A `rule` or a `def`. The checker sees to it that there is one yield and at most one replacement."""

    name: Name
    is_rule: bool
    parameters: tuple[Binding, ...]
    lets: tuple[Binding, ...]
    yields: tuple[Statement, ...]
    conditions: tuple[Where, ...] = ()
    replacements: tuple[Statement, ...] = ()
    examples: tuple[Example, ...] = ()
    priority: int = 0
    as_written: bool = False
    except_in: tuple[Name, ...] = ()
    counts_as: Name | None = None
    merged: bool = False
    tolerance: float = 0
    assumes_finite: bool = False

    @property
    def matched(self) -> list[Expression]:
        """The formulas that bind names."""
        subjects = [where.subject for where in self.conditions if where.subject]
        return [formula for statement in self.yields for formula in statement.formulas] + subjects

    @property
    def reading(self) -> list[Expression]:
        """The formulas that only read names."""
        replacing = [formula for statement in self.replacements for formula in statement.formulas]
        return [where.test for where in self.conditions] + replacing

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
        case Operation():
            return expression.operands
        case Spread(inner=inner) | Result(source=inner):
            return (inner,)
        case Call():
            values = (value for _, value in expression.keywords)
            return (*expression.arguments, *values, *filter(None, [expression.rest]))
        case Then():
            return (expression.seed,)
    return ()


def walk(expression: Expression) -> Iterator[Expression]:
    pending = [expression]
    while pending:
        yield (current := pending.pop())
        pending.extend(reversed(children(current)))
