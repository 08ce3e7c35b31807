"""`match bench`."""

from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say
from matcher.support.errors import InputError
from matcher.support.files import temporary_folder


@o.loads_a_model
def command(
    model: o.Model,
    rules: o.Rules = None,
    precision: o.PrecisionOption = o.Precision.float32,
    max_error: o.MaxError = None,
    keep: o.Keep = None,
    skip_padding: o.SkipPadding = False,
    inputs: o.Inputs = None,
    padding: Annotated[
        float | None,
        typer.Option(
            min=0, max=0.99, metavar="SHARE", help="Time a generated batch with this share of padding."
        ),
    ] = None,
    threads: o.Threads = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="About how long to measure.")] = 3.0,
    *,
    options: o.LoadOptions,
) -> None:
    """Time the original, with all of onnxruntime's optimizations, against the fused model."""
    from matcher.api import fuse
    from matcher.report.timing import timing_text
    from matcher.verify.bench import bench

    if padding is not None and inputs:
        raise InputError("--padding is for generated inputs, so it cannot go with --inputs")
    with progress(), temporary_folder() as folder:
        fused = folder / "fused.onnx"
        report = fuse(
            model,
            fused,
            rules or None,
            precision.value,
            verify=False,
            inputs=inputs,
            max_error=max_error,
            keep=keep or (),
            skip_padding=skip_padding,
            **options,
        )
        timing = bench(model, fused, inputs, threads=threads, seconds=seconds, padding=padding, **options)
    deliver(timing_text(timing, report))
    say(*report.notes)
