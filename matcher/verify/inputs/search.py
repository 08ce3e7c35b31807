"""Make inputs on which a model really runs. The graph suggests sizes, and the model judges each guess."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from matcher.graph.facts import MAX_ARRAY_RANK, Array
from matcher.runtime.runner import Outputs
from matcher.support.errors import InputError
from matcher.verify.inputs.arrays import Feeds, flatten
from matcher.verify.inputs.edges import edges_of
from matcher.verify.inputs.equations import Equations
from matcher.verify.inputs.pace import paced
from matcher.verify.inputs.roles import Role
from matcher.verify.inputs.shapes import Shapes, Sizes, cache_lengths, guess_shapes
from matcher.verify.inputs.values import STYLES, Situation, fill
from matcher.verify.runnable import Runnable

Run = Callable[[Feeds], Outputs]  # it raises InputError to refuse a guess

MAX_ATTEMPTS = 400  # for each sample
MAX_ELEMENTS = 2**26  # of all inputs together
_PLENTY, _MAX_REPEATS, _LONG_ROW = 256, 8, 512  # rows, samples of one shape, and elements
_HEAVY_ELEMENTS = 2**16  # for one member of a batch, above which batches are kept small
_RUNS_OF_PATIENCE = 3  # a search may take this many times the limit on one run
_MAX_SPOILED_RUNS = 12  # a run that ends in NaN takes its full time, unlike most that fail
_OTHER_LENGTHS = (16, 32, 64, 4, 2, 1)  # for windows that must divide them, and for short tables
_OTHER_EXTENTS = (64, 32, 128, 224, 256, 384, 512, 1024, 3000, 16000, 9)


class NoInputsError(InputError):
    """No generated inputs suit the model. The message says why."""


class Sample(NamedTuple):
    feeds: Feeds
    outputs: Outputs
    edge: str = ""  # what is odd about it


def generate_inputs(model: Runnable, run: Run, lossy: bool = False) -> list[Sample]:
    """Two samples, of different sizes where the model allows. A decoder gets a third, with an empty cache.

    Those at the edges follow. If `lossy`, one has enough tokens for attention to be rounded.
    """
    search = _Search(model, run, hurried=model.is_large)
    wanted = [(2, 9, 7), (1, 9, 7), (2, 3, 2), (2, 1, 7)] if search.has_cache else [(2, 9, 0), (1, 9, 0)]
    first = search.first_that_runs(search.ladder(wanted, search.extents), seed=0, flag=True)
    heavy = sum(array.size for array in first.feeds.values()) > 2 * _HEAVY_ELEMENTS
    batches = (1, 2) if heavy else (3, 1)
    if search.has_cache:
        steps = [(batch, 1, past) for past in (12, 3) for batch in batches]
        tokens = (37, 11, 3, 1) if lossy else (11, 3, 1)
        prompts = [(batch, new, past) for past in (0, 1) for new in tokens for batch in (2, 1)]
        further = [
            (search.ladder(steps, search.extents), True),
            (search.ladder(prompts, search.extents), False),
        ]
    else:
        lengths = (6, 14) if model.is_large and not lossy else (37, 14, 6)
        wanted = [(batch, length, 0) for length in lengths for batch in batches]
        further = [(search.ladder(wanted, search.extents[::-1]), False)]
    samples = [first]
    for ladder, flag in further:
        for repeat in (False, True):
            try:
                samples.append(search.first_that_runs(ladder, len(samples), flag, repeat))
                break
            except NoInputsError:
                continue
    for edge, varied in edges_of(model.inputs, first.feeds):
        with suppress(InputError):
            samples.append(Sample(varied, run(varied), edge))
    return samples


def plentiful_inputs(model: Runnable, run: Run) -> list[Sample]:
    """Enough rows to measure a loss on, with no padding and, if the model allows, no made-up cache."""
    search = _Search(model, run, padded=False)
    wanted = [(1, length, 0) for length in (48, 14, 6)]
    wanted += [(1, new, 12) for new in (14, 1) if search.has_cache]
    wanted += [(2, *sizes) for _, *sizes in wanted]  # type: ignore[misc]
    first = search.first_that_runs(search.ladder(wanted, search.extents[-1:] + search.extents), 100, False)
    elements = max((array.size for array in first.feeds.values()), default=1)
    room = (_HEAVY_ELEMENTS if model.is_large else 16 * _HEAVY_ELEMENTS) // max(1, elements)
    if (times := min(_PLENTY // _rows_in(first), room)) < 2:
        return [first]
    with suppress(NoInputsError):
        sizes = search.last_sizes._replace(batch=times * search.last_sizes.batch)
        return [search.first_that_runs([sizes], 101, False)]
    repeats = range(102, 101 + min(times, _MAX_REPEATS))
    return [first, *(search.first_that_runs([], seed, False, repeat=True) for seed in repeats)]


def _rows_in(sample: Sample) -> int:
    """Of its inputs, where each index is a row; or of its results, if those are long."""
    rows = (
        a.size if a.dtype.kind in "iu" and a.itemsize > 2 else math.prod(a.shape[:-1])
        for a in sample.feeds.values()
    )
    longest = max((array.size for array in flatten(sample.outputs).values()), default=0)
    return max(1, *rows, longest // _LONG_ROW)


def typical_inputs(model: Runnable, run: Run) -> Feeds:
    """Inputs to time a model on: if it allows, a batch of one, 128 long, with no padding."""
    search = _Search(model, run, padded=False)
    lengths = [(1, 128), (1, 3)] if search.has_cache else [(128, 0), (48, 0), (9, 0)]
    wanted = [(batch, *pair) for pair in lengths for batch in (1, 2)]
    return search.first_that_runs(search.ladder(wanted, search.extents), seed=0, flag=True).feeds


def padded_batch(model: Runnable, run: Run, share: float) -> Feeds:
    """If the model allows, 16 sequences of 128. One is full, and `share` of all tokens are padding.

    A decoder's prompts are padded on the left.
    """
    search = _Search(model, run, padded=False)
    wanted = [(batch, new, 0) for new in (128, 48, 9) for batch in (16, 2)]
    feeds = dict(search.first_that_runs(search.ladder(wanted, search.extents), seed=0, flag=False).feeds)
    masks = [spec.name for spec in model.inputs if spec.role == Role.MASK and spec.name in feeds]
    if not (masks := [name for name in masks if feeds[name].ndim == 2 and feeds[name].size > 1]):
        raise NoInputsError("the model has no mask of two axes to pad with")
    for name in masks:
        mask = feeds[name]
        lengths = ragged_lengths(len(mask), mask.shape[1], share)
        is_real = (np.arange(mask.shape[1]) < lengths[:, None])[:, :: -1 if search.has_cache else 1]
        feeds[name] = np.where(is_real, mask, mask == 0).astype(mask.dtype)
    return feeds


def ragged_lengths(batch: int, tokens: int, share: float) -> Array:
    """Lengths that differ, and leave about `share` of the batch as padding. Of several, the first is full."""
    full = int(batch > 1)
    mean = np.clip(((1 - share) * batch - full) * tokens / (batch - full), 1, tokens)
    spread = min(mean - 1, tokens - mean) / 2 * (batch > 2)
    others = np.linspace(mean - spread, mean + spread, batch - full)
    return np.concatenate([[tokens] * full, others.round()]).astype(np.int64)


def typical_prompt(model: Runnable, run: Run) -> Feeds:
    """Inputs to time a decoder's first step on: if it allows, 128 tokens and an empty cache."""
    search = _Search(model, run, padded=False)
    wanted = [(batch, new, past) for new in (128, 48, 9) for past in (0, 1) for batch in (1, 2)]
    return search.first_that_runs(search.ladder(wanted, search.extents), seed=0, flag=False).feeds


