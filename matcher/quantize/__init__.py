"""`--precision int8` and `int4`: store a float model's weights as integers (docs/precision.md)."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Unpack

from matcher.export.calls import PRECISION_KEY
from matcher.load import LoadOptions, Model
from matcher.lower.formats import PRECISIONS
from matcher.quantize.activations import activations_of
from matcher.quantize.choice import Choice, choose
from matcher.quantize.nodes import allow_rounded_attention, store
from matcher.quantize.weights import Weight, weights_in
from matcher.rewrite.analysis import Analysis
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.inputs.arrays import Inputs
from matcher.verify.inputs.roles import Role
from matcher.verify.runnable import runnable

__all__ = ["BITS", "check_precision", "quantize"]

BITS = {"int8": 8, "int4": 4}
_MAX_NAMED = 3


def check_precision(precision: str) -> None:
    if precision not in (names := [*PRECISIONS, *BITS]):
        raise InputError(f"the precision is {precision!r}, but it must be one of {', '.join(names)}")


def quantize(
    analysis: Analysis, precision: str, original: Model, inputs: Inputs | None, **options: Unpack[LoadOptions]
) -> None:
    """Change the analysed model in place. Its nodes keep their identity, so the groups stay as they are.

    `original` is run on `inputs`, or on generated ones, to see where rounding would cost too much.
    """
    model, notes = analysis.source.model, analysis.source.notes
    emitting = {node for group in analysis.groups if group.match.rule.emit for node in group.nodes}
    if not (weights := weights_in(model, without=emitting)):
        notes.append(
            f"The precision {precision} changes nothing: no product has a float32 matrix as its weight."
        )
        return
    announce("Measuring activations")
    with runnable(original, **options) as source:
        activations = activations_of(source, [product for w in weights for product in w.products], inputs)
        decodes = any(spec.role == Role.CACHE for spec in source.inputs)
    decodes = decodes or any(weight.is_head for weight in weights)
    announce("Quantizing")
    choices = choose(weights, activations, BITS[precision], decodes)
    for weight, choice in choices.items():
        if choice.scheme:
            store(weight, choice.scheme, choice.importance, model)
    if activations:
        allow_rounded_attention(node for group in analysis.groups for node in group.nodes)
    model.metadata_props[PRECISION_KEY] = precision
    notes += _notes(choices, measured=bool(activations))


def _notes(choices: Mapping[Weight, Choice], measured: bool) -> list[str]:
    counts = Counter(_format(weight, choice) for weight, choice in choices.items())
    notes = ["Weights: " + "; ".join(f"{count:,} {name}" for name, count in counts.most_common()) + "."]
    widened = [weight for weight, choice in choices.items() if choice.rung]
    if costs := {weight: choices[weight].ladder[0][1] for weight in widened if not weight.is_head}:
        products = sorted(costs, key=lambda weight: -costs[weight])
        notes.append(
            f"Kept wider for their outliers, which would cost up to {costs[products[0]]:.0%} of a "
            f"product's result: {_named(products)}."
        )
    if heads := [weight for weight in widened if weight.is_head]:
        notes.append(f"Kept wider for the sake of the probabilities that it gives: {_named(heads)}.")
    if not measured:
        notes.append("No activations could be measured, so none is rounded. Give some with --inputs.")
    return notes


def _format(weight: Weight, choice: Choice) -> str:
    if not (scheme := choice.scheme):
        return "left in float32"
    text = f"in int{scheme.bits} {'blocks' if scheme.block else 'for each channel'}"
    wider = {"fine": "int16", "": "float"}.get(scheme.activations)
    return f"{text}, with {wider} activations" if weight.products and wider else text


def _named(weights: Sequence[Weight]) -> str:
    names = [repr(weight.products[0].node.name or weight.value.name) for weight in weights[:_MAX_NAMED]]
    more = len(weights) - len(names)
    return ", ".join(names) + (f" and {more:,} more" if more else "")
