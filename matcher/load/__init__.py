"""ONNX and TensorFlow files as sorted onnx_ir models whose nodes know their origins."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import onnx
import onnx_ir as ir

from matcher.graph.origin import Source
from matcher.load import formats
from matcher.load.onnx_model import load_onnx
from matcher.support.errors import InputError
from matcher.support.load_options import LoadOptions
from matcher.support.progress import announce

__all__ = ["LoadOptions", "Model", "load"]

Model: TypeAlias = str | os.PathLike[str] | onnx.ModelProto | ir.Model


def load(
    model: Model,
    *,
    outputs: Sequence[str] = (),
    constant_initializers: bool = False,
    signature: str | None = None,
    inference: bool = False,
    partial: bool = False,
) -> Source:
    """Read a model, telling its format from its content. Weights are located, not read."""
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if isinstance(model, onnx.ModelProto | ir.Model):
        path, label, is_text = None, formats.IN_MEMORY, False
        proto = formats.proto_of(model) if isinstance(model, ir.Model) else formats.private_copy(model)
    elif isinstance(model, str | os.PathLike):
        path, label = Path(model), os.fspath(model)
        announce(f"Reading {path.name}")
        parsed = formats.read_onnx(path, label)
        if parsed is None:
            from matcher.load.tensorflow import load_tensorflow, recognizes  # ONNX users never pay for it

            if not recognizes(path):
                raise InputError(f"{label}: {formats.why_not_a_model(path)}")
            return load_tensorflow(
                path, outputs=outputs, signature=signature, inference=inference, partial=partial
            )
        proto, is_text = parsed
    else:
        raise InputError(
            f"a model is a path, an onnx.ModelProto or an onnx_ir.Model, not {type(model).__name__}"
        )

    given = {"--signature": signature is not None, "--inference": inference, "--partial": partial}
    if option := next((name for name, present in given.items() if present), None):
        raise InputError(f"{label}: {option} applies to TensorFlow models, and this one is ONNX")
    source = load_onnx(proto, label, path, outputs, constant_initializers)
    if is_text:
        source.file = None  # onnxruntime cannot open it
    return source
