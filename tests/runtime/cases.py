"""Groups that between them take every path of the kernels. Each build of the kernels runs them all."""

import itertools
from functools import partial

import numpy as np
from onnx import TensorProto

from tests.runtime import windows
from tests.runtime.graphs import sketch
from tests.support import ON_ARM

CASES = {}
LOWEST = float(np.finfo(np.float32).min)
SPECIAL = [
    np.nan,
    np.inf,
    -np.inf,
    0.0,
    -0.0,
    1e-30,
    -1e-30,
    1e-42,
    1e30,
    -1e30,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    2.5,
    -7.3,
]


def case(name, build, opset=23):
    assert name not in CASES
    CASES[name] = partial(sketch, build, opset)


def cases(*rows, opset=23):
    """Register a function once for each row of arguments."""

    def register(build):
        for row in rows or [()]:
            row = row if isinstance(row, tuple) else (row,)
            name = "-".join([build.__name__, *(str(item).replace(" ", "") for item in row)])
            case(name, lambda g, row=row: build(g, *row), opset)
        return build

    return register


def special(g):
    return g.feed([*SPECIAL, *g.normal(20) * 3], np.float32)


# Elementwise ops


UNARY = {
    "arithmetic": "Neg Abs Sign Floor Ceil Round Sqrt Reciprocal Exp Log Erf IsNaN IsInf Identity Clip",
    "trigonometry": "Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh",
    "smooth": "Sigmoid Softplus Softsign Elu Celu Selu Mish Gelu Swish",
    "piecewise": "Relu LeakyRelu ThresholdedRelu HardSigmoid HardSwish Shrink",
}


@cases(*UNARY, opset=24)
def unary(g, kind):
    x = special(g)
    if (
        ON_ARM and kind == "arithmetic"
    ):  # there onnxruntime's Reciprocal of a subnormal number has the wrong sign
        g.feeds[x][(g.feeds[x] > 0) & (g.feeds[x] < 1e-38)] = 2e-38
    return [getattr(g, op)(x) for op in UNARY[kind].split()]


@cases()
def unary_with_settings(g):
    x = special(g)
    return [
        g.LeakyRelu(x, alpha=0.3),
        g.ThresholdedRelu(x, alpha=-0.5),
        g.Elu(x, alpha=2.0),
        g.Celu(x, alpha=2.0),
        g.Selu(x, alpha=1.5, gamma=0.5),
        g.HardSigmoid(x, alpha=0.4, beta=0.1),
        g.Shrink(x, bias=0.25, lambd=1.0),
        g.Gelu(x, approximate="tanh"),
        g.IsInf(x, detect_negative=0),
        g.Clip(x, -1.0, 2.0),
        g.Clip(x, "", g.feed(0.5, np.float32)),
        g.PRelu(x, g.input(37)),
        *(g.Pow(x, power) for power in (2.0, 3.0, 0.5, -0.5, -1.0, 1.7, 0.0, 4)),
    ]


@cases()
def binary(g):
    x, y = g.feed(np.array(SPECIAL, np.float32)[:, None]), special(g)
    ops = "Add Sub Mul Div Pow Min Max Equal Less LessOrEqual Greater GreaterOrEqual"
    return [g.Mod(x, y, fmod=1), *(getattr(g, op)(x, y) for op in ops.split())]


@cases()
def logic_and_variadic(g):
    x, y, z = g.input(3, 19), g.input(19), g.input(3, 1)
    p, q = g.feed(g.normal(3, 19) > 0), g.Less(y, z)
    variadic = [getattr(g, op)(x, y, z) for op in ("Min", "Max", "Sum", "Mean")]
    return [g.And(p, q), g.Or(p, q), g.Xor(p, g.Not(q)), g.Where(q, x, 2.0), *variadic]


