"""`match plan`."""

import tempfile
from pathlib import Path

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress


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

    with progress(), tempfile.TemporaryDirectory(prefix="fusematch-") as folder:
        fused = Path(folder, "fused.onnx")
        fuse(model, fused, rules or None, precision.value, verify=False, inputs=inputs, **options)
        programs = planned_programs(fused, str(model), inputs, threads)
    deliver(plans_text(programs))
