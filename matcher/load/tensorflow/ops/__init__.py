"""The table of TensorFlow ops. Importing a module adds its ops."""

from matcher.load.tensorflow.ops import (  # noqa: F401
    convolution,
    elementwise,
    indexing,
    layout,
    normalization,
    products,
    reductions,
    slicing,
)
from matcher.load.tensorflow.ops.context import CONVERSIONS, Op, Scope

__all__ = ["CONVERSIONS", "Op", "Scope"]
