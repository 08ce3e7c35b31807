"""TensorFlow graphs as ONNX models, without TensorFlow."""

from pathlib import Path

from matcher.load.tensorflow.formats import format_of

__all__ = ["recognizes"]


def recognizes(path: Path) -> bool:
    return format_of(path) is not None
