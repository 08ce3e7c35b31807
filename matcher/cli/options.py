"""Arguments and options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from matcher.verify.runner import LoadOptions


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


Model = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="An ONNX file, a GraphDef, a MetaGraph or a SavedModel folder."),
]
Rules = Annotated[
    list[Path] | None,
    typer.Option(
        "--rules",
        help="A rule file, or a folder of *.fuse files. Repeatable. Default: 'shipped:', the shipped rules.",
    ),
]
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file and not to stdout.")]
Inputs = Annotated[
    Path | None, typer.Option("--inputs", help="An .npz file of inputs by name. Default: generated.")
]
PrecisionOption = Annotated[Precision, typer.Option("--precision", help="Of matrix products.")]
Threads = Annotated[
    int | None, typer.Option("--threads", min=1, max=1024, help="Default: one for each core.")
]
Outputs = Annotated[
    list[str] | None, typer.Option("--outputs", help="Keep only these outputs. Repeatable, or with commas.")
]
Signature = Annotated[str | None, typer.Option("--signature", help="TensorFlow: the signature to use.")]
Inference = Annotated[bool, typer.Option("--inference", help="TensorFlow: remove dropout and summaries.")]
Partial = Annotated[
    bool, typer.Option("--partial", help="TensorFlow: read the complete nodes of a cut text graph.")
]


def load_options(
    outputs: list[str] | None, signature: str | None, inference: bool, partial: bool
) -> "LoadOptions":
    names = [name for given in outputs or () for part in given.split(",") if (name := part.strip())]
    return {"outputs": names, "signature": signature, "inference": inference, "partial": partial}
