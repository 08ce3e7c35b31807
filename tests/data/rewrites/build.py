"""Small models for `rules/policies/simplify.fuse`, and the ops that each must be left with.

Usage: python build.py OUTPUT_DIR. `None` for the ops means that any graph with the same results will do.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

rng = np.random.default_rng(0)
IMAGE = "(float[1,4,8,8] x) => (float[1,?,?,?] y)"
ROWS = "(float[3,8] x) => (float[3,8] y)"
CASES = {}


def normal(*shape):
    return rng.normal(0, 0.5, shape).astype("f")


def case(name, ops, signature, body, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {signature} {{ {body} }}')
    for key, value in constants.items():
        value = np.float32(value) if isinstance(value, float) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), key))
    onnx.checker.check_model(model, full_check=True)
    CASES[name] = model, ops and ops.split()


conv = {"w": normal(6, 4, 3, 3), "b": normal(6)}
statistics = {"g": normal(6), "s": normal(6), "m": normal(6), "v": normal(6) ** 2 + np.float32(0.5)}
border = [0, 0, 1, 1, 0, 0, 1, 1]
case(
    "conv_batch_norm",
    "Conv",
    IMAGE,
    "c = Conv<strides=[2,2]>(x, w, b) y = BatchNormalization<epsilon=0.001>(c, g, s, m, v)",
    **conv,
    **statistics,
)
case("pad_conv", "Conv", IMAGE, "p = Pad(x, pads) y = Conv(p, w, b)", **conv, pads=border)
case(
    "reflecting_pad_conv",
    "Pad Conv",
    IMAGE,
    'p = Pad<mode="reflect">(x, pads) y = Conv(p, w, b)',
    **conv,
    pads=border,
)
case("gemm", "Gemm", ROWS, "m = MatMul(x, w) y = Add(m, b)", w=normal(8, 8), b=normal(8))
case(
    "transposes",
    "Transpose",
    "(float[2,3,4] x) => (float[?,?,?] y)",
    "t = Transpose<perm=[1,0,2]>(x) y = Transpose<perm=[0,2,1]>(t)",
)
case(
    "reshapes",
    "Reshape",
    "(float[2,3,4] x) => (float[?,?] y)",
    "t = Reshape(x, a) y = Reshape(t, b)",
    a=[6, 4],
    b=[4, 6],
)
case(
    "reshapes_with_a_zero",
    None,
    "(float[2,3,4] x) => (float[?,?,?] y)",
    "t = Reshape(x, a) y = Reshape(t, b)",
    a=[6, 4],
    b=[0, 2, -1],
)
case(
    "unsqueezes",
    "Unsqueeze",
    "(float[3,8] x) => (float[?,?,?,?] y)",
    "t = Unsqueeze(x, a) y = Unsqueeze(t, b)",
    a=[1],
    b=[3],
)
case("casts", "Cast", "(float16[3,8] x) => (double[3,8] y)", "t = Cast<to=1>(x) y = Cast<to=11>(t)")
case("clip", "Clip", ROWS, "t = Min(x, hi) y = Max(t, lo)", lo=-0.5, hi=0.5)
case("crossed_bounds", None, ROWS, "t = Min(x, hi) y = Max(t, lo)", lo=0.5, hi=-0.5)
case("relu_clip", "Clip", ROWS, "t = Relu(x) y = Clip(t, lo, hi)", lo=-0.5, hi=0.5)
case(
    "hard_swish",
    "HardSwish",
    ROWS,
    "t = Add(x, three) u = Clip(t, zero, six) m = Mul(u, x) y = Div(m, six)",
    three=3.0,
    zero=0.0,
    six=6.0,
)
case(
    "no_ops",
    "Exp Sin",
    ROWS,
    "e = Exp(x) t = Mul(e, one) u = Add(t, zeros) y = Sin(u)",
    one=1.0,
    zeros=np.zeros(8, "f"),
)
case(
    "lora",
    "MatMul",
    ROWS,
    "m = MatMul(x, w) p = MatMul(x, a) q = MatMul(p, b) r = Mul(q, s) y = Add(m, r)",
    w=normal(8, 8),
    a=normal(8, 2),
    b=normal(2, 8),
    s=2.0,
)
case(
    "slices",
    "Split",
    "(float[3,8] x) => (float[3,4] y, float[3,4] z)",
    "y = Slice(x, a, b, k) z = Slice(x, b, c, k)",
    a=[0],
    b=[4],
    c=[2**63 - 1],
    k=[-1],
)
case(
    "not_where",
    "Where",
    "(bool[3,8] c, float[3,8] a, float[3,8] b) => (float[3,8] y)",
    "n = Not(c) y = Where(n, a, b)",
)
case(
    "expand",
    "Add",
    "(float[1,8] x, float[3,8] z) => (float[3,8] y)",
    "e = Expand(x, s) y = Add(e, z)",
    s=[3, 8],
)
case(
    "concats",
    "Concat",
    "(float[3,8] a, float[3,8] b, float[3,8] c) => (float[3,40] y)",
    "t = Concat<axis=1>(b, c, a) y = Concat<axis=-1>(a, t, c)",
)
case("relus", "Relu", ROWS, "a = Relu(x) b = Relu(a) c = Relu(b) d = Relu(c) y = Relu(d)")

if __name__ == "__main__":
    for name, (model, _) in CASES.items():
        onnx.save(model, Path(sys.argv[1]) / f"{name}.onnx")
