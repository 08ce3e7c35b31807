"""`match fuse`."""

from pathlib import Path
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import progress, say
from matcher.support.files import is_stdout


@o.loads_a_model
def command(
    model: o.Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="The fused ONNX model to write, or -.")],
    rules: o.Rules = None,
    precision: o.PrecisionOption = o.Precision.float32,
    inputs: o.Inputs = None,
    verify: Annotated[bool, typer.Option(help="Compare with the original before writing.")] = True,
    rtol: o.Rtol = None,
    atol: o.Atol = None,
    inline: Annotated[
        bool, typer.Option("--inline", help="Write no functions, for runtimes that lack them.")
    ] = False,
    *,
    options: o.LoadOptions,
) -> None:
    """Write a model in which each group is one node with a native kernel."""
    from matcher.api import fuse
    from matcher.report.text import headline, kernel_notes

    with progress():
        report = fuse(
            model,
            output,
            rules or None,
            precision.value,
            verify=verify,
            inputs=inputs,
            inline=inline,
            rtol=rtol,
            atol=atol,
            **options,
        )
    verdict = report.verification.summary if report.verification else "The model is unverified, as asked."
    say(
        *report.notes,
        headline(report),
        *kernel_notes(report),
        verdict,
        f"Wrote {'stdout' if is_stdout(output) else output}.",
    )