@cases()
def casts(g):
    edges = [65504, 65519, 65520, 2049, 2051, 6e-8, 2.9e-8, 3.1e-8, 257, 259, 3.4e38]
    x = g.feed([*SPECIAL, *edges], np.float32)
    narrow = (g.Cast(x, to=to) for to in (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.BOOL))
    kinds = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64, bool)
    integers = (g.Transpose(g.feed(np.arange(6).reshape(2, 3) * 21, kind)) for kind in kinds)
    return [g.Cast(value, to=TensorProto.FLOAT) for value in [*narrow, *integers]]


@cases(
    ([], []),
    ([], [5]),
    ([2, 1, 7], [1, 3, 7]),
    ([2, 1, 3, 1], [4, 1, 5]),
    ([0, 3], [3]),
    ([70, 1], [1, 133]),
    ([20011], [1]),
)
def broadcasting(g, left, right):
    x, y = g.input(*left), g.input(*right)
    return g.Add(g.Mul(g.Tanh(x), y), g.Mul(g.Exp(y), np.full((1, 1), 2.0)))


# Rows

REDUCTIONS = ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]


@cases(
    ([5, 37], [-1], 1),
    ([5, 1], [1], 0),
    ([3, 4, 5], [1], 0),
    ([3, 4, 5], [0, 2], 1),
    ([3, 4, 5], None, 0),
    ([2, 30, 19], [1], 1),
    ([2, 9001], [1], 0),
    ([0, 4], [1], 1),
    ([3, 0], [1], 1),
)
def reductions(g, shape, axes, keepdims):
    x = g.feed(1 + g.normal(*shape) / 100)
    return [getattr(g, f"Reduce{name}")(x, axes or "", keepdims=keepdims) for name in REDUCTIONS]


@cases()
def rows_with_nan_and_infinity(g):
    x = g.normal(6, 21)
    x[0, 0], x[1, 20], x[2, 3], x[3] = np.nan, np.inf, -np.inf, -np.inf
    x = g.feed(x)
    reduced = [getattr(g, f"Reduce{name}")(x, [1]) for name in ("Sum", "Mean", "L2", "LogSumExp")]
    return [g.Softmax(x), g.LogSoftmax(x), layer_norm(g, x, 21), *reduced]


def layer_norm(g, x, size):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), [-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centred, spread), g.weight(size)), g.weight(size))


@cases(([3, 5, 1], -1), ([41, 67], -1), ([3, 5, 7], 1), ([3, 5, 7], 0), ([2, 4100], 1))
def norms_and_softmax(g, shape, axis):
    x = g.input(*shape)
    scale, shift = g.weight(*shape[axis:]), g.weight(*shape[axis:])
    norm = g.LayerNormalization(x, scale, shift, axis=axis, outputs=3)
    return [
        *norm,
        g.RMSNormalization(x, scale, axis=axis),
        g.Softmax(x, axis=axis),
        g.LogSoftmax(x, axis=axis),
    ]


@cases()
def statistics_that_meet_other_shapes(g):
    x = g.input(6, 6)
    kept, dropped = g.ReduceMax(x, [1]), g.ReduceSum(x, [1], keepdims=0)
    scaled = g.Mul(kept, g.input(6, 1))
    spread = g.Softmax(g.Expand(scaled, [6, 6]))
    return [g.Sub(x, dropped), g.Div(x, scaled), g.Less(scaled, 0.0), g.Add(kept, g.input(6, 4)), spread]


@cases(opset=7)
def first_opset(g):
    x = g.Reshape(g.input(2, 3, 20), [0, 3, 4, -1])
    first, second = g.Split(g.Slice(x, starts=[1], ends=[99], axes=[2]), axis=3, split=[2, 3], outputs=2)
    product = g.MatMul(g.Clip(first, min=-0.5), g.weight(2, 19))
    return [g.Softmax(product), g.ReduceSum(g.Unsqueeze(second, axes=[0]), axes=[2]), g.GlobalAveragePool(x)]


# Views


