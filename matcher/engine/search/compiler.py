"""A set of rules to matchers, with one automaton for all of them and one body for equal calls."""

import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

from matcher.engine.search.algebra import AlgebraMatcher, ByTypeMatcher, Part
from matcher.engine.search.automaton import Automaton
from matcher.engine.search.calls import Member, template_of
from matcher.engine.search.flattening import flat_forms, is_arithmetic, is_optional, kind_of, needs_floats
from matcher.engine.search.matchers import (
    AnyMatcher,
    ChoiceMatcher,
    ComputedMatcher,
    ItemsMatcher,
    LiteralMatcher,
    Matcher,
    NamedMatcher,
    NoMatcher,
    OpMatcher,
    OptionalMatcher,
    ResultMatcher,
)
from matcher.engine.search.memo import CallMatcher, MemoMatcher
from matcher.engine.search.repetition import RepetitionMatcher
from patterns import pattern as p

_FEWEST_SHARED_PARTS = 16  # a smaller call is as quickly searched again
_MAX_LATE_ARGUMENTS = 2  # a body is searched without their help, which gets dear if they are many


@dataclass(frozen=True, eq=False)
class Entry:
    """One way into a rule: a matcher for its seed, and the `then`s that grow the seed forwards."""

    rule: p.Rule
    seed: Matcher
    growth: tuple[p.Then, ...]
    later: Mapping[p.Pattern, Matcher]  # of the other roots, and of the patterns of `is`

    @cached_property
    def _conditional(self) -> frozenset[p.Slot | None]:
        return frozenset(condition.within for condition in self.rule.conditions)

    def has_more_to_meet(self, bindings: Mapping[p.Slot, object]) -> bool:
        """Whether a way has a further root or a `where` ahead. That of a call counts if it was taken."""
        slots = self._conditional
        return bool(self.rule.other_roots or (slots and (None in slots or not slots.isdisjoint(bindings))))


@dataclass(frozen=True)
class RuleSet:
    entries: Sequence[Entry]
    automaton: Automaton
    mask: int  # of all seeds
    ops: frozenset[str] | None  # it serves graphs that have no others; None for all graphs


class Body(NamedTuple):
    """What equal calls share, with the parts and slots of the call that it was compiled from."""

    matcher: MemoMatcher
    members: list[Member]


def compile_rules(rules: tuple[p.Rule, ...], ops: frozenset[str]) -> RuleSet:
    """For graphs that have only these ops.

    One model needs few of all the spellings, so only those are compiled at first. A process that goes on to
    a model with other ops compiles the rest, once.
    """
    compiled = _compiled_so_far(rules)
    for rule_set in compiled:
        if rule_set.ops is None or ops <= rule_set.ops:
            return rule_set
    compiled.append(rule_set := _rule_set(rules, None if compiled else ops))
    return rule_set


@lru_cache(maxsize=64)
def _compiled_so_far(rules: tuple[p.Rule, ...]) -> list[RuleSet]:
    return []


def _rule_set(rules: tuple[p.Rule, ...], ops: frozenset[str] | None) -> RuleSet:
    automaton, bodies = Automaton(), dict[Hashable, Body]()
    entries = [entry for rule in rules for entry in SharingCompiler(rule, automaton, bodies, ops).entries()]
    entries = [entry for entry in entries if entry.seed.mask]
    return RuleSet(entries, automaton, reduce(operator.or_, (entry.seed.mask for entry in entries), 0), ops)


def _spine(pattern: p.Pattern, growth: tuple[p.Then, ...]) -> Iterator[tuple[p.Pattern, tuple[p.Then, ...]]]:
    if isinstance(pattern, p.Choice) and not pattern.same:
        for option in pattern.options:
            yield from _spine(option, growth)
    elif not isinstance(pattern, p.Then):
        yield pattern, growth
    elif any(isinstance(part, p.Op | p.Then) for part in p.walk(pattern.seed)):
        yield from _spine(pattern.seed, (pattern, *growth))
    else:  # a bare name has no node to start from, so the first step is the seed
        rest = replace(pattern, least=0, most=pattern.most and pattern.most - 1)
        yield replace(pattern, most=1), (rest, *growth)


def _is_free(pattern: p.Pattern) -> bool:
    if isinstance(pattern, p.Named):
        return not pattern.shared and not pattern.guards and _is_free(pattern.inner)
    return isinstance(pattern, p.Anything)


