"""The Attention op, spelled out unless it has a cache. The planner finds the attention again."""

import math
from functools import partial, reduce

from matcher.graph.facts import shape_of
from matcher.lower.cache import Attention, attend, can_attend
from matcher.lower.context import BOOL, LOWEST, Lowering, Site, rank_of
from matcher.lower.heads import from_heads, to_heads
from matcher.lower.program import Instruction

_PADS_MASK_SINCE, _CUTS_MASK_SINCE = 24, 25  # opsets


def _is_flat(site: Site, heads: str) -> bool:
    """Whether the operands are [batch, sequence, heads * size]."""
    rank = rank_of(site.value(0))
    if rank is None and site.setting(heads):
        raise site.unsupported("on a tensor of unknown rank")
    return rank == 3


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
        if site.opset >= _PADS_MASK_SINCE and rank_of(mask) != 0:
            bias = site("pad_keys", bias, k, numbers=[1] if site.opset >= _CUTS_MASK_SINCE else [])
        biases.append(bias)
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


def _with_cache(
    site: Site, q: Instruction, k: Instruction, v: Instruction, scale: Instruction | float, floor: float
) -> list[Instruction]:
    """Empty if the `attend` instruction does not fit."""
    pasts, mask = [site.operand("past_key"), site.operand("past_value")], site.value("attn_mask")
    causal, before = site.setting("is_causal", 0), site.setting("left_window_size", -1)
    fits = can_attend(*pasts) and site.gives(1, 2) and not site.wants(3)
    fits &= (causal or site.setting("right_window_size", -1) < 0) and (mask is None or bool(rank_of(mask)))
    if not fits or isinstance(scale, Instruction):
        return []
    how = Attention(
        scale=scale,
        cap=max(site.setting("softcap", 0.0), 0),
        mask=None if mask is None else site.operand("attn_mask"),
        hidden=-math.inf if mask is not None and mask.dtype == BOOL else None,
        pads_mask=site.opset >= _PADS_MASK_SINCE,
        cuts_mask=site.opset >= _CUTS_MASK_SINCE,
        floor=floor,
        causal=causal,
        window=max(before + 1, 0),
    )
    return attend(site, q, k, v, pasts, how)


def _may_skip_causality(site: Site) -> bool:
    """Before opset 25, onnxruntime shows all new keys to a lone query that has a past."""
    if site.opset >= 25 or not site.setting("is_causal", 0) or site.value("past_key") is None:
        return False
    queries, keys = (((value and shape_of(value)) or (None, None))[-2] for value in site.node.inputs[:2])
    return queries is None or (keys not in (1, queries) and (queries == 1 or not isinstance(queries, int)))


def _attention(site: Site) -> list[Instruction]:
    if _may_skip_causality(site):
        raise site.unsupported("that is causal, and may have one query for several new keys")
    if site.setting("softmax_precision", 1) != 1:
        raise site.unsupported("whose softmax is not float32")
    q, k, v = (site.operand(i) for i in range(3))
    flat = _is_flat(site, "q_num_heads")
    heads = site.setting("q_num_heads", 0) if flat else 1
    if flat:
        q = to_heads(site, q, heads)
        k, v = (to_heads(site, x, site.setting("kv_num_heads", 0)) for x in (k, v))
    # Before opset 25, onnxruntime also takes the lowest finite number for a mask.
    floor = LOWEST if site.opset < 25 else -math.inf
    if site.value("past_key") is not None:
        if cached := _with_cache(site, q, k, v, _scale(site, q, heads), floor):
            return [from_heads(site, cached[0]) if flat else cached[0], *cached[1:]]
        k = site("concat", site.operand("past_key"), k, numbers=[2])
        v = site("concat", site.operand("past_value"), v, numbers=[2])

    keys = site("transpose", site("repeat_like", k, q, numbers=[1]), numbers=[0, 1, 3, 2])
    product = capped = site("mul", site("matmul", q, keys), _scale(site, q, heads))
    if (cap := site.setting("softcap", 0.0)) > 0:
        capped = site("mul", site("tanh", site("mul", product, 1 / cap)), cap)
    weights = site.along("softmax_above", _masked(site, capped, q, k, floor), parameter=floor)
    result = site("matmul", weights, site("repeat_like", v, q, numbers=[1]))

    mode = site.setting("qk_matmul_output_mode", 0)
    if site.wants(3) and mode not in (0, 3):  # the others have changed their meaning between releases
        raise site.unsupported(f"with qk_matmul_output_mode={mode}")
    return [from_heads(site, result) if flat else result, k, v, weights if mode else product]


LOWERINGS: dict[str, Lowering] = {"Attention": _attention}
