"""Hold a fused model against its original (docs/verification.md)."""

import math
from dataclasses import dataclass
from typing import Literal, Unpack

from matcher.export.calls import PRECISION_KEY
from matcher.graph.region import DOMAIN
from matcher.load import LoadOptions, Model
from matcher.support.progress import announce
from matcher.verify.bound import Tolerance
from matcher.verify.coverage import Coverage
from matcher.verify.dataflow import Dataflow
from matcher.verify.divergence import Divergence
from matcher.verify.inputs.arrays import Inputs, read_inputs
from matcher.verify.inputs.search import NoInputsError, sizes_of
from matcher.verify.jitter import LOSSES
from matcher.verify.reference import Reference, open_original, samples_of
from matcher.verify.runnable import Runnable, runnable
from matcher.verify.sessions import SessionCheck

__all__ = ["OutputDifference", "Verification", "verify", "why_unloadable"]

_ONNXRUNTIME_DOMAINS = ("ai.onnx", "com.microsoft", "com.ms.", DOMAIN)
_MAX_TELLING_ERROR = 0.01  # of outputs that are the only evidence
_IMPORTED = "The reference is our own import of the TensorFlow model, not TensorFlow itself."


@dataclass(frozen=True)
class OutputDifference:
    """The worst over all inputs, with the library and without."""

    name: str
    max_absolute: float
    max_relative: float  # to the output's largest magnitude
    comparable: bool = True  # false if it depends on a random op; then the errors are NaN


@dataclass(frozen=True)
class Verification:
    status: Literal["agreed", "differs", "unverified"]
    summary: str
    outputs: tuple[OutputDifference, ...] = ()
    sizes: tuple[str, ...] = ()
    divergence: Divergence | None = None


def verify(
    original: Model,
    fused: Model,
    inputs: Inputs | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[LoadOptions],
) -> Verification:
    """Run `fused` with the kernel library and without it, on `inputs` or on generated ones.

    `rtol` and `atol` bound the outputs, in place of the bound that follows the model's rounding.
    `options` say how to load `original`. InputError means that a model or `inputs` is unusable.
    """
    tolerance = Tolerance.given(rtol, atol)
    with runnable(original, **options) as before, runnable(fused) as after:
        feeds = None if inputs is None else read_inputs(inputs, before.inputs)
        loss = LOSSES.get(after.metadata.get(PRECISION_KEY, ""), 0)
        announce("Running the original")
        try:
            samples, excuse = samples_of(before, feeds, long=bool(loss)), ""
        except NoInputsError as error:
            samples, excuse = [], f"no inputs could be generated, as {error}. Give some with --inputs"
        if fault := _interface_fault(before, after):
            return Verification("differs", f"Differs from the original: {fault}.")
        if excuse:
            if failure := SessionCheck(Reference(before), after).first_fault():
                return Verification("differs", f"Differs from the original: {failure.text}.")
            return Verification("unverified", f"Unverified: {excuse}.")
        reference = Reference(before, samples, loss)
        return _verdict(reference, after, tolerance, "generated" if feeds is None else "the given")


def why_unloadable(original: Model, fused: Model, **options: Unpack[LoadOptions]) -> str | None:
    """Load `fused` with the library and without, and run nothing. An unloadable original is an InputError.

    Ops that rules emit for another back end cannot load here, so a model with such ops passes.
    """
    with runnable(original, **options) as before, runnable(fused) as after:
        with open_original(before):
            pass
        old, new = ({entry.domain for entry in model.skeleton.opset_import} for model in (before, after))
        if any(
            domain and not domain.startswith(_ONNXRUNTIME_DOMAINS)
            for domain in new - old - {function.domain for function in after.skeleton.functions}
        ):
            return None
        fault = SessionCheck(Reference(before), after).first_fault()
        return f"The fused model is unusable: {fault.text}." if fault else None


