"""Build the trap models for quantized graphs, onnxruntime's optimized ops and decoders.

Usage: python build.py [OUTPUT_DIR]    (needs numpy, onnx, onnxruntime, PyYAML)
"""

import numpy as np
import spec
from kit import (
    biased,
    cache,
    dense,
    half_away,
    heads,
    lengths,
    main,
    merged,
    rms_norm,
    rotary_tables,
    rotated,
    saturating_product,
    silu,
    tokens,
    trap,
)  # fmt: skip
from ml_dtypes import int4
from numpy import int8, int32, uint8
from onnx import TensorProto

# Quantized models


@trap("Every value lies halfway between two steps, and the zero point is odd.", exact=True)
def quantize_ties(g):
    x = g.input("x", (g.integers(np.float32, -30, 30, 2, 3, 16) + 0.5) / 4, "batch tokens")
    zero_point_first = {"round": lambda v: np.rint(v + 101) - 101}
    q = g.QuantizeLinear(x, 0.25, uint8(101), wrong=[{"round": half_away}, zero_point_first])
    return {"y": g.Relu(dense(g, g.DequantizeLinear(q, 0.25, uint8(101)), 9))}


@trap("Bytes near 255 meet weights near 127 or -128, so two products overflow 16 bits.", exact=True)
def qdq_full_range_product(g):
    x = g.input("x", g.integers(np.float32, 200, 255, 2, 3, 32) / 64, "batch tokens")
    w = g.integers(int8, 100, 127, 32, 10) ^ g.integers(int8, -1, 0, 32, 10)
    a = g.DequantizeLinear(g.QuantizeLinear(x, 1 / 64, uint8(0)), 1 / 64, uint8(0))
    saturated = [lambda a, b: saturating_product(a * 64, w) / 64 / 512]
    product = g.MatMul(a, g.DequantizeLinear(w, 1 / 512, int8(0)), wrong=saturated)
    return {"y": silu(g, biased(g, product))}


@trap("A square weight has its scales and zero points along the summed axis, not the columns.")
def dequantize_summed_axis(g):
    w = g.DequantizeLinear(
        g.integers(int8, -128, 127, 24, 24), g.uniform(0.001, 0.004, 24),
        g.integers(int8, -20, 20, 24), axis=0, wrong=[{"axis": 1}, {"zero": None}],
    )  # fmt: skip
    return {"y": silu(g, biased(g, g.MatMul(rms_norm(g, tokens(g, 2, 3, 24)), w)))}


@trap("Signed 4-bit weights in blocks, with a short last block and rows that end inside a byte.")
def dequantize_int4_blocks(g):
    codes = g.integers(int8, -8, 7, 40, 7)
    w = g.DequantizeLinear(
        codes.astype(int4), g.uniform(0.01, 0.05, 3, 7), g.integers(int8, -3, 3, 3, 7).astype(int4),
        axis=0, block_size=16, wrong=[{"x": codes & 15}, {"block_size": 14}, {"zero": None}],
    )  # fmt: skip
    return {"y": g.Relu(biased(g, g.MatMul(rms_norm(g, tokens(g, 2, 3, 40)), w)))}


def dynamic_product(g, x, w, w_zero, wrong=(), wrong_range=()):
    q, scale, zero = g.DynamicQuantizeLinear(x, outputs=(0, 1, 2), wrong=wrong_range)
    sums = g.Cast(g.MatMulInteger(q, w, zero, w_zero, wrong=wrong), to=TensorProto.FLOAT)
    return biased(g, g.Mul(sums, g.Mul(scale, g.uniform(0.001, 0.003, w.shape[1]))))


@trap("Relu leaves only zeros, so the range to quantize is empty.", exact=True)
def dynamic_all_zero(g):
    x = g.Relu(biased(g, g.input("x", g.uniform(-4, -2, 2, 3, 16), "batch tokens")))
    divides_by_zero = [lambda x: (x.astype(uint8), x.max() / np.ptp(x), uint8(0))]
    w = g.integers(int8, -64, 63, 16, 12)
    return {"y": rms_norm(g, dynamic_product(g, x, w, int8(0), wrong_range=divides_by_zero))}


@trap("Unsigned weights have a zero point for each column, and the summed length is odd.")
def dynamic_column_zero_points(g):
    w, zero = g.integers(uint8, 0, 255, 67, 13), g.integers(uint8, 90, 170, 13)
    wrong = [{"b_zero": zero[0]}, {"b_zero": 128}, {"a_zero": 128}]
    x = rms_norm(g, g.input("x", g.normal(2, 3, 67) + 0.5, "batch tokens"))
    return {"y": silu(g, dynamic_product(g, x, w, zero, wrong))}


