"""Names that every rule file may use: constants and guard words."""

import math

from onnx import TensorProto

ELEMENT_TYPES: dict[str, int] = {
    "float32": TensorProto.FLOAT,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float64": TensorProto.DOUBLE,
    "int8": TensorProto.INT8,
    "uint8": TensorProto.UINT8,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "bool": TensorProto.BOOL,
}

CONSTANTS: dict[str, float | None] = {
    "pi": math.pi,
    "inf": math.inf,
    "true": 1,
    "false": 0,
    "none": None,
    **ELEMENT_TYPES,
}

GUARD_WORDS: dict[str, str] = {
    "const": "a constant with one element",
    "weight": "a constant",
    "scalar": "a value with one element",
    "computed": "a value that is not a constant",
    "axes": "a constant list of axes",
    "float": "a floating-point tensor",
    **{name: f"a tensor of {name}" for name in ELEMENT_TYPES},
}
