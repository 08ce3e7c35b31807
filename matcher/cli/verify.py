"""`match verify`."""

from pathlib import Path
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress
from matcher.support.errors import InputError
from matcher.support.printable import printable


@o.loads_a_model
def command(
    original: Annotated[Path, typer.Argument(metavar="ORIGINAL")],
    fused: Annotated[Path, typer.Argument(metavar="FUSED")],
    inputs: o.Samples = None,
    rtol: o.Rtol = None,
    atol: o.Atol = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Compare a fused model, with the kernels and without, with its original."""
    from matcher.verify.verdict import verify

    with progress():
        verdict = verify(original, fused, inputs or None, rtol=rtol, atol=atol, **options)
    if verdict.status == "unverified":
        raise InputError(f"{original}: {verdict.summary}")
    lines = [
        f"{printable(e.name)}: max error {e.max_absolute:.3g}, {e.max_relative:.3g} of its largest value"
        for e in verdict.outputs
        if e.comparable
    ]
    deliver("\n".join([*lines, printable(verdict.summary)]) + "\n")
    raise typer.Exit(int(verdict.status == "differs"))
