"""What must hold for a rule on one model."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from matcher.engine.select.selection import Cause
from matcher.export.fusion import fuse_groups
from matcher.fuzz.bounded import Bounded, distance
from matcher.fuzz.cases import Kind, Trial
from matcher.fuzz.execute import CannotRunError, run_fused, run_plain
from matcher.fuzz.reference import evaluate
from matcher.fuzz.write import REQUIRED
from matcher.graph.facts import Array
from matcher.graph.origin import origins_of
from matcher.graph.region import DOMAIN
from matcher.load import load
from matcher.rewrite.analysis import Analysis, analyse
from matcher.support.errors import InputError
from patterns import Rule

_MARGIN = 4  # on the first-order bounds
_UNSEEN = 2.0**-26  # a relative difference between spellings that float32 cannot hold
_SHOWN = 3


class ViolationError(AssertionError):
    def __init__(self, trial: Trial, headline: str, details: Iterable[str] = ()) -> None:
        super().__init__(headline)
        self.trial, self.headline, self.details = trial, headline, tuple(details)


def check(rule: Rule, trial: Trial) -> Counter[str]:
    """Counts what was really checked. Raises ViolationError."""
    with np.errstate(all="ignore"):
        if trial.kind == Kind.claim:
            return Counter(_check_claim(trial))
        try:
            return Counter(_check_model(rule, trial))
        except ViolationError:
            raise
        except Exception as error:  # a crash is a finding too, and worth shrinking
            if isinstance(error, InputError) and not _runs(trial):
                return Counter()
            raise ViolationError(
                trial, "matching or fusing stops with an error", [f"{type(error).__name__}: {error}"]
            ) from error


def names_in(nodes: Iterable[ir.Node]) -> set[str]:
    return {origin.name for node in nodes for origin in origins_of(node)}


def matched_names(analysis: Analysis) -> list[set[str]]:
    """The nodes of each match, chosen or not, by their names in the model."""
    found = [
        {origin.name for origin in group.written} if group.written else names_in(group.nodes)
        for group in analysis.groups
    ]
    return found + [
        names_in(loss.match.core | loss.match.slack)
        for loss in analysis.losses
        if loss.cause in (Cause.OVERLAP, Cause.NOT_EMITTED)
    ]


def _check_claim(trial: Trial) -> list[str]:
    try:
        first, other = evaluate(trial.model, trial.feeds, exact=True)
    except CannotRunError:
        return []
    headline = "the spellings joined by '~' differ"
    if first.value.shape != other.value.shape:
        shapes = f"the first has the shape {list(first.value.shape)}, the other {list(other.value.shape)}"
        raise ViolationError(trial, headline, [shapes])
    error = first.error + other.error
    error = error + _UNSEEN * np.nan_to_num(np.abs(first.value), posinf=0) * (first.value.dtype.kind == "f")
    if (wrong := _beyond(first.value, other.value, error)).any():
        raise ViolationError(
            trial, headline, _differences(wrong, first.value, other.value, "the first", "the other")
        )
    return ["claims"] if np.isfinite(error).any() else []


def _check_model(rule: Rule, trial: Trial) -> list[str]:
    analysis = analyse(load(trial.model), [rule])
    if trial.kind == Kind.near_miss:
        return [
            "near misses",
            *(["near misses run"] if analysis.groups and _check_fused(analysis, trial) else []),
        ]
    required = {node.name for node in trial.model.graph.node if node.name.startswith(REQUIRED)}
    if not any(required <= names for names in matched_names(analysis)):
        raise ViolationError(trial, "an instance does not match", _why_unmatched(analysis, trial, required))
    return ["instances", *(["replaced", *_check_fused(analysis, trial)] if analysis.groups else [])]


def _why_unmatched(analysis: Analysis, trial: Trial, required: set[str]) -> list[str]:
    def ops(names: set[str]) -> str:
        return ", ".join(node.op_type for node in trial.model.graph.node if node.name in names)

    if found := matched_names(analysis):
        return [f"the largest match lacks {ops(min((required - names for names in found), key=len))}"]
    if removed := required - names_in(analysis.source.model.graph):
        return [f"normalization removes {ops(removed)} before rules are matched"]
    return [f"a match was ruled out: {loss.reason}" for loss in analysis.losses[:1]]


def _check_fused(analysis: Analysis, trial: Trial) -> list[str]:
    rule = analysis.rules[0]
    fused = ir.to_proto(fuse_groups(analysis))
    subject = "the emitted op" if rule.emit else "the fused model"
    subject += f", on a near miss with {trial.about}," if trial.kind == Kind.near_miss else ""
    try:
        expected = evaluate(trial.model, trial.feeds)
    except CannotRunError:
        return []
    try:
        actual = run_fused(fused, trial.feeds)
    except CannotRunError as error:
        lacks_the_op = rule.emit and any(
            sign in str(error) for sign in ("not a registered", "NOT_IMPLEMENTED")
        )
        if lacks_the_op or not _runs(trial):
            return []
        raise ViolationError(trial, f"{subject} does not run, but the original does", [str(error)]) from None
    if _first_difference(actual, expected) and (details := _confirmed(rule, trial, actual, expected)):
        raise ViolationError(trial, f"{subject} differs from the original", details)
    if not any(np.isfinite(result.error).any() or not result.error.size for result in expected):
        return []
    return ["compared", *(["emitted"] if rule.emit else ["native"] if _is_native(fused) else [])]


def _is_native(model: onnx.ModelProto) -> bool:
    return any(node.domain == DOMAIN and node.attribute for node in model.graph.node)


def _runs(trial: Trial) -> bool:
    try:
        run_plain(trial.model, [trial.feeds])
    except CannotRunError:
        return False
    return True


def _confirmed(rule: Rule, trial: Trial, actual: Sequence[Array], expected: list[Bounded]) -> list[str]:
    """A second look, which allows for the rounding of the ops that replace the original's.

    Where onnxruntime reads the standard otherwise than the reference, as for NaN in Max, it is right too.
    """
    with suppress(CannotRunError):
        rewritten = ir.to_proto(fuse_groups(analyse(load(trial.model), [rule]), inline=True))
        expected = [
            Bounded(old.value, old.error + new.error) if old.value.shape == new.value.shape else old
            for old, new in zip(expected, evaluate(rewritten, trial.feeds), strict=True)
        ]
    try:
        (plain,) = run_plain(trial.model, [trial.feeds])
    except CannotRunError:
        return _first_difference(actual, expected)
    return _first_difference(actual, expected, plain)


def _first_difference(
    actual: Sequence[Array], expected: Sequence[Bounded], plain: Sequence[Array] = ()
) -> list[str]:
    for at, (array, wanted) in enumerate(zip(actual, expected, strict=True)):
        got = Bounded.exact(array).value
        second = Bounded.exact(plain[at]).value if plain else wanted.value
        if got.shape != wanted.value.shape:
            if got.shape == second.shape:
                continue
            return [f"it has the shape {list(got.shape)}, the original {list(wanted.value.shape)}"]
        wrong = _beyond(got, wanted.value, wanted.error)
        if plain and second.shape == got.shape:
            wrong &= _beyond(got, second, wanted.error)
        if wrong.any():
            return _differences(wrong, got, wanted.value, "it", "the original")
    return []


def _beyond(left: Array, right: Array, error: Array) -> Array:
    return np.asarray(distance(left, right) > _MARGIN * error)


def _differences(wrong: Array, left: Array, right: Array, one: str, other: str) -> list[str]:
    lines = [
        f"at {list(place)} {one} gives {float(left[place]):.9g}, {other} {float(right[place]):.9g}"
        for place in map(tuple, np.argwhere(wrong)[:_SHOWN].tolist())
    ]
    return lines + [f"{wrong.sum():,} of {wrong.size:,} elements differ"] * int(wrong.sum() > _SHOWN)
