"""Decide on which inputs with infinities a fused model owes the original's results."""

from contextlib import suppress

import numpy as np

from matcher.ops import op_named
from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.runner import Outputs
from matcher.verify.distance import MASKING
from matcher.verify.inputs.arrays import Feeds, flatten
from matcher.verify.inputs.edges import infinite_variations
from matcher.verify.inputs.search import Sample
from matcher.verify.probe import probed
from matcher.verify.protos import nodes_within, op_name
from matcher.verify.reference import open_original
from matcher.verify.runnable import Runnable


def with_infinities(model: Runnable, feeds: Feeds, lossy: bool) -> list[Sample]:
    """Variations of `feeds`. No scale holds an infinity, and in a large model one always ends in NaN."""
    if lossy or model.is_large or _quantizes(model):
        return []
    samples = []
    if variations := list(infinite_variations(model.inputs, feeds)):
        with open_original(model, limited=True) as run:
            for varied in variations:
                with suppress(OnnxruntimeError):
                    samples.append(Sample(varied, run(varied), "infinities"))
    return [each for each in samples if not (_has_nan(each.outputs) or _is_accidental(model, each.feeds))]


def _quantizes(model: Runnable) -> bool:
    return any(op_named(op_name(node)).quantizes for node in nodes_within(model.skeleton.graph.node))


def _has_nan(outputs: Outputs) -> bool:
    return any(np.isnan(array).any() for array in flatten(outputs).values() if array.dtype.kind == "f")


def _is_accidental(model: Runnable, feeds: Feeds) -> bool:
    """What Max makes of NaN, or a norm of a clipped infinity, is an accident, and no duty."""
    values = probed(model, feeds, "Identity").values()
    floats = (value[~np.isinf(value)] for value in values if value.dtype.kind == "f")
    return not values or not all((np.abs(value, dtype=np.float64) < MASKING).all() for value in floats)