def sizes_of(feeds: Mapping[str, Array]) -> str:
    """Such as `2x9`, or `2x9, 2x4x11x8` for inputs of two shapes."""
    shapes = dict.fromkeys(
        "x".join(map(str, getattr(array, "shape", "?"))) or "scalar" for array in feeds.values()
    )
    return ", ".join(shapes) or "no inputs"


def finite_share(outputs: Mapping[str, Any]) -> float:
    """How much of a result can show a difference. 0 if it is empty."""
    arrays = flatten(outputs).values()
    finite = sum(np.isfinite(array).sum() if array.dtype.kind in "fc" else array.size for array in arrays)
    return float(finite / max(1, sum(array.size for array in arrays)))


class _Search:
    def __init__(self, model: Runnable, run: Run, padded: bool = True, hurried: bool = False) -> None:
        self._model, self._run, self._padded, self._hurried = model, run, padded, hurried
        self._specs = [spec for spec in model.inputs if not spec.has_default]
        if odd := next((spec for spec in self._specs if spec.dtype is None), None):
            raise NoInputsError(f"input {odd.name!r} is not a tensor")
        if deep := next((spec for spec in self._specs if len(spec.shape or ()) > MAX_ARRAY_RANK), None):
            raise NoInputsError(
                f"input {deep.name!r} has more than the {MAX_ARRAY_RANK} axes that numpy can hold"
            )
        self._found: list[tuple[Shapes, Sizes]] = []
        self.has_cache = any(spec.role == Role.CACHE for spec in self._specs)
        self.extents = list(dict.fromkeys(size for spec in self._specs for size in spec.extents))

    @property
    def last_sizes(self) -> Sizes:
        return self._found[-1][1]

    @cached_property
    def _equations(self) -> Equations:
        return Equations(self._model.annotated)

    def ladder(self, wanted: Sequence[tuple[int, int, int]], extents: Sequence[int]) -> list[Sizes]:
        """The wanted sizes, and then others. Only images and sounds grow far."""
        batch, length, past = wanted[0]
        first = extents[0] if extents else 0
        ladder = [Sizes(*sizes, extent) for extent in extents or [0] for sizes in wanted]
        ladder += (
            Sizes(size, length, past, extent) for extent in _OTHER_EXTENTS if extents for size in (batch, 1)
        )
        return ladder + [Sizes(size, other, past, first) for other in _OTHER_LENGTHS for size in (batch, 1)]

    def first_that_runs(self, ladder: Iterable[Sizes], seed: int, flag: bool, repeat: bool = False) -> Sample:
        """The first guess whose results are all finite, or else the one with the most that are.

        With `repeat` the guess is the first sample's shapes, and otherwise any that no sample has.
        """
        best, best_share, spoiled, refusal = None, 0.0, 0, ""
        deadline = time.monotonic() + _RUNS_OF_PATIENCE * self._model.limits.seconds
        guesses = self._found[:1] if repeat else self._guesses(ladder)
        for attempt, (guess, feeds) in enumerate(self._attempts(guesses, seed, flag)):
            if attempt == MAX_ATTEMPTS or time.monotonic() > deadline:
                break
            try:
                sample = self._sample(feeds)
            except InputError as error:
                refusal = refusal or f"the model refused all that were tried; at {sizes_of(feeds)}, {error}"
                continue
            if (share := finite_share(sample.outputs)) > best_share:
                best, best_share = (sample, guess), share
            spoiled += 1
            if share == 1 or spoiled >= (len(STYLES) if best else _MAX_SPOILED_RUNS):
                break
        if best:
            self._found.append(best[1])
            return best[0]
        if spoiled:
            raise NoInputsError("all that were tried gave only NaN, infinite or empty results")
        raise NoInputsError(refusal or f"they would have more than {MAX_ELEMENTS:,} elements")

    def _sample(self, feeds: Feeds) -> Sample:
        if self._hurried:
            return Sample(*paced(self._specs, self._run, feeds))
        return Sample(feeds, self._run(feeds))

    def _guesses(self, ladder: Iterable[Sizes]) -> Iterator[tuple[Shapes, Sizes]]:
        seen = {tuple(shapes.values()) for shapes, _ in self._found}
        for sizes in ladder:
            for shapes in self._with_repairs(guess_shapes(self._specs, sizes), seen):
                if (key := tuple(shapes.values())) not in seen and sum(map(math.prod, key)) <= MAX_ELEMENTS:
                    seen.add(key)
                    yield shapes, sizes

    def _with_repairs(
        self, guesses: Iterable[Shapes], seen: set[tuple[tuple[int, ...], ...]]
    ) -> Iterator[Shapes]:
        """Inferring shapes costs time, so it waits until a guess has been refused."""
        for shapes in guesses:
            if tuple(shapes.values()) not in seen:
                yield shapes
                yield self._equations.repair(shapes)

    def _attempts(
        self, guesses: Iterable[tuple[Shapes, Sizes]], seed: int, flag: bool
    ) -> Iterator[tuple[tuple[Shapes, Sizes], Feeds]]:
        for shapes, sizes in guesses:
            situation = Situation(*cache_lengths(self._specs, shapes, sizes), flag, self._padded)
            tried: list[Feeds] = []
            for style in STYLES:
                feeds = {
                    spec.name: fill(spec, shapes[spec.name], style, situation, (seed, index))
                    for index, spec in enumerate(self._specs)
                }
                if not any(all(np.array_equal(feeds[name], old[name]) for name in feeds) for old in tried):
                    tried.append(feeds)
                    yield (shapes, sizes), feeds
