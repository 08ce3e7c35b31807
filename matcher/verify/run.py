"""Run any model that can be loaded."""

from typing import Unpack

from matcher.load import LoadOptions, Model
from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.verify.inputs.arrays import Inputs, read_inputs
from matcher.verify.runnable import runnable


def run_model(
    model: Model, inputs: Inputs, threads: int | None = None, label: str = "", **options: Unpack[LoadOptions]
) -> Outputs:
    """The outputs by name, computed with the kernel library. `label` names a temporary model in errors."""
    with runnable(model, **options) as ready:
        feeds = read_inputs(inputs, ready.inputs)
        try:
            with ready.open(Way.LIBRARY, threads=threads, frugal=False) as run:
                return run(feeds)
        except OnnxruntimeError as error:
            raise InputError(f"{label or ready.label}: {error}") from None
