"""The functions behind `matcher.match` and `matcher.fuse`."""

import os
from dataclasses import replace
from typing import Unpack

from matcher.engine.rulebook import RulePaths, load_rules, rule_paths
from matcher.export.fusion import fused_model
from matcher.export.plan import check_precision, plan_of
from matcher.export.save import staged_model
from matcher.load import LoadOptions, Model, load
from matcher.load.overwrite import check_output, same_file
from matcher.report.groups import Report, report_of
from matcher.rewrite.analysis import Analysis, analyse
from matcher.support.collector import collector_paused
from matcher.support.errors import VerificationError
from matcher.verify import verdict as verification
from matcher.verify.arrays import Inputs
from matcher.verify.bound import Tolerance


@collector_paused()
def analyse_model(model: Model, rules: RulePaths = None, **options: Unpack[LoadOptions]) -> Analysis:
    loaded = load_rules(rules)
    return analyse(load(model, **options), loaded)


@collector_paused()
def match(model: Model, rules: RulePaths = None, **options: Unpack[LoadOptions]) -> Report:
    """Find the rules in a model: a path or a ModelProto. `rules` lists files and folders.

    `options` are `outputs` and, for TensorFlow, `signature`, `inference` and `partial`.
    """
    return report_of(analyse_model(model, rules, **options))


def fuse(
    model: Model,
    output: str | os.PathLike[str],
    rules: RulePaths = None,
    precision: str = "float32",
    *,
    verify: bool = True,
    inputs: Inputs | None = None,
    inline: bool = False,
    rtol: float | None = None,
    atol: float | None = None,
    **options: Unpack[LoadOptions],
) -> Report:
    """Write a model in which each group is one node.

    It is first held against the original, on `inputs` (an .npz file or arrays by name) or on generated
    ones. If they disagree, VerificationError is raised and nothing is written. `rtol` and `atol` bound
    the outputs, in place of the model's own rounding. Without `verify`, the model must still load.
    """
    check_precision(precision)
    Tolerance.given(rtol, atol)  # refuses bad ones before the long work
    rules = rule_paths(rules)
    loses_nothing = precision == "float32" and not options.get("outputs")
    check_output(output, model, inputs=inputs, rules=rules, in_place=loses_nothing)
    # A link to the model is replaced, not followed: in a download cache, others lead to the same file.
    in_place = isinstance(model, str | os.PathLike) and same_file(model, output)
    plan = plan_of(analyse_model(model, rules, **options), precision, inline)
    report = report_of(plan.analysis, plan)
    with staged_model(fused_model(plan), output, follow_link=not in_place) as staged:
        del plan  # with it go the weights, before the sessions load theirs
        if verify:
            verdict = verification.verify(model, staged, inputs, rtol=rtol, atol=atol, **options)
            report = replace(report, verification=verdict)
            fault = verdict.summary if verdict.status == "differs" else None
        else:
            fault = verification.why_unloadable(model, staged, **options)
        if fault:
            raise VerificationError(f"{fault} Nothing was written to {os.fspath(output)}.")
    return report