@trap("One outlier sets the range for all rows, and the range reaches down to 0.", exact=True)
def dynamic_one_range(g):
    x = g.integers(np.float32, 3, 9, 2, 3, 32) + g.uniform(0.1, 0.4, 2, 3, 32)
    x[1, 2, 31] = 255

    def by_row(a, *rest):
        return np.apply_along_axis(spec.DynamicQuantizeMatMul, -1, a, *rest)

    y = g.DynamicQuantizeMatMul(
        g.input("x", x, "batch tokens"), g.integers(int8, -64, 63, 32, 11),
        g.uniform(0.001, 0.003, 11), g.integers(int8, -9, 9, 11), g.normal(11),
        wrong=[by_row, {"b_zero": None}, {"bias": None}],
    )  # fmt: skip
    return {"y": rms_norm(g, y)}


@trap("The requantized product has a scale for each column and clips at both ends.")
def qlinear_matmul_clips(g):
    a = g.QuantizeLinear(rms_norm(g, tokens(g, 2, 3, 48)), 0.03, uint8(120))
    scales = g.uniform(0.001, 0.003, 9)

    def wraps(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
        product = spec.MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero)
        return (np.rint(product / scale) + zero) % 256

    q = g.QLinearMatMul(
        a, 0.03, uint8(120), g.integers(uint8, 0, 255, 48, 9), scales,
        g.integers(uint8, 110, 140, 9), 0.01, uint8(140), wrong=[wraps, {"b_scale": scales[0]}],
    )  # fmt: skip
    return {"y": g.Relu(g.Add(g.DequantizeLinear(q, 0.01, uint8(140)), g.uniform(1.4, 1.6, 9)))}


@trap("K is not a multiple of the block, and each row's three zero points are padded to two bytes.")
def nbits_short_last_block(g):
    b, zero = g.integers(uint8, 0, 255, 7, 3, 8), g.integers(uint8, 0, 255, 7, 2)
    unpadded_zeros = {"zero": spec.unpack(zero, 4).ravel()[:21].reshape(7, 3)}
    unpadded_rows = {"b": b.ravel()[:140].reshape(7, 20)}
    y = g.MatMulNBits(
        rms_norm(g, tokens(g, 2, 3, 40)), b, g.uniform(-0.05, 0.05, 7, 3), zero,
        K=40, N=7, bits=4, block_size=16, wrong=[unpadded_zeros, unpadded_rows],
    )  # fmt: skip
    return {"y": silu(g, biased(g, y))}


