"""The claim of a `~`: two spellings, which are the two outputs of a model, compute the same."""

from dataclasses import replace

import numpy as np

from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.instances.cases import Trial
from matcher.fuzz.properties.bounded import Bounded
from matcher.fuzz.properties.compare import Result, beyond, described, gross, is_telling, on_probe
from matcher.fuzz.properties.reference import evaluate
from matcher.fuzz.properties.violation import Checks, ViolationError
from matcher.fuzz.values.probes import Probe, probes
from matcher.graph.facts import Array

_HEADLINE = "the spellings joined by '~' differ"
_UNSEEN = 2.0**-26  # a relative difference between spellings that float32 cannot hold


def check_claim(trial: Trial, checks: Checks) -> None:
    """Raises ViolationError."""
    try:
        told = _in_float64(trial)
    except CannotRunError as error:
        checks.obstacle = str(error)
        return
    session = Session(trial.model)
    for probe in probes([trial.model], trial.feeds, trial.extremes):
        try:
            told |= _on_probe(replace(trial, feeds=probe.feeds), probe, session)
        except CannotRunError:
            continue
    if told:
        checks.add("claims")
    else:
        checks.obstacle = "no result is a number"


def _in_float64(trial: Trial) -> bool:
    first, other = evaluate(trial.model, trial.feeds, exact=True)
    if first.value.shape != other.value.shape:
        shapes = f"the first has the shape {list(first.value.shape)}, the other {list(other.value.shape)}"
        raise ViolationError(trial, _HEADLINE, [shapes])
    unseen = _UNSEEN * np.nan_to_num(np.abs(first.value), posinf=0) * (first.value.dtype.kind == "f")
    error = first.error + other.error + unseen
    _require_none(beyond(first.value, other.value, error), first.value, other.value, trial)
    return is_telling(Bounded(first.value, error))


def _on_probe(trial: Trial, probe: Probe, session: Session) -> bool:
    try:
        ran = session.run(trial.feeds)
    except CannotRunError as error:
        if not error.lacks_kernel:
            raise
        ran = [result.value for result in evaluate(trial.model, trial.feeds)]
    if ran[0].shape != ran[1].shape or gross(*ran).any():
        if probe.pointed:
            _in_float64(trial)
        first, other = map(Result, ran, evaluate(trial.model, trial.feeds))
        # Only a float32 match is rewritten as the first spelling, and so can overflow as that does.
        probe = replace(probe, overflows=probe.overflows and first.ran.dtype == np.float32)
        _require_none(on_probe(other, first, probe), first.value, other.value, trial)
    return bool(np.isfinite(ran[0]).any())


def _require_none(wrong: Array, first: Array, other: Array, trial: Trial) -> None:
    if wrong.any():
        raise ViolationError(trial, _HEADLINE, described(wrong, first, other, "the first", "the other"))
