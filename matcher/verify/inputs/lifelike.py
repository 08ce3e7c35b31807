"""Make generated inputs more like real ones, where white noise would mislead about a loss."""

from collections.abc import Sequence

import numpy as np

from matcher.graph.facts import Array
from matcher.verify.inputs.arrays import Feeds, flatten
from matcher.verify.inputs.roles import InputSpec, Role, vocabulary_of
from matcher.verify.inputs.search import Run, Sample

_DISCS, _MAX_COLOURS = 300, 4
_SCALES = (1, 1 / 4, 1 / 16, 1 / 64)
_NUDGE, _CALM = 0.01, 2  # the states' change, and how many times more the first output may then move


def lifelike(specs: Sequence[InputSpec], sample: Sample, run: Run) -> Feeds:
    feeds = _calmed(specs, sample, run)
    signals = {spec.name: feeds[spec.name] for spec in specs if spec.role == Role.SIGNAL}
    return feeds | {n: _pictures(a) for n, a in signals.items() if _is_picture(a)}


def _is_picture(array: Array) -> bool:
    if array.dtype != np.float32 or array.ndim != 4:
        return False
    return bool(min(array.shape[1], array.shape[3]) <= _MAX_COLOURS < array.shape[2])


def _pictures(noise: Array) -> Array:
    """Discs of all sizes and colours that hide one another, with the edges and spectrum of a photograph."""
    channel_axis = 1 if noise.shape[1] <= noise.shape[3] else 3
    result, random = np.moveaxis(noise / 20, channel_axis, 3), np.random.default_rng(0)
    rows, columns = np.ogrid[: result.shape[1], : result.shape[2]]
    for picture in result:
        painted = np.zeros_like(picture)
        for radius in len(picture) / np.sqrt(np.arange(1, _DISCS + 1)):
            y, x = random.random(2) * picture.shape[:2]
            colour = random.standard_normal() + random.standard_normal(picture.shape[2]) / 3
            painted[(rows - y) ** 2 + (columns - x) ** 2 < (radius / 3) ** 2] = colour
        picture += painted
    return np.ascontiguousarray(np.moveaxis(result, 3, channel_axis))


def _calmed(specs: Sequence[InputSpec], sample: Sample, run: Run) -> Feeds:
    """Too large, the states that a decoder attends to make it chaotic. Take the largest that do not."""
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
