"""rules/policies/simplify.fuse: the ops that it leaves, and the results that it keeps."""

import runpy

import numpy as np
import onnx
import onnx.parser
import pytest

from matcher.runtime.session import session
from tests.graphs import fused
from tests.support import ROOT, assert_same, run_plain

PACK = (ROOT / "rules/policies/simplify.fuse").read_text()
STORED = runpy.run_path(str(ROOT / "tests/data/rewrites/build.py"))["CASES"]

rng = np.random.default_rng(0)


def w(*shape):
    return rng.normal(0, 0.5, shape).astype(np.float32)


def statistics(channels):
    return {"g": w(channels), "s": w(channels), "m": w(channels), "v": w(channels) ** 2 + np.float32(0.5)}


def case(ops, inputs, body, opset=18, outputs="y", **constants):
    """`ops` are those that must be left."""
    text = f'<ir_version: 8, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    for name, value in constants.items():
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(model, strict_mode=True), ops.split()


IMAGE, ROWS, CUBE = "float[n,4,6,6] x", "float[n,8] x", "float[n,3,4] x"
NORM = "y = BatchNormalization(c, g, s, m, v)"
BORDER = [0, 0, 1, 2, 0, 0, 2, 1]
END = 2**63 - 1

# fmt: off
KINDS = {
    **{f"a batch norm after a grouped Conv with no bias, opset {opset}": case(
        "Conv", IMAGE, f"c = Conv<group=2, dilations=[2,1]>(x, w) {NORM}", opset, w=w(6, 2, 3, 3),
        **statistics(6)) for opset in (9, 13, 22)},
    "a batch norm after a Conv of one axis": case(
        "Conv", "float[n,4,9] x", f"c = Conv(x, w, b) {NORM}", w=w(6, 4, 3), b=w(6), **statistics(6)),
    "a batch norm after a grouped ConvTranspose": case(
        "ConvTranspose", IMAGE, f"c = ConvTranspose<group=2, strides=[2,2]>(x, w, b) {NORM}",
        w=w(4, 3, 3, 3), b=w(6), **statistics(6)),
    "a batch norm after a Gemm with every attribute": case(
        "Gemm", "float[8,n] x", f"c = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, b) {NORM}",
        w=w(6, 8), b=w(1, 6), **statistics(6)),
    "a batch norm after a MatMul": case("Gemm", ROWS, f"c = MatMul(x, w) {NORM}", w=w(8, 6), **statistics(6)),
    "a batch norm over the rows of a MatMul": case(
        "MatMul BatchNormalization", CUBE, f"c = MatMul(x, w) {NORM}", w=w(4, 3), **statistics(3)),
    "a Conv that is also an output": case(
        "Conv BatchNormalization", IMAGE, f"c = Conv(x, w) {NORM}", outputs="y, c", w=w(6, 4, 3, 3),
        **statistics(6)),
    "two Convs with one weight": case(
        "Conv Conv", IMAGE + ", float[n,4,6,6] u", f"c = Conv(x, w) {NORM} z = Conv(u, w)", outputs="y, z",
        w=w(6, 4, 3, 3), **statistics(6)),
    "arithmetic for each channel after a Conv": case(
        "Conv", IMAGE, "c = Conv(x, w) d = Sub(c, a) e = Div(d, b) f = Mul(k, e) y = Add(f, a)",
        w=w(6, 4, 3, 3), a=w(6, 1, 1), b=w(1, 6, 1, 1) ** 2 + 1, k=0.3),
    "a scale along the width of a Conv": case(
        "Conv Mul", IMAGE, "c = Conv(x, w) y = Mul(c, a)", w=w(4, 4, 3, 3), a=w(4)),
    "a scale that adds an axis": case(
        "Conv Mul", IMAGE, "c = Conv(x, w) y = Mul(c, a)", w=w(4, 4, 3, 3), a=w(1, 1, 1, 1, 1)),
    "a scale and a shift before a Conv": case(
        "Conv", IMAGE, "a = Mul(x, k) b = Add(a, t) y = Conv(b, w)", w=w(6, 4, 3, 3), k=0.3, t=w(4, 1, 1)),
    "a shift before a padded Conv": case(
        "Add Conv", IMAGE, "b = Add(x, t) y = Conv<pads=[1,1,1,1]>(b, w)", w=w(6, 4, 3, 3), t=0.3),
    "a scale after a projection": case(
        "MatMul Add", CUBE, "m = MatMul(x, w) a = Add(m, b) y = Mul(a, k)", w=w(4, 5), b=w(5), k=w(5)),
    "a Pad before a padded Conv": case(
        "Conv", IMAGE, "p = Pad(x, k, z) y = Conv<pads=[1,0,0,1]>(p, w)", 11, w=w(6, 4, 3, 3), k=BORDER,
        z=0.0),
    "a Pad with attributes": case(
        "Conv", IMAGE, f"p = Pad<pads={BORDER}>(x) y = Conv(p, w)", 10, w=w(6, 4, 3, 3)),
    "a Pad with axes": case(
        "Conv", IMAGE, "p = Pad(x, k, , a) y = Conv(p, w)", w=w(6, 4, 3, 3), k=[1, 0, 2, 3], a=[-1, 2]),
    "a Pad with ones": case(
        "Pad Conv", IMAGE, "p = Pad(x, k, z) y = Conv(p, w)", w=w(6, 4, 3, 3), k=BORDER, z=1.0),
    "a Pad that crops": case(
        "Pad Conv", IMAGE, "p = Pad(x, k) y = Conv(p, w)", w=w(6, 4, 3, 3), k=[0, 0, -1, 0, 0, 0, 1, 1]),
    "a Pad of channels": case(
        "Pad Conv", IMAGE, "p = Pad(x, k) y = Conv(p, w)", w=w(6, 5, 3, 3), k=[0, 1, 1, 1, 0, 0, 1, 1]),
    "a Pad before a Conv that pads itself": case(
        "Pad Conv", IMAGE, 'p = Pad(x, k) y = Conv<auto_pad="SAME_UPPER">(p, w)', w=w(6, 4, 3, 3), k=BORDER),
    "a Pad before an AveragePool": case(
        "AveragePool", IMAGE, "p = Pad(x, k) y = AveragePool<kernel_shape=[3,3]>(p)", k=BORDER),
    "a Pad of zeros before a MaxPool": case(
        "Pad MaxPool", IMAGE, "p = Pad(x, k) y = MaxPool<kernel_shape=[3,3]>(p)", k=BORDER),
    "Transposes around a product": case(
        "Gemm", "float[8,n] x, float[5,8] u",
        "a = Transpose(x) t = Transpose(u) m = MatMul(a, t) y = Add(b, m)",
        b=w(5)),
    "an addend with more axes than the product": case(
        "MatMul Add", ROWS, "m = MatMul(x, w) y = Add(m, b)", w=w(8, 5), b=w(2, 1, 5)),
    "a narrow middle": case("MatMul MatMul", ROWS, "m = MatMul(x, a) y = MatMul(m, b)", a=w(8, 2), b=w(2, 8)),
    "a wide middle": case("MatMul", ROWS, "m = MatMul(x, a) y = MatMul(m, b)", a=w(8, 9), b=w(9, 8)),
    "a low-rank update of a projection with a bias": case(
        "MatMul Add", CUBE, "m = MatMul(x, w) l = Add(m, c) p = MatMul(x, a) q = MatMul(p, b) y = Add(l, q)",
        w=w(4, 6), a=w(4, 1), b=w(1, 6), c=w(6)),
    "Transposes that cancel": case(
        "Exp", CUBE, "e = Exp(x) t = Transpose<perm=[1,2,0]>(e) y = Transpose<perm=[2,0,1]>(t)"),
    "three Transposes": case(
        "Transpose", CUBE, "a = Transpose(x) b = Transpose<perm=[1,2,0]>(a) y = Transpose<perm=[0,2,1]>(b)"),
    "Transposes around an activation": case(
        "LeakyRelu", CUBE, "t = Transpose(x) r = LeakyRelu<alpha=0.3>(t) y = Transpose(r)"),
    "Reshapes that copy the batch": case(
        "Reshape", CUBE, "t = Reshape(x, a) y = Reshape(t, b)", a=[0, 12], b=[0, 2, 6]),
    "a Flatten and a Reshape": case("Reshape", CUBE, "t = Flatten<axis=2>(x) y = Reshape(t, b)", b=[-1, 6]),
    "Unsqueezes with attributes": case(
        "Unsqueeze", ROWS, "t = Unsqueeze<axes=[-1, 0]>(x) y = Unsqueeze<axes=[2]>(t)", 11),
    "Squeezes": case("Squeeze", "float[1,n,1,3,1] x", "t = Squeeze(x, a) y = Squeeze(t, b)", a=[0],
        b=[1, -1]),
    "a mean that gets its axis back": case(
        "ReduceMean", CUBE, "t = ReduceMean<keepdims=0, axes=[1]>(x) y = Unsqueeze(t, a)", 13, a=[1]),
    "Slices of two axes": case(
        "Slice", CUBE, "t = Slice(x, a, b, p) y = Slice(t, c, d, q, s)", a=[1], b=[3], p=[1], c=[-1], d=[0],
        q=[-1], s=[-2]),
    "Slices of one axis": case(
        "Slice", ROWS, "t = Slice(x, a, b, k) y = Slice(t, a, c, k)", a=[2], b=[END], c=[5], k=[1]),
    "Slices with attributes": case(
        "Slice", CUBE,
        "t = Slice<starts=[1], ends=[3], axes=[2]>(x) y = Slice<starts=[1], ends=[2], axes=[1]>(t)",
        9),
    "three parts": case(
        "Split", ROWS, "y = Slice(x, a, b, k) z = Slice(x, b, c, k) u = Slice(x, c, d, k)", 11, "y, z, u",
        a=[0], b=[2], c=[-3], d=[8], k=[1]),
    "parts that overlap": case(
        "Slice Slice", ROWS, "y = Slice(x, a, b, k) z = Slice(x, c, d, k)", outputs="y, z", a=[0], b=[4],
        c=[3], d=[7], k=[1]),
    "Concats along different axes": case(
        "Concat Concat", "float[3,8] x, float[6,2] u", "t = Concat<axis=0>(x, x) y = Concat<axis=1>(t, u)"),
    "ones that broadcast": case("Mul", "float[n,1] x", "y = Mul(x, k)", k=np.ones(8, np.float32)),
    "a number next to one": case("Mul", ROWS, "y = Mul(x, k)", k=1.000001),
    "zero minus x": case("Sub", ROWS, "y = Sub(k, x)", k=0.0),
    "more neutral operations": case(
        "Exp", ROWS, "a = Div(x, k) b = Sub(a, z) c = Pow(b, k) d = Neg(c) e = Neg(d) y = Exp(e)", k=1.0,
        z=0.0),
    "a Cast that rounds": case("Cast Cast", ROWS, "t = Cast<to=10>(x) y = Cast<to=1>(t)"),
    "a Cast that truncates": case("Cast Cast", ROWS, "t = Cast<to=6>(x) y = Cast<to=11>(t)"),
    "a Cast there and back": case("Exp", ROWS, "t = Cast<to=11>(x) u = Cast<to=1>(t) y = Exp(u)"),
    "Clips with attributes": case(
        "Clip", ROWS, "t = Clip<min=-0.5, max=0.9>(x) u = Relu(t) y = Clip<max=0.4>(u)", 9),
    "Clips that do not meet": case(
        "Clip", ROWS, "t = Clip(x, a, b) y = Clip(t, c)", a=-0.5, b=0.1, c=0.3),
    "two minima": case("Min", ROWS, "t = Min(x, a) y = Min(b, t)", a=w(8), b=0.1),
    "bounds for each column": case("Min Max", ROWS, "t = Min(x, a) y = Max(t, b)", a=w(8), b=-2.0),
    "a hard swish before HardSwish": case(
        "HardSigmoid Mul", ROWS, "t = Add(x, a) u = Clip(t, z, s) m = Div(u, s) y = Mul(x, m)", 13, a=3.0,
        z=0.0, s=6.0),
}
# fmt: on
MODELS = STORED | KINDS