class Compiler:
    """One matcher for each part of a rule. A subclass may put kinds of its own in the place of these."""

    literal_matcher = LiteralMatcher
    named_matcher = NamedMatcher
    op_matcher = OpMatcher
    algebra_matcher = AlgebraMatcher
    by_type_matcher = ByTypeMatcher
    repetition_matcher = RepetitionMatcher

    def __init__(self, rule: p.Rule, automaton: Automaton) -> None:
        self._rule, self._automaton = rule, automaton
        self._hints = not rule.replacements  # a stale size must not get into the model
        self._compiled: dict[p.Pattern, Matcher] = {}
        self._negations: dict[p.Pattern, Matcher] = {}

    def entries(self) -> list[Entry]:
        rule = self._rule
        later = {root: self.matcher(root) for root in rule.other_roots}
        later |= {where.subject: self._detail(where.subject) for where in rule.conditions if where.subject}
        # What is replaced, or has several roots, ends at its roots.
        seeds = [(rule.pattern, ())] if rule.other_roots or rule.rewrites else _spine(rule.pattern, ())
        return [Entry(rule, self.matcher(seed), growth, later) for seed, growth in seeds]

    def matcher(self, pattern: p.Pattern) -> Matcher:
        if pattern not in self._compiled:
            self._compiled[pattern] = (
                self._compile(pattern) if self._can_occur(pattern) else NoMatcher(pattern.span)
            )
        return self._compiled[pattern]

    def _compile(self, pattern: p.Pattern) -> Matcher:
        automaton = self._automaton
        match pattern:
            case p.Op():
                return self._op(pattern)
            case p.Named():
                return self.named_matcher(pattern, self._definition(pattern), automaton, self._hints)
            case p.Literal():
                return self.literal_matcher(pattern, automaton)
            case p.Computed():
                return ComputedMatcher(pattern)
            case p.Optional():
                return OptionalMatcher(pattern, self.matcher(pattern.present))
            case p.Choice():
                return ChoiceMatcher(pattern, [self.matcher(option) for option in pattern.options])
            case p.Then(seed=p.Choice(same=False) as seeds) if any(map(_is_free, seeds.options)):
                options = tuple(replace(pattern, seed=seed) for seed in seeds.options)
                return self.matcher(replace(seeds, options=options))
            case p.Then():
                seed = self.matcher(pattern.seed)
                return self.repetition_matcher(pattern, seed, _is_free(pattern.seed), automaton)
            case p.Items():
                return ItemsMatcher(pattern, [self._detail(item) for item in pattern.items])
            case p.Spread():
                return self.matcher(pattern.inner)
            case p.Result():
                return ResultMatcher(pattern, self.matcher(pattern.op), automaton)
        return AnyMatcher(pattern.span)

    def _can_occur(self, pattern: p.Pattern) -> bool:
        return True

    def _definition(self, name: p.Named) -> Matcher:
        return self.matcher(name.inner)

    def _detail(self, pattern: p.Pattern) -> Matcher:
        """For a setting, an item of a list, or the pattern of an `is`."""
        return self.matcher(pattern)

    def _op(self, op: p.Op) -> Matcher:
        if is_arithmetic(op, is_sum=True) and not is_arithmetic(op, is_sum=False):
            return self._algebra(op, is_sum=True, floats=True)
        if not is_arithmetic(op, is_sum=False):
            return self._as_is(op)
        floats = self._algebra(op, is_sum=False, floats=True)
        if needs_floats(op):
            return self.by_type_matcher(floats, self._as_is(op))
        if flat_forms(op, 1, False, False) == flat_forms(op, 1, False, True):
            return floats
        return self.by_type_matcher(floats, self._algebra(op, is_sum=False, floats=False))

    def _as_is(self, op: p.Op) -> Matcher:
        inputs = [self.matcher(operand) if operand else None for operand in op.inputs]
        settings = {name: self._detail(value) for name, value in op.settings.items()}
        return self.op_matcher(op, inputs, settings, self._automaton)

    def _algebra(self, op: p.Op, is_sum: bool, floats: bool) -> Matcher:
        options: list[Matcher] = []
        for flat in flat_forms(op, 1, is_sum, floats):
            if not all(self._can_occur(pattern) for pattern, _ in flat.parts):
                continue
            kinds: dict[Hashable, list[Part]] = {}
            for pattern, sign in flat.parts:
                negated = self._negated(pattern) if is_sum else None
                part = Part(self.matcher(pattern), sign, negated, is_optional(pattern))
                kinds.setdefault((kind_of(pattern), sign), []).append(part)
            options.append(
                self.algebra_matcher(op.span, is_sum, [*kinds.values()], flat.literal, self._automaton)
            )
        if not options:
            return NoMatcher(op.span)
        return options[0] if len(options) == 1 else ChoiceMatcher(p.Choice(op.span, (op,)), options)

    def _negated(self, pattern: p.Pattern) -> Matcher:
        """`a - 2 * b` is also `a + -2 * b`."""
        if pattern not in self._negations:
            negation = p.Op(pattern.span, "Neg", (pattern,))
            self._negations[pattern] = self._algebra(negation, is_sum=False, floats=True)
        return self._negations[pattern]


