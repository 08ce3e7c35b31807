"""`match run`."""

from pathlib import Path
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say
from matcher.support.files import is_stdout


@o.loads_a_model
def command(
    model: o.Model,
    inputs: Annotated[Path, typer.Option("--inputs", help="An .npz file of inputs by name.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the results as .npz.")] = None,
    rules: Annotated[
        list[Path] | None,
        typer.Option(
            "--rules", metavar="PATH", callback=o.with_wildcards, help="Fuse with these rules first."
        ),
    ] = None,
    threads: o.Threads = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Run a model with the kernel library, and describe or save its results."""
    from matcher.api import analyse_model
    from matcher.export.fusion import fuse_groups
    from matcher.export.save import temporary_model
    from matcher.load.overwrite import check_output
    from matcher.report.results import results_text
    from matcher.verify.inputs.arrays import flatten, write_outputs
    from matcher.verify.run import run_model

    check_output(output, model, inputs=inputs, rules=rules or None)
    with progress():
        if rules:
            with temporary_model(fuse_groups(analyse_model(model, rules, **options))) as fused:
                results = run_model(fused, inputs, threads, label=str(model))
        else:
            results = run_model(model, inputs, threads, **options)
    if output is not None:
        write_outputs(output, results)
    text = results_text(flatten(results))
    if output is not None and is_stdout(output):
        say(text.rstrip("\n"))
    else:
        deliver(text)
