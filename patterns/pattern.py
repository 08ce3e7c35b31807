"""Rules with their names resolved, their calls written out and their constants computed.

The engine compiles these trees into matchers; the fuzzer and `emit` build graphs from them.
Parts are shared by reference, so a pattern is a DAG.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from patterns.diagnostics import Span

Data: TypeAlias = int | float | str | tuple["Data", ...]


@dataclass(frozen=True, eq=False)
class Slot:
    """A name, for a value or a dimension. Each call of a rule or def has its own."""

    name: str


@dataclass(frozen=True, eq=False)
class Guard:
    """Conditions that all hold. A shape holds sizes, named dimensions, "_" and "..."."""

    span: Span
    words: frozenset[str]
    shape: tuple[int | Slot | str, ...] | None


@dataclass(frozen=True, eq=False)
class Pattern:
    span: Span


@dataclass(frozen=True, eq=False)
class Anything(Pattern):
    pass


@dataclass(frozen=True, eq=False)
class Literal(Pattern):
    value: Data


@dataclass(frozen=True, eq=False)
class Computed(Pattern):
    """A constant that depends on dimensions, such as `sqrt(D)`."""

    dimensions: frozenset[Slot]
    evaluate: Callable[[Mapping[Slot, int]], Data]


@dataclass(frozen=True, eq=False)
class Named(Pattern):
    """One value, wherever the slot occurs. It fits `inner` and, if there are guards, one of them."""

    slot: Slot
    inner: Pattern
    guards: tuple[Guard, ...] = ()
    shared: bool = True  # false if one match meets it only once


@dataclass(frozen=True, eq=False)
class Optional(Pattern):
    """An operand that is there in all its places or in none. Absent, it stands for `default`."""

    slot: Slot
    present: Pattern
    default: Literal


@dataclass(frozen=True, eq=False)
class Op(Pattern):
    """`inputs` follow the newest schema. An input that is an attribute in some opset is in `settings`."""

    op: str
    inputs: tuple[Pattern | None, ...]
    settings: Mapping[str, Pattern] = field(default_factory=dict)
    domain: str = ""
    open_ended: bool = False


@dataclass(frozen=True, eq=False)
class Choice(Pattern):
    options: tuple[Pattern, ...]
    same: bool = False  # all are claimed to compute what the first does


@dataclass(frozen=True, eq=False)
class Then(Pattern):
    seed: Pattern
    ops: frozenset[str]
    least: int
    most: int | None
    every: bool  # branches too, not only a chain
    views_only: bool  # Gather and Slice came from the class Layout


@dataclass(frozen=True, eq=False)
class Example:
    span: Span
    matches: bool
    formula: Pattern


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    head: Span  # its name
    span: Span
    pattern: Pattern
    priority: int = 0
    as_written: bool = False
    except_in: tuple[Rule, ...] = ()
    emit: Op | None = None
    examples: tuple[Example, ...] = ()


def children(pattern: Pattern) -> tuple[Pattern, ...]:
    match pattern:
        case Named(inner=inner) | Optional(present=inner) | Then(seed=inner):
            return (inner,)
        case Op():
            return (*filter(None, pattern.inputs), *pattern.settings.values())
        case Choice():
            return pattern.options
    return ()


def walk(pattern: Pattern) -> Iterator[Pattern]:
    """Each part once, parents first."""
    seen, pending = set(), [pattern]
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            yield current
            pending.extend(reversed(children(current)))
