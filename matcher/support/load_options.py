"""The options of `matcher.load.load`, which the commands can name without importing onnx."""

from collections.abc import Sequence
from typing import TypedDict


class LoadOptions(TypedDict, total=False):
    outputs: Sequence[str]
    constant_initializers: bool
    signature: str | None
    inference: bool
    partial: bool
