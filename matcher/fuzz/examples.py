"""The faults of rules that show only on graphs: examples that do not hold, idle replacements and ties."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import onnx

from matcher.engine.select.growth import extent
from matcher.engine.select.legality import Topology
from matcher.engine.select.selection import Cause
from matcher.fuzz.graphs.formula import FLOAT, DiscardError
from matcher.fuzz.graphs.write import Style, opsets_for, to_model, to_text
from matcher.fuzz.instances.bindings import Request
from matcher.fuzz.instances.instance import Instance, draw_instance, example_as_rule, instance_of
from matcher.fuzz.instances.scheduler import Scheduler
from matcher.fuzz.properties.examine import as_group, matched_names, names_in
from matcher.load import load
from matcher.ops.sampling.choices import Choices, FirstChoices
from matcher.rewrite.analysis import analyse
from matcher.rewrite.contrib import contrib_faults
from matcher.support.errors import InputError
from patterns import Diagnostic, Loaded, Rule
from patterns import pattern as p

_RANDOM_ATTEMPTS = 60
_TIE_SAMPLES = 12
_FIRING_ATTEMPTS = 100


def all_faults(loaded: Loaded) -> list[Diagnostic]:
    """What `match check` reports, in the order of the files."""
    return sorted({*loaded.faults, *contrib_faults(loaded.rules), *graph_faults(loaded.rules)})


def graph_faults(rules: Sequence[Rule]) -> list[Diagnostic]:
    examples = (
        fault for rule in rules for example in rule.examples if (fault := _example_fault(rule, example))
    )
    idle = (fault for rule in rules if rule.replacements and (fault := _never_fires(rule)))
    return [*examples, *idle, *_ties([rule for rule in rules if not rule.rewrites])]


def _model(instance: Instance) -> onnx.ModelProto:
    return to_model(instance.roots, Style(opsets_for(instance.roots)[0], unsized=instance.bound.measured))[0]


def _instances(rule: Rule, attempts: int, faults: list[DiscardError]) -> Iterator[Instance]:
    """First alternatives and sizes that differ, if the ops allow it, and then any. Nothing has to run."""
    for must_run, sizes, rank in product((True, False), ((6, 8, 10, 12, 14), (4,)), (3, 2, 4)):
        choices = FirstChoices(sizes)
        try:
            yield instance_of(
                rule, choices, Request(FLOAT, tuple(choices.size() for _ in range(rank))), None, must_run
            )
        except DiscardError as fault:
            faults.append(fault)
    yield from _samples(rule, attempts)


def _plainest(rule: Rule) -> Instance:
    """One that satisfies the conditions, if any does. Raises DiscardError."""
    faults: list[DiscardError] = []
    first = None
    for instance in _instances(rule, _RANDOM_ATTEMPTS, faults):
        if not instance.failed:
            return instance
        first = first or instance
    if first is None:
        raise faults[0]
    return first


def _samples(rule: Rule, count: int) -> Iterator[Instance]:
    for choices in map(Choices.seeded, range(count)):
        with suppress(DiscardError):
            yield draw_instance(rule, choices)


def _example_fault(rule: Rule, example: p.Example) -> Diagnostic | None:
    """An example matches if a match of the rule holds the op of each of its roots."""
    try:
        model = _model(_plainest(example_as_rule(as_group(rule), example)))
        found = matched_names(analyse(load(model), [as_group(rule)]))
    except (DiscardError, InputError) as fault:
        return Diagnostic(example.span, f"no graph can be made of this example: {fault}")
    if any(_roots(model) <= names for names in found) == example.matches:
        return None
    if not example.matches:
        return Diagnostic(example.span, f"'{rule.name}' matches this example, but should reject it")
    return Diagnostic(
        example.span, f"'{rule.name}' {'matches only a part of' if found else 'does not match'} this example"
    )


def _never_fires(rule: Rule) -> Diagnostic | None:
    """Said only if the engine refuses every match. If there is none, the generator may be at fault."""
    scheduler, refusals = Scheduler(rule, random.Random(0), typical=True, opset=None), Counter[str]()
    for _ in range(_FIRING_ATTEMPTS):
        with suppress(DiscardError, InputError):
            choices = scheduler.choices(scheduler.next_trace())
            instance = draw_instance(rule, choices)
            model, _ = to_model(instance.roots, Style(instance.opset, unsized=instance.bound.measured))
            analysis = analyse(load(model), [rule])
            if analysis.groups or analysis.rewrites:
                return None
            scheduler.record(choices.trace, told=False)
            refusals.update(loss.detail or loss.reason for loss in analysis.losses[:1])
    if not refusals:
        return None
    message = f"this {'emit' if rule.emit else 'rewrite'} can never fire: {refusals.most_common(1)[0][0]}"
    return Diagnostic(rule.replacements[0].span, message, fatal=False)


def _roots(model: onnx.ModelProto) -> set[str]:
    outputs = {output.name for output in model.graph.output}
    return {node.name for node in model.graph.node if not outputs.isdisjoint(node.output)}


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
            replace(as_group(r), as_written=False) if r.as_written else r
            for r in rules
            if r.as_written == rule.as_written
        ]
        instances = list(_samples(rule, _TIE_SAMPLES))
        with suppress(DiscardError):
            instances.insert(0, _plainest(rule))
        for instance in instances:
            for winner, loser in _tied(instance, entrants):
                if (pair := frozenset([winner.name, loser.name])) not in reported:
                    reported.add(pair)
                    formula = next(
                        line for line in to_text(instance.roots).splitlines() if line.startswith("yield ")
                    )
                    yield Diagnostic(
                        loser.head,
                        f"tie: '{loser.name}' and '{winner.name}' ({winner.head}) match the same nodes of"
                        f" {formula.removeprefix('yield ')}; give one a priority",
                        fatal=False,
                    )


def _tied(instance: Instance, rules: Sequence[Rule]) -> Iterator[tuple[Rule, Rule]]:
    try:
        model = _model(instance)
        analysis = analyse(load(model), rules)
    except (DiscardError, InputError):
        return
    topology = Topology(analysis.source.model.graph)
    for group in analysis.groups:
        won = group.match
        for lost in (loss.match for loss in analysis.losses if loss.cause is Cause.OVERLAP):
            rivals = lost.rule is not won.rule and lost.rule.priority == won.rule.priority
            whole = _roots(model) <= names_in(group.nodes)
            if rivals and whole and lost.core == won.core and extent(lost, topology, ()) == set(group.nodes):
                yield won.rule, lost.rule