@cases()
def views(g):
    x = g.Relu(g.input(4, 6, 10))
    turned = g.Transpose(x, perm=[1, 0, 2])
    merged = g.Reshape(turned, g.feed([24, -1]))
    return [
        x,
        turned,
        g.Transpose(x),
        g.Neg(g.Reshape(turned, [8, 30])),
        g.Exp(g.Reshape(g.Transpose(x), [15, 16])),
        g.Slice(merged, [-2, 9], [2, -99], [0, 1], [-3, -2]),
        g.Slice(x, [5], [2], [1]),
        g.Gather(merged, -3),
        g.Gather(x, [[2]], axis=1),
        g.Flatten(turned, axis=2),
        g.Tile(g.Squeeze(g.Unsqueeze(merged, [0, -1])), [2, 3]),
        g.Expand(g.input(3, 1), g.feed([2, 1, 5])),
        *g.Split(x, axis=2, num_outputs=3, outputs=3),
        g.Softmax(g.Concat(g.Neg(x), g.input(4, 6, 0), g.input(4, 6, 3), x, axis=-1)),
        g.Reshape(g.input(0, 6), [0, 2, 3]),
    ]


# Products


@cases(
    *zip(range(1, 15), itertools.cycle([1, 7, 33]), itertools.cycle([1, 16, 47, 64, 83])),
    (31, 801, 70),
    (151, 5, 130),
)
def linear(g, m, k, n):
    product = g.MatMul(g.input(m, k), g.weight(k, n))
    return g.Add(g.Gelu(g.Add(g.weight(n), product)), g.input(m, n))


@cases((3, False), (50, True), (301, False), (601, True))
def feed_forward(g, rows, gated):
    x = g.input(1, rows, 32)
    hidden = g.Gelu(g.Add(g.MatMul(x, g.weight(32, 80)), g.weight(80)))
    if gated:
        hidden = g.Mul(hidden, g.MatMul(x, g.weight(32, 80)))
    total = g.Add(g.Add(g.MatMul(hidden, g.weight(80, 32)), g.weight(32)), x)
    return [total, layer_norm(g, total, 32)]


@cases()
def product_with_nan_and_infinity(g):
    x = g.normal(7, 9)
    x[0, 8], x[2, 0], x[4] = np.nan, np.inf, 1e-38
    return g.MatMul(g.feed(x), g.weight(9, 17))


@cases(
    ([5], [5]),
    ([5], [2, 5, 3]),
    ([2, 3, 5], [5]),
    ([2, 1, 7, 5], [3, 5, 18]),
    ([4, 0], [0, 3]),
    ([0, 3], [3, 2]),
    ([2, 33, 400], [2, 400, 80]),
)
def computed_operands(g, left, right):
    product = g.MatMul(g.input(*left), g.feed(g.normal(*right) / 4))
    return [g.Relu(g.Add(product, 0.5)), product]


@cases(*itertools.product([0, 1], [0, 1], [False, True]))
def gemm(g, trans_a, trans_b, constant):
    a = g.input(*[9, 20][:: -1 if trans_a else 1])
    b = (g.weight if constant else g.input)(*[20, 32][:: -1 if trans_b else 1])
    return g.LogSoftmax(g.Gemm(a, b, g.input(9, 1), alpha=0.5, beta=2.0, transA=trans_a, transB=trans_b))


@cases(
    ("abc,cde->abde", True),
    ("abcd,cde->abe", True),
    ("ec,abc->eab", False),
    ("aecd,abcd->acbe", False),
    ("...ab,...cb->...ac", False),
    ("ab,cb", True),
    ("a,b->ba", False),
    ("a,b->ba", True),
    ("ab,ab->a", False),
)
def einsum(g, equation, constant):
    sizes = dict(zip("abcde.", [2, 5, 3, 4, 7, 2], strict=True))
    left, right = ([sizes[label] for label in text] for text in equation.split("->")[0].split(","))
    return g.Einsum(g.input(*left), (g.weight if constant else g.input)(*right), equation=equation)


