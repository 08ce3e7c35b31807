"""A new model gives the original's results."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

import numpy as np

from matcher.fuzz.graphs.execute import CannotRunError
from matcher.fuzz.instances.cases import Kind, Trial
from matcher.fuzz.properties.bounded import Bounded
from matcher.fuzz.properties.compare import beyond, described, is_telling, suspects, wrong_elements
from matcher.fuzz.properties.reference import evaluate
from matcher.fuzz.properties.side import Side
from matcher.fuzz.properties.violation import Checks, ViolationError
from matcher.fuzz.values.probes import SAFE, Feeds, Probe, Probes
from matcher.fuzz.values.sweeps import flattened, sweeps
from matcher.graph.facts import Array
from patterns import Rule

_MOST_JUDGED = 1024  # of a sweep's suspects
_MOST_CONFIRMED = 4
_HINT = "if its inputs are always finite and far from overflow, write 'assumes finite' before the rule's '{'"


@dataclass
class Comparison:
    """Its methods raise ViolationError, or CannotRunError if the results cannot be compared."""

    rule: Rule
    trial: Trial
    old: Side
    new: Side
    headline: str
    checks: Checks
    names: tuple[str, str] = ("it", "the original")
    stable: bool = True  # the new model takes the old one's place, so it must be as accurate

    def of_group(self) -> bool:
        """Whether it told anything. A group computes what it matched, so the drawn inputs are enough."""
        feeds = self.trial.feeds
        if self.old.traps(feeds) is not None:
            return False
        expected, actual = evaluate(self.trial.model, feeds), self._run_new(feeds)
        for array, wanted in zip(actual, expected, strict=True):
            got = Bounded.exact(array).value
            if got.shape != wanted.value.shape or beyond(got, wanted.value, wanted.error).any():
                self._judge(Probe(feeds, overflows=False), self.old.run(feeds), actual)
        return any(map(is_telling, expected))

    def on_probes(self) -> bool:
        """Whether it told anything."""
        trial, told = self.trial, False
        is_finite = all(np.isfinite(array).all() for array in trial.feeds.values())
        if (is_finite or not self.rule.assumes_finite) and self.old.traps(trial.feeds) is None:
            self._judge(
                Probe(trial.feeds, poles=False, overflows=False),
                self.old.run(trial.feeds),
                self._run_new(trial.feeds),
            )
        for probe in self._probes():
            try:
                old = self.old.run(probe.feeds)
            except CannotRunError as error:
                if error.lacks_kernel or error.lacks_op:
                    raise
                continue
            new = self._run_new(probe.feeds)
            if any(
                a.shape != b.shape or (a.tobytes() != b.tobytes() and suspects(a, b, probe).any())
                for a, b in zip(old, new, strict=True)
            ):
                self._judge(probe, old, new)
            told = told or any(np.isfinite(array).any() for array in old)
        return told

    def _probes(self) -> Iterator[Probe]:
        probes = Probes([self.old.model, self.new.model], self.trial.feeds, self.rule.assumes_finite)
        found = chain(
            probes.ordinary(),
            probes.extreme() if self.trial.extremes else (),
            self._found_by_sweeps(probes) if self.trial.limits else (),
            probes.special() if self.trial.limits and not self.rule.assumes_finite else (),
        )
        # A near miss may put a pole after the match, where any change of rounding shows.
        is_unsteady = probes.may_cancel or self.trial.kind == Kind.near_miss
        return (replace(probe, poles=False) if is_unsteady else probe for probe in found)

    def _found_by_sweeps(self, probes: Probes) -> Iterator[Probe]:
        """A sweep runs the formulas at another shape, so it only proposes inputs for the models."""
        flat_old, flat_new = flattened(self.old.model), flattened(self.new.model)
        if not (flat_old and flat_new and probes.free and probes.free.keys() == self.trial.feeds.keys()):
            return
        old, new = Side(flat_old), Side(flat_new, flat_old)
        to_the_limit = not probes.finite and self.trial.kind != Kind.claim
        # It cannot be run where a bound of Clip is an input, or a result is constant.
        with suppress(CannotRunError, ValueError):
            for sweep in sweeps(probes, partial(self._both, old, new), to_the_limit):
                for feeds in self._wrong_points(old, new, sweep):
                    filled = {x: np.full(like.shape, feeds[x], like.dtype) for x, like in probes.free.items()}
                    yield replace(sweep, feeds=filled)
            self.checks.add("swept")

    def _both(self, old: Side, new: Side, feeds: Feeds) -> list[Array]:
        """Zeros stand for results that cannot be had."""
        try:
            return [*old.run(feeds), *new.run(feeds)]
        except CannotRunError:
            return [np.zeros(len(next(iter(feeds.values()))))] * 2 * len(old.model.graph.output)

    def _wrong_points(self, old: Side, new: Side, sweep: Probe) -> Iterator[Feeds]:
        def at(feeds: Feeds, places: Array) -> Feeds:
            return {name: array[places] for name, array in feeds.items()}

        feeds = sweep.feeds
        if (undefined := old.traps(feeds)) is not None:
            feeds = at(feeds, ~undefined)
        if (wrong := new.traps(feeds)) is None:
            pairs = zip(old.run(feeds), new.run(feeds), strict=True)
            places = np.flatnonzero(np.any([suspects(a, b, sweep, alone=True) for a, b in pairs], axis=0))
            if not places.size:
                return
            feeds = at(feeds, places[:: -(-len(places) // _MOST_JUDGED)])
            results = zip(old.results(feeds, old.run(feeds)), new.results(feeds, new.run(feeds)), strict=True)
            wrong = np.any(
                [wrong_elements(*pair, sweep, self.rule.tolerance, self.stable) for pair in results], axis=0
            )
        feeds = at(feeds, wrong)
        oddness = sum(np.abs(np.log(np.abs(array.astype(float)) + 1e-60)) for array in feeds.values())
        yield from (at(feeds, place) for place in np.argsort(oddness)[:_MOST_CONFIRMED])

    def _run_new(self, feeds: Feeds) -> list[Array]:
        try:
            return self.new.run(feeds)
        except CannotRunError as error:
            if error.lacks_op or error.lacks_kernel:
                raise
            old = self.old.run(feeds)
            # Some kernels refuse an empty tensor that ONNX allows, where there is nothing to compute.
            if not any(array.size for array in old) and self.new.gives(feeds, [array.shape for array in old]):
                raise
            detail = f"{self.names[0]} does not run, but {self.names[1]} does: {error}"
            raise self._violation(feeds, [detail]) from None

    def _judge(self, probe: Probe, old: Sequence[Array], new: Sequence[Array]) -> None:
        for before, after in zip(
            self.old.results(probe.feeds, old), self.new.results(probe.feeds, new), strict=True
        ):
            if before.ran.shape != after.ran.shape:
                shapes = list(after.ran.shape), list(before.ran.shape)
                detail = f"{self.names[0]} has the shape {shapes[0]}, {self.names[1]} {shapes[1]}"
                raise self._violation(probe.feeds, [detail])
            if before.ran.tobytes() == after.ran.tobytes():
                continue
            if (wrong := wrong_elements(before, after, probe, self.rule.tolerance, self.stable)).any():
                details = described(wrong, after.ran, before.ran, *self.names)
                floats = [x.astype(float) for x in probe.feeds.values() if x.dtype.kind == "f"]
                at_limit = not all((np.abs(x) < SAFE).all() for x in floats)
                raise self._violation(
                    probe.feeds,
                    details + [_HINT] * ((at_limit or probe.infinities) and not self.rule.assumes_finite),
                )

    def _violation(self, feeds: Feeds, details: Sequence[str]) -> ViolationError:
        return ViolationError(replace(self.trial, feeds=feeds), self.headline, details)
