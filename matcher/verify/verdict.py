"""Hold a fused model against its original."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Unpack

import numpy as np
import onnxruntime as ort

from matcher.export.calls import PRECISION_KEY
from matcher.export.save import temporary_model
from matcher.graph.facts import Array
from matcher.load import load
from matcher.runtime.runner import Outputs, Runner, library_session, reference_session
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.arrays import Feeds, Inputs, flatten, read_inputs
from matcher.verify.compare import Difference, bound_text, compare
from matcher.verify.inputs import Sample, generate_inputs, sizes_of
from matcher.verify.rounding import Rounding, remove_quantization
from matcher.verify.runner import LoadOptions, Model, Runnable, runnable

__all__ = ["OutputDifference", "Verification", "verify"]


@dataclass(frozen=True)
class OutputDifference:
    """The worst over all inputs, with the library and without."""

    name: str
    max_absolute: float
    max_relative: float  # to the output's largest magnitude
    comparable: bool = True  # false if two runs of the original differ; then the errors are NaN


@dataclass(frozen=True)
class Verification:
    status: Literal["agreed", "differs", "unverified"]
    summary: str
    outputs: tuple[OutputDifference, ...] = ()
    sizes: tuple[str, ...] = ()


class _Reference(NamedTuple):
    samples: list[Sample]
    random: frozenset[str]  # outputs that change from run to run


class _Finding(NamedTuple):
    output: str
    difference: Difference
    circumstances: str


class _UnverifiedError(Exception):
    """Why there is nothing to compare with."""


class _MismatchError(Exception):
    """A difference that is not one of values."""


def verify(
    original: Model, fused: Model, inputs: Inputs | None = None, **options: Unpack[LoadOptions]
) -> Verification:
    """Run `fused` with the kernel library and without it, on `inputs` or on generated ones.

    `options` say how to load `original`. InputError means that a model or `inputs` is unusable.
    """
    with runnable(original, **options) as before, runnable(fused) as after:
        feeds = None if inputs is None else read_inputs(inputs, before.inputs)
        roundings = _allowed_roundings(before, after)
        try:
            _check_interface(before, after)
            reference = _reference(before, None if feeds is None else [feeds])
            findings = _compare_runs(after, reference, roundings)
            verdict = _verdict(findings, reference, list(roundings), generated=feeds is None)
            if verdict.status == "agreed" and _coarsest(findings) == Rounding.QUANTIZED:
                return _confirm_unrounded(verdict, before, after, reference)
            return verdict
        except _UnverifiedError as reason:
            return Verification("unverified", f"Unverified: {reason}.")
        except _MismatchError as reason:
            return Verification("differs", f"Differs from the original: {reason}.")


def _allowed_roundings(before: Runnable, after: Runnable) -> dict[str, Rounding]:
    finest = Rounding.BFLOAT16 if after.metadata.get(PRECISION_KEY) == "bfloat16" else Rounding.NONE
    return {name: max(rounding, finest) for name, rounding in before.roundings.items()}


def _check_interface(before: Runnable, after: Runnable) -> None:
    if before.roundings.keys() != after.roundings.keys():
        raise _MismatchError(f"its outputs are {list(after.roundings)} instead of {list(before.roundings)}")
    old, new = ({spec.name: spec.dtype for spec in model.inputs} for model in (before, after))
    if changed := sorted(name for name, _ in old.items() ^ new.items()):
        raise _MismatchError(f"input {changed[0]!r} is not in both models with one type")


def _reference(model: Runnable, given: Sequence[Feeds] | None) -> _Reference:
    announce("Running the original")
    gc.collect()  # graphs are cyclic, and the ones loaded so far may hold gigabytes
    try:
        run = Runner(lambda: reference_session(model.path))
    except InputError as error:
        raise _UnverifiedError(f"the original is no reference, as {error}") from None
    try:
        samples = (
            [Sample(feeds, run(feeds)) for feeds in given] if given else generate_inputs(model.inputs, run)
        )
        reruns = [(sample.outputs, run(sample.feeds)) for sample in samples]
    except InputError as error:
        if given:
            raise InputError(f"{model.label}: on the given inputs, {error}") from None
        raise _UnverifiedError(f"no inputs could be generated, as {error}. Give some with --inputs") from None
    random = (
        name
        for first, second in reruns
        for name in first
        if any(difference.fault for difference in _differences(name, second, first, Rounding.NONE))
    )
    return _Reference(samples, frozenset(random))


def _compare_runs(
    model: Runnable, reference: _Reference, roundings: Mapping[str, Rounding]
) -> list[_Finding]:
    ways: dict[str, Callable[[], ort.InferenceSession]] = {
        "with the library": lambda: library_session(model.path),
        "without the library": lambda: reference_session(model.path),
    }
    findings: list[_Finding] = []
    for way, start in ways.items():
        announce(f"Running the fused model {way}")
        try:
            run = Runner(start)
            results = [run(sample.feeds) for sample in reference.samples]
        except InputError as error:
            raise _MismatchError(f"{way}, {error}") from None
        del run  # one session at a time
        findings += (
            _Finding(name, difference, f"{way}, at input size {sizes_of(sample.feeds)}")
            for sample, actual in zip(reference.samples, results, strict=True)
            for name in sample.outputs
            if name not in reference.random
            for difference in _differences(name, actual, sample.outputs, roundings[name])
        )
    return findings


def _differences(name: str, actual: Outputs, expected: Outputs, rounding: Rounding) -> Iterator[Difference]:
    got: dict[str, Array] = flatten({name: actual[name]})
    wanted = flatten({name: expected[name]})
    if got.keys() != wanted.keys():
        yield Difference(np.inf, np.inf, fault=f"holds {len(got)} tensors instead of {len(wanted)}")
    else:
        yield from (compare(got[part], wanted[part], rounding) for part in wanted)


def _coarsest(findings: list[_Finding]) -> Rounding:
    return max((finding.difference.rounding for finding in findings), default=Rounding.NONE)


def _verdict(
    findings: list[_Finding], reference: _Reference, names: list[str], generated: bool
) -> Verification:
    errors = tuple(_output_difference(name, findings, name not in reference.random) for name in names)
    sizes = tuple(dict.fromkeys(sizes_of(sample.feeds) for sample in reference.samples))
    for name, difference, circumstances in findings:
        if difference.fault:
            summary = (
                f"Differs from the original: {circumstances}, output {name!r} {difference.fault}. "
                f"Allowed is {bound_text(difference.rounding)}."
            )
            return Verification("differs", summary, errors, sizes)

    compared = [error for error in errors if error.comparable]
    if not compared:
        return Verification(
            "unverified", "Unverified: every output of the original is random.", errors, sizes
        )
    origin = "generated" if generated else "the given"
    summary = (
        f"Agrees with the original, with the library and without it, on {origin} "
        f"inputs ({'; '.join(sizes)}): the largest error is {max(e.max_absolute for e in compared):.2g} "
        f"({max(e.max_relative for e in compared):.2g} of its output's largest value), "
        f"within {bound_text(_coarsest(findings))}."
    )
    if reference.random:
        summary += f" Not compared, being random: {', '.join(map(repr, sorted(reference.random)))}."
    return Verification("agreed", summary, errors, sizes)


def _output_difference(name: str, findings: list[_Finding], comparable: bool) -> OutputDifference:
    if not comparable:
        return OutputDifference(name, np.nan, np.nan, comparable=False)
    own = [finding.difference for finding in findings if finding.output == name] or [Difference()]
    return OutputDifference(name, max(d.max_absolute for d in own), max(d.max_relative for d in own))


def _confirm_unrounded(
    verdict: Verification, before: Runnable, after: Runnable, reference: _Reference
) -> Verification:
    """The bound for quantized models could hide a real fault, so also compare both without the rounding."""
    old, new = (load(model.path).model for model in (before, after))
    loose = "Unverified: its quantization cannot be taken out, so only a loose check was possible."
    inconclusive = replace(verdict, status="unverified", summary=f"{loose} {verdict.summary}")
    if not (remove_quantization(old) and remove_quantization(new)):
        return inconclusive
    with temporary_model(old) as old_path, temporary_model(new) as new_path:
        with runnable(old_path) as smooth:
            roundings = _allowed_roundings(smooth, after)
        try:
            expected = _reference(smooth, [sample.feeds for sample in reference.samples])
            findings = _compare_runs(replace(after, path=new_path), expected, roundings)
        except (InputError, _UnverifiedError, _MismatchError):
            return inconclusive
    preface = "With the activations of both models left unrounded"
    for name, difference, circumstances in findings:
        if difference.fault:
            summary = (
                f"Differs from the original. {preface}, {circumstances}, output {name!r} {difference.fault}."
            )
            return replace(verdict, status="differs", summary=summary)
    strict = f"{preface}, they agree within {bound_text(_coarsest(findings))}."
    return replace(verdict, summary=f"{verdict.summary} {strict}")