def feeds_for(model):
    def draw(tensor):
        values = rng.normal(0, 2, [dim.dim_value or 2 for dim in tensor.shape.dim])
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        return values > 0 if dtype == np.bool_ else values.astype(dtype)

    return {given.name: draw(given.type.tensor_type) for given in model.graph.input}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_left_with_its_ops_and_its_results(name):
    model, ops = MODELS[name]
    simple = fused(model, PACK)
    assert ops in (None, [node.op_type for node in simple.graph.node if node.op_type != "Constant"])
    feeds = feeds_for(model)
    assert_same(run_plain(simple, feeds), run_plain(model, feeds))


def half(*shape, times=1.0):
    return (w(*shape) * times).astype(np.float16)


INFINITE, ROW = np.array([np.inf, 1, 1], np.float32), "float[n] x"
EDGES = np.array([-np.inf, -2, 0.5, 3, np.inf], np.float32)
# fmt: off
HARSH = {
    "bounds that let infinity pass": (case("Clip", ROW, "p = Relu(x) y = Max(p, a)", a=1.0), [EDGES]),
    "Clips with an infinite bound": (
        case("Clip", ROW, "p = Clip(x, a, b) y = Clip(p, a, c)", a=-np.inf, b=2.0, c=1.0), [EDGES]),
    "a Clip that cuts infinity": (case("Clip", ROW, "p = Clip(x, a) y = Relu(p)", a=1.0), [EDGES]),
    "bounds of integers": (
        case("Clip", "int64[n] x", "p = Max(x, a) y = Clip(p, b)", a=1, b=2), [np.arange(-2, 5)]),
    "a Clip that onnxruntime lacks": (
        case("Max Min", "double[n] x", "p = Max(x, a) y = Min(p, b)", 11, a=np.array(1.0), b=np.array(2.0)),
        [EDGES.astype(np.float64)]),
    "an infinite scale": (
        case("MatMul Mul", ROWS, "p = MatMul(x, w) y = Mul(p, s)", w=w(8, 3), s=INFINITE), [w(4, 8)]),
    "an infinite bias that Gemm does not read": (
        case("Gemm", ROWS, "p = Gemm<beta=0.0>(x, w, b) y = Add(p, c)", w=w(8, 3), b=INFINITE, c=w(3)),
        [w(4, 8)]),
    "a transposition that is written as 2": (
        case("Gemm", "float[8,8] x", "t = Transpose(x) y = Gemm<transA=2>(t, w)", w=w(8, 3)), [w(8, 8)]),
    "a channel that float16 would lose": (
        case("MatMul Mul", "float16[n,8] x", "p = MatMul(x, w) y = Mul(p, s)", w=half(8, 2, times=1e-3),
             s=np.array([1, 2**-14], np.float16)), [half(4, 8, times=5e3)]),
    "an addend whose rows only share a name": (
        case("MatMul Add", f"{ROWS}, float[n,8] z", "p = MatMul(x, w) y = Add(p, z)", w=w(8, 8)),
        [w(1, 8), w(5, 8)]),
    "a Reshape to axes that only share a name": (
        case("Shape Reshape Relu", "float[n,n] x, float[n,n] z",
             "s = Shape(z) r = Reshape(x, s) y = Relu(r)"),
        [w(2, 6), w(3, 4)]),
}
# fmt: on


@pytest.mark.parametrize("name", HARSH)
def test_results_are_kept_at_the_edges(name):
    (model, ops), arrays = HARSH[name]
    model.graph.output[0].type.tensor_type.shape.dim[0].Clear()
    simple, feeds = fused(model, PACK), dict(zip("xz", arrays, strict=False))
    assert [node.op_type for node in simple.graph.node] == ops
    assert_same(run_plain(simple, feeds), run_plain(model, feeds))


def test_a_scale_that_would_overflow_float16_weights_is_not_folded_by_the_session_either():
    vectors = {name: np.full(4, n, np.float16) for name, n in {"g": 30, "s": 0, "m": 0, "v": 1e-4}.items()}
    model, _ = case(
        "", "float16[1,4,2,2] x", f"c = Conv(x, w) {NORM}", w=half(4, 4, 1, 1, times=80), **vectors
    )
    feeds = {"x": half(1, 4, 2, 2, times=1e-3)}
    [actual], [expected] = session(fused(model, PACK)).run(None, feeds), run_plain(model, feeds).values()
    np.testing.assert_allclose(actual, expected, atol=0.01 * abs(expected).max())
