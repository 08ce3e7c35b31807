"""Rules with their names resolved, their calls written out and their constants computed.

The engine compiles these trees into matchers; the fuzzer, `emit` and `rewrite` build graphs from them.
Parts are shared by reference, so a pattern is a DAG.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from patterns.diagnostics import Span

Data: TypeAlias = int | float | str | tuple["Data", ...] | None  # None is `none`


@dataclass(frozen=True, eq=False)
class Slot:
    """A name, for a value or a dimension. Each call of a rule or def has its own."""

    name: str


OPSET = Slot("opset")  # where bindings hold the model's opset


@dataclass(frozen=True, eq=False)
class Guard:
    """Conditions that all hold. A shape holds sizes, named dimensions, "_" and "..."."""

    span: Span
    words: frozenset[str]
    shape: tuple[int | Slot | str, ...] | None


@dataclass(frozen=True, eq=False, repr=False)
class Pattern:
    span: Span

    def __repr__(self) -> str:
        """Without its parts, which are shared, and would be written out exponentially often."""
        return f"{type(self).__name__}({self.span.text!r})"


@dataclass(frozen=True, eq=False, repr=False)
class Anything(Pattern):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Literal(Pattern):
    value: Data


@dataclass(frozen=True, eq=False, repr=False)
class Computed(Pattern):
    """A constant that depends on the match, such as `sqrt(D)` or `rank(x) - 1`. It binds nothing."""

    function: str  # one of `patterns.functions`, or "And", "Or" or "If"
    arguments: tuple[Pattern, ...]

    @cached_property
    def dimensions(self) -> frozenset[Slot]:
        return frozenset(part.slot for part in read_by(self) if isinstance(part, Dimension))


@dataclass(frozen=True, eq=False, repr=False)
class Dimension(Computed):
    """A size that a guard names."""

    slot: Slot


@dataclass(frozen=True, eq=False, repr=False)
class Items(Pattern):
    """A list that holds names."""

    items: tuple[Pattern, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Spread(Pattern):
    """`*inner` among inputs or items: a run of any length, which `inner` meets as one list."""

    inner: Pattern


@dataclass(frozen=True, eq=False, repr=False)
class Named(Pattern):
    """One value, wherever the slot occurs. It fits `inner` and, if there are guards, one of them."""

    slot: Slot
    inner: Pattern
    guards: tuple[Guard, ...] = ()
    shared: bool = True  # false if one match meets it only once


@dataclass(frozen=True, eq=False, repr=False)
class Optional(Pattern):
    """An operand that is there in all its places or in none. Absent, it stands for `default`."""

    slot: Slot
    present: Pattern
    default: Literal


@dataclass(frozen=True, eq=False, repr=False)
class Op(Pattern):
    """`inputs` follow the newest schema. An input that is an attribute in some opset is in `settings`."""

    op: str
    inputs: tuple[Pattern | None, ...]
    settings: Mapping[str, Pattern] = field(default_factory=dict)
    domain: str = ""
    open_ended: bool = False
    rest: Slot | None = None  # holds the settings that are not mentioned
    verbatim: bool = False  # a member of a class is a node of that op, and no other spelling of it


@dataclass(frozen=True, eq=False, repr=False)
class Result(Pattern):
    """One of the `count` results of an op. Those of one node share `op`, and `slot` holds the node."""

    op: Op
    index: int
    count: int
    slot: Slot


@dataclass(frozen=True, eq=False, repr=False)
class Choice(Pattern):
    options: tuple[Pattern, ...]
    same: bool = False  # all are claimed to compute what the first does


@dataclass(frozen=True, eq=False, repr=False)
class Then(Pattern):
    seed: Pattern
    ops: frozenset[str]
    least: int
    most: int | None
    every: bool  # branches too, not only a chain
    views_only: bool  # Gather and Slice came from the class Layout

    @property
    def is_one_op(self) -> bool:
        """Whether it says exactly what it takes."""
        return len(self.ops) == self.least == self.most


@dataclass(frozen=True, eq=False)
class Condition:
    """A `where`. With a `subject` it is an `is`: that pattern must match what `test` computes."""

    span: Span
    test: Pattern
    subject: Pattern | None = None
    within: Slot | None = None  # that of a call: it applies only to matches that bind this
    negated: bool = False  # `test is not subject`


@dataclass(frozen=True, eq=False)
class Example:
    span: Span
    matches: bool
    formula: Pattern
    other_roots: tuple[Pattern, ...] = ()
    conditions: tuple[Condition, ...] = ()  # of the rules and defs that it calls


@dataclass(frozen=True, eq=False)
class Rule:
    name: str
    head: Span  # its name
    span: Span
    pattern: Pattern  # its first root
    priority: int = 0
    as_written: bool = False
    except_in: tuple[Rule, ...] = ()
    emit: Op | None = None  # the op that names an emitted group
    examples: Sequence[Example] = ()
    other_roots: tuple[Pattern, ...] = ()
    conditions: tuple[Condition, ...] = ()
    replacements: tuple[Pattern, ...] = ()  # of `emit` or `rewrite`, one for each root
    rewrites: bool = False
    counts_as: str | None = None
    merged: bool = False  # its groups that an edge joins become one
    with_body: bool = False  # what it emits calls a function of the group's own ops
    tolerance: float = 0  # of an approximation: a share of each result, or of 1 where that is more
    assumes_finite: bool = False  # it claims nothing of inputs that are NaN, or near the ends of their range
    parameters: tuple[Slot, ...] = ()  # its own, and then its dimensions
    # The result of each call, and the rule's first root, with what the parameters stand for there.
    calls: Mapping[Pattern, tuple[Pattern, ...]] = field(default_factory=dict)

    @property
    def roots(self) -> tuple[Pattern, ...]:
        return (self.pattern, *self.other_roots)

    @property
    def body_op(self) -> Op | None:
        return self.emit if self.with_body else None


def is_none(pattern: Pattern | None) -> bool:
    return isinstance(pattern, Literal) and pattern.value is None


def children(pattern: Pattern) -> tuple[Pattern, ...]:
    """The parts that are matched. What a Computed reads is not."""
    match pattern:
        case Named(inner=inner) | Optional(present=inner) | Then(seed=inner):
            return (inner,)
        case Spread(inner=inner) | Result(op=inner):
            return (inner,)
        case Items():
            return pattern.items
        case Op():
            return (*filter(None, pattern.inputs), *pattern.settings.values())
        case Choice():
            return pattern.options
    return ()


def final_thens(pattern: Pattern) -> Iterator[Then]:
    """Those that grow a match forwards."""
    if isinstance(pattern, Then):
        yield pattern
    if isinstance(pattern, Then) or (isinstance(pattern, Choice) and not pattern.same):
        for part in children(pattern):
            yield from final_thens(part)


def slots_of(part: Pattern) -> Iterator[Slot]:
    """Those that this part binds itself."""
    if isinstance(part, Named | Optional | Result):
        yield part.slot
    if isinstance(part, Op) and part.rest:
        yield part.rest
    for guard in part.guards if isinstance(part, Named) else ():
        yield from (axis for axis in guard.shape or () if isinstance(axis, Slot))


def operands(pattern: Pattern) -> tuple[Pattern, ...]:
    return pattern.arguments if isinstance(pattern, Computed) else children(pattern)


def walk(pattern: Pattern, parts: Callable[[Pattern], tuple[Pattern, ...]] = children) -> Iterator[Pattern]:
    """Each part once, parents first."""
    seen, pending = set(), [pattern]
    while pending:
        if (current := pending.pop()) not in seen:
            seen.add(current)
            yield current
            pending.extend(reversed(parts(current)))


def read_by(pattern: Pattern) -> Iterator[Pattern]:
    """Like `walk`, and also through what is computed."""
    return walk(pattern, operands)
