"""The functions behind `matcher.match` and `matcher.fuse`."""

import os
from dataclasses import replace
from typing import Unpack

from matcher.export.calls import check_precision
from matcher.export.fusion import fuse_groups
from matcher.export.save import staged_model
from matcher.load import LoadOptions, Model, load
from matcher.report.groups import Report, report_of
from matcher.rewrite.analysis import Analysis, analyse
from matcher.support.collector import collector_paused
from matcher.support.errors import VerificationError
from matcher.support.files import check_writable
from matcher.support.rulebook import RulePaths, load_rules
from matcher.verify import verdict as verification
from matcher.verify.arrays import Inputs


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
    **options: Unpack[LoadOptions],
) -> Report:
    """Write a model in which each group is one node.

    It is first held against the original, on `inputs` (an .npz file or arrays by name) or on generated
    ones. If they disagree, VerificationError is raised and nothing is written.
    """
    check_precision(precision)
    check_writable(output)
    analysis = analyse_model(model, rules, **options)
    report = report_of(analysis)
    with staged_model(fuse_groups(analysis, precision, inline), output) as staged:
        del analysis  # with it go the weights, before the sessions load theirs
        if verify:
            verdict = verification.verify(model, staged, inputs, **options)
            if verdict.status == "differs":
                raise VerificationError(f"{verdict.summary} Nothing was written to {os.fspath(output)}.")
            report = replace(report, verification=verdict)
    return report
