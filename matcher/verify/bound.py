"""How far a result may be from the original's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matcher.graph.nesting import graphs_in
from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.verify.activations import round_as_marked
from matcher.verify.dataflow import Dataflow, Piece
from matcher.verify.distance import Distance, distance, errors_in_blocks, paired, typical_magnitude
from matcher.verify.jitter import add_jitter
from matcher.verify.protos import bodies_of
from matcher.verify.writer import NodeWriter

FLOOR = Distance(peak=1e-4, rms=1e-5)  # what float32 kernels may differ by anywhere
_MARGIN = 3  # times the noise
_MAX_TRIALS, _TELLING_TRIALS = 16, 2
_ASSUMED_NOISE = Distance(peak=1e-3, rms=1e-4)  # where none can be measured


class NoiseBound:
    """The floor, plus a multiple of the rounding noise that a piece of the original has on these values.

    Measuring costs runs, so it starts when the floor is not enough, and stops as soon as the bound is.
    """

    def __init__(
        self, flow: Dataflow, piece: Piece, values: Mapping[str, Any], expected: Outputs, kernels: bool = True
    ) -> None:
        """Without `kernels`, it leaves out the rounding of activations that only they do."""
        self._flow, self._piece, self._values, self._expected = flow, piece, values, expected
        self._kernels, self._trials = kernels, 0
        self.noise = dict.fromkeys(expected, Distance())

    def exceeded_by(self, distances: Mapping[str, Distance]) -> list[str]:
        if self._beyond(distances) and self._trials < _MAX_TRIALS:
            try:
                self._measure(distances)
            except OnnxruntimeError:
                self._trials = _MAX_TRIALS
                self.noise = {name: noise | _ASSUMED_NOISE for name, noise in self.noise.items()}
        return self._beyond(distances)

    def _beyond(self, distances: Mapping[str, Distance]) -> list[str]:
        return [name for name, found in distances.items() if not within(found, self.noise[name])]

    def _measure(self, distances: Mapping[str, Distance]) -> None:
        flow, piece = self._flow, self._piece
        model = flow.model_of(piece, self._values)
        writer = NodeWriter(model, seed=self._trials, large=flow.source.is_large)
        renamed = add_jitter(writer, self._types(), constants=flow.names - flow.variables)
        round_as_marked(writer, self._kernels)
        feeds = {renamed.get(name, name): self._values[name] for name in piece.inputs if name in self._values}
        with flow.source.open_piece(model, Way.PLAIN) as run:
            while self._beyond(distances) and self._trials < _MAX_TRIALS:
                self._trials += 1
                for name, result in run(feeds | writer.fresh_draws()).items():
                    self.noise[name] |= distance(result, self._expected[name])
                    if self._trials >= _TELLING_TRIALS and not (
                        self.noise[name].fits or self.noise[name].rms
                    ):
                        self.noise[name] |= Distance(math.inf, math.inf)  # its very length is chance

    def _types(self) -> dict[str, int]:
        """onnxruntime does not tell those within bodies."""
        if not any(bodies_of(step.node) for step in self._piece.steps):
            return self._flow.types
        values = (
            v for graph in graphs_in(self._flow.source.annotated) for node in graph for v in node.outputs
        )
        inferred = {
            value.name: int(value.dtype) for value in values if value.name and value.dtype and value.shape
        }
        return inferred | self._flow.types

    def describe(self, name: str, found: Distance) -> str:
        if not found.fits or found.unequal > _MARGIN * self.noise[name].unequal:
            return found.worst
        allowed = allowance(self.noise[name])
        return (
            f"{found.worst}. Its relative error is {found.peak:.2g} at most and {found.rms:.2g} RMS, "
            f"where rounding explains {allowed.peak:.2g} and {allowed.rms:.2g}"
        )


def allowance(noise: Distance) -> Distance:
    peak, rms = FLOOR.peak + _MARGIN * noise.peak, FLOOR.rms + _MARGIN * noise.rms
    return replace(noise, peak=peak, rms=rms, unequal=_MARGIN * noise.unequal)


def within(found: Distance, noise: Distance) -> bool:
    """A shape may differ only where rounding alone can change it, as after a threshold and NonZero."""
    if not found.fits:
        return not noise.fits
    allowed = allowance(noise)
    return found.peak <= allowed.peak and found.rms <= allowed.rms and found.unequal <= allowed.unequal


@dataclass(frozen=True)
class Tolerance:
    """The user's bound on each element of each output: `atol + rtol * abs(expected)`."""

    rtol: float
    atol: float | None  # by default `rtol` times the output's typical magnitude

    @classmethod
    def given(cls, rtol: float | None, atol: float | None) -> "Tolerance | None":
        for name, number in (("rtol", rtol), ("atol", atol)):
            if number is not None and not 0 <= number < math.inf:
                raise InputError(f"{name} is {number}, but it must be a finite number, zero or more")
        return None if rtol is None and atol is None else cls(rtol or 0.0, atol)

    def __str__(self) -> str:
        return f"rtol {self.rtol:g}" + ("" if self.atol is None else f", atol {self.atol:g}")

    def allows(self, actual: Any, expected: Any, found: Distance) -> bool:
        """Indices and other wide integers must be equal."""
        if not found.fits:
            return False
        for got, want in paired(actual, expected) or ():
            if want.dtype.kind == "f" or (want.dtype.kind in "iu" and want.itemsize <= 2):
                atol = self.rtol * typical_magnitude(want) if self.atol is None else self.atol
                if any(
                    (error > atol + self.rtol * size).any() for _, error, size in errors_in_blocks(got, want)
                ):
                    return False
            elif not np.array_equal(got, want):
                return False
        return True
