"""`match fuse`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from matcher.cli import options as o
from matcher.cli.terminal import progress, say
from matcher.support.errors import InputError
from matcher.support.files import is_stdout

if TYPE_CHECKING:
    from matcher.report.groups import Report


@o.loads_a_model
def command(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model, or a folder with .onnx files.")],
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="The fused ONNX model to write, or -. For a folder, a folder."),
    ],
    rules: o.Rules = None,
    precision: o.PrecisionOption = o.Precision.float32,
    max_error: o.MaxError = None,
    keep: o.Keep = None,
    skip_padding: o.SkipPadding = False,
    inputs: o.Samples = None,
    verify: Annotated[bool, typer.Option(help="Compare with the original before writing.")] = True,
    rtol: o.Rtol = None,
    atol: o.Atol = None,
    inline: Annotated[
        bool, typer.Option("--inline", help="Write no functions, for runtimes that lack them.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(
            "--only", metavar="GLOB", help="Of a folder, fuse these models and copy the others. Repeatable."
        ),
    ] = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Write a model in which each group is one node with a native kernel."""
    from matcher.api import fuse, fuse_folder
    from matcher.load.folder import is_folder_of_models

    settings: dict[str, Any] = {
        "verify": verify,
        "inputs": inputs or None,
        "max_error": max_error,
        "keep": keep or (),
        "skip_padding": skip_padding,
        "inline": inline,
        "rtol": rtol,
        "atol": atol,
    }
    settings |= {"rules": rules or None, "precision": precision.value, **options}
    if is_folder_of_models(model):
        with progress():
            fuse_folder(model, output, only=only or (), on_fused=_tell_of_one, **settings)
    elif only:
        raise InputError(f"{model}: --only picks among the .onnx files of a folder, and this is one model")
    else:
        with progress():
            report = fuse(model, output, **settings)
        say(*_lines(report))
    say(f"Wrote {'stdout' if is_stdout(output) else output}.")


def _tell_of_one(path: str, report: "Report") -> None:
    say(f"{path}:", *(f"  {line}" for line in _lines(report)))


def _lines(report: "Report") -> list[str]:
    from matcher.report.text import headline, kernel_notes

    verdict = report.verification.summary if report.verification else "The model is unverified, as asked."
    return [*report.notes, headline(report), *kernel_notes(report), verdict]
