"""rules/policies/onnxruntime_ops.fuse: what becomes one op of onnxruntime's, with the same results."""

from collections import Counter

import numpy as np
import pytest

from tests import graphs
from tests.support import ROOT, TRAPS, ZOO, arrays_beside, assert_same, manifest, run_plain

PACK = (ROOT / "rules/policies/onnxruntime_ops.fuse").read_text()
EXPORTS = {
    folder / name: entry["counts"]
    for folder in (ZOO, ROOT / "tests/data/architectures")
    for name, entry in manifest(folder).items()
    if name.endswith((".onnx", ".pb")) and "float16" not in name
}


def fuse(source):
    fused = graphs.fused(source, PACK)
    assert not fused.functions
    return fused, Counter(node.op_type for node in fused.graph.node)


def attentions(ops):
    return ops["MultiHeadAttention"] + ops["Attention"]


@pytest.mark.parametrize("path", EXPORTS, ids=lambda path: path.name)
def test_every_attention_and_gelu_of_an_export_becomes_one_op(path):
    fused, ops = fuse(path)
    assert attentions(ops) == (
        0 if "gemma2" in path.name else EXPORTS[path]["attention"]
    )  # its scores are capped
    assert ops["Gelu"] + ops["BiasGelu"] + ops["FastGelu"] == EXPORTS[path]["gelu"]
    feeds = arrays_beside(path)
    expected = run_plain(path, feeds) if path.suffix == ".onnx" else arrays_beside(path, "expected")
    assert_same(run_plain(fused, feeds), expected)


def test_a_float16_export_stays_about_as_near_to_its_float32_model():
    half, full = ZOO / "bert_eager_ts14_float16.onnx", ZOO / "bert_eager_ts14.onnx"
    fused, ops = fuse(half)
    assert (attentions(ops), ops["BiasGelu"]) == (2, 2)
    before, after, exact = (run_plain(model, arrays_beside(half)) for model in (half, fused, full))
    for name, wanted in exact.items():
        assert abs(after[name] - wanted).max() <= 2 * abs(before[name] - wanted).max()


@pytest.mark.parametrize("name", ["bert_eager_ts14", "gpt2_sdpa_dynamo18", "llama_eager_ts17"])
def test_every_norm_becomes_one_op(name):
    _, ops = fuse(ZOO / f"{name}.onnx")
    assert (sum(count for op, count in ops.items() if op.endswith("Normalization")), ops["Sqrt"]) == (5, 0)


def test_no_view_is_left_around_an_encoders_attention():
    _, ops = fuse(ZOO / "bert_eager_ts14.onnx")
    assert ops["Transpose"] == ops["Reshape"] == 0


def test_a_fill_that_scores_can_reach_stays_as_it_is():
    assert attentions(fuse(TRAPS / "attn_where_mask.onnx")[1]) == 0


@pytest.mark.parametrize("name", manifest(TRAPS))
def test_a_trap_keeps_its_results(name):
    fused, _ = fuse(TRAPS / name)
    assert_same(run_plain(fused, arrays_beside(TRAPS / name)), arrays_beside(TRAPS / name, "expected"))


CONSTANTS = """
    float zero = {0}, float half = {0.5}, float cap = {2}, float low = {-1e4}, float lowest = {-3.4028235e38},
    float infinite = {-inf}, float[2,1,1] per_head = {3,0.5}, int64[1] last = {-1}, int64[1] first = {0},
    int64[3] folded = {-1,5,8}, int64[3] folded_keys = {-1,7,8}, int64[4] unfolded = {-1,2,5,7},
    int64[3] folded_scores = {-1,5,7}, int64[4] heads = {-1,2,5,8}, int64[1] second = {1}
"""
INPUTS = {
    "float[b,2,5,8] q": (3, 2, 5, 8),
    "float[b,2,7,8] k": (3, 2, 7, 8),
    "float[b,2,7,8] v": (3, 2, 7, 8),
    "float[b,2,7,3] narrow": (3, 2, 7, 3),
    "float[1,1,7,8] shared": (1, 1, 7, 8),
    "float[2,5,7] relative": (2, 5, 7),
    "bool[b,1,5,7] mask": (3, 1, 5, 7),
    "bool[b,1,1,7] padding": (3, 1, 1, 7),
}
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)"
END = "p = Softmax<axis=-1>(l) y = MatMul(p, v)"
ZEROED = "p = Softmax<axis=-1>(l) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)"
FOLDED = """a = Reshape(q, folded) c = Reshape(k, folded_keys) e = Reshape(v, folded_keys)
    ct = Transpose<perm=[0,2,1]>(c) s = MatMul(a, ct)"""

