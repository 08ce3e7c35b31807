"""The fastest schemes whose errors, measured on the products' own inputs, fit a budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.quantize.schemes import BLOCK, Scheme
from matcher.quantize.weights import Weight

_CHANNELS, _BLOCKS = Scheme(8, 0, "row"), Scheme(8, BLOCK, "blocks")
_FINE, _NIBBLES = Scheme(8, BLOCK, "fine"), Scheme(4, BLOCK, "blocks")
_SAMPLED_COLUMNS = 128


class _Budget(NamedTuple):
    """For the RMS error of a product's result, as a share of that result."""

    overall: float  # the root mean square over all products
    worst: float
    head: float  # for the KL divergence that an output head adds


# By bits, and whether the model decodes. Sampling tokens shows errors that pooling averages out.
_BUDGETS = {
    (8, False): _Budget(0.04, 0.15, 0.001),
    (8, True): _Budget(0.012, 0.03, 0.001),
    (4, False): _Budget(0.15, 0.25, 0.1),
    (4, True): _Budget(0.15, 0.25, 0.1),
}


@dataclass
class Choice:
    ladder: list[tuple[Scheme | None, float]]  # the fastest first, each with its error. None is float32
    importance: Array | None = None  # of each of the K inputs
    rung: int = 0

    @property
    def scheme(self) -> Scheme | None:
        return self.ladder[self.rung][0]

    @property
    def error(self) -> float:
        return self.ladder[self.rung][1]


def choose(
    weights: Sequence[Weight], activations: Mapping[ir.Node, Array], bits: int, decodes: bool
) -> dict[Weight, Choice]:
    """Widen the weight with the largest error until the budget is met."""
    choices = {weight: _measured(weight, _schemes(weight, bits, decodes), activations) for weight in weights}
    budget, measured = _BUDGETS[bits, decodes], []
    for weight, choice in choices.items():
        if choice.importance is not None and not weight.is_head:
            measured.append(choice)
        while weight.is_head and choice.error > budget.head:
            choice.rung += 1
    while measured:
        errors = np.array([choice.error for choice in measured])
        if errors.max() <= budget.worst and np.sqrt(np.square(errors).mean()) <= budget.overall:
            break
        measured[errors.argmax()].rung += 1
    return choices


def _schemes(weight: Weight, bits: int, decodes: bool) -> list[Scheme]:
    """Fastest first. A decoder is bound by memory, where blocks cost hardly more than channels."""
    schemes = [_BLOCKS, _FINE]
    if bits == 4 and (weight.products or weight.is_vocabulary):
        schemes.insert(0, _NIBBLES)
    elif not (decodes or weight.lookups):
        schemes[:0] = [replace(_CHANNELS, bounded=True), _CHANNELS]
    if weight.lookups and weight.shape[1] % BLOCK:  # a lookup cannot skip the padding of a block
        return [replace(scheme, block=BLOCK // 2) for scheme in schemes]
    return schemes


def _measured(weight: Weight, schemes: list[Scheme], activations: Mapping[ir.Node, Array]) -> Choice:
    (n, k), columns = weight.shape, weight.columns()
    if not (np.isfinite(columns.min()) and np.isfinite(columns.max())):
        return Choice([(None, 0)])
    if not (seen := [activations[node] for node, _ in weight.products if node in activations]):
        scheme = next(s for s in schemes if s.block and not (s.bits == 4 and weight.is_head))
        return Choice([(replace(scheme, activations=""), 0)])

    # Each row counts alike, though a few tokens may have values a thousand times those of the others.
    x = np.concatenate(seen)
    sizes = np.sqrt(_squares(x) / k + 1e-60)
    x = (x / sizes[:, None]).astype(np.float32)
    importance = np.square(x).mean(0)
    importance += np.median(importance) / 2 + 1e-6  # an input that is quiet here may not be elsewhere
    sample = np.array(columns[:: max(1, n // _SAMPLED_COLUMNS)])
    exact, gain = x @ sample.T, weight.gain if weight.is_head else None

    def error(scheme: Scheme) -> float:
        rounded = scheme.rounded_activations(x) @ scheme.quantized(sample, importance).restored()[:, :k].T
        # A softmax ignores what all logits share, and feels the rest by its size, not its share.
        if gain is not None:
            return float(((rounded - exact).var(1, dtype=np.float64) * (gain * sizes) ** 2).mean() / 2)
        return float(np.sqrt((_squares(rounded - exact) / (_squares(exact) + 1e-60)).mean()))

    return Choice([*((scheme, error(scheme)) for scheme in schemes), (None, 0)], importance)


def _squares(rows: Array) -> Array:
    sums: Array = np.square(rows, dtype=np.float64).sum(1)
    return sums
