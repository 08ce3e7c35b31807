"""Spellings that the exported models do not have: each is found once, runs natively and stays right."""

import numpy as np
import pytest

from matcher.export.plan import plan_of
from tests.graphs import analysed, assert_fuses_faithfully, model
from tests.support import ROOT

CONSTANTS = """
    float zero = {0}, float one = {1}, float two = {2}, float half = {0.5}, float eps = {1e-5},
    float low = {-1e4}, float high = {50}, float eight = {8}, float root = {0.70710678},
    float three = {3}, float cubic = {0.044715},
    float slope = {0.7978845608}, float steep = {1.5957691216}, float negative_half = {-0.5},
    float[8] g = {1,2,3,4,5,6,7,8}, float[8] h = {8,7,6,5,4,3,2,1}, float[5,1] column = {1,2,3,4,5},
    int64[1] last = {-1}, int64[1] middle = {1}, int64[2] both = {1,2}, int64[4] heads = {0,0,2,4},
    int64[3] merged = {0,0,8}, int64[3] folded = {-1,5,8}, int64[2] flat = {-1,5}, int64 i3 = {3},
    int64[4] twice = {1,2,1,1}, int64[3] rows = {-1,5,1}, int64[1] first = {0},
    float rounded = {1.41421}, float both_factors = {0.035677408}, float[2,1,1] per_head = {1,0.5},
    float forty = {40}, float root_of_eight = {2.828427}, float[5] ones = {1,1,1,1,1},
    float[5] zeros = {0,0,0,0,0}, int64[4] channels = {1,-1,8,1}, int64[3] others = {0,2,3}
"""
INPUTS = {
    "float[b,5,8] x": (2, 5, 8),
    "float[b,2,5,d] q": (2, 2, 5, 8),
    "float[b,2,7,d] k": (2, 2, 7, 8),
    "float[b,2,7,8] v": (2, 2, 7, 8),
    "float[b,1,5,7] bias": (2, 1, 5, 7),
    "float[b,1,7,8] shared": (2, 1, 7, 8),
}
KT = "kt = Transpose<perm=[0,1,3,2]>(k)"
END = "p = Softmax(l) y = MatMul(p, v)"
CENTRE = "m = ReduceMean(x, last) c = Sub(x, m)"
SPREAD = "e = Add(var, eps) s = Sqrt(e)"

