"""Hold a fused model against its original (docs/verification.md)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Unpack

from matcher.export.calls import PRECISION_KEY
from matcher.graph.region import DOMAIN
from matcher.load import LoadOptions, Model
from matcher.padding.zeros import listed
from matcher.runtime.isolated import OnnxruntimeError
from matcher.support.progress import announce
from matcher.verify.bound import Tolerance
from matcher.verify.cost import cost_of
from matcher.verify.coverage import Coverage
from matcher.verify.dataflow import Dataflow
from matcher.verify.divergence import Divergence
from matcher.verify.faithful import UnfaithfulError, rounded_original
from matcher.verify.inputs.arrays import Inputs
from matcher.verify.inputs.search import Sample, sizes_of
from matcher.verify.loss import in_words
from matcher.verify.original import Original, tried_on
from matcher.verify.padding import with_zeros, zeroed_outputs
from matcher.verify.reference import Reference, open_original, run_again
from matcher.verify.runnable import Runnable, runnable
from matcher.verify.saturation import SATURATION_NOTE, make_products_exact
from matcher.verify.sessions import SessionCheck

__all__ = ["OutputDifference", "Verification", "compare", "verify", "why_unloadable"]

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
    loss: dict[str, float] | None = field(default=None, hash=False)  # of a lower precision, by output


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
    with (
        runnable(fused) as after,
        tried_on(original, inputs, PRECISION_KEY in after.metadata, **options) as before,
    ):
        return compare(before, after, tolerance)


def compare(original: Original, fused: Runnable, tolerance: Tolerance | None) -> Verification:
    if fault := _interface_fault(original.model, fused):
        return _differs(fault)
    if original.saturates:
        make_products_exact(fused.skeleton)
    if not (names := zeroed_outputs(original.model, fused)):
        return _compared(original, fused, tolerance)
    with with_zeros(original.model, names) as zeroed:
        if original.saturates:
            make_products_exact(zeroed.skeleton)
        changed = original.changed_to(zeroed)
        if len(changed.samples) < len(original.samples):
            return _differs("its zeros for padded rows do not fit some inputs that the original takes")
        verdict = _compared(changed, fused, tolerance)
    note = f" In {listed(names)}, the real rows were compared with the original's, and padded rows with zero."
    return replace(verdict, summary=verdict.summary + note * (verdict.status != "unverified"))


def _compared(original: Original, fused: Runnable, tolerance: Tolerance | None) -> Verification:
    samples, precision = original.samples, fused.metadata.get(PRECISION_KEY)
    origin = "the given" if original.given else "generated"
    if precision and not tolerance:
        verdict = _verdict_on_stored_weights(original.model, fused, samples, origin)
    else:
        verdict = _verdict(Reference(original.model, samples), fused, tolerance, origin)
    if verdict.status == "differs":
        return verdict
    if original.excuse:
        return Verification("unverified", f"Unverified: {original.excuse}.")
    if original.saturates:
        verdict = replace(verdict, summary=f"{verdict.summary} {SATURATION_NOTE}")
    return _with_loss(verdict, original, fused) if precision else verdict


def _differs(fault: str) -> Verification:
    return Verification("differs", f"Differs from the original: {fault}.")


def _verdict_on_stored_weights(
    before: Runnable, after: Runnable, samples: Sequence[Sample], origin: str
) -> Verification:
    try:
        with rounded_original(before, after) as rounded:
            make_products_exact(rounded.model.skeleton)
            again = run_again(rounded.model, samples)
            subject = (
                f"The same model in {after.metadata[PRECISION_KEY]}: {rounded.faithful:,} stored "
                f"weight{'s are' if rounded.faithful != 1 else ' is'} the original's, rounded. "
            )
            if rounded.unpaired:
                subject += (
                    f"{rounded.unpaired:,} with no original of their own are checked only by their results. "
                )
            subject += "With those weights, the original gives its results"
            return _verdict(Reference(rounded.model, again, lossy=True), after, None, origin, subject)
    except UnfaithfulError as error:
        return _differs(str(error))


def _with_loss(verdict: Verification, original: Original, fused: Runnable) -> Verification:
    precision, (feeds, inputs) = fused.metadata[PRECISION_KEY], original.to_measure_on
    try:
        losses = cost_of(original.model, fused, feeds)
    except OnnxruntimeError as error:
        return _differs(f"with the library, on {inputs}, {error}")
    advice = "" if original.given else " Give real inputs with --inputs to learn the loss that you will see."
    return replace(
        verdict,
        summary=f"{verdict.summary} What {precision} costs, on {inputs}: {in_words(losses)}.{advice}",
        outputs=tuple(
            OutputDifference(n, loss.max_absolute, loss.max_relative) for n, loss in losses.items()
        ),
        loss={name: loss.share for name, loss in losses.items()},
    )


def why_unloadable(before: Runnable, after: Runnable) -> str | None:
    """Load `after` with the library and without, and run nothing. An unloadable original is an InputError.

    Ops that rules emit for another back end cannot load here, so a model with such ops passes.
    """
    with open_original(before):
        pass
    old, new = ({entry.domain for entry in model.skeleton.opset_import} for model in (before, after))
    defined = {function.domain for function in after.skeleton.functions}
    if any(domain and not domain.startswith(_ONNXRUNTIME_DOMAINS) for domain in new - old - defined):
        return None
    fault = SessionCheck(Reference(before), after).first_fault()
    return f"The fused model is unusable: {fault.text}." if fault else None


def _interface_fault(before: Runnable, after: Runnable) -> str | None:
    if set(before.outputs) != set(after.outputs):
        return f"its outputs are {after.outputs} instead of {before.outputs}"
    old, new = ({spec.name: spec.dtype for spec in model.inputs} for model in (before, after))
    changed = sorted(name for name, _ in old.items() ^ new.items())
    return f"input {changed[0]!r} is not in both models with one type" if changed else None


def _verdict(
    reference: Reference,
    fused: Runnable,
    tolerance: Tolerance | None,
    origin: str,
    subject: str = "Agrees with the original",
) -> Verification:
    if not reference.samples:
        failure = SessionCheck(reference, fused).first_fault()
        return _differs(failure.text) if failure else Verification("unverified", "Unverified: nothing ran.")
    sessions, coverage = SessionCheck(reference, fused, tolerance), Coverage(reference, Dataflow(fused))
    if not tolerance and not sessions.fails_outright():
        announce("Checking each group")
        coverage.check_every_path()
    fault = None if coverage.divergence else sessions.first_fault()
    if fault and fault.sample is not None:
        coverage.check(fault.sample)

    outputs = tuple(_output_difference(name, reference, sessions) for name in reference.model.outputs)
    sizes = tuple(dict.fromkeys(sizes_of(sample.feeds) for sample in reference.samples if not sample.edge))
    notes = [*sessions.notes, *[_IMPORTED] * reference.model.imported]
    if fault or coverage.divergence:
        found = coverage.divergence or coverage.doubt
        causes = [cause.text for cause in (fault, found) if cause]
        text = ". ".join([causes[0], *(cause[0].upper() + cause[1:] for cause in causes[1:])])
        summary = " ".join([f"Differs from the original: {text}.", *notes])
        return Verification("differs", summary, outputs, sizes, found)
    if doubt := _too_little_evidence(outputs, coverage, tolerance):
        return Verification("unverified", " ".join([f"Unverified: {doubt}.", *notes]), outputs, sizes)
    opening = f"{subject}, with the library and without it, on {origin} inputs ({'; '.join(sizes)})"
    summary = " ".join([opening + _evidence(outputs, coverage, tolerance), *notes])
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
    if coverage.obstacle and max(errors) > _MAX_TELLING_ERROR and not tolerance:
        return f"rounding could hide a fault in the outputs, and no group was checked: {coverage.obstacle}"
    return None


def _evidence(outputs: tuple[OutputDifference, ...], coverage: Coverage, tolerance: Tolerance | None) -> str:
    text, compared = ".", [output for output in outputs if output.comparable]
    if coverage.reference.lossy:
        text = ", within what the rounding of activations explains."
    elif coverage.reference.has_unsteady_length or any(math.isinf(each.max_absolute) for each in compared):
        text = (
            ". Rounding alone changes a length or an infinity in the original, so this rests on the groups."
        )
    elif compared:
        text = (
            f": the largest error is {max(output.max_absolute for output in compared):.2g} "
            f"({max(output.max_relative for output in compared):.2g} of its output's largest value), "
            f"within {tolerance or 'what rounding does to this model'}."
        )
        if (noise := coverage.reference.largest_noise) > _MAX_TELLING_ERROR:
            text += f" The original amplifies rounding: a change of last digits moves it by {noise:.2g}."
    if edges := dict.fromkeys(sample.edge for sample in coverage.reference.samples if sample.edge):
        text += f" Also tried: {', '.join(edges)}."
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
