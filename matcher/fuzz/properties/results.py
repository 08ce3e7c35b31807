"""The fused model gives the original's results."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import onnx

from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.instances.cases import Trial
from matcher.fuzz.properties.bounded import Bounded
from matcher.fuzz.properties.compare import (
    Result,
    beyond,
    described,
    gross,
    is_telling,
    on_probe,
    outside_bounds,
)
from matcher.fuzz.properties.reference import evaluate
from matcher.fuzz.properties.violation import ViolationError
from matcher.fuzz.values.probes import Feeds, Probe, probes
from matcher.graph.facts import Array


class Comparison:
    """Its methods raise ViolationError, or CannotRunError if the results cannot be compared.

    `in_standard_ops` gives the fused model in a form that the reference reads.
    """

    def __init__(
        self,
        trial: Trial,
        fused: onnx.ModelProto,
        in_standard_ops: Callable[[], onnx.ModelProto],
        subject: str,
    ) -> None:
        self._trial, self._subject, self._in_standard_ops = trial, subject, in_standard_ops
        self._original, self._fused = Session(trial.model), Session(fused, fused=True)

    @cached_property
    def _standard(self) -> onnx.ModelProto:
        return self._in_standard_ops()

    def of_group(self) -> bool:
        """Whether it told anything. A group computes what it matched, so the drawn inputs are enough."""
        feeds = self._trial.feeds
        expected = evaluate(self._trial.model, feeds)
        actual = self._run_fused(feeds)
        for array, wanted in zip(actual, expected, strict=True):
            got = Bounded.exact(array).value
            if got.shape != wanted.value.shape or beyond(got, wanted.value, wanted.error).any():
                self._look_closely(feeds, self._original.run(feeds), actual)
        return any(map(is_telling, expected))

    def of_replacement(self) -> bool:
        """Whether it told anything."""
        feeds = self._trial.feeds
        plain = self._original.run(feeds)
        actual = self._run_fused(feeds)
        if not all(np.array_equal(*pair, equal_nan=True) for pair in zip(plain, actual, strict=True)):
            self._look_closely(feeds, plain, actual)
        told = False
        for probe in probes([self._trial.model, self._fused.model], feeds, self._trial.extremes):
            try:
                plain = self._original.run(probe.feeds)
            except CannotRunError:
                continue
            actual = self._run_fused(probe.feeds)
            if any(
                old.shape != new.shape or gross(old, new).any()
                for old, new in zip(plain, actual, strict=True)
            ):
                self._look_closely(probe.feeds, plain, actual, probe)
            told |= any(np.isfinite(array).any() for array in plain)
        return told

    def _run_fused(self, feeds: Feeds) -> list[Array]:
        try:
            return self._fused.run(feeds)
        except CannotRunError as error:
            if error.lacks_op or error.lacks_kernel:
                raise
            self._original.run(feeds)
            raise self._violation(feeds, "does not run, but the original does", [str(error)]) from None

    def _look_closely(
        self, feeds: Feeds, plain: Sequence[Array], actual: Sequence[Array], probe: Probe | None = None
    ) -> None:
        """It allows for the rounding of the original's ops, and of those that replace them."""
        for old, new in zip(plain, actual, strict=True):
            if old.shape != new.shape:
                shapes = f"it has the shape {list(new.shape)}, the original {list(old.shape)}"
                raise self._violation(feeds, "differs from the original", [shapes])
        before = self._reference(self._trial.model, feeds, plain)
        after = self._reference(self._standard, feeds, actual)
        for old_result, new_result in zip(before, after, strict=True):
            wrong = outside_bounds(old_result, new_result) & (probe is None or probe.pointed)
            if probe:
                wrong |= on_probe(old_result, new_result, probe)
            if wrong.any():
                details = described(wrong, new_result.value, old_result.value, "it", "the original")
                raise self._violation(feeds, "differs from the original", details)

    def _reference(self, model: onnx.ModelProto, feeds: Feeds, ran: Sequence[Array]) -> list[Result]:
        """Where there is none, onnxruntime's own result stands for it, without a bound."""
        try:
            found = evaluate(model, feeds, source=self._trial.model)
        except CannotRunError:
            found = []
        if [result.value.shape for result in found] != [array.shape for array in ran]:
            found = [Bounded(Bounded.exact(array).value, np.full(array.shape, np.inf)) for array in ran]
        return list(map(Result, ran, found))

    def _violation(self, feeds: Feeds, predicate: str, details: Sequence[str]) -> ViolationError:
        return ViolationError(replace(self._trial, feeds=feeds), f"{self._subject} {predicate}", details)
