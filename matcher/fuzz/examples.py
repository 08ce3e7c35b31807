"""The faults of rules that show only on graphs: examples that do not hold, and ties."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import onnx

from matcher.engine.select.growth import extent
from matcher.engine.select.legality import Topology
from matcher.engine.select.selection import Cause
from matcher.fuzz.cases import draw_instance
from matcher.fuzz.dice import Dice, PlainDice
from matcher.fuzz.formula import FLOAT, Apply, MisfitError
from matcher.fuzz.generate import generate
from matcher.fuzz.properties import matched_names, names_in
from matcher.fuzz.values import Values
from matcher.fuzz.write import Style, opsets_for, to_model, to_text
from matcher.load import load
from matcher.rewrite.analysis import analyse
from matcher.support.errors import InputError
from patterns import Diagnostic, Rule
from patterns import pattern as p

_RANDOM_ATTEMPTS = 30
_TIE_SAMPLES = 12


def graph_faults(rules: Sequence[Rule]) -> list[Diagnostic]:
    examples = (
        fault for rule in rules for example in rule.examples if (fault := _example_fault(rule, example))
    )
    return [*examples, *_ties(rules)]


def _model(root: Apply) -> onnx.ModelProto:
    return to_model([root], Style(opsets_for([root])[0]))[0]


def _plainest(pattern: p.Pattern) -> Apply:
    """First alternatives, and sizes that differ if the ops allow it. Raises MisfitError."""
    faults = []
    for sizes in ((6, 8, 10, 12, 14), (4,)):
        for rank in (3, 2, 4):
            dice = PlainDice(sizes)
            try:
                return generate(
                    pattern, dice, Values(dice), FLOAT, tuple(dice.size() for _ in range(rank))
                ).root
            except MisfitError as fault:
                faults.append(fault)
    for root in _samples(pattern, _RANDOM_ATTEMPTS):
        return root
    raise faults[0]


def _samples(pattern: p.Pattern, count: int) -> Iterator[Apply]:
    for dice in map(Dice.seeded, range(count)):
        with suppress(MisfitError):
            yield draw_instance(pattern, dice, Values(dice)).root


def _example_fault(rule: Rule, example: p.Example) -> Diagnostic | None:
    """An example matches if a match of the rule holds its last op."""
    try:
        model = _model(_plainest(example.formula))
        found = matched_names(analyse(load(model), [replace(rule, emit=None)]))
    except (MisfitError, InputError) as fault:
        return Diagnostic(example.span, f"no graph can be made of this example: {fault}")
    if any(model.graph.node[-1].name in names for names in found) == example.matches:
        return None
    if not example.matches:
        return Diagnostic(example.span, f"'{rule.name}' matches this example, but should reject it")
    return Diagnostic(
        example.span, f"'{rule.name}' {'matches only a part of' if found else 'does not match'} this example"
    )


def _ties(rules: Sequence[Rule]) -> Iterator[Diagnostic]:
    """Two formulas that name the same nodes at one priority, so that only the rules' names decide."""
    reported: set[frozenset[str]] = set()
    for rule in rules:
        rivals = [
            other for other in rules if (other.priority, other.as_written) == (rule.priority, rule.as_written)
        ]
        if len(rivals) == 1:
            continue
        # Higher priorities take part too, since they may settle it.
        entrants = [
            replace(r, as_written=False, emit=None) if r.as_written else r
            for r in rules
            if r.as_written == rule.as_written
        ]
        roots = list(_samples(rule.pattern, _TIE_SAMPLES))
        with suppress(MisfitError):
            roots.insert(0, _plainest(rule.pattern))
        for root in roots:
            for winner, loser in _tied(root, entrants):
                if (pair := frozenset([winner.name, loser.name])) not in reported:
                    reported.add(pair)
                    formula = next(line for line in to_text([root]).splitlines() if line.startswith("yield "))
                    yield Diagnostic(
                        loser.head,
                        f"tie: '{loser.name}' and '{winner.name}' ({winner.head}) match the same nodes of"
                        f" {formula.removeprefix('yield ')}; give one a priority",
                        fatal=False,
                    )


def _tied(root: Apply, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Rule]]:
    try:
        model = _model(root)
        analysis = analyse(load(model), rules)
    except (MisfitError, InputError):
        return
    topology = Topology(analysis.source.model.graph)
    for group in analysis.groups:
        won = group.match
        for lost in (loss.match for loss in analysis.losses if loss.cause is Cause.OVERLAP):
            rivals = lost.rule is not won.rule and lost.rule.priority == won.rule.priority
            whole = model.graph.node[-1].name in names_in(group.nodes)
            if rivals and whole and lost.core == won.core and extent(lost, topology, ()) == set(group.nodes):
                yield won.rule, lost.rule
