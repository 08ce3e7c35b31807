"""`match plan`."""

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress
from matcher.support.files import temporary_folder


@o.loads_a_model
def command(
    model: o.Model,
    rules: o.Rules = None,
    precision: o.PrecisionOption = o.Precision.float32,
    inputs: o.Inputs = None,
    threads: o.Threads = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Print the program of each native group, and its plan for the shapes of one run."""
    from matcher.api import fuse
    from matcher.report.plans import plans_text
    from matcher.verify.plans import planned_programs

    with progress(), temporary_folder() as folder:
        fused = folder / "fused.onnx"
        fuse(model, fused, rules or None, precision.value, verify=False, inputs=inputs, **options)
        programs = planned_programs(fused, str(model), inputs, threads)
    deliver(plans_text(programs))
