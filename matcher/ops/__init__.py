"""One row for each op: class, shape rule, defaults by opset, algebra, reference, sampler and opcode.

An op without a row still loads, matches and runs: only its ONNX schema is known.
"""

from matcher.ops.evaluate import FAILURES, attributes_of, evaluate
from matcher.ops.row import Op, Rounding
from matcher.ops.table import CLASSES, OPS, defaults, name_of, op_named, op_of

__all__ = [
    "CLASSES",
    "FAILURES",
    "OPS",
    "Op",
    "Rounding",
    "attributes_of",
    "defaults",
    "evaluate",
    "name_of",
    "op_named",
    "op_of",
]
