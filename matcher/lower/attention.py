"""The Attention and RotaryEmbedding ops, spelled out. The planner finds the attention again."""

import math
from functools import partial, reduce

import numpy as np

from matcher.graph.facts import shape_of
from matcher.lower.context import BOOL, Lowering, Site, rank_of
from matcher.lower.program import Instruction

_HEADS_FIRST = (0, 2, 1, 3)
_END = 2**62


def _is_flat(site: Site, heads: str) -> bool:
    """Whether the operands are [batch, sequence, heads * size]."""
    rank = rank_of(site.value(0))
    if rank is None and site.setting(heads):
        raise site.unsupported("on a tensor of unknown rank")
    return rank == 3


def to_heads(site: Site, x: Instruction, heads: int) -> Instruction:
    return site("transpose", site("split_axis", x, numbers=[2, heads]), numbers=_HEADS_FIRST)


def from_heads(site: Site, x: Instruction) -> Instruction:
    return site("merge_axes", site("transpose", x, numbers=_HEADS_FIRST), numbers=[2])


def _scale(site: Site, q: Instruction, heads: int) -> Instruction | float:
    if scale := site.setting("scale"):
        return float(scale)
    queries = site.value(0)
    shape = shape_of(queries) if queries else None
    if shape and isinstance(shape[-1], int) and shape[-1] > 0:
        return math.sqrt(heads / shape[-1])
    return site("div", 1, site("sqrt", site("size", q, numbers=[-1])))


def _hiding(site: Site, visible: Instruction) -> Instruction:
    return site("where", visible, 0, -math.inf)


def _biases(site: Site, q: Instruction, k: Instruction) -> list[Instruction]:
    biases = []
    if (mask := site.value("attn_mask")) is not None:
        bias = _hiding(site, site.operand("attn_mask")) if mask.dtype == BOOL else site.operand("attn_mask")
        biases.append(site("pad_keys", bias, k) if site.opset >= 24 and rank_of(mask) != 0 else bias)
    before = site.setting("left_window_size", -1)
    after = 0 if site.setting("is_causal", 0) else site.setting("right_window_size", -1)

    if site.value("nonpad_kv_seqlen") is None:
        past = [site.operand("past_key")] if site.value("past_key") else []
        if before >= 0 or after >= 0:
            biases.append(site("band", q, k, *past, numbers=[before, after]))
        return biases
    # The queries are the last of each sequence's valid keys.
    keys = site("positions", k, numbers=[-2])
    first = site("sub", _valid_keys(site), site("size", q, numbers=[-2]))
    queries = site("add", site("unsqueeze", site("positions", q, numbers=[-2]), numbers=[1]), first)
    if before >= 0:
        biases.append(_hiding(site, site("less_equal", site("sub", queries, before), keys)))
    if after >= 0:
        biases.append(_hiding(site, site("less_equal", keys, site("add", queries, after))))
    return biases


def _valid_keys(site: Site) -> Instruction:
    return site("unsqueeze", site.operand("nonpad_kv_seqlen", any_type=True), numbers=[1, 2, 3])


def _masked(site: Site, scores: Instruction, q: Instruction, k: Instruction, floor: float) -> Instruction:
    """As on onnxruntime, a NaN passes a mask, except in a query that sees no key or a cache's unused end."""
    if biases := _biases(site, q, k):
        bias = reduce(partial(site, "add"), biases)
        scores = site("add", scores, bias)
        if site.value("attn_mask") is not None and rank_of(site.value("attn_mask")) != 0:
            is_blind = site("less_equal", site.along("reduce_max", bias), floor)
            scores = site("where", is_blind, -math.inf, scores)
    if site.value("nonpad_kv_seqlen") is not None:
        is_valid = site("less", site("positions", k, numbers=[-2]), _valid_keys(site))
        scores = site("where", is_valid, scores, -math.inf)
    return scores


def _attention(site: Site) -> list[Instruction]:
    if site.setting("softmax_precision", 1) != 1:
        raise site.unsupported("whose softmax is not float32")
    q, k, v = (site.operand(i) for i in range(3))
    flat = _is_flat(site, "q_num_heads")
    heads = site.setting("q_num_heads", 0) if flat else 1
    if flat:
        q = to_heads(site, q, heads)
        k, v = (to_heads(site, x, site.setting("kv_num_heads", 0)) for x in (k, v))
    if site.value("past_key") is not None:
        k = site("concat", site.operand("past_key"), k, numbers=[2])
        v = site("concat", site.operand("past_value"), v, numbers=[2])

    keys = site("transpose", site("repeat_like", k, q, numbers=[1]), numbers=[0, 1, 3, 2])
    product = capped = site("mul", site("matmul", q, keys), _scale(site, q, heads))
    if (cap := site.setting("softcap", 0.0)) > 0:
        capped = site("mul", site("tanh", site("mul", product, 1 / cap)), cap)
    # Before opset 25, onnxruntime also takes the lowest finite number for a mask.
    floor = float(np.finfo(np.float32).min) if site.opset < 25 else -math.inf
    weights = site.along("softmax_above", _masked(site, capped, q, k, floor), parameter=floor)
    result = site("matmul", weights, site("repeat_like", v, q, numbers=[1]))

    mode = site.setting("qk_matmul_output_mode", 0)
    if site.wants(3) and mode not in (0, 3):  # the others have changed their meaning between releases
        raise site.unsupported(f"with qk_matmul_output_mode={mode}")
    return [from_heads(site, result) if flat else result, k, v, weights if mode else product]


def _rotary_embedding(site: Site) -> Instruction:
    if site.value("position_ids") is not None:
        raise site.unsupported("with position_ids")
    flat = _is_flat(site, "num_heads")
    x = site("split_axis", site.x, numbers=[2, site.setting("num_heads", 0)]) if flat else site.x
    cos, sin = (site("unsqueeze", site.operand(i), numbers=[2 if flat else 1]) for i in (1, 2))
    size, interleaved = site.setting("rotary_embedding_dim", 0) or _END, site.setting("interleaved", 0)
    turning = site("slice", x, numbers=[3, 0, size, 1])
    if interleaved:
        real, imaginary = (site("slice", turning, numbers=[3, i, _END, 2]) for i in (0, 1))
    else:
        real, imaginary = (site("split", turning, numbers=[3, i, 2]) for i in (0, 1))
    parts = [
        site("sub", site("mul", real, cos), site("mul", imaginary, sin)),
        site("add", site("mul", real, sin), site("mul", imaginary, cos)),
    ]
    if interleaved:
        pairs = site("concat", *(site("unsqueeze", part, numbers=[4]) for part in parts), numbers=[4])
        parts = [site("merge_axes", pairs, numbers=[3])]
    result = site("concat", *parts, site("slice", x, numbers=[3, size, _END, 1]), numbers=[3])
    return site("merge_axes", result, numbers=[2]) if flat else result


LOWERINGS: dict[str, Lowering] = {"Attention": _attention, "RotaryEmbedding": _rotary_embedding}