@cases()
def pooled_classifier(g):
    hidden = layer_norm(g, g.MatMul(g.input(3, 70, 24), g.weight(24, 24)), 24)
    pooled = g.ReduceMean(hidden, [1], keepdims=0)
    return g.LogSoftmax(g.Gemm(pooled, g.weight(5, 24), g.weight(5), transB=1))


# Attention


def heads(g, x, count, order=(0, 2, 1, 3)):
    return g.Transpose(g.Reshape(x, [0, 0, count, -1]), perm=order)


def merged(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


@cases((1, 1, 16), (1, 37, 64), (3, 20, 5), (17, 17, 16), (50, 70, 32), (101, 197, 24))
def projected_attention(g, queries, keys, size):
    x, memory = g.input(2, queries, 20), g.input(2, keys, 20)
    q, k, v = (g.Add(g.MatMul(s, g.weight(20, 2 * size)), g.weight(2 * size)) for s in (x, memory, memory))
    scores = g.MatMul(g.Mul(heads(g, q, 2), 0.5), g.Mul(heads(g, k, 2, (0, 2, 3, 1)), 0.5))
    return merged(g, g.MatMul(g.Softmax(scores), heads(g, v, 2)))


@cases(
    *itertools.product(["padding", "causal", "where", "lowest", "guard"], ["plain", "wide_scores"]),
    *itertools.product(
        ["padding", "lowest"], ["nan_key", "infinite_value", "huge_key", "low_scores", "nan_query"]
    ),
)
def masked_attention(g, kind, trouble):
    q, k, v = g.normal(3, 2, 50, 16), g.normal(3, 2, 16, 50), g.normal(3, 2, 50, 16)
    if trouble == "nan_key":
        k[0, 0, 3, 49] = np.nan
    elif trouble == "infinite_value":
        v[0, 1, 48, 2] = np.inf
    elif trouble == "huge_key":  # which outweighs its mask
        k[0, :, :, 45] *= 1e5
    elif trouble == "nan_query":
        q[0, 0, 7, 0] = np.nan
    elif trouble == "wide_scores":  # whose exponentials overflow or vanish, unless the peak is subtracted
        k[..., 0, :], q[..., 0] = 4, np.linspace(-120, 120, 50)
    padding = np.arange(50) >= np.reshape([9, 33, 0], (3, 1, 1, 1))  # the last has no key at all
    future = np.triu(np.ones((50, 50), bool), 1)
    scores = g.Div(g.MatMul(g.feed(q), g.feed(k)), 4.0)
    if kind == "padding":
        mask = np.where(padding, -1e4, 0)
        if trouble == "low_scores":  # keys that look hidden, but are as strong as the visible ones
            scores = g.Mul(scores, 1e-3)
            mask = np.where(padding, -1001, -999)
        scores = g.Add(scores, g.feed(mask[:2].repeat([2, 1], 0), np.float32))
    elif kind == "causal":
        scores = g.Add(g.Add(scores, future * np.float32(LOWEST)), g.feed(padding * LOWEST, np.float32))
    elif kind in ("where", "lowest"):
        scores = g.Where(g.feed(padding | future), -1e9 if kind == "where" else LOWEST, scores)
    else:
        scores = g.Add(scores, g.feed(np.where(padding, -np.inf, 0), np.float32))
    weights = g.Softmax(scores)
    if kind == "guard":
        weights = g.Where(g.IsNaN(weights), 0.0, weights)
    return g.MatMul(weights, g.feed(v))


@cases()
def attention_with_other_outputs(g):
    scores = g.MatMul(g.input(4, 9, 8), g.Transpose(g.input(4, 21, 8), perm=[0, 2, 1]))
    regrouped = g.Add(g.Reshape(scores, [2, 2, 9, 21]), g.Mul(g.input(2, 1, 1, 21), 3.0))
    weights = g.Softmax(g.Reshape(regrouped, [4, 9, 21]))
    gated = g.Mul(weights, g.input(4, 1, 1))
    return [g.ReduceMax(scores, [-1]), weights, g.Tanh(g.MatMul(gated, g.input(21, 5)))]


@cases(1, 18)
def grouped_attention(g, queries):
    def repeated(x):
        return g.Reshape(g.Expand(g.Unsqueeze(x, [2]), [1, 1, 3, 1, 1]), [2, 6, 18, 16])

    k, v = (repeated(heads(g, g.input(2, 18, 32), 2)) for _ in range(2))
    scores = g.MatMul(g.input(2, 6, queries, 16), g.Transpose(k, perm=[0, 1, 3, 2]))
    return merged(g, g.MatMul(g.Softmax(scores), v))


@cases()
def sequence_first_packed_attention(g):
    x = g.Transpose(g.input(3, 17, 32), perm=[1, 0, 2])
    packed = g.Reshape(g.Add(g.MatMul(x, g.weight(32, 96)), g.weight(96)), [17, 3, 3, 32])
    q, k, v = (
        g.Transpose(g.Reshape(g.Gather(packed, i, axis=2), [17, -1, 8]), perm=[1, 0, 2]) for i in range(3)
    )
    mixed = g.MatMul(g.Softmax(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1]))), v)
    return g.MatMul(g.Reshape(g.Transpose(mixed, perm=[1, 0, 2]), [-1, 32]), g.weight(32, 32))


