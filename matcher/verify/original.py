"""The original model with the inputs that it is tried on. Each kind is made once, when it is first needed."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Unpack

from matcher.load import LoadOptions, Model
from matcher.runtime.isolated import OnnxruntimeError
from matcher.support.progress import announce
from matcher.verify.infinities import with_infinities
from matcher.verify.inputs.arrays import Feeds, Inputs, read_samples
from matcher.verify.inputs.lifelike import lifelike
from matcher.verify.inputs.search import NoInputsError, Sample, plentiful_inputs, sizes_of
from matcher.verify.inputs.text import written_prompts
from matcher.verify.probe import probed
from matcher.verify.reference import open_original, run_again, samples_of
from matcher.verify.runnable import Runnable, runnable
from matcher.verify.saturation import make_products_exact

_TEXTS, _TOKENS = 8, 48
_MAX_SIZES = 3


class Original:
    def __init__(self, model: Runnable, inputs: Inputs | None, lossy: bool) -> None:
        self.model, self._lossy = model, lossy
        self.given = read_samples(inputs, model.inputs)
        self.saturates = make_products_exact(model.skeleton)
        self.excuse = ""  # why there are no samples

    @cached_property
    def samples(self) -> list[Sample]:
        announce("Running the original")
        try:
            samples = samples_of(self.model, self.given, self._lossy)
        except NoInputsError as error:
            self.excuse = f"no inputs could be generated, as {error}. Give some with --inputs"
            return []
        return samples if self.given else samples + with_infinities(self.model, samples[0].feeds, self._lossy)

    @property
    def usual_feeds(self) -> list[Feeds]:
        return [sample.feeds for sample in self.samples if not sample.edge]

    @cached_property
    def to_measure_on(self) -> tuple[list[Feeds], str]:
        """Inputs that are fit to measure a loss, and what they are, in words."""
        feeds, origin = self.usual_feeds, "the given inputs"
        if not self.given and (prompts := self.texts(_TEXTS, _TOKENS, seed=1)):
            feeds, origin = prompts, "text that the original wrote"
        elif not self.given:
            origin = "generated inputs"
            with suppress(NoInputsError, OnnxruntimeError), open_original(self.model, limited=True) as run:
                feeds = [lifelike(self.model.inputs, each, run) for each in plentiful_inputs(self.model, run)]
        sizes = list(dict.fromkeys(map(sizes_of, feeds)))
        return (
            feeds,
            f"{origin} ({'; '.join(sizes) if len(sizes) <= _MAX_SIZES else f'{len(feeds):,} samples'})",
        )

    def changed_to(self, model: Runnable) -> "Original":
        """The same inputs, for a model that takes the original's place."""
        if self._lossy and self.samples:
            self.to_measure_on  # noqa: B018 - the copy is to have the original's
        other = copy.copy(self)
        other.model, other.samples = model, run_again(model, self.samples)
        other.excuse = self.excuse
        return other

    def texts(self, count: int, length: int, seed: int) -> list[Feeds]:
        return written_prompts(self.model, self.samples, count, length, seed)

    def shapes(self) -> dict[str, list[int]]:
        """Of the values in one run. Empty if there is none."""
        for feeds in self.usual_feeds[-1:]:
            if found := probed(self.model, feeds, "Shape"):
                given = {name: list(getattr(array, "shape", ())) for name, array in feeds.items()}
                return given | {name: shape.tolist() for name, shape in found.items()}
        return {}


@contextmanager
def tried_on(
    model: Model, inputs: Inputs | None, lossy: bool, **options: Unpack[LoadOptions]
) -> Iterator[Original]:
    with runnable(model, **options) as ready:
        yield Original(ready, inputs, lossy)
