"""The public functions. Those that write import what that takes, so that `match` starts sooner."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import onnx
import onnx_ir as ir

from matcher.engine.rulebook import RulePaths, load_rules, rule_paths
from matcher.export.plan import analyse_for_kernels, plan_of
from matcher.load import LoadOptions, Model, load
from matcher.load.folder import read_folder
from matcher.load.overwrite import check_output, files_of, same_file
from matcher.report.groups import Report, report_of
from matcher.rewrite.analysis import Analysis
from matcher.support.collector import collector_paused
from matcher.support.errors import VerificationError
from matcher.support.files import temporary_folder
from matcher.support.progress import prefixed

if TYPE_CHECKING:
    from matcher.verify.inputs.arrays import Inputs

_InMemory = TypeVar("_InMemory", onnx.ModelProto, ir.Model)


@collector_paused()
def analyse_model(model: Model, rules: RulePaths = None, **options: Unpack[LoadOptions]) -> Analysis:
    loaded = load_rules(rules)
    return analyse_for_kernels(load(model, **options), loaded)


@collector_paused()
def match(model: Model, rules: RulePaths = None, **options: Unpack[LoadOptions]) -> Report:
    """Find the rules in a model: a path, a ModelProto or an ir.Model. `rules` lists paths and texts.

    `options` are `outputs`, `constant_initializers` and TensorFlow's `signature`, `inference` and `partial`.
    """
    return report_of(analyse_model(model, rules, **options))


def fuse(
    model: Model,
    output: str | os.PathLike[str],
    rules: RulePaths = None,
    precision: str = "float32",
    *,
    verify: bool = True,
    inputs: "Inputs | None" = None,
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
    from matcher.export.fusion import fused_model
    from matcher.export.save import staged_model
    from matcher.quantize import BITS, check_precision, quantize
    from matcher.verify import verdict as verification
    from matcher.verify.bound import Tolerance

    check_precision(precision)
    Tolerance.given(rtol, atol)  # refuses bad ones before the long work
    rules = rule_paths(rules)
    loses_nothing = precision == "float32" and not options.get("outputs")
    check_output(output, model, inputs=inputs, rules=rules, in_place=loses_nothing)
    # A link to the model is replaced, not followed: in a download cache, others lead to the same file.
    in_place = isinstance(model, str | os.PathLike) and same_file(model, output)
    analysis = analyse_model(model, rules, **options)
    if precision in BITS:
        quantize(analysis, precision, model, inputs, **options)
    plan = plan_of(analysis, "float32" if precision in BITS else precision, inline)
    report = report_of(analysis, plan)
    with staged_model(fused_model(plan), output, not in_place, files_of(model)) as staged:
        del analysis, plan  # with them go the weights, before the sessions load theirs
        if verify:
            verdict = verification.verify(model, staged, inputs, rtol=rtol, atol=atol, **options)
            report = replace(report, verification=verdict)
            fault = verdict.summary if verdict.status == "differs" else None
        else:
            fault = verification.why_unloadable(model, staged, **options)
        if fault:
            raise VerificationError(fault + _nothing_written(output))
    return report


def fuse_model(
    model: _InMemory, rules: RulePaths = None, precision: str = "float32", **settings: Any
) -> tuple[_InMemory, Report]:
    """A fused copy, of the same class. It takes `fuse`'s keywords, and passes through a temporary file."""
    with temporary_folder() as folder:
        with _without_name_of(draft := folder / "fused.onnx"):
            report = fuse(model, draft, rules, precision, **settings)
        fused = onnx.load(draft)
    return (ir.serde.deserialize_model(fused) if isinstance(model, ir.Model) else fused), report


def fuse_folder(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    rules: RulePaths = None,
    precision: str = "float32",
    *,
    only: Sequence[str] = (),
    on_fused: Callable[[str, Report], None] = lambda path, report: None,
    **settings: Any,
) -> dict[str, Report]:
    """Fuse each .onnx file, or those that fit `only`, and copy the rest. All of it is written, or nothing."""
    from matcher.export.folder import staged_folder
    from matcher.export.genai import configure_genai
    from matcher.quantize import check_precision
    from matcher.runtime.session import library_path, safe_config_entries

    check_precision(precision)
    load_rules(rules := rule_paths(rules))  # before anything is copied
    source = read_folder(Path(folder), [only] if isinstance(only, str) else only)
    reports = {}
    with staged_folder(source, output) as draft:
        for position, path in enumerate(source.models, 1):
            stage = f"{path} ({position}/{len(source.models)}): "
            with (
                prefixed(stage),
                _without_name_of(draft / path, f"{source.root / path}: ", _nothing_written(output)),
            ):
                report = fuse(source.root / path, draft / path, rules, precision, **settings)
            reports[path.as_posix()] = report
            on_fused(path.as_posix(), report)
        if not settings.get("inline"):
            configure_genai(source, draft, library_path(), safe_config_entries)
    return reports


def _nothing_written(output: str | os.PathLike[str]) -> str:
    return f" Nothing was written to {os.fspath(output)}."


@contextmanager
def _without_name_of(draft: Path, before: str = "", after: str = "") -> Iterator[None]:
    """The name of a draft means nothing to the user."""
    try:
        yield
    except VerificationError as error:
        raise VerificationError(before + str(error).removesuffix(_nothing_written(draft)) + after) from None