def _interface_fault(before: Runnable, after: Runnable) -> str | None:
    if set(before.outputs) != set(after.outputs):
        return f"its outputs are {after.outputs} instead of {before.outputs}"
    old, new = ({spec.name: spec.dtype for spec in model.inputs} for model in (before, after))
    changed = sorted(name for name, _ in old.items() ^ new.items())
    return f"input {changed[0]!r} is not in both models with one type" if changed else None


def _verdict(reference: Reference, fused: Runnable, tolerance: Tolerance | None, origin: str) -> Verification:
    sessions, coverage = SessionCheck(reference, fused, tolerance), Coverage(reference, Dataflow(fused))
    if not tolerance and not sessions.fails_outright():
        announce("Checking each group")
        coverage.check_every_path()
    fault = None if coverage.divergence else sessions.first_fault()
    if fault and fault.sample is not None:
        coverage.check(fault.sample)

    outputs = tuple(_output_difference(name, reference, sessions) for name in reference.model.outputs)
    sizes = tuple(dict.fromkeys(sizes_of(sample.feeds) for sample in reference.samples))
    notes = [*sessions.notes, *[_IMPORTED] * reference.model.imported]
    if fault or coverage.divergence:
        found = coverage.divergence or coverage.doubt
        causes = [cause.text for cause in (fault, found) if cause]
        text = ". ".join([causes[0], *(cause[0].upper() + cause[1:] for cause in causes[1:])])
        summary = " ".join([f"Differs from the original: {text}.", *notes])
        return Verification("differs", summary, outputs, sizes, found)
    if doubt := _too_little_evidence(outputs, coverage, tolerance):
        return Verification("unverified", " ".join([f"Unverified: {doubt}.", *notes]), outputs, sizes)
    opening = (
        f"Agrees with the original, with the library and without it, on {origin} inputs ({'; '.join(sizes)})"
    )
    summary = " ".join([opening + _evidence(outputs, coverage, tolerance, fused), *notes])
    return Verification("agreed", summary, outputs, sizes)


def _output_difference(name: str, reference: Reference, sessions: SessionCheck) -> OutputDifference:
    if name not in reference.comparable:
        return OutputDifference(name, math.nan, math.nan, comparable=False)
    worst = sessions.worst(name)
    return OutputDifference(name, worst.max_absolute, worst.max_relative)


def _too_little_evidence(
    outputs: tuple[OutputDifference, ...], coverage: Coverage, tolerance: Tolerance | None
) -> str | None:
    errors = [output.max_relative for output in outputs if output.comparable]
    if not errors and (coverage.obstacle or not coverage.compared_anything):
        return "every output of the original is random"
    if coverage.obstacle and max(errors) > _MAX_TELLING_ERROR and not (tolerance or coverage.reference.loss):
        return f"rounding could hide a fault in the outputs, and no group was checked: {coverage.obstacle}"
    return None


def _evidence(
    outputs: tuple[OutputDifference, ...], coverage: Coverage, tolerance: Tolerance | None, fused: Runnable
) -> str:
    text = "."
    if compared := [output for output in outputs if output.comparable]:
        precision = f" in {fused.metadata[PRECISION_KEY]}" if coverage.reference.loss else ""
        text = (
            f": the largest error is {max(output.max_absolute for output in compared):.2g} "
            f"({max(output.max_relative for output in compared):.2g} of its output's largest value), "
            f"within {tolerance or f'what rounding{precision} does to this model'}."
        )
        if (noise := coverage.reference.largest_noise) > _MAX_TELLING_ERROR and not precision:
            text += f" The original amplifies rounding: a change of last digits moves it by {noise:.2g}."
    checked, total = coverage.groups
    if coverage.obstacle:
        text += f" The groups could not be checked one by one: {coverage.obstacle}."
    elif checked:
        text += (
            f" On the original's values, {checked:,} of {total:,} groups were checked one by one, "
            f"with errors up to {coverage.largest_error:.2g}."
        )
    if random := [repr(output.name) for output in outputs if not output.comparable]:
        text += f" Not compared, being random: {', '.join(random)}."
    return text
