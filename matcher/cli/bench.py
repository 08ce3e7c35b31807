"""`match bench`."""

from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say
from matcher.support.files import temporary_folder


@o.loads_a_model
def command(
    model: o.Model,
    rules: o.Rules = None,
    precision: o.PrecisionOption = o.Precision.float32,
    max_error: o.MaxError = None,
    keep: o.Keep = None,
    inputs: o.Inputs = None,
    threads: o.Threads = None,
    seconds: Annotated[float, typer.Option(min=0.01, help="About how long to measure.")] = 3.0,
    *,
    options: o.LoadOptions,
) -> None:
    """Time the original, with all of onnxruntime's optimizations, against the fused model."""
    from matcher.api import fuse
    from matcher.report.timing import timing_text
    from matcher.verify.bench import bench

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
            **options,
        )
        timing = bench(model, fused, inputs, threads=threads, seconds=seconds, **options)
    deliver(timing_text(timing, report))
    say(*report.notes)
