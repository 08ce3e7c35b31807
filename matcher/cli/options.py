"""Arguments and options that several commands take."""

import glob
import inspect
import os
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from matcher.support.load_options import LoadOptions as LoadOptions


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"
    int8 = "int8"
    int4 = "int4"


def with_wildcards(paths: list[Path] | None) -> list[Path]:
    """Windows' shells leave * and ? to the program. Patterns such as --only's must not be expanded."""

    def expanded(path: Path) -> list[Path]:
        found = [] if os.path.lexists(path) else glob.glob(os.fspath(path).replace("[", "[[]"))
        return sorted(map(Path, found)) or [path]

    return [each for path in paths or () for each in expanded(path)]


Model = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="An ONNX file, a GraphDef, a MetaGraph or a SavedModel folder."),
]
Rules = Annotated[
    list[Path] | None,
    typer.Option(
        "--rules",
        metavar="PATH",
        callback=with_wildcards,
        help="A rule file, or a folder of *.fuse files. Repeatable. Default: 'shipped:', the shipped rules.",
    ),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file and not to stdout.")]
Inputs = Annotated[
    Path | None, typer.Option("--inputs", help="An .npz file of inputs by name. Default: generated.")
]
Samples = Annotated[
    list[Path] | None,
    typer.Option(
        "--inputs",
        help="An .npz file of inputs by name, or a folder of them. Repeatable. Default: generated.",
    ),
]
MaxError = Annotated[
    float | None,
    typer.Option(
        "--max-error",
        metavar="E",
        help="What a lower precision may cost: an output's RMS error as a share of it, such as 0.02.",
    ),
]
SkipPadding = Annotated[
    bool,
    typer.Option("--skip-padding", help="Give zeros in the outputs' padded rows, and do not compute them."),
]
Keep = Annotated[
    list[str] | None,
    typer.Option(
        "--keep", metavar="GLOB", help="Nodes or weights that a lower precision leaves. Repeatable."
    ),
]
Rtol = Annotated[
    float | None,
    typer.Option("--rtol", help="The relative error allowed in outputs. Default: the model's own rounding."),
]
Atol = Annotated[float | None, typer.Option("--atol", help="The absolute error allowed in outputs.")]
PrecisionOption = Annotated[
    Precision,
    typer.Option("--precision", help="Of products with weights. int8 and int4 quantize a float model."),
]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, max=1024, help="Default: one for each core.")
]
Outputs = Annotated[
    list[str] | None,
    typer.Option("--outputs", metavar="A,B", help="Keep only these outputs. Repeatable, or with commas."),
]
ConstantInitializers = Annotated[
    bool,
    typer.Option(
        "--constant-initializers", help="Treat initializers that are also listed as inputs as constants."
    ),
]
Signature = Annotated[str | None, typer.Option("--signature", help="TensorFlow: the signature to use.")]
Inference = Annotated[bool, typer.Option("--inference", help="TensorFlow: remove dropout and summaries.")]
Partial = Annotated[
    bool, typer.Option("--partial", help="TensorFlow: read the complete nodes of a cut text graph.")
]


def _load_options(
    outputs: Outputs = None,
    constant_initializers: ConstantInitializers = False,
    signature: Signature = None,
    inference: Inference = False,
    partial: Partial = False,
) -> LoadOptions:
    return {
        "outputs": [name for given in outputs or () for part in given.split(",") if (name := part.strip())],
        "constant_initializers": constant_initializers,
        "signature": signature,
        "inference": inference,
        "partial": partial,
    }


def loads_a_model(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags that say how to load a model. It receives them as `options`."""
    flags = inspect.signature(_load_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]

    def with_flags(**arguments: Any) -> None:
        options = _load_options(**{name: arguments.pop(name) for name in flags})
        command(**arguments, options=options)

    with_flags.__doc__ = command.__doc__
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *flags.values())]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_flags
