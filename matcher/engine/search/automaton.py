"""A bottom-up tree automaton that tells, for each value, which parts of the rules might match there.

Each distinct test is one bit, whichever rules it comes from. Tests ignore names, attributes and
numbers, so a set bit promises nothing, but a clear bit rules a match out. Transitions are worked out
when first met. After that a value costs one look-up, however many rules and spellings there are.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

Heads = frozenset[str] | None  # the ops that a matching value can be the result of; None for any value

ALWAYS = 1  # the bit that every value has
FILLED = "filled"  # like the word of a guard, for a computed value that is one number throughout
_MAX_TRANSITIONS = 20_000


class Cone(NamedTuple):
    """What a sum or product holds when it is opened to any depth: the bits of its items, by their sign."""

    plain: int = 0
    inverted: int = 0
    leaves: int = 0  # the most items at one time

    def offers(self, parts: Sequence[tuple[int, int]]) -> bool:
        """Whether there can be an item for each part, given by its masks for a plain and an inverted one."""
        plain, inverted, leaves = self
        return leaves >= len(parts) and all(plain & a or inverted & b for a, b in parts)


NO_CONE = Cone()


class Summary(NamedTuple):
    """A state of the automaton. The cones include the value itself."""

    bits: int
    sum: Cone
    product: Cone


class Outline(NamedTuple):
    """What the automaton sees of a value. Its operands appear as their bits, and absent ones as 0."""

    words: frozenset[str]  # of the guards that hold
    rank: int | None = None
    terms: tuple[tuple[str, tuple[int, ...]], ...] = ()
    sum: Cone = NO_CONE
    product: Cone = NO_CONE
    op: str = ""  # of its own node
    flow: int = 0  # the inputs through which `then` passes that node
    view_flow: int = 0  # the same where only views count
    first_result: int = 0  # of that node, if this is a later one

    def nearby(self) -> int:
        """The bits of all operands and items. An absent operand may be any."""
        bits = ALWAYS | self.first_result | self.sum.plain | self.sum.inverted
        for _, inputs in self.terms:
            for given in inputs or [0]:
                bits |= given or -1
        return bits | self.product.plain | self.product.inverted

    def cone(self, is_sum: bool, bits: int) -> Cone:
        """With the value itself, whose bits are given. A number in a product can stand for its reciprocal."""
        plain, inverted, leaves = self.sum if is_sum else self.product
        return Cone(plain | bits, inverted | bits * (not is_sum and "const" in self.words), leaves or 1)


class Test(Protocol):
    @property
    def heads(self) -> Heads: ...

    @property
    def needs(self) -> int:
        """It holds only if the outline or the value itself has one of these bits."""

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        """`bits` has the earlier tests that hold for the same value. `own` is this test's bit."""


class GuardTest(NamedTuple):
    heads: Heads
    inner: int
    guards: tuple[tuple[frozenset[str], range | None], ...]  # words and ranks

    @property
    def needs(self) -> int:
        return self.inner

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        # A number in a product may be read as its reciprocal, which has no axes.
        any_rank = "const" in outline.words
        rank = -1 if outline.rank is None else outline.rank
        return bool(bits & self.inner) and any(
            words <= outline.words and (ranks is None or any_rank or rank in ranks)
            for words, ranks in self.guards
        )


class OpTest(NamedTuple):
    heads: frozenset[str]
    inputs: tuple[int, ...]
    any_order: bool

    @property
    def needs(self) -> int:
        return self.inputs[0] if self.inputs else ALWAYS

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        return any(op in self.heads and self._fit(given) for op, given in outline.terms)

    def _fit(self, given: tuple[int, ...]) -> bool:
        if self.any_order and len(given) >= len(self.inputs):
            return all(any(mask & bits or not bits for bits in given) for mask in self.inputs)
        return all(mask & bits or not bits for mask, bits in zip(self.inputs, given, strict=False))


class ResultTest(NamedTuple):
    heads: Heads
    op: int

    @property
    def needs(self) -> int:
        return self.op

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        return bool((outline.first_result or bits) & self.op)


class AlgebraTest(NamedTuple):
    heads: Heads
    is_sum: bool
    required: tuple[tuple[int, int], ...]
    may_be_whole: bool  # one part alone may be the value

    @property
    def needs(self) -> int:
        """Those of the part whose tests came last, which is as a rule the rarest."""
        masks = (plain | inverted for plain, inverted in self.required if not (plain | inverted) & ALWAYS)
        return max(masks, key=lambda mask: mask & -mask, default=ALWAYS)

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        cone = (
            outline.cone(self.is_sum, bits)
            if self.may_be_whole
            else outline.sum
            if self.is_sum
            else outline.product
        )
        return cone.offers(self.required)


class ThenTest(NamedTuple):
    heads: Heads
    seed: int
    ops: frozenset[str]
    optional: bool
    repeats: bool
    views_only: bool

    @property
    def needs(self) -> int:
        return ALWAYS

    def holds(self, outline: Outline, bits: int, own: int) -> bool:
        if self.optional and bits & self.seed:
            return True
        flow = outline.view_flow if self.views_only else outline.flow
        return outline.op in self.ops and bool(flow & (self.seed | own * self.repeats))


class Automaton:
    """Add all tests, each after those that it reads, before the first step."""

    def __init__(self) -> None:
        self._bits: dict[tuple[type, Test], int] = {}
        self._most_leaves = 1  # counting further would only make more states
        self._by_heads: dict[frozenset[str], list[tuple[Test, int, int]]] = {}
        self._transitions: dict[Outline, Summary] = {}

    def add(self, test: Test) -> int:
        if isinstance(test, AlgebraTest):
            self._most_leaves = max(self._most_leaves, len(test.required))
        return self._bits.setdefault((type(test), test), 2 << len(self._bits))

    def step(self, outline: Outline) -> Summary:
        if (summary := self._transitions.get(outline)) is None:
            if len(self._transitions) >= _MAX_TRANSITIONS:
                self._transitions.clear()
            summary = self._transitions[outline] = self._summary(outline)
        return summary

    def _summary(self, outline: Outline) -> Summary:
        bits = ALWAYS
        near = outline.nearby()
        for test, needs, own in self._tests_at(frozenset(op for op, _ in outline.terms)):
            if needs & near and test.holds(outline, bits, own):
                bits |= own
                near |= own
        cones = outline.cone(True, bits), outline.cone(False, bits)
        return Summary(bits, *(cone._replace(leaves=min(cone.leaves, self._most_leaves)) for cone in cones))

    def _tests_at(self, ops: frozenset[str]) -> list[tuple[Test, int, int]]:
        if ops not in self._by_heads:
            self._by_heads[ops] = [
                (test, test.needs, own)
                for (_, test), own in self._bits.items()
                if test.heads is None or ops & test.heads
            ]
        return self._by_heads[ops]
