"""The original's results, and the bound around each."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from matcher.runtime.isolated import IsolatedSession, OnnxruntimeError
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.verify.bound import NoiseBound
from matcher.verify.branches import Choices, open_branches
from matcher.verify.dataflow import Dataflow
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.inputs.search import Sample, generate_inputs
from matcher.verify.runnable import Runnable


def open_original(model: Runnable, limited: bool = False) -> IsolatedSession:
    """As written if that loads. Some models load only once onnxruntime has rewritten an op that it lacks."""
    errors = []
    for way in (Way.PLAIN, Way.SAFE, Way.STOCK):
        try:
            return model.open(way, limited)
        except OnnxruntimeError as error:
            errors.append(error)
    raise InputError(f"{model.label}: {errors[0]}")


def samples_of(model: Runnable, given: Sequence[Feeds], lossy: bool = False) -> list[Sample]:
    """The original's results on the `given` inputs, or on generated ones if there are none."""
    with open_original(model, limited=not given) as run:
        if not given:
            return generate_inputs(model, run, lossy)
        try:
            return [Sample(feeds, run(feeds)) for feeds in given]
        except OnnxruntimeError as error:
            raise InputError(f"{model.label}: on the given inputs, {error}") from None


def run_again(model: Runnable, samples: Sequence[Sample]) -> list[Sample]:
    """Those that a changed original still takes: other weights can lead to other shapes."""
    again = []
    with open_original(model) as run:
        for feeds, _, edge in samples:
            with suppress(OnnxruntimeError):
                again.append(Sample(feeds, run(feeds), edge))
    return again


class Reference:
    """With no samples, it can only tell whether a model loads. If `lossy`, it has stored weights."""

    def __init__(self, model: Runnable, samples: Sequence[Sample] = (), lossy: bool = False) -> None:
        self.model, self.samples, self.lossy = model, samples, lossy
        self._paths: dict[int, tuple[Dataflow, Choices]] = {}
        self._bounds: dict[int, NoiseBound] = {}

    @cached_property
    def flow(self) -> Dataflow:
        return Dataflow(self.model)

    @cached_property
    def comparable(self) -> list[str]:
        """The outputs that depend on no random op. Two runs may agree by chance, so they cannot tell."""
        random = self.flow.random_values(self.flow.steps)
        return [name for name in self.model.outputs if name not in random]

    def path_of(self, number: int) -> tuple[Dataflow, Choices]:
        """The graph with the branches that a sample takes."""
        if number not in self._paths:
            flow, choices = open_branches(self.flow, self.samples[number].feeds)
            self._paths[number] = next((p for p in self._paths.values() if p[1] == choices), (flow, choices))
        return self._paths[number]

    @property
    def largest_noise(self) -> float:
        """Of what has been measured so far, as a share of an output's largest value."""
        bounds = (bound for number, bound in self._bounds.items() if not self.samples[number].edge)
        noises = (noise for bound in bounds for noise in bound.noise.values() if noise.fits)
        return max((noise.max_relative for noise in noises), default=0.0)

    @property
    def has_unsteady_length(self) -> bool:
        return any(not noise.fits for bound in self._bounds.values() for noise in bound.noise.values())

    def bound(self, number: int) -> NoiseBound:
        """On the outputs for a sample."""
        if number not in self._bounds:
            feeds, outputs, _ = self.samples[number]
            flow = self._paths.get(number, (self.flow,))[0]
            self._bounds[number] = NoiseBound(flow, flow.piece(self.comparable, feeds), feeds, outputs)
        return self._bounds[number]