class SharingCompiler(Compiler):
    """Remembers the matches of named parts and of calls. `bodies` holds those of the calls in all rules."""

    def __init__(
        self, rule: p.Rule, automaton: Automaton, bodies: dict[Hashable, Body], ops: frozenset[str] | None
    ) -> None:
        super().__init__(rule, automaton)
        self._bodies, self._ops = bodies, ops
        self._occurs: dict[p.Pattern, bool] = {}
        self._holes = frozenset[p.Pattern]()  # names whose formulas the caller of this body matches
        self._slots: dict[p.Pattern, frozenset[p.Slot]] = {}
        self._calls: dict[p.Pattern, list[p.Named]] = {}
        # A rule is entered at each of its alternatives, so its callers share those with it.
        # The innermost call comes first, and the rule's own parameters last.
        for result, parameters in sorted(rule.calls.items(), key=lambda call: call[0] is rule.pattern):
            names = [name for name in parameters if isinstance(name, p.Named) and name.shared]
            if sum(not isinstance(name.inner, p.Anything) for name in names) <= _MAX_LATE_ARGUMENTS:
                for part in (result, *(seed for seed, _ in _spine(result, ()))):
                    # A call with a `where` is wrapped in a name that says whether it was matched.
                    self._calls.setdefault(part.inner if isinstance(part, p.Named) else part, names)

    def _can_occur(self, pattern: p.Pattern) -> bool:
        """Whether the graphs have the ops that it cannot do without."""
        if self._ops is None or pattern in self._holes:
            return True
        if (known := self._occurs.get(pattern)) is None:
            match pattern:
                case p.Op():
                    name = f"{pattern.domain}.{pattern.op}" if pattern.domain else pattern.op
                    known = name in self._ops and all(map(self._can_occur, filter(None, pattern.inputs)))
                case p.Choice():
                    known = any(map(self._can_occur, pattern.options))
                case p.Named(inner=inner) | p.Then(seed=inner) | p.Result(op=inner):
                    known = self._can_occur(inner)
                case _:
                    known = True
            self._occurs[pattern] = known
        return known

    def _definition(self, name: p.Named) -> Matcher:
        if name in self._holes:
            return AnyMatcher(name.span, even_interior=True)
        inner = self.matcher(name.inner)
        if isinstance(inner, CallMatcher) or not isinstance(name.inner, p.Op | p.Choice | p.Then):
            return inner
        return MemoMatcher(inner, self._slots_in(name.inner))

    def _slots_in(self, pattern: p.Pattern) -> frozenset[p.Slot]:
        if pattern not in self._slots:
            self._slots[pattern] = frozenset(p.slots_of(pattern)).union(
                *map(self._slots_in, p.children(pattern))
            )
        return self._slots[pattern]

    def _compile(self, pattern: p.Pattern) -> Matcher:
        if pattern not in self._calls or not isinstance(pattern, p.Op | p.Choice) or is_optional(pattern):
            return super()._compile(pattern)
        late = [name for name in self._calls[pattern] if name not in self._holes]
        holes = self._holes.union(late)
        key, members = template_of(pattern, holes)
        if len(members) < _FEWEST_SHARED_PARTS:
            return super()._compile(pattern)
        if (body := self._bodies.get((key, self._hints))) is None:
            inside = copy(self)
            inside._holes, inside._compiled, inside._negations, inside._occurs = holes, {}, {}, {}
            slots = frozenset(member for member in members if isinstance(member, p.Slot))
            body = Body(MemoMatcher(Compiler._compile(inside, pattern), slots), members)
            self._bodies[key, self._hints] = body
        arguments = [(name.slot, self._definition(name)) for name in late if name in members]
        return CallMatcher(body.matcher, dict(zip(body.members, members, strict=True)), arguments)
