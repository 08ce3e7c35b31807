"""Run any model that can be loaded, with onnxruntime's failures as short InputErrors."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from onnx_ir.passes.common import RemoveUnusedNodesPass

from matcher.export.save import temporary_model
from matcher.load import LoadOptions, Model, load
from matcher.runtime.runner import Outputs, Runner, library_session, quiet_options
from matcher.support.errors import InputError
from matcher.verify.arrays import Inputs, read_inputs
from matcher.verify.input_roles import InputSpec, describe_inputs
from matcher.verify.rounding import Rounding, roundings_of

__all__ = ["LoadOptions", "Model", "quiet_options", "run_model"]


@dataclass(frozen=True)
class Runnable:
    """An ONNX file, and what is worth knowing about it once its weights have left memory."""

    path: Path
    label: str
    inputs: tuple[InputSpec, ...]
    roundings: Mapping[str, Rounding]  # by output name
    metadata: Mapping[str, str]


@contextmanager
def runnable(model: Model, **options: Unpack[LoadOptions]) -> Iterator[Runnable]:
    """An ONNX file is run as it is. Anything else is run as imported, without normalization."""
    source = load(model, **options)
    if source.missing:
        raise InputError(f"{source.label}: cannot be run without {', '.join(source.missing)}")
    with ExitStack() as stack:
        if (path := source.model.meta.get("file")) is None:
            RemoveUnusedNodesPass()(source.model)
            path = stack.enter_context(temporary_model(source.model))
        inputs, roundings = describe_inputs(source.model), roundings_of(source.model)
        result = Runnable(path, source.label, inputs, roundings, dict(source.model.metadata_props))
        del source
        yield result


def run_model(
    model: Model, inputs: Inputs, threads: int | None = None, label: str = "", **options: Unpack[LoadOptions]
) -> Outputs:
    """The outputs by name, computed with the kernel library. `label` names a temporary model in errors."""
    with runnable(model, **options) as ready:
        feeds = read_inputs(inputs, ready.inputs)
        try:
            return Runner(lambda: library_session(ready.path, threads))(feeds)
        except InputError as error:
            raise InputError(f"{label or ready.label}: {error}") from None