SPELLINGS = {
    "attention": {
        "no scale": f"{KT} l = MatMul(q, kt) {END}",
        "scale on K": f"ks = Div(k, eight) kt = Transpose<perm=[0,1,3,2]>(ks) l = MatMul(q, kt) {END}",
        "scale from a dynamic shape": f"""{KT} s = MatMul(q, kt) sh = Shape(q) n = Gather(sh, i3)
            f = Cast<to=1>(n) r = Sqrt(f) l = Div(s, r) {END}""",
        "mask from the scores' shape": f"""{KT} s = MatMul(q, kt) sh = Shape(s) m = Greater(bias, zero)
            e = Expand(m, sh) l = Where(e, low, s) {END}""",
        "clamp, cap and two masks": f"""{KT} s = MatMul(q, kt) a = Div(s, high) t = Tanh(a) u = Mul(t, high)
            w = Add(bias, u) m = Less(bias, one) z = Where(m, w, low) l = Clip(z, low, high) {END}""",
        "softmax in float64": f"""{KT} s = MatMul(q, kt) a = Cast<to=11>(s) l = Softmax(a)
            p = Cast<to=1>(l) y = MatMul(p, v)""",
        "maximum taken off first": f"{KT} s = MatMul(q, kt) m = ReduceMax(s, last) l = Sub(s, m) {END}",
        "softmax spelled out": f"""{KT} s = MatMul(q, kt) m = ReduceMax(s, last) l = Sub(s, m) e = Exp(l)
            t = ReduceSum(e, last) p = Div(e, t) y = MatMul(p, v)""",
        "softmax with no maximum": f"""{KT} s = MatMul(q, kt) e = Exp(s) t = ReduceSum(e, last)
            p = Div(e, t) y = MatMul(p, v)""",
        "softmax that drops the axis": f"""{KT} s = MatMul(q, kt) m = ReduceMax<keepdims=0>(s, last)
            u = Unsqueeze(m, last) l = Sub(s, u) e = Exp(l) t = ReduceSum<keepdims=0>(e, last)
            w = Unsqueeze(t, last) p = Div(e, w) y = MatMul(p, v)""",
        "dividing after mixing": f"""{KT} s = MatMul(q, kt) m = ReduceMax(s, last) l = Sub(s, m) e = Exp(l)
            t = ReduceSum(e, last) o = MatMul(e, v) r = Reciprocal(t) y = Mul(r, o)""",
        "a sink in the total": f"""{KT} s = MatMul(q, kt) m = ReduceMax(s, last) top = Max(m, per_head)
            l = Sub(s, top) e = Exp(l) t = ReduceSum(e, last) d = Sub(per_head, top) w = Exp(d) u = Add(w, t)
            p = Div(e, u) y = MatMul(p, v)""",
        "one more in the total": f"""{KT} s = MatMul(q, kt) e = Exp(s) t = ReduceSum(e, last) u = Add(t, one)
            o = MatMul(e, v) y = Div(o, u)""",
        "LogSoftmax": f"{KT} s = MatMul(q, kt) l = LogSoftmax(s) p = Exp(l) y = MatMul(p, v)",
        "a head mask": f"{KT} l = MatMul(q, kt) p = Softmax(l) w = Mul(p, per_head) y = MatMul(w, v)",
        "nan_to_num": f"""{KT} l = MatMul(q, kt) p = Softmax(l) n = IsNaN(p) a = Where(n, zero, p)
            i = IsInf(p) u = Greater(p, zero) j = And(i, u) w = Where(j, high, a) y = MatMul(w, v)""",
        "a sink": f"""{KT} s = MatMul(q, kt) m = ReduceMean(q, last) l = Concat<axis=-1>(s, m)
            p = Softmax(l) w = Slice(p, first, last, last) y = MatMul(w, v)""",
        "scaled, then flipped": f"""qt = Transpose<perm=[0,1,3,2]>(q) s = MatMul(k, qt) u = Mul(s, half)
            l = Transpose<perm=[0,1,3,2]>(u) {END}""",
        "a scaled Gemm": """f = Flatten<axis=2>(x) l = Gemm<transB=1, alpha=0.3>(f, f) p = Softmax(l)
            o = MatMul(p, f) y = Reshape(o, folded)""",
        "Einsum": """s = Einsum<equation="bhqd,bhkd->bhqk">(q, k) l = Mul(s, half) p = Softmax(l)
            y = Einsum<equation="bhqk,bhkd->bqhd">(p, v)""",
        "Einsum, keys first": """l = Einsum<equation="bhkd,bhqd->bhqk">(k, q) p = Softmax(l)
            y = Einsum<equation="bhkd,bhqk->bhqd">(v, p)""",
        "Einsum with an ellipsis": """l = Einsum<equation="...qd,...kd->...qk">(q, k) p = Softmax(l)
            y = Einsum<equation="...qk,...kd->...qd">(p, v)""",
        "Einsum, channels first": """l = Einsum<equation="bhdq,bhdk->bhqk">(k, v) p = Softmax(l)
            y = Einsum<equation="bhqk,bhdk->bhdq">(p, v)""",
        "keys first": """qt = Transpose<perm=[0,1,3,2]>(q) l = MatMul(k, qt) p = Softmax<axis=2>(l)
            vt = Transpose<perm=[0,1,3,2]>(v) y = MatMul(vt, p)""",
        "values on the left": f"""{KT} l = MatMul(q, kt) p = Softmax(l) pt = Transpose<perm=[0,1,3,2]>(p)
            vt = Transpose<perm=[0,1,3,2]>(v) y = MatMul(vt, pt)""",
        "tiled heads": """kk = Tile(shared, twice) kt = Transpose<perm=[0,1,3,2]>(kk) l = MatMul(q, kt)
            p = Softmax(l) y = MatMul(p, kk)""",
        "one tensor for all": """t = Transpose<perm=[0,2,1]>(x) l = MatMul(x, t)
            p = Softmax(l) y = MatMul(p, x)""",
        "the op, causal": "y = Attention<is_causal=1>(q, k, v)",
        "the op, in three axes": "y = Attention<q_num_heads=2, kv_num_heads=2, softcap=5.0>(x, x, x)",
        "the op, with a cache": "y, pk, pv = Attention(q, k, v, , k, v)",
    },
    "layer_norm": {
        "bare": f"{CENTRE} q2 = Pow(c, two) var = ReduceMean(q2, last) {SPREAD} y = Div(c, s)",
        "no scale": f"""{CENTRE} q2 = Mul(c, c) var = ReduceMean(q2, last) {SPREAD}
            n = Div(c, s) y = Add(h, n)""",
        "centred twice": f"""{CENTRE} m2 = ReduceMean(x, last) c2 = Sub(x, m2) q2 = Mul(c, c2)
            var = ReduceMean(q2, last) {SPREAD} n = Mul(g, c2) y = Div(n, s)""",
        "two axes": f"""m = ReduceMean(x, both) c = Sub(x, m) q2 = Mul(c, c) var = ReduceMean(q2, both)
            {SPREAD} n = Div(c, s) y = Mul(n, g)""",
        "another axis": f"""m = ReduceMean(x, middle) c = Sub(x, m)
            q2 = Mul(c, c) var = ReduceMean(q2, middle)
            {SPREAD} n = Div(c, s) y = Mul(n, column)""",
        "one pass": f"""{CENTRE} x2 = Mul(x, x) m2 = ReduceMean(x2, last) mm = Mul(m, m) d = Sub(m2, mm)
            var = Max(zero, d) e = Add(var, eps) r = Pow(e, negative_half) f = Mul(r, g) y = Mul(c, f)""",
        "sums": f"""t = ReduceSum(x, last) m = Div(t, eight) c = Sub(x, m)
            q2 = Mul(c, c) u = ReduceSum(q2, last)
            var = Div(u, eight) {SPREAD} y = Div(c, s)""",
        "reshaped statistics": f"""t = ReduceMean<keepdims=0>(x, last) m = Reshape(t, rows) c = Sub(x, m)
            q2 = Mul(c, c) u = ReduceMean<keepdims=0>(q2, last) var = Reshape(u, rows)
            {SPREAD} y = Div(c, s)""",
        "torch.var_mean": f"""{CENTRE} q2 = Mul(c, c) u = ReduceMean<keepdims=0>(q2, last)
            var = Reshape(u, rows) t = ReduceSum<keepdims=0>(x, last) w = Reshape(t, rows)
            m2 = Div(w, eight) c2 = Sub(x, m2) {SPREAD} y = Div(c2, s)""",
        "one pass, clipped": f"""{CENTRE} x2 = Mul(x, x) m2 = ReduceMean(x2, last) mm = Mul(m, m)
            d = Sub(m2, mm) var = Clip(d, zero) {SPREAD} y = Div(c, s)""",
        "a tail that the exporter fused": f"{CENTRE} y = RMSNormalization(c, g)",
        "sums over two axes": f"""t = ReduceSum(x, both) m = Div(t, forty) c = Sub(x, m)
            u = ReduceSumSquare(c, both) var = Div(u, forty) {SPREAD} y = Div(c, s)""",
        "InstanceNormalization": "n = InstanceNormalization(x, ones, zeros) y = Mul(n, g)",
        "BatchNormalization of its own statistics": """r = Reshape(x, channels) m = ReduceMean(r, others)
            c = Sub(r, m) q2 = Mul(c, c) var = ReduceMean<keepdims=0>(q2, others) f = Reshape(m, last)
            n = Shape(f) a = Expand(one, n) z = ConstantOfShape(n) o = BatchNormalization(r, a, z, f, var)
            sh = Shape(x) y = Reshape(o, sh)""",
        "the op, over two axes": "y = LayerNormalization<axis=1>(x, g)",
    },
    "rms_norm": {
        "bare": f"q2 = Mul(x, x) var = ReduceMean(q2, last) {SPREAD} r = Div(one, s) y = Mul(r, x)",
        "ReduceSumSquare": f"t = ReduceSumSquare(x, last) var = Div(t, eight) {SPREAD} y = Div(x, s)",
        "a floor under the length": """l = ReduceL2(x, last) f = Max(l, eps) n = Div(x, f)
            y = Mul(n, root_of_eight)""",
        "one plus scale": f"""q2 = Pow(x, two) var = ReduceMean(q2, last) {SPREAD} n = Div(x, s)
            f = Add(g, one) y = Mul(n, f)""",
    },
    "gelu_erf": {
        "Erfc": "n = Mul(x, root) m = Neg(n) e = Erf(m) c = Sub(one, e) a = Mul(c, half) y = Mul(x, a)",
        "Erfc, halved first": """n = Neg(x) m = Mul(n, root) e = Erf(m) c = Sub(one, e)
            a = Div(x, two) y = Mul(a, c)""",
        "a rounded root": "m = Div(x, rounded) e = Erf(m) c = Add(e, one) a = Mul(x, half) y = Mul(a, c)",
        "distributed": "m = Mul(x, root) e = Erf(m) a = Mul(x, half) b = Mul(a, e) y = Add(a, b)",
    },
    "gelu_tanh": {
        "a cube of products": """a = Mul(x, cubic) b = Mul(a, x) c = Mul(b, x) d = Add(c, x) e = Mul(d, slope)
            t = Tanh(e) f = Add(t, one) i = Mul(f, x) y = Div(i, two)""",
        "Horner's form": """a = Mul(x, x) b = Mul(a, both_factors) c = Add(slope, b) e = Mul(c, x)
            t = Tanh(e) f = Add(t, one) i = Mul(f, x) y = Div(i, two)""",
        "by Sigmoid": """a = Pow(x, three) c = Mul(a, cubic) d = Add(x, c) e = Mul(steep, d) t = Sigmoid(e)
            y = Mul(x, t)""",
    },
}
LEFT_TO_ONNXRUNTIME = {"softmax in float64", "another axis"}
CASES = [(rule, name) for rule, spellings in SPELLINGS.items() for name in spellings]


