"""Compound ops over their attributes and odd shapes: a kernel gives onnxruntime's result."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import matcher
from matcher.export.functions import FAMILY
from matcher.runtime.session import library_path
from tests.runtime.graphs import Sketch, fused_whole
from tests.support import assert_same, run_plain

MICROSOFT = {"domain": "com.microsoft"}
LOWEST = float(np.finfo(np.float32).min)
REFUSALS = (Fail, InvalidArgument, RuntimeException)


def pick(g, *options):
    return options[g.random.integers(len(options))]


def integers(g, low, high, *shape, dtype=np.int32):
    return g.feed(g.random.integers(low, high, shape), dtype)


def bias_of(g, batch, heads, queries, keys):
    """Some rows are hidden throughout."""
    bias = g.normal(pick(g, 1, batch), pick(g, 1, heads), queries, keys)
    return g.feed(
        np.where(g.random.random(bias.shape) < 0.5, pick(g, 0, -1e9, LOWEST, -np.inf), bias), np.float32
    )


def masks_of(g, batch, queries, keys, *more):
    """A padding mask, an additive one, and the attributes that go with them."""
    shape = pick(g, None, (batch,), (batch, keys), (batch, keys), (batch, queries, keys), *more)
    mask = "" if shape is None else integers(g, -1, keys + 2 if len(shape) == 1 else 3, *shape)
    settings = {
        "mask_filter_value": pick(g, -5.0, -1e9, LOWEST, -np.inf),
        "unidirectional": pick(g, 0, 1, 1, 2),
    }
    settings |= {"num_heads": 2, "scale": pick(g, 0.0, 0.3, -0.5), **MICROSOFT}
    return mask, pick(g, "", bias_of(g, batch, 2, queries, keys)), settings


def projecting_attention(g):
    batch, length, past = pick(g, 1, 2, 3), pick(g, 1, 2, 5), pick(g, 0, 0, 3)
    mask, bias, settings = masks_of(g, batch, length, past + length, (2 * batch,), (batch, 1), (1, 1))
    operands = [g.input(batch, length, 8), g.weight(8, 24), g.weight(24), mask]
    operands += [g.input(2, batch, 2, past, 4) if past else "", bias]
    return g.Attention(*operands, outputs=2 if past else 1, **settings)


def multi_head_attention(g):
    batch, queries, past = pick(g, 1, 2), pick(g, 1, 3, 5), pick(g, None, None, 0, 3)
    keys, width = pick(g, queries, queries, 2, 7), pick(g, 8, 8, 12)
    mask, bias, settings = masks_of(g, batch, queries, (past or 0) + keys, (3 * batch + 2,))
    operands = [g.input(batch, queries, 8), g.input(batch, keys, 8), g.input(batch, keys, width)]
    operands += [pick(g, "", g.weight(16 + width)), mask, bias]
    if past is not None:
        operands += [g.input(batch, 2, past, 4), g.input(batch, 2, past, width // 2)]
    return g.MultiHeadAttention(*operands, outputs=1 if past is None else 3, **settings)


def group_query_attention(g):
    queries, past = pick(g, 1, 3, 14), pick(g, 0, 0, 5)
    batch, new = 1 if past and queries > 1 else pick(g, 1, 3), pick(g, queries, queries, 0)
    total = past + queries
    lasts = g.random.integers(queries - 1 if past else 0, total, batch)
    slots = pick(g, past, total + 2) if new else total + pick(g, 0, 2)
    operands = [g.input(batch, queries, 64), g.input(batch, new, 32), g.input(batch, new, 32)]
    operands = pick(g, operands, operands, [g.input(batch, queries, 128), "", ""])
    operands += [g.input(batch, 2, slots, 16), g.input(batch, 2, slots, 16)]
    operands += [g.feed(lasts, np.int32), g.feed(total, np.int32), g.weight(30, 8), g.weight(30, 8), ""]
    operands += [pick(g, "", bias_of(g, batch, 4, queries, total)), pick(g, "", "", g.weight(4))]
    return g.GroupQueryAttention(
        *operands,
        num_heads=4,
        kv_num_heads=2,
        scale=pick(g, 0.0, 0.3),
        softcap=pick(g, 0.0, 0.0, 2.0, -2.0),
        local_window_size=pick(g, -1, -3, 0, 1, 4, 4),
        do_rotary=pick(g, 0, 1, 1, 2),
        rotary_interleaved=pick(g, 0, 1, 2),
        smooth_softmax=pick(g, -1, 0, 1, 2),
        outputs=3,
        **MICROSOFT,
    )


def standard_attention(g):
    g.opset = pick(g, 23, 24, 25)
    batch, queries, new, past = pick(g, 1, 2), pick(g, 1, 3), pick(g, 1, 3, 6), pick(g, None, 0, 4)
    keys = (past or 0) + new
    columns = pick(g, keys, keys, 1, keys + 2, max(keys - 1, 1)) if g.opset == 25 else keys
    truths = g.feed(g.random.random((*pick(g, (), (4,), (batch, 1)), queries, columns)) < 0.5)
    operands = [g.input(batch, 4, queries, 8), g.input(batch, 2, new, 8), g.input(batch, 2, new, 6)]
    operands.append(pick(g, "", truths, bias_of(g, batch, 4, queries, columns)))
    settings = {"is_causal": pick(g, 0, 1, 2), "softcap": pick(g, 0.0, 0.0, 2.0)}
    settings |= pick(g, {}, {"scale": 0.3})
    if g.opset == 25:
        settings |= {"left_window_size": pick(g, -1, 0, 2), "right_window_size": pick(g, -1, -1, 0, 1)}
    if past is not None:
        operands += [g.input(batch, 2, past, 8), g.input(batch, 2, past, 6)]
    elif g.opset > 23 and pick(g, True, False):
        operands += ["", "", integers(g, 0, keys + 1, batch, dtype=np.int64)]
    return g.Attention(*operands, outputs=1 if past is None else 3, **settings)


def rotary_embedding(g):
    x, columns = pick(g, g.input(2, 3, 32), g.input(2, 2, 3, 16)), pick(g, 4, 8, 8)
    tables = [g.weight(9, columns), g.weight(9, columns)]
    settings = {"interleaved": pick(g, 0, 1, 2), "rotary_embedding_dim": pick(g, 0, 8, 16), "num_heads": 2}
    if pick(g, True, False):
        return g.RotaryEmbedding(x, *tables, integers(g, 0, 9, 2, 3, dtype=np.int64), **settings)
    positions = integers(g, 0, 6, *pick(g, (2, 3), (1,), ()), dtype=np.int64)
    return g.RotaryEmbedding(x, positions, *tables, **settings, **MICROSOFT)


def skip_norm(g):
    x, skip = g.input(pick(g, 1, 2, 4), 3, 8), g.input(*pick(g, (), (1,), (2,), (3,)), 3, 8)
    operands = [x, skip, g.weight(8), pick(g, "", g.weight(8))]
    op = pick(g, g.SkipLayerNormalization, g.SkipSimplifiedLayerNormalization)
    return op(*operands, epsilon=pick(g, 0.0, 0.1), **MICROSOFT)


def fused_product(g):
    left, right = (g.input(*[3] * pick(g, 1, 2, 3, 3, 4)) for _ in range(2))
    flips = {name: pick(g, 0, 1, 2) for name in ("transA", "transB")}
    flips |= {name: pick(g, 0, 0, 0, 1) for name in ("transBatchA", "transBatchB")}
    return g.FusedMatMul(left, right, alpha=pick(g, 1.0, -0.5), **flips, **MICROSOFT)


def block_lookup(g):
    bits = pick(g, 4, 8)
    table = g.random.integers(0, 256, (5, 4 * bits), dtype=np.uint8)
    indices = integers(g, -7, 7, *pick(g, (4,), (2, 3)), dtype=pick(g, np.int32, np.int64))
    return g.GatherBlockQuantized(table, indices, g.normal(5, 1), block_size=32, bits=bits, **MICROSOFT)


def model_of(g, outputs, names):
    """With `names`, inputs declare only their widths, and their other axes are all called `n`."""
    model = g.model(outputs)
    read = {name for node in model.graph.node for name in node.input}
    for value in list(model.graph.input):
        if value.name not in read:
            model.graph.input.remove(value)
            del g.feeds[value.name]
        elif names:
            sizes = value.type.tensor_type.shape.dim
            is_data = value.name in model.graph.node[0].input[:3] and g.feeds[value.name].dtype == np.float32
            for size in sizes[: -1 if is_data else None]:
                size.dim_param = "n"
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 1
    return model


def runs_natively_as_on_onnxruntime(build, seed):
    g = Sketch(seed=seed)
    model = model_of(g, build(g), names=seed % 2)
    try:
        expected = run_plain(model, g.feeds)
    except REFUSALS:
        return False
    fused = fused_whole(model, native=False)
    assert_same(run_plain(fused, g.feeds, library_path()), expected)
    return fused.graph.node[0].op_type in FAMILY


BUILDERS = [projecting_attention, multi_head_attention, group_query_attention, standard_attention]
BUILDERS += [rotary_embedding, skip_norm, fused_product, block_lookup]


@pytest.mark.parametrize("build", BUILDERS, ids=lambda build: build.__name__)
def test_an_op_gives_onnxruntimes_result_whatever_its_settings_and_shapes(build):
    assert sum(runs_natively_as_on_onnxruntime(build, seed) for seed in range(60)) >= 15


def spelled_attention(g, mask):
    keys, values = (g.Concat(g.input(1, 2, 5, 8), g.input(1, 2, 2, 8), axis=2) for _ in range(2))
    scores = g.Add(g.MatMul(g.input(1, 2, 2, 8), g.Transpose(keys, perm=[0, 1, 3, 2])), mask)
    return [g.MatMul(g.Softmax(scores), values), keys, values]


def cached(op, *, pasts_at, **settings):
    def build(g, mask):
        operands = [g.input(1, 2, 16) for _ in range(3)] + [""] * 8
        operands[pasts_at : pasts_at + 2] = g.input(1, 2, 5, 8), g.input(1, 2, 5, 8)
        if op == "GroupQueryAttention":
            operands[5:7] = g.feed([6], np.int32), g.feed(7, np.int32)
        mask_at = {"Attention": 3, "MultiHeadAttention": 5, "GroupQueryAttention": 10}[op]
        operands[mask_at] = mask
        return getattr(g, op)(*operands[: max(mask_at + 1, pasts_at + 2)], outputs=3, **settings)

    return build


@pytest.mark.parametrize(
    "build",
    [
        spelled_attention,
        cached("Attention", pasts_at=4, q_num_heads=2, kv_num_heads=2),
        cached("MultiHeadAttention", pasts_at=6, num_heads=2, **MICROSOFT),
        cached("GroupQueryAttention", pasts_at=3, num_heads=2, kv_num_heads=2, **MICROSOFT),
    ],
)
def test_attention_over_a_cache_refuses_a_mask_of_another_length(build):
    g = Sketch()
    mask = g.input(1, 1, 2, 7)
    model = g.model(build(g, mask))
    model.graph.input[0].type.tensor_type.shape.dim[3].dim_param = "keys"
    for output in model.graph.output:
        output.type.tensor_type.elem_type = 1
    fused = fused_whole(model)
    assert_same(run_plain(fused, g.feeds, library_path()), run_plain(model, g.feeds))
    for length in (2, 6, 8):
        with pytest.raises(REFUSALS, match="a mask is not as long as the keys"):
            run_plain(fused, g.feeds | {mask: g.normal(1, 1, 2, length)}, library_path())


def embedding(g, ids, outputs):
    operands = [g.feed(ids, np.int32), "", g.weight(9, 8), g.weight(9, 8), "", g.weight(8), g.weight(8)]
    return g.EmbedLayerNormalization(*operands, mask_index_type=0, outputs=outputs, **MICROSOFT)


def test_an_embedding_refuses_a_negative_id():
    g = Sketch()
    model = model_of(g, embedding(g, [[1, -1]], 2)[0], names=False)
    with pytest.raises(REFUSALS, match="an index is out of range"):
        run_plain(fused_whole(model), g.feeds, library_path())


@pytest.mark.parametrize("is_read", [True, False])
def test_an_embedding_that_gives_its_sum_stays_out_of_functions(is_read, tmp_path):
    g = Sketch()
    normed, _, total = embedding(g, [[1, 2]], 3)
    summed = g.Add(g.MatMul(normed, g.weight(8, 8)), total if is_read else normed)
    model = model_of(g, g.LayerNormalization(summed, g.weight(8)), names=False)
    matcher.fuse(model, tmp_path / "fused.onnx", verify=False)
    for library in (None, library_path()):
        assert_same(run_plain(tmp_path / "fused.onnx", g.feeds, library), run_plain(model, g.feeds))
