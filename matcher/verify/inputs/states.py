"""The size of made-up states that a decoder attends to. Too large, they make its attention chaotic."""

from collections.abc import Sequence

import numpy as np

from matcher.verify.inputs.arrays import Feeds, flatten
from matcher.verify.inputs.roles import InputSpec, Role, vocabulary_of
from matcher.verify.inputs.search import Run, Sample

_SCALES = (1, 1 / 4, 1 / 16, 1 / 64)
_NUDGE, _CALM = 0.01, 2  # the states' change, and how many times more the first output may then move


def calmed(specs: Sequence[InputSpec], sample: Sample, run: Run) -> Feeds:
    """With the largest states that the model does not amplify. Real ones are like that."""
    given = {spec.name: sample.feeds.get(spec.name) for spec in specs if spec.role == Role.NUMBERS}
    states = {n: a for n, a in given.items() if a is not None and a.dtype == np.float32 and a.ndim == 3}
    if not states or not vocabulary_of(specs):
        return sample.feeds
    random = np.random.default_rng(0)
    nudged = {n: a + _NUDGE * random.standard_normal(a.shape, np.float32) for n, a in states.items()}
    for scale in _SCALES:
        pair = [
            sample.feeds | {n: a * np.float32(scale) for n, a in each.items()} for each in (states, nudged)
        ]
        first, second = (next(iter(flatten(run(feeds)).values())) for feeds in pair)
        if first.dtype.kind != "f" or first.shape != second.shape:
            break
        if np.linalg.norm(second - first) <= _CALM * _NUDGE * np.linalg.norm(first):
            return pair[0]
    return sample.feeds