@pytest.mark.parametrize(("rule", "name"), CASES)
def test_a_spelling_is_found_and_runs_natively(rule, name):
    body = SPELLINGS[rule][name]
    rank = 3 if "(x" in body else 4
    graph = model(body, ", ".join(INPUTS), f"float[{','.join('?' * rank)}] y", CONSTANTS, opset=23)
    analysis = analysed(graph)
    assert {kind: analysis.counts[kind] for kind in SPELLINGS} == {kind: kind == rule for kind in SPELLINGS}
    [group] = analysis.groups
    kernel = plan_of(analysis).kernel_of(group)
    assert kernel == "native" or name in LEFT_TO_ONNXRUNTIME
    rng = np.random.default_rng(0)
    feeds = {
        declared.split()[1]: rng.standard_normal(shape, np.float32) for declared, shape in INPUTS.items()
    }
    assert_fuses_faithfully(graph, feeds)


@pytest.mark.parametrize(
    ("body", "over"),
    [
        ("y = LayerNormalization(x, g)", "[-1]"),
        ("y = LayerNormalization<axis=1>(x, g)", "[1, 2]"),
        ("y = RMSNormalization<axis=-2>(x, g)", "[-2, -1]"),
        ("y = InstanceNormalization(x, ones, zeros)", "[2]"),
        (SPELLINGS["layer_norm"]["sums"], "[-1]"),
        (SPELLINGS["rms_norm"]["ReduceSumSquare"], "[-1]"),
    ],
)
def test_a_norm_matches_only_a_call_that_names_its_axes(body, over):
    text = f"""
        def normed(x, over) = layer_norm(x, over=over, ...) | rms_norm(x, over=over, ...)
        rule right(x) {{ yield normed(x, {over}) }}
        rule wrong(x) {{ yield normed(x, [1]) }}
    """
    graph = model(body, "float[b,5,8] x", "float[?,?,?] y", CONSTANTS, opset=23)
    assert analysed(graph, text).counts == {"right": 1, "wrong": 0}


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("deployed/gelu_family", {"gelu_erf": 1, "gelu_tanh": 1, "silu": 1}),
        ("deployed/embed_norm_position_ids", {"layer_norm": 1}),
        ("deployed/skip_norm_broadcast", {"layer_norm": 1}),
        ("deployed/attention_hidden_sizes", {"attention": 1}),
        ("deployed/qattention_with_past", {"attention": 1}),
        ("deployed/mha_causal_with_past", {"attention": 1}),
        ("deployed/gqa_softcap", {"attention": 1}),
        ("cases/group_norm_as_instance_norm", {"layer_norm": 1}),
        ("cases/rms_by_reduce_l2", {"rms_norm": 1}),
    ],
)
def test_an_op_that_holds_an_instance_counts_as_one(name, counts):
    found = analysed(ROOT / f"tests/data/{name}.onnx").counts
    assert {rule: found[rule] for rule in counts} == counts


def test_a_projection_may_be_scaled_before_its_heads_are():
    body = """a = MatMul(x, w) b = Add(a, g) c = Mul(b, half) r = Reshape(c, heads)
        t = Transpose<perm=[0,2,1,3]>(r) q = Mul(t, root) p = MatMul(x, w) u = Reshape(p, heads)
        kt = Transpose<perm=[0,2,3,1]>(u) v = Transpose<perm=[0,2,1,3]>(u) l = MatMul(q, kt)
        s = Softmax(l) y = MatMul(s, v)"""
    graph = model(body, "float[b,5,8] x, float[8,8] w", "float[?,?,?,?] y", CONSTANTS)
    assert analysed(graph).counts["projected_attention"] == 1