def attention_op(g, form):
    q, k, v = g.input(2, 4, 35, 8), g.input(2, 2, 35, 8), g.input(2, 2, 35, 6)
    visible = g.normal(2, 1, 35, 35) > -1
    visible[0, 0, 3] = False
    if form == "flat":
        return g.Attention(*(g.input(2, 5, size) for size in (32, 16, 12)), q_num_heads=4, kv_num_heads=2)
    if form == "causal":
        return g.Attention(q, k, v, is_causal=1, scale=0.2)
    if form == "bool_mask":
        return g.Attention(q, k, v, g.feed(visible), is_causal=1)
    if form == "softcap":
        return g.Attention(q, k, v, g.input(35, 35), softcap=2.0)
    if form == "past":
        return g.Attention(q, k, v, "", g.input(2, 2, 4, 8), g.input(2, 2, 4, 6), is_causal=1, outputs=3)
    if form == "lengths":
        return g.Attention(g.input(2, 4, 5, 8), k, v, "", "", "", g.feed([20, 35]), is_causal=1)
    return g.Attention(q, k, v, g.input(35, 30), left_window_size=9, right_window_size=2)


cases("flat", "causal", "bool_mask", "softcap", "past")(attention_op)
cases("lengths", opset=24)(attention_op)
cases("window", opset=25)(attention_op)


@cases("none", "padding", "each_query")
def attention_over_several_blocks_of_keys(g, mask):
    scores = g.Mul(g.MatMul(g.input(2, 29, 16), g.input(2, 16, 531)), 0.25)
    if mask == "padding":
        scores = g.Add(scores, g.feed((np.arange(531) >= [[[300]], [[531]]]) * LOWEST, np.float32))
    elif mask == "each_query":
        scores = g.Add(scores, g.input(29, 531))
    return g.MatMul(g.Softmax(scores), g.input(2, 531, 16))


@cases(1, 9)
def attention_on_huge_values(g, queries):
    weights = g.Softmax(g.MatMul(g.feed(g.normal(queries, 8) / 100), g.input(8, 700)))
    return g.MatMul(weights, g.feed(np.full((700, 8), 1e36), np.float32))


