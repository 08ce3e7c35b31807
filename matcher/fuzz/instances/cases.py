"""One case of a rule: an instance, its `~` claims and a near miss, each as a model to try."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256

import onnx

from matcher.fuzz.graphs.build import apply, changes_nothing, substitute
from matcher.fuzz.graphs.formula import FLOATS, Apply, DiscardError, Leaf, Value, in_order
from matcher.fuzz.graphs.write import Style, opsets_for, to_model, to_text
from matcher.fuzz.instances.instance import Instance, draw_instance
from matcher.fuzz.instances.mutate import near_miss
from matcher.fuzz.instances.respell import respell
from matcher.graph.facts import Array
from matcher.ops.sampling.choices import Choices
from patterns import pattern as p


class Kind(StrEnum):
    instance = "instance"
    claim = "claim"
    near_miss = "near miss"


@dataclass(frozen=True)
class Trial:
    """`about` is a near miss's change, a claim's fingerprint, or the condition that an instance fails."""

    kind: Kind
    model: onnx.ModelProto = field(repr=False)
    feeds: Mapping[str, Array] = field(repr=False)
    about: str = ""
    outputs: Sequence[Value] = field(default=(), repr=False)
    extremes: bool = True  # whether it is also tried on huge and tiny inputs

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


def draw_trials(rule: p.Rule, choices: Choices, opset: int | None = None) -> list[Trial]:
    """Raises DiscardError."""
    instance = draw_instance(rule, choices, opset)
    with choices.at("case"):
        return list(_trials(rule, instance, choices, opset))


def _trials(rule: p.Rule, instance: Instance, choices: Choices, opset: int | None) -> Iterator[Trial]:
    extremes = choices.vary("extremes", (True, False, False))
    failed = [
        condition
        for condition, verdict in zip(rule.conditions, instance.verdicts, strict=True)
        if verdict is False
    ]
    for claim in [] if failed else instance.bound.claims:
        pair = [_as_node(claim.first), _as_node(claim.other)]
        with suppress(DiscardError):
            model, feeds = to_model(pair, Style(_opset(pair, instance, opset)))
            yield Trial(Kind.claim, model, feeds, claim_name(claim.choice, claim.position), pair, extremes)
    roots = respell(instance.roots, choices, rule.as_written) if choices.below(4) else instance.roots
    surrounded = _surround(roots, choices, rule.as_written) if choices.one_in(3) else roots
    model, feeds = to_model(
        surrounded, _style(surrounded, instance, choices, _opset(surrounded, instance, opset))
    )
    yield Trial(Kind.instance, model, feeds, failed[0].span.text if failed else "", surrounded, extremes)
    if miss := near_miss(roots, choices, instance.values):
        with suppress(DiscardError):
            opsets = opsets_for(miss.outputs, opset, loosely=True)
            chosen = instance.opset if instance.opset in opsets and choices.below(2) else choices.pick(opsets)
            model, feeds = to_model(miss.outputs, _style(miss.outputs, instance, choices, chosen))
            yield Trial(Kind.near_miss, model, feeds, miss.change, miss.outputs, extremes=False)


def _opset(outputs: Sequence[Value], instance: Instance, only: int | None) -> int:
    opsets = opsets_for(outputs, only)
    return instance.opset if instance.opset in opsets else opsets[0]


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
    inputs = [value for value in in_order(outputs) if isinstance(value, Leaf) and value.role == "input"]
    sizes = sorted({size for value in inputs for size in value.shape} - instance.bound.pinned - {1})
    dynamic = {size for size in sizes if choices.below(3)} if choices.one_in(3) else set()
    return Style(opset, dynamic, choices.one_in(4), choices.one_in(2), instance.bound.measured)
