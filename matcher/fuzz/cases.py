"""One case of a rule: an instance, its `~` claims and a near miss, each as a model to try."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256

import onnx

from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import (
    DOUBLE,
    FLOAT,
    FLOATS,
    HALF,
    Leaf,
    MisfitError,
    Shape,
    Value,
    apply,
    in_order,
    substitute,
)
from matcher.fuzz.generate import Instance, generate
from matcher.fuzz.mutate import near_miss
from matcher.fuzz.respell import respell
from matcher.fuzz.values import Values
from matcher.fuzz.write import Style, opsets_for, to_model, to_text
from matcher.graph.facts import Array
from matcher.graph.operands import schema_of
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES

_ATTEMPTS = 4


class Kind(StrEnum):
    instance = "instance"
    claim = "claim"
    near_miss = "near miss"


@dataclass(frozen=True)
class Trial:
    """`about` is a near miss's change, or a claim's fingerprint."""

    kind: Kind
    model: onnx.ModelProto = field(repr=False)
    feeds: Mapping[str, Array] = field(repr=False)
    about: str = ""
    outputs: Sequence[Value] = field(default=(), repr=False)

    @property
    def formula(self) -> str:
        if not self.outputs:  # it was read from a file
            return self.model.doc_string
        return to_text(self.outputs, " ~ " if self.kind == Kind.claim else ", ")


@lru_cache(maxsize=256)
def fingerprint(choice: p.Choice) -> str:
    """Tells whether a saved claim is still one of the rule's."""
    texts = ("".join(part.span.text.split()) for part in p.walk(choice) if not isinstance(part, p.Anything))
    return sha256("\n".join(texts).encode()).hexdigest()[:16]


@lru_cache(maxsize=256)
def _element_types(pattern: p.Pattern) -> tuple[int, ...]:
    guards = (guard for part in p.walk(pattern) if isinstance(part, p.Named) for guard in part.guards)
    named = {ELEMENT_TYPES[word] for guard in guards for word in guard.words if word in ELEMENT_TYPES}
    return (*[FLOAT] * 14, HALF, DOUBLE, *sorted(named - {ELEMENT_TYPES["bool"]}) * 4)


def _shape(dice: Dice) -> Shape:
    rank = dice.pick((1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 0))
    shape = [dice.size(outer=axis < rank - 1) for axis in range(rank)]
    shape[:-2] = [min(size, 3) for size in shape[:-2]]
    if rank > 1 and dice.one_in(25):
        shape[0] = 0
    elif dice.one_in(5):  # a wrong axis or broadcast goes unnoticed by shapes only where sizes are equal
        shape = [min(shape[-1], 5 if rank > 2 else 70) for _ in shape]
    return tuple(shape)


def draw_instance(pattern: p.Pattern, dice: Dice, values: Values) -> Instance:
    """Raises MisfitError."""
    faults = []
    for _ in range(_ATTEMPTS):
        try:
            return generate(pattern, dice, values, dice.pick(_element_types(pattern)), _shape(dice))
        except MisfitError as fault:
            faults.append(fault)
    raise faults[0]


def draw_trials(rule: p.Rule, dice: Dice) -> list[Trial]:
    """Raises MisfitError."""
    return list(_trials(rule, dice))


def _trials(rule: p.Rule, dice: Dice) -> Iterator[Trial]:
    values = Values(dice)
    instance = draw_instance(rule.pattern, dice, values)
    for claim in instance.claims:
        pair = [_as_node(claim.first), _as_node(claim.other)]
        yield Trial(Kind.claim, *to_model(pair, Style(opsets_for(pair)[0])), fingerprint(claim.choice), pair)
    root = respell(instance.root, dice, rule.as_written) if dice.below(4) else instance.root
    surrounded = [_surround(root, dice, rule.as_written) if dice.one_in(3) else root]
    yield Trial(
        Kind.instance, *to_model(surrounded, _style(surrounded, instance, rule, dice)), "", surrounded
    )
    if miss := near_miss(root, dice, values):
        try:
            model, feeds = to_model(miss.outputs, _style(miss.outputs, instance, rule, dice))
        except MisfitError:
            return
        yield Trial(Kind.near_miss, model, feeds, miss.change, miss.outputs)


def _as_node(value: Value) -> Value:
    return apply("Identity", value) if isinstance(value, Leaf) and value.role == "input" else value


def _surround(root: Value, dice: Dice, as_written: bool) -> Value:
    """Nodes before and after the instance, and no-ops inside it."""

    def change(old: Value, value: Value) -> Value:
        if isinstance(value, Leaf):
            computed = value.role == "input" and value.dtype in FLOATS and dice.one_in(2)
            return apply(dice.pick(("Abs", "Softsign", "Identity")), value) if computed else value
        return apply("Identity", value) if not as_written and old is not root and dice.one_in(8) else value

    inner = substitute(root, change)[root]
    return apply(dice.pick(("Abs", "Softsign")), inner) if inner.dtype in FLOATS and dice.one_in(2) else inner


def _style(outputs: Sequence[Value], instance: Instance, rule: p.Rule, dice: Dice) -> Style:
    inputs = [value for value in in_order(outputs) if isinstance(value, Leaf) and value.role == "input"]
    sizes = sorted({size for value in inputs for size in value.shape} - instance.pinned - {1})
    dynamic = [size for size in sizes if dice.below(3)] if dice.one_in(3) else []
    opsets = opsets_for(outputs)
    if rule.emit and not rule.emit.domain and not dice.one_in(8):
        opsets = [opset for opset in opsets if schema_of(rule.emit.op, opset)] or opsets
    return Style(dice.pick(opsets), dynamic, dice.one_in(4), dice.one_in(3))