@trap("g_idx scatters the rows of the weight over the blocks.")
def nbits_group_index(g):
    y = g.MatMulNBits(
        rms_norm(g, tokens(g, 2, 3, 64)), g.integers(uint8, 0, 255, 8, 4, 8),
        g.uniform(0.01, 0.05, 8, 4), None, g.rng.permutation(np.arange(64, dtype=int32) // 16),
        K=64, N=8, bits=4, block_size=16, wrong=[{"g_idx": None}],
    )  # fmt: skip
    return {"y": silu(g, biased(g, y))}


@trap("A table of packed bytes has no zero points, which means 8, and some indices are negative.")
def gather_default_zero_point(g):
    ids = np.array([[0, -1, 4], [10, -11, -3]])
    rows = g.GatherBlockQuantized(
        g.integers(uint8, 0, 255, 11, 16), g.input("ids", ids, "batch tokens"),
        g.uniform(0.05, 0.2, 11, 2), bits=4, block_size=16, gather_axis=0, quantize_axis=1,
        wrong=[{"zero": np.zeros((11, 1), uint8)}, {"indices": ids.clip(0)}],
    )  # fmt: skip
    return {"y": rms_norm(g, rows)}


@trap("Causal QAttention with a past, and a scale and zero point for each column.", exact=True)
def qattention_with_past(g):
    scales, zero = g.uniform(0.001, 0.005, 48), g.integers(uint8, 100, 156, 48)
    y, present = g.QAttention(
        g.input("x", g.integers(uint8, 0, 255, 2, 3, 16), "batch tokens"),
        g.integers(uint8, 0, 255, 16, 48), g.normal(48), 0.015, scales, None, uint8(117), zero,
        g.input("past", g.normal(2, 2, 2, 4, 8), "_ batch _ past"),
        num_heads=2, unidirectional=1, outputs=(0, 1),
        wrong=[{"w_scale": scales[0]}, {"w_zero": zero[0]}, {"unidirectional": 0}],
    )  # fmt: skip
    return {"y": rms_norm(g, dense(g, y, 16)), "present": present}


@trap("A float16 residual is in the thousands, so its squares do not fit float16.", half=True)
def half_skip_norm_overflow(g):
    def in_half(x, skip, gamma, epsilon):
        squares = spec.ReduceMean((x + skip).astype(np.float16) ** 2)
        return (x + skip) / np.sqrt(squares + epsilon) * gamma, None, None, x + skip

    y, total = g.SkipSimplifiedLayerNormalization(
        tokens(g, 2, 3, 32, scale=40), tokens(g, 2, 3, 32, "skip", 4000), g.uniform(0.5, 1.5, 32),
        epsilon=1e-6, outputs=(0, 3), wrong=[in_half],
    )  # fmt: skip
    return {"y": g.Relu(biased(g, y)), "sum": total}


# onnxruntime's optimized ops


@trap("Values are wider than queries and keys, and the mask is one length for each sequence.")
def attention_hidden_sizes(g):
    x = tokens(g, 2, 5, 12)
    y = g.Attention(
        rms_norm(g, x), g.normal(12, 48, scale=0.3), g.normal(48),
        g.input("lengths", int32([5, 2]), "batch"), num_heads=2, qkv_hidden_sizes=[8, 8, 32],
        wrong=[{"scale": 16**-0.5}, {"scale": 6**-0.5}, {"mask": None}, {"mask": int32([5, 3])}],
    )  # fmt: skip
    return {"y": rms_norm(g, g.Add(dense(g, y, 12), x))}


@trap("The mask has holes and leading zeros, so its sum is no length; the scale is the model's own.")
def attention_mask_with_holes(g):
    x, mask = tokens(g, 2, 6, 16), int32([[1, 0, 1, 1, 0, 1], [0, 0, 1, 0, 1, 1]])
    y = g.Attention(
        rms_norm(g, x), g.normal(16, 48, scale=0.25), g.normal(48),
        g.input("mask", mask, "batch tokens"), num_heads=2, scale=0.8,
        wrong=[{"mask": mask.sum(1)}, {"scale": None}],
    )  # fmt: skip
    return {"y": rms_norm(g, g.Add(dense(g, y, 16), x))}


@trap("The skip has no batch axis, the sum with its bias is returned, and epsilon is the default.")
def skip_norm_broadcast(g):
    skip = g.input("skip", g.normal(3, 20, scale=1e-3), "tokens")
    y, total = g.SkipLayerNormalization(
        tokens(g, 3, 3, 20, scale=1e-3), skip, g.uniform(0.5, 1.5, 20), g.normal(20),
        g.normal(20, scale=1e-3), outputs=(0, 3),
        wrong=[{"epsilon": 1e-5}, {"bias": None}, {"skip": skip.data[:, None]}],
    )  # fmt: skip
    return {"y": silu(g, dense(g, y, 8)), "sum": total}


@trap("One row of position ids, out of order, serves the whole batch; the mask index is returned.")
def embed_norm_position_ids(g):
    y, index = g.EmbedLayerNormalization(
        g.input("ids", g.integers(int32, 0, 12, 2, 4), "batch tokens"),
        g.input("segments", int32([[0, 0, 1, 1], [0, 1, 1, 1]]), "batch tokens"),
        g.normal(13, 16), g.normal(9, 16), g.normal(2, 16), g.uniform(0.5, 1.5, 16), g.normal(16),
        g.input("mask", int32([[1, 1, 1, 1], [1, 1, 0, 0]]), "batch tokens"),
        g.input("positions", int32([[2, 3, 8, 0]]), "_ tokens"),
        epsilon=1e-5, outputs=(0, 1), wrong=[{"positions": None}, {"segments": None}],
    )  # fmt: skip
    return {"y": silu(g, dense(g, y, 8)), "mask_index": index}


@trap("BiasGelu and FastGelu run where their curves differ most, and QuickGelu has alpha 1.")
def gelu_family(g):
    x = g.input("x", g.uniform(-3, -1.5, 2, 3, 19), "batch tokens")
    x, bias = g.Add(x, g.uniform(-0.2, 0.2, 19)), g.uniform(-0.3, 0.3, 19)
    return {
        "erf": g.BiasGelu(x, bias, wrong=[spec.FastGelu]),
        "tanh": g.FastGelu(x, bias, wrong=[spec.BiasGelu, {"bias": None}]),
        "quick": g.QuickGelu(dense(g, x, 8), alpha=1.0, wrong=[{"alpha": 1.702}]),
    }


# Decoders


@trap("Only half of each head turns, in neighbouring pairs, at positions that differ by sequence.")
def rotary_partial_interleaved(g):
    positions = np.array([[5, 6, 7], [0, 0, 1]])
    y = g.RotaryEmbedding(
        dense(g, rms_norm(g, tokens(g, 2, 3, 16)), 32),
        g.input("positions", positions, "batch tokens"), *rotary_tables(12, 4),
        interleaved=1, num_heads=2, rotary_embedding_dim=8,
        wrong=[{"interleaved": 0}, {"num_heads": 0}, {"positions": positions[:1]}],
    )  # fmt: skip
    return {"y": silu(g, dense(g, y, 8))}


@trap("Three new tokens follow a past of four, so the causal diagonal starts at the fifth key.")
def mha_causal_with_past(g):
    x = rms_norm(g, tokens(g, 2, 3, 16))
    from_the_corner = {"unidirectional": 0, "mask": np.tile(np.tri(3, 7), (2, 1, 1))}
    y, key, value = g.MultiHeadAttention(
        *(dense(g, x, 16) for _ in "qkv"), g.normal(48), None, None, *cache(g, 2, 2, 4, 8),
        num_heads=2, unidirectional=1, outputs=(0, 1, 2),
        wrong=[from_the_corner, {"unidirectional": 0}, {"bias": None}],
    )  # fmt: skip
    return {"y": dense(g, y, 16), "present_key": key, "present_value": value}


@trap("A window of three keys counts the token itself; the returned cache keeps the older keys.")
def gqa_local_window(g):
    x = rms_norm(g, tokens(g, 1, 4, 16))
    y, key, value = g.GroupQueryAttention(
        dense(g, x, 32), dense(g, x, 16), dense(g, x, 16), *cache(g, 1, 2, 5, 8),
        *lengths(g, [8], 9), num_heads=4, kv_num_heads=2, local_window_size=3, outputs=(0, 1, 2),
        wrong=[{"local_window_size": size} for size in (-1, 2, 4)],
    )  # fmt: skip
    return {"y": dense(g, y, 16), "present_key": key, "present_value": value}


@trap("The cache is a fixed buffer with stale slots, and each sequence writes at its own length.")
def gqa_fixed_buffer(g):
    x, last = rms_norm(g, tokens(g, 3, 1, 16)), int32([6, 2, 0])
    y, key, value = g.GroupQueryAttention(
        dense(g, x, 64), dense(g, x, 32), dense(g, x, 32), *cache(g, 3, 2, 10, 16),
        *lengths(g, last, 7), *rotary_tables(12, 8), num_heads=4, kv_num_heads=2, do_rotary=1,
        outputs=(0, 1, 2), wrong=[{"last": int32([6, 6, 6])}, {"last": last + 1}, {"do_rotary": 0}],
    )  # fmt: skip
    used = g.input("used", (np.arange(10) <= last[:, None])[:, None, :, None], "batch _ past")
    key, value = g.Where(used, key, 0.0), g.Where(used, value, 0.0)
    return {"y": dense(g, y, 16), "present_key": key, "present_value": value}


@trap("Scores are capped at 2 over 65 keys, so padding that is capped too would gain weight.")
def gqa_softcap(g):
    x = rms_norm(g, tokens(g, 1, 1, 16))
    capped_padding = {"sink": np.full(2, np.log(7) - 2)}
    y, key, value = g.GroupQueryAttention(
        dense(g, x, 16), dense(g, x, 8), dense(g, x, 8), *cache(g, 1, 1, 64, 8),
        *lengths(g, [64], 65), num_heads=2, kv_num_heads=1, softcap=2.0, scale=0.9,
        outputs=(0, 1, 2), wrong=[{"softcap": 0}, {"scale": None}, capped_padding],
    )  # fmt: skip
    return {"y": dense(g, y, 16), "context": y, "present_key": key, "present_value": value}


@trap("A decoder layer in standard ops is on its first step, with a cache of length 0.")
def decoder_empty_past(g):
    x = tokens(g, 2, 4, 16)
    positions = g.input("positions", np.tile(np.arange(4), (2, 1)), "batch tokens")
    mask = g.input("mask", np.triu(np.full((4, 4), -np.inf, np.float32), 1), "tokens total")
    normal, (past_key, past_value) = rms_norm(g, x), cache(g, 2, 2, 0, 8)
    q, k, v = (heads(g, dense(g, normal, 16), 2) for _ in "qkv")
    unturned = [lambda past, new, axis: k.data]
    key = g.Concat(past_key, rotated(g, k, positions), axis=2, wrong=unturned)
    value = g.Concat(past_value, v, axis=2, wrong=[lambda past, new, axis: 0 * new])
    scores = g.MatMul(rotated(g, q, positions), g.Transpose(key, perm=[0, 1, 3, 2]))
    mixed = g.MatMul(g.Softmax(g.Add(g.Mul(scores, 8**-0.5), mask), axis=-1), value)
    y = g.Add(dense(g, merged(g, mixed), 16), x)
    return {"y": y, "present_key": key, "present_value": value}


if __name__ == "__main__":
    main(__file__)