SPELLINGS = {
    "the lowest number as a fill": f"{SCORES} l = Where(mask, s, lowest) {END}",
    "an infinite fill": f"{SCORES} l = Where(mask, s, infinite) {END}",
    "an infinite fill, and empty rows zeroed": f"{SCORES} l = Where(mask, s, infinite) {ZEROED}",
    "a small fill for padding": f"{SCORES} a = Add(s, relative) l = Where(padding, a, low) {END}",
    "two masks and a bias": f"""{SCORES} a = Add(relative, s) h = Not(mask) c = Where(h, lowest, a)
        m = Where(padding, zero, lowest) l = Add(c, m) {END}""",
    "a scale after the bias": f"""{SCORES} a = Add(s, relative) c = Mul(a, half)
        l = Where(mask, c, lowest) {END}""",
    "a bias that is taken off": f"{SCORES} l = Sub(s, relative) {END}",
    "a floor under the scores": f"""{SCORES} m = Where(mask, zero, infinite) a = Add(s, m) l = Max(a, lowest)
        {END}""",
    "a scale for each head": f"{SCORES} l = Mul(s, per_head) {END}",
    "two products": f"""{SCORES} vt = Transpose<perm=[0,1,3,2]>(v) t = MatMul(q, vt) a = Add(s, t)
        l = Add(a, relative) {END}""",
    "softmax spelled out": f"""{SCORES} m = ReduceMax<axes=[-1]>(s) l = Sub(s, m) e = Exp(l)
        t = ReduceSum(e, last) p = Div(e, t) y = MatMul(p, v)""",
    "masked weights zeroed": f"""{SCORES} l = Where(mask, s, lowest) p = Softmax<axis=-1>(l)
        w = Where(mask, p, zero) y = MatMul(w, v)""",
    "a sink": f"""{SCORES} a = Add(s, relative) m = ReduceMean<axes=[-1]>(q) l = Concat<axis=-1>(a, m)
        p = Softmax<axis=-1>(l) w = Slice(p, first, last, last) y = MatMul(w, v)""",
    "narrower values": f"{SCORES} p = Softmax<axis=-1>(s) y = MatMul(p, narrow)",
    "keys that broadcast": f"kt = Transpose<perm=[0,1,3,2]>(shared) l = MatMul(q, kt) {END}",
    "Einsum": """l = Einsum<equation="b h i d, b h j d -> b h i j">(q, k) p = Softmax<axis=-1>(l)
        y = Einsum<equation="bhij,bhjd->bihd">(p, v)""",
    "heads folded into the batch": f"""{FOLDED} p = Softmax<axis=-1>(s) o = MatMul(p, e)
        y = Reshape(o, heads)""",
    "heads unfolded for the mask": f"""{FOLDED} u = Reshape(s, unfolded) m = Where(mask, u, lowest)
        l = Reshape(m, folded_scores) p = Softmax<axis=-1>(l) o = MatMul(p, e) y = Reshape(o, heads)""",
    "five axes": """a = Unsqueeze(q, second) c = Unsqueeze(k, second) e = Unsqueeze(v, second)
        ct = Transpose<perm=[0,1,2,4,3]>(c) s = MatMul(a, ct) l = Add(s, relative) p = Softmax<axis=-1>(l)
        o = MatMul(p, e) y = Squeeze(o, second)""",
    "a mask over a padding bias": f"""{SCORES} m = Where(padding, zero, lowest) a = Add(s, m)
        l = Where(mask, a, lowest) {END}""",
    "a mask over two biases": f"""{SCORES} m = Where(padding, zero, lowest) a = Add(s, m) c = Add(a, relative)
        l = Where(mask, c, lowest) {END}""",
    "a mask over a mask": f"{SCORES} a = Where(padding, s, lowest) l = Where(mask, a, lowest) {END}",
    "a floor under two masks": f"""{SCORES} m = Where(padding, zero, lowest) n = Where(mask, zero, lowest)
        a = Add(s, m) c = Add(a, n) l = Max(c, lowest) {END}""",
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_becomes_one_op_and_rows_without_keys_keep_their_results(name):
    original = spelled(SPELLINGS[name])
    fused, ops = fuse(original)
    assert (attentions(ops), ops["Softmax"], ops["Exp"]) == (1, 0, 0)
    assert_same(run_plain(fused, feeds_of()), run_plain(original, feeds_of()))


def feeds_of(**batches):
    rng = np.random.default_rng(0)
    feeds = {text.split()[1]: rng.standard_normal(shape, np.float32) for text, shape in INPUTS.items()}
    feeds["mask"], feeds["padding"] = feeds["mask"] > 0, feeds["padding"] > -0.5
    feeds["mask"][0, 0, 1] = feeds["padding"][1] = False
    feeds["v"][2, 0, 0, 0] = np.nan
    return feeds | {name: feeds[name][:size] for name, size in batches.items()}


def spelled(body):
    return graphs.model(body, ", ".join(INPUTS), "float[?,?,?,?] y", CONSTANTS, opset=13)


@pytest.mark.parametrize(
    "batches", [{"q": 1}, {"k": 1, "v": 1}, dict.fromkeys(("q", "k", "v", "mask"), 0)], ids=str
)
def test_attention_keeps_its_results_if_batches_of_one_name_differ_or_are_empty(batches):
    original, feeds = spelled(SPELLINGS["the lowest number as a fill"]), feeds_of(**batches)
    assert_same(run_plain(fuse(original)[0], feeds), run_plain(original, feeds))


def test_a_bias_has_all_four_sizes_as_a_browser_needs():
    fused, _ = fuse(spelled(SPELLINGS["a small fill for padding"]))
    [bias] = [node.input[5] for node in fused.graph.node if node.op_type == "MultiHeadAttention"]
    fused.graph.output.add(name=bias)
    assert run_plain(fused, feeds_of())[bias].shape == (3, 2, 5, 7)


@pytest.mark.parametrize(
    "body",
    [
        f"{SCORES} a = Mul(s, half) t = Tanh(a) l = Mul(t, cap) {END}",
        f"""{SCORES} m = Where(padding, zero, lowest) a = Add(s, m) l = Where(mask, a, lowest)
            p = Softmax<axis=-1>(l) w = Where(mask, p, zero) y = MatMul(w, v)""",
    ],
    ids=["capped scores", "masked weights zeroed where padding is as low"],
)
def test_what_no_portable_op_computes_keeps_its_softmax(body):
    fused, ops = fuse(spelled(body))
    assert ops["Softmax"] == 1
    assert_same(run_plain(fused, feeds_of()), run_plain(spelled(body), feeds_of()))


@pytest.mark.parametrize("rows", [(1, 5), (5, 1), (0, 0)])
def test_a_residual_keeps_broadcasting_between_axes_of_one_name(rows):
    body = "a = Add(x, z) y = LayerNormalization(a, gain)"
    original = graphs.model(body, "float[n,4] x, float[n,4] z", constants="float[4] gain = {1,2,3,4}")
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal((n, 4), np.float32) for name, n in zip("xz", rows, strict=True)}
    assert_same(run_plain(fuse(original)[0], feeds), run_plain(original, feeds))
