"""A partial match, and the search that extends it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import onnx_ir as ir

from matcher.engine.search.automaton import Automaton
from matcher.engine.search.guards import words_of
from matcher.engine.search.operands import Known, Operand, Rest, operand_shape, uniform_of
from matcher.engine.search.profiles import Profiles
from matcher.engine.search.terms import Opening, Term, Terms
from matcher.graph.facts import Shape
from matcher.support.errors import InputError
from patterns import pattern as p

# The effort that one rule may take at one node, and on average. Shipped rules take at most a few hundred.
MAX_STEPS = 50_000
MAX_MEAN_STEPS = 2_000

Answer = TypeVar("Answer")


class Slack(NamedTuple):
    """A node that the match took because it could, and can give up."""

    node: ir.Node


class Respelling(NamedTuple):
    """`value` is written in a later spelling of a `~`."""

    value: ir.Value
    first: p.Pattern


class Inexact(NamedTuple):
    """A node that was read as another op, up to layout."""

    node: ir.Node


class Pending(NamedTuple):
    """A constant to check when all names are bound."""

    operand: Operand
    pattern: p.Pattern


Step: TypeAlias = ir.Node | Slack | Respelling | Inexact | Pending


class State:
    """Immutable, so to backtrack is to drop it. An optional operand's slot holds whether it is there."""

    __slots__ = ("bindings", "steps")

    def __init__(self, bindings: dict[p.Slot, Any], steps: tuple[Step, ...] = ()) -> None:
        self.bindings = bindings
        self.steps = steps

    def bind(self, slot: p.Slot, to: Any) -> State:
        return State({**self.bindings, slot: to}, self.steps)

    def add(self, *steps: Step) -> State:
        return State(self.bindings, self.steps + steps)

    def merge(self, other: State) -> State:
        return State(self.bindings | other.bindings, self.steps + other.steps)


class Way(NamedTuple):
    """A state at the end of a pattern, with its steps sorted by kind."""

    core: frozenset[ir.Node]
    slack: frozenset[ir.Node]
    bindings: Mapping[p.Slot, Any]
    notes: tuple[Respelling | Inexact | Pending, ...]

    @classmethod
    def of(cls, state: State) -> Way:
        others = [step for step in state.steps if isinstance(step, tuple)]
        core = frozenset([step for step in state.steps if not isinstance(step, tuple)])
        slack = frozenset([step.node for step in others if isinstance(step, Slack)]) - core
        return cls(
            core, slack, state.bindings, tuple([step for step in others if not isinstance(step, Slack)])
        )

    def resumed(self) -> State:
        return State(dict(self.bindings), (*self.core, *map(Slack, self.slack), *self.notes))


class Read(NamedTuple):
    """A question about contents or sizes that profiles leave out, and its answer."""

    question: Callable[..., Any]
    arguments: tuple[Any, ...]
    answer: Any


class Footprint:
    """What a piece of search has looked at, beyond profiles. Nothing else can have decided its outcome."""

    __slots__ = ("opened", "reads")

    def __init__(self) -> None:
        self.opened: set[Operand] = set()  # values whose nodes it has looked into
        self.reads: list[Read] = []

    def include(self, other: Footprint) -> None:
        self.opened |= other.opened
        self.reads += other.reads


class TooHardError(Exception):
    def naming(self, rule: p.Rule, place: str) -> InputError:
        return InputError(
            f"{rule.head}: rule '{rule.name}' takes over the limit of steps to match {place};"
            " give its names guards, or split it"
        )


class Budget:
    def __init__(self) -> None:
        self.steps = 0

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TooHardError


class Search(Budget):
    """The graph as matchers see it. They reach it only through here, so that the footprint is complete."""

    def __init__(self, terms: Terms, automaton: Automaton) -> None:
        super().__init__()
        self.graph, self.opset, self._terms, self.producer = terms.graph, terms.opset, terms, terms.producer
        self.profiles = Profiles(terms, automaton)
        self.footprint = Footprint()
        self.memo: dict[Any, Any] = {}

    def open(self, operand: Operand) -> None:
        self.footprint.opened.add(operand)

    def terms(self, operand: Operand) -> tuple[Term, ...]:
        self.footprint.opened.add(operand)
        return self._terms.of(operand)

    def openings(self, operand: Operand, is_sum: bool) -> tuple[Opening, ...]:
        openings = self._terms.openings(operand, is_sum)
        # Whether a Pow opens depends on its exponent, which its profile does not hold.
        if openings or (not is_sum and any(term.op == "Pow" for term in self._terms.of(operand))):
            self.footprint.opened.add(operand)
        return openings

    def read(self, question: Callable[..., Answer], *arguments: Any) -> Answer:
        """For a question whose answer may depend on the contents of its operands."""
        answer = question(*arguments)
        for argument in arguments:
            if isinstance(argument, Rest) or (type(argument) is ir.Value and self.profiles[argument].opaque):
                self.footprint.reads.append(Read(question, arguments, answer))
                break
        return answer

    def words(self, operand: Operand) -> frozenset[str]:
        return words_of(operand) if isinstance(operand, Known) else self.profiles[operand].words

    def shape(self, operand: Operand) -> Shape | None:
        """For a question that the rank does not answer."""
        self.footprint.reads.append(Read(operand_shape, (operand,), shape := operand_shape(operand)))
        return shape

    def number(self, operand: Operand) -> float | None:
        """The number that the operand is throughout."""
        if isinstance(operand, Known):
            return uniform_of(operand)
        profile = self.profiles[operand]
        return self.read(uniform_of, operand) if profile.opaque and profile.number is None else profile.number
