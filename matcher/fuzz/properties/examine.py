"""What must hold for a rule on one model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import onnx
import onnx_ir as ir

from matcher.engine.select.selection import Cause
from matcher.export.fusion import fuse_groups
from matcher.fuzz.graphs.execute import CannotRunError, Session
from matcher.fuzz.graphs.write import REQUIRED
from matcher.fuzz.instances.cases import Kind, Trial
from matcher.fuzz.instances.instance import is_replaced
from matcher.fuzz.properties.claims import check_claim
from matcher.fuzz.properties.results import Comparison
from matcher.fuzz.properties.side import Side
from matcher.fuzz.properties.violation import Checks, ViolationError
from matcher.graph.origin import origins_of
from matcher.graph.region import DOMAIN
from matcher.load import load
from matcher.rewrite.analysis import Analysis, analyse
from patterns import Rule


def check(rule: Rule, trial: Trial) -> Counter[str]:
    """Counts what was really checked. Raises ViolationError."""
    return examine(rule, trial).counts


def examine(rule: Rule, trial: Trial) -> Checks:
    """Raises ViolationError, but never for a model that is invalid itself."""
    checks = Checks()
    with np.errstate(all="ignore"):
        try:
            if trial.kind == Kind.claim:
                check_claim(rule, trial, checks)
            else:
                _check_model(rule, trial, checks)
        except Exception as error:  # a crash is a finding too, and worth shrinking
            if fault := _why_invalid(trial):
                return Checks(obstacle=f"its instances are invalid: {fault}")
            if isinstance(error, ViolationError):
                raise
            details = [f"{type(error).__name__}: {error}"]
            raise ViolationError(trial, "matching or fusing stops with an error", details) from error
    return checks


def _why_invalid(trial: Trial) -> str:
    try:
        Side(trial.model).run(trial.feeds)
    except CannotRunError as error:
        if not (error.lacks_kernel or error.lacks_op):
            return str(error)
    if trial.kind in (
        Kind.near_miss,
        Kind.edge,
    ):  # onnxruntime runs some invalid models, to no defined result
        try:
            onnx.checker.check_model(trial.model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            return str(error)
    return ""


@lru_cache(maxsize=256)
def as_group(rule: Rule, conditions: bool = True) -> Rule:
    """The rule without its replacement, so that what it matches stays in the graph."""
    kept = rule.conditions if conditions else ()
    return replace(rule, emit=None, rewrites=False, with_body=False, replacements=(), conditions=kept)


def names_in(nodes: Iterable[ir.Node]) -> set[str]:
    return {origin.name for node in nodes for origin in origins_of(node)}


def matched_names(analysis: Analysis) -> list[set[str]]:
    """The nodes of each match, chosen or not, by their names in the model."""
    found = [
        {origin.name for origin in group.written} if group.written else names_in(group.nodes)
        for group in analysis.groups
    ]
    found += [{origin.name for origin in rewrite.nodes} for rewrite in analysis.rewrites]
    return found + [
        names_in(loss.match.core | loss.match.slack)
        for loss in analysis.losses
        if loss.cause in (Cause.OVERLAP, Cause.NOT_EMITTED)
    ]


def _check_model(rule: Rule, trial: Trial, checks: Checks) -> None:
    analysis = analyse(load(trial.model), [rule])
    fired = bool(analysis.groups or analysis.rewrites)
    if not fired and trial.kind != Kind.near_miss:
        refusals = (
            loss for loss in analysis.losses if loss.cause in (Cause.NOT_REWRITTEN, Cause.NOT_EMITTED)
        )
        checks.withheld = next((loss.detail for loss in refusals), "")
    if trial.kind == Kind.near_miss:
        checks.add("near misses")
        if fired and _compare(analysis, trial, checks):
            checks.add("near misses run")
        return
    if trial.kind == Kind.edge:
        checks.add("edge cases")
        if fired and _compare(analysis, trial, checks):
            checks.add("edge cases run")
        return
    if reason := _why_no_instance(analysis, trial):
        checks.obstacle = reason
        if fired:
            _compare(analysis, trial, checks)
        return
    checks.add("instances", *["conditions false"] * bool(trial.about))
    if not fired:
        unmet = f"'{trial.about}' never holds" if trial.about else "its conditions are never proven"
        checks.obstacle = next((loss.reason for loss in analysis.losses), unmet)
        return
    checks.add("replaced")
    if how := _compare(analysis, trial, checks):
        checks.add("compared", how)


def _why_no_instance(analysis: Analysis, trial: Trial) -> str:
    """Empty if the formula matches, whatever the conditions and the replacement make of that."""
    required = {node.name for node in trial.model.graph.node if node.name.startswith(REQUIRED)}
    rule, found = analysis.rules[0], matched_names(analysis)
    if not any(required <= names for names in found) and (rule.conditions or rule.rewrites):
        analysis = analyse(load(trial.model), [as_group(rule, conditions=False)])
        found = matched_names(analysis)
    if any(required <= names for names in found):
        return ""

    def ops(names: set[str]) -> str:
        return ", ".join(node.op_type for node in trial.model.graph.node if node.name in names)

    if removed := required - names_in(analysis.source.model.graph):
        return f"normalization removes {ops(removed)} before rules are matched"
    details = [f"a match was ruled out: {loss.reason}" for loss in analysis.losses[:1]]
    if found:
        details = [f"the largest match lacks {ops(min((required - names for names in found), key=len))}"]
    raise ViolationError(trial, "an instance does not match", details)


def _compare(analysis: Analysis, trial: Trial, checks: Checks) -> str:
    """How the match ran, or nothing if the results tell nothing."""
    rule = analysis.rules[0]
    fused = ir.to_proto(fuse_groups(analysis))

    def inlined() -> onnx.ModelProto:
        return ir.to_proto(fuse_groups(analyse(load(trial.model), [as_group(rule)]), inline=True))

    subject = "the emitted op" if rule.emit else "the rewritten model" if rule.rewrites else "the fused model"
    subject += f", on a near miss with {trial.about}," if trial.kind == Kind.near_miss else ""
    new = Side(fused, trial.model, None if is_replaced(rule) else inlined)
    comparison = Comparison(
        rule, trial, Side(trial.model), new, f"{subject} differs from the original", checks
    )
    try:
        told = comparison.on_probes() if is_replaced(rule) else comparison.of_group()
    except CannotRunError as error:
        checks.obstacle = f"onnxruntime cannot run it: {error}"
        if error.lacks_kernel and not _lacks_kernel(trial):
            checks.add("no kernel")
        return ""
    if not told:
        checks.obstacle = "no result is a number"
        return ""
    is_native = any(node.domain == DOMAIN and node.attribute for node in fused.graph.node)
    return "emitted" if rule.emit else "rewritten" if rule.rewrites else "native" if is_native else "function"


def _lacks_kernel(trial: Trial) -> bool:
    try:
        Session(trial.model).start()
    except CannotRunError:
        return True
    return False