@cases((0, 0, True), (1, 0, False), (0, 4, False))
def rotary_embedding(g, interleaved, size, flat):
    x = g.input(2, 5, 24) if flat else g.input(2, 3, 5, 8)
    cos, sin = (g.input(2, 5, (size or 8) // 2) for _ in range(2))
    settings = {"num_heads": 3} if flat else {}
    return g.RotaryEmbedding(x, cos, sin, interleaved=interleaved, rotary_embedding_dim=size, **settings)


# onnxruntime's own ops

MICROSOFT = {"domain": "com.microsoft"}


def typed(g, x):
    """onnx infers nothing for these ops, and a graph's output needs a type."""
    return g.Cast(x, to=TensorProto.FLOAT)


@cases(("LayerNormalization", -1), ("LayerNormalization", 1), ("SimplifiedLayerNormalization", -1), opset=14)
def norm_that_the_opset_lacks(g, op, axis):
    sizes = (3, 19)[axis - 1 if axis > 0 else axis :]
    shift = [g.weight(*sizes)] * (op == "LayerNormalization")
    return typed(g, getattr(g, op)(g.input(2, 3, 19), g.weight(*sizes), *shift, axis=axis, epsilon=1e-3))


@cases(*itertools.product(["SkipLayerNormalization", "SkipSimplifiedLayerNormalization"], [1, 2]))
def skip_norm(g, op, vectors):
    weights = [g.weight(19) for _ in range(vectors + (op == "SkipLayerNormalization"))]
    result, _, _, total = getattr(g, op)(g.input(2, 3, 19), g.input(3, 19), *weights, outputs=4, **MICROSOFT)
    g.nodes[-1].output[1:3] = ["", ""]
    return [typed(g, result), typed(g, total)]


@cases(("Gelu", 0), ("FastGelu", 0), ("FastGelu", 1), ("BiasGelu", 1), ("QuickGelu", 0))
def onnxruntime_gelu(g, op, biases):
    return typed(g, getattr(g, op)(g.Mul(g.input(3, 19), 2.0), *[g.weight(19)] * biases, **MICROSOFT))


@cases("transA", "transB", "transBatchA", "transBatchB", "transA transBatchA transB")
def fused_matmul(g, flags):
    settings = dict.fromkeys(flags.split(), 1)
    return typed(g, g.FusedMatMul(g.input(5, 5, 5), g.input(5, 5, 5), alpha=0.5, **settings, **MICROSOFT))


@cases()
def fused_matmul_by_a_weight(g):
    return typed(g, g.FusedMatMul(g.input(2, 3, 7), g.weight(19, 7), transB=1, **MICROSOFT))


# What onnxruntime defines beyond the standard


@cases(2**31 - 1, 2**63 - 1)
def backward_slice_to_the_largest_integer(g, end):
    return g.Tanh(g.Slice(g.input(5), [-1], [end], [0], [-1]))


@cases("unused cache", "blind query", "blind query and a causal mask", opset=24)
def attention_with_a_hidden_nan(g, where):
    q, k, v, keep = (
        g.normal(1, 2, 20, 8),
        g.normal(1, 2, 64, 8),
        g.input(1, 2, 64, 8),
        np.ones((20, 64), bool),
    )
    if where == "unused cache":
        k[:, :, 40:] = np.nan
        return g.Attention(g.feed(q), g.feed(k), v, "", "", "", g.feed([40]))
    q[:, :, 3], keep[3, : 4 if "causal" in where else 64] = np.nan, False
    return g.Attention(g.feed(q), g.feed(k), v, g.feed(keep), is_causal=int("causal" in where))


# Windows. test_convolutions.py has many more


for build in (windows.convolution, windows.transposed_convolution, windows.pool):
    for seed in range(1000, 1012 if build is windows.convolution else 1004):
        CASES[f"{build.__name__}-{seed}"] = partial(sketch, build, 19, seed)
cases(*windows.TILED[2:4], *windows.TILED[-2:])(windows.tiled)
cases()(windows.network)
cases()(windows.vocoder)
cases()(windows.resized_tables)
