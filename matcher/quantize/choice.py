"""The fastest scheme for a weight whose error, measured on its products' own inputs, is small enough."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.quantize.schemes import BLOCK, Scheme
from matcher.quantize.weights import Weight

_CHANNELS, _BLOCKS = Scheme(8, 0, "row"), Scheme(8, BLOCK, "blocks")
_WEIGHTS_ONLY, _NIBBLES = Scheme(8, BLOCK, ""), Scheme(4, BLOCK, "blocks")
# The RMS error of a product's result, as a share of that result, up to which a scheme is taken.
_LIMITS = {_NIBBLES: 0.2, _CHANNELS: 0.04, _BLOCKS: 0.02, _WEIGHTS_ONLY: 0.04}
_SAMPLED_COLUMNS = 128


class Choice(NamedTuple):
    scheme: Scheme | None  # None for float32
    importance: Array | None = None  # of each of the K inputs
    widened: float = 0  # the error of the fastest scheme, if that was passed over


def choose(weight: Weight, activations: Mapping[ir.Node, Array], bits: int, decodes: bool) -> Choice:
    n, k = weight.shape
    columns = weight.columns()
    if not all(
        np.isfinite(columns[start : start + _SAMPLED_COLUMNS]).all()
        for start in range(0, n, _SAMPLED_COLUMNS)
    ):
        return Choice(None)
    ladder = _ladder(weight, bits, decodes)
    limits = [_LIMITS[scheme] for scheme in ladder]
    if weight.lookups and k % BLOCK:  # a lookup cannot skip the padding of a block
        ladder = [replace(scheme, block=BLOCK // 2) for scheme in ladder]
    if not weight.products:
        return Choice(ladder[0])
    if not (seen := [activations[node] for node, _ in weight.products if node in activations]):
        return Choice(replace(next(scheme for scheme in ladder if scheme.block), activations=""))

    # Each row counts alike, though a few tokens may have values a thousand times those of the others.
    x = np.concatenate(seen)
    x = x / np.maximum(np.sqrt(np.square(x, dtype=np.float64).mean(1, keepdims=True)), 1e-30).astype(
        np.float32
    )
    importance = np.square(x).mean(0)
    importance += np.median(importance) / 2 + 1e-6  # an input that is quiet here may not be elsewhere
    sample = np.array(columns[:: max(1, n // _SAMPLED_COLUMNS)])
    exact = x @ sample.T
    errors: list[float] = []
    for scheme, limit in zip(ladder, limits, strict=True):
        rounded = scheme.rounded_activations(x) @ scheme.quantized(sample, importance).restored()[:, :k].T
        shares = np.square(rounded - exact, dtype=np.float64).sum(1) / (
            np.square(exact, dtype=np.float64).sum(1) + 1e-60
        )
        if (error := float(np.sqrt(shares.mean()))) <= limit:
            return Choice(scheme, importance, errors[0] if errors else 0)
        errors.append(error)
    return Choice(None, widened=errors[0])


def _ladder(weight: Weight, bits: int, decodes: bool) -> list[Scheme]:
    """Fastest first. A decoder is bound by memory, where blocks cost hardly more than channels."""
    wide = [_BLOCKS, _WEIGHTS_ONLY]
    if bits == 4 and not weight.is_head and (weight.products or weight.is_vocabulary):
        return [_NIBBLES, *wide]
    return wide if decodes or weight.lookups else [_CHANNELS, *wide]
