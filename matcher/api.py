"""The public functions. Those that write import what that takes, so that `match` starts sooner."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

import onnx
import onnx_ir as ir

from matcher.engine.rulebook import RulePaths, load_rules, read_rules, rule_paths
from matcher.export.plan import analyse_for_kernels, plan_of, without_dead_rows
from matcher.load import LoadOptions, Model, load
from matcher.load.folder import Contents, read_folder
from matcher.load.overwrite import check_output, files_of, same_file
from matcher.report.groups import Report, report_of
from matcher.rewrite.analysis import Analysis
from matcher.support.collector import collector_paused
from matcher.support.errors import VerificationError
from matcher.support.files import temporary_folder
from matcher.support.progress import prefixed
from patterns import Diagnostic

if TYPE_CHECKING:
    from matcher.verify.inputs.arrays import Inputs

_InMemory = TypeVar("_InMemory", onnx.ModelProto, ir.Model)


@collector_paused()
def analyse_model(model: Model, rules: RulePaths = None, **options: Unpack[LoadOptions]) -> Analysis:
    loaded = load_rules(rules)
    return analyse_for_kernels(load(model, **options), loaded)


def check(paths: RulePaths = None) -> list[Diagnostic]:
    """The faults that `match check` finds. Raises RuleError only for a file that cannot be read."""
    from matcher.fuzz.examples import all_faults

    return all_faults(read_rules(paths))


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
    max_error: float | None = None,
    keep: Sequence[str] = (),
    skip_padding: bool = False,
    **options: Unpack[LoadOptions],
) -> Report:
    """Write a model in which each group is one node.

    It is first held against the original, on `inputs` or on generated ones. `inputs` is an .npz file, a
    folder of them, arrays by name, or a list of those. If the models disagree, VerificationError is raised
    and nothing is written. `rtol` and `atol` bound the outputs, in place of the model's own rounding.
    Without `verify`, the model must still load.

    A lower `precision` keeps each output's RMS error within the share `max_error` of that output, and leaves
    the nodes and weights alone whose names fit a glob of `keep`.

    With `skip_padding`, the rows of the outputs that the attention mask hides are zeros, and cost no work.
    """
    from matcher.export.fusion import fused_model
    from matcher.export.save import staged_model
    from matcher.padding.zeros import treat_padding
    from matcher.quantize import Narrowing
    from matcher.verify.bound import Tolerance
    from matcher.verify.original import tried_on
    from matcher.verify.runnable import runnable
    from matcher.verify.verdict import compare, why_unloadable

    # Bad settings are refused before the long work.
    narrowing, tolerance = Narrowing(precision, max_error, keep), Tolerance.given(rtol, atol)
    rules = rule_paths(rules)
    loses_nothing = precision == "float32" and not skip_padding and not options.get("outputs")
    check_output(output, model, inputs=inputs, rules=rules, in_place=loses_nothing)
    # A link to the model is replaced, not followed: in a download cache, others lead to the same file.
    in_place = isinstance(model, str | os.PathLike) and same_file(model, output)
    loaded = load_rules(rules)
    with collector_paused():
        source = load(model, **options)
        analysis = analyse_for_kernels(source, loaded, narrowing.preparation(source))
    with ExitStack() as publishing, tried_on(model, inputs, narrowing.is_lossy, **options) as original:
        lowered_in = narrowing.apply(analysis, original)
        treat_padding(analysis, skip_padding, inline)
        plan = without_dead_rows(plan_of(analysis, lowered_in, inline))
        report = report_of(analysis, plan, original.shapes() if verify else None)
        staged = publishing.enter_context(
            staged_model(fused_model(plan), output, not in_place, files_of(model))
        )
        del source, analysis, plan  # with them go the weights, before the sessions load theirs
        with runnable(staged) as fused:
            if verify:
                verdict = compare(original, fused, tolerance)
                report = replace(report, verification=verdict)
                fault = verdict.summary if verdict.status == "differs" else narrowing.overspent(verdict.loss)
            else:
                fault = why_unloadable(original.model, fused)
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
    from matcher.quantize import Narrowing
    from matcher.runtime.session import library_path, safe_config_entries

    narrowing = Narrowing(precision, settings.get("max_error"), settings.get("keep", ()))
    load_rules(rules := rule_paths(rules))  # before anything is copied
    source = read_folder(Path(folder), [only] if isinstance(only, str) else only)
    own, reports = _settings_by_model(source, narrowing.keep, settings), {}
    with staged_folder(source, output) as draft:
        for position, path in enumerate(source.models, 1):
            stage = f"{path} ({position}/{len(source.models)}): "
            with (
                prefixed(stage),
                _without_name_of(draft / path, f"{source.root / path}: ", _nothing_written(output)),
            ):
                report = fuse(source.root / path, draft / path, rules, precision, **settings | own[path])
            reports[path.as_posix()] = report
            on_fused(path.as_posix(), report)
        if not settings.get("inline"):
            configure_genai(source, draft, library_path(), safe_config_entries)
    return reports


def _settings_by_model(
    source: Contents, keep: Sequence[str], settings: dict[str, Any]
) -> dict[Path, dict[str, Any]]:
    """A glob or a sample need suit only one of a folder's models."""
    from matcher.quantize.keep import named_by, refuse_unfit
    from matcher.verify.inputs.roles import describe_inputs
    from matcher.verify.inputs.routing import samples_by_model

    own: dict[Path, dict[str, Any]] = {path: {"keep": ()} for path in source.models}
    if not keep and settings.get("inputs") is None:
        return own
    options: Any = {name: settings[name] for name in LoadOptions.__annotations__ if name in settings}
    specs = {}
    for path in source.models:
        loaded = load(source.root / path, **options)
        own[path]["keep"], specs[path] = list(named_by(loaded, keep)), describe_inputs(loaded.model)
    refuse_unfit(keep, [glob for each in own.values() for glob in each["keep"]], str(source.root))
    if settings.get("inputs") is not None:
        for path, samples in samples_by_model(settings["inputs"], specs).items():
            own[path]["inputs"] = samples or None
    return own


def _nothing_written(output: str | os.PathLike[str]) -> str:
    return f" Nothing was written to {os.fspath(output)}."


@contextmanager
def _without_name_of(draft: Path, before: str = "", after: str = "") -> Iterator[None]:
    """The name of a draft means nothing to the user."""
    try:
        yield
    except VerificationError as error:
        raise VerificationError(before + str(error).removesuffix(_nothing_written(draft)) + after) from None
