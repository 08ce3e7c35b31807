"""One case of a rule: an instance, its `~` claims and a near miss, each as a model to try."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256

import onnx

from matcher.fuzz.graphs.build import apply, changes_nothing, substitute
from matcher.fuzz.graphs.formula import FLOATS, Apply, DiscardError, Leaf, Value, in_order
from matcher.fuzz.graphs.write import Style, opsets_for, to_model, to_text
from matcher.fuzz.instances.instance import Instance, draw_instance, is_replaced
from matcher.fuzz.instances.mutate import near_miss
from matcher.fuzz.instances.respell import respell
from matcher.graph.facts import Array
from matcher.ops.sampling.choices import Choices
from patterns import pattern as p


class Kind(StrEnum):
    instance = "instance"
    claim = "claim"
    near_miss = "near miss"
    edge = "edge case"  # it need not match, as a near miss, but is tried on as many inputs as an instance


@dataclass(frozen=True)
class Trial:
    """`about` is a near miss's change, a claim's fingerprint, or the condition that an instance fails."""

    kind: Kind
    model: onnx.ModelProto = field(repr=False)
    feeds: Mapping[str, Array] = field(repr=False)
    about: str = ""
    outputs: Sequence[Value] = field(default=(), repr=False)
    extremes: bool = True  # whether it is also tried on huge and tiny inputs
    limits: bool = True  # and at the limits of its types, which include infinities and NaN

    @property
    def formula(self) -> str:
        if not self.outputs:  # it was read from a file
            return self.model.doc_string
        return to_text(self.outputs, " ~ " if self.kind == Kind.claim else ", ", self.feeds)


@lru_cache(maxsize=256)
def fingerprint(choice: p.Choice) -> str:
    """Tells whether a saved claim is still one of the rule's."""
    texts = ("".join(part.span.text.split()) for part in p.walk(choice) if not isinstance(part, p.Anything))
    return sha256("\n".join(texts).encode()).hexdigest()[:16]


def claim_name(choice: p.Choice, position: int) -> str:
    return f"{fingerprint(choice)} {position}"


def draw_trials(
    rule: p.Rule, choices: Choices, opset: int | None = None, is_example: bool = False
) -> list[Trial]:
    """Raises DiscardError."""
    instance = draw_instance(rule, choices, opset)
    with choices.at("case"):
        trials = trials_of(rule, instance, choices, opset, is_example)
    # An example's own guards may differ from those under which the rule makes its claims.
    return [trial for trial in trials if not (is_example and trial.kind == Kind.claim)]


def trials_of(
    rule: p.Rule, instance: Instance, choices: Choices, opset: int | None, plain: bool = False
) -> list[Trial]:
    """A `plain` case is only the formula as it is written, as is one at an edge. Raises DiscardError."""
    extremes = choices.vary("extremes", (True, False, False))
    choices.edge("inputs", [True])
    unsized = choices.edge("shape that varies", [in_order(instance.roots)])
    edges = choices.taken_edges
    limits = any(not topic.startswith("shape") for topic in edges)
    trials = [] if instance.failed else list(_claims(instance, opset))
    if not (edges or plain):
        trials += _spellings(rule, instance, choices, opset)
    elif not instance.failed and (is_replaced(rule) or plain):
        (chosen,) = opsets_for(instance.roots, instance.opset, loosely=True)
        style = Style(chosen, unsized=unsized or instance.bound.measured)
        # The engine refuses much where it sees an empty axis. One that is empty only at run time is hidden.
        is_empty = any(0 in value.shape for value in in_order(instance.roots) if _is_input(value))
        for each in [style, *[replace(style, dynamic={0})] * is_empty]:
            trials.append(Trial(Kind.edge, *to_model(instance.roots, each), outputs=instance.roots))
    return [
        replace(trial, extremes=(extremes or limits) and trial.kind != Kind.near_miss, limits=limits)
        for trial in trials
    ]


def _claims(instance: Instance, opset: int | None) -> Iterator[Trial]:
    for claim in instance.bound.claims:
        pair = [_as_node(claim.first), _as_node(claim.other)]
        with suppress(DiscardError):
            model, feeds = to_model(pair, Style(_opset(pair, instance, opset)))
            yield Trial(Kind.claim, model, feeds, claim_name(claim.choice, claim.position), pair)


def _spellings(rule: p.Rule, instance: Instance, choices: Choices, opset: int | None) -> Iterator[Trial]:
    """The instance in another spelling and in some surroundings, and a near miss of it."""
    roots = respell(instance.roots, choices, rule.as_written) if choices.below(4) else instance.roots
    surrounded = _surround(roots, choices, rule.as_written) if choices.one_in(3) else roots
    model, feeds = to_model(
        surrounded, _style(surrounded, instance, choices, _opset(surrounded, instance, opset))
    )
    yield Trial(
        Kind.instance, model, feeds, instance.failed[0].span.text if instance.failed else "", surrounded
    )
    if miss := near_miss(roots, choices, instance.values):
        with suppress(DiscardError):
            opsets = opsets_for(miss.outputs, opset, loosely=True)
            chosen = instance.opset if instance.opset in opsets and choices.below(2) else choices.pick(opsets)
            model, feeds = to_model(miss.outputs, _style(miss.outputs, instance, choices, chosen))
            yield Trial(Kind.near_miss, model, feeds, miss.change, miss.outputs)


def _opset(outputs: Sequence[Value], instance: Instance, only: int | None) -> int:
    with suppress(DiscardError):
        return opsets_for(outputs, instance.opset)[0]
    return opsets_for(outputs, only)[0]


def _is_input(value: Value) -> bool:
    return isinstance(value, Leaf) and value.role == "input"


def _as_node(value: Value) -> Value:
    return Apply(value.dtype, value.shape, "Identity", (value,)) if isinstance(value, Leaf) else value


def _surround(roots: Sequence[Value], choices: Choices, as_written: bool) -> tuple[Value, ...]:
    """Nodes before and after the instance, and no-ops inside it."""

    def change(old: Value, value: Value) -> Value:
        if isinstance(value, Leaf):
            computed = value.role == "input" and value.dtype in FLOATS and choices.one_in(2)
            return apply(choices.pick(("Abs", "Softsign", "Identity")), value) if computed else value
        stays = as_written or old in roots or (isinstance(value, Apply) and value.results)
        return apply("Identity", value) if not stays and choices.one_in(8) else value

    return tuple(
        apply(choices.pick(("Abs", "Softsign")), root)
        if root.dtype in FLOATS and not changes_nothing(root) and choices.one_in(2)
        else root
        for root in substitute(roots, change)
    )


def _style(outputs: Sequence[Value], instance: Instance, choices: Choices, opset: int) -> Style:
    inputs = filter(_is_input, in_order(outputs))
    sizes = sorted({size for value in inputs for size in value.shape} - instance.bound.pinned - {1})
    dynamic = {size for size in sizes if choices.below(3)} if choices.one_in(3) else set()
    return Style(opset, dynamic, choices.one_in(4), choices.one_in(2), instance.bound.measured)
