"""One row for each op: class, shape rule, defaults by opset, algebra, reference, sampler and opcode.

An op without a row still loads, matches and runs: only its ONNX schema is known.
"""

from matcher.ops.evaluate import FAILURES, attributes_of, evaluate
from matcher.ops.recognition import (
    conversion_before,
    convolves_codes,
    has_stored_weight,
    is_float_product,
    is_stored_matrix,
    keeps_float_windows,
    matrix_of,
    multiplies_scales,
    product_of,
    table_of,
    unscaled_product,
    window_of,
)
from matcher.ops.row import Blocked, Conversion, OnCodes, Op, Response, Rounding
from matcher.ops.table import CLASSES, OPS, defaults, name_of, op_named, op_of

__all__ = [
    "CLASSES",
    "FAILURES",
    "OPS",
    "Blocked",
    "Conversion",
    "OnCodes",
    "Op",
    "Response",
    "Rounding",
    "attributes_of",
    "conversion_before",
    "convolves_codes",
    "defaults",
    "evaluate",
    "has_stored_weight",
    "is_float_product",
    "is_stored_matrix",
    "keeps_float_windows",
    "matrix_of",
    "multiplies_scales",
    "name_of",
    "op_named",
    "op_of",
    "product_of",
    "table_of",
    "unscaled_product",
    "window_of",
]
