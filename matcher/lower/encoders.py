"""onnxruntime's own attentions, and its embedding."""

import math
from functools import partial, reduce

from matcher.graph.dims import as_declared
from matcher.graph.facts import shape_of
from matcher.lower import products
from matcher.lower.cache import Attention, attend, can_attend
from matcher.lower.context import Lowering, Site, rank_of
from matcher.lower.heads import from_heads, last_size, to_heads
from matcher.lower.program import Instruction
from matcher.lower.quantized import integer_product
from matcher.lower.views import entries


def _width(site: Site, position: int) -> int:
    if (width := last_size(site, position)) is None:
        raise site.unsupported("of unknown width")
    return width


def _require_absent(site: Site, inputs: dict[str, int]) -> None:
    for what, position in inputs.items():
        if site.value(position) is not None:
            raise site.unsupported(f"with {what}")
    if site.setting("do_rotary"):
        raise site.unsupported("with do_rotary")


def _visible(site: Site, position: int, k: Instruction) -> Instruction:
    """A mask is a length for each sequence, or is positive at the visible keys."""
    x, mask = site.value(0), site.value(position)
    assert x is not None and mask is not None
    given, shape, of_x = site.operand(position, any_type=True), shape_of(mask) or (), shape_of(x)
    if len(shape) in (2, 3):
        return site("less", 0, site("unsqueeze", given, numbers=[1, 2][: 4 - len(shape)]))
    if len(shape) == 1 and of_x and as_declared(shape[0]) == as_declared(of_x[0]):
        return site("less", site("positions", k, numbers=[-2]), site("unsqueeze", given, numbers=[1, 2, 3]))
    raise site.unsupported("with this form of mask")


def _attend(
    site: Site, qkv: list[Instruction], width: int, masks: tuple[int, int | None], pasts: list[Instruction]
) -> list[Instruction]:
    """`masks` are the places of the padding mask and of the bias. Gives the keys and values too."""
    heads, (mask_at, bias_at) = site.setting("num_heads", 0), masks
    if not heads or width < heads:
        raise site.unsupported("without heads")
    if pasts and not any(result.name for result in site.node.outputs[1:]):
        raise site.unsupported("with a past and no present")  # onnxruntime then departs from its definition
    q, *new = (to_heads(site, x, heads) for x in qkv)
    k, v = [site("concat", *pair, numbers=[2]) for pair in zip(pasts, new, strict=False)] or new
    scale, causal = site.setting("scale") or math.sqrt(heads / width), site.setting("unidirectional")
    biases = []
    if site.value(mask_at) is not None:
        biases.append(site("where", _visible(site, mask_at, k), 0, site.setting("mask_filter_value")))
    if bias_at is not None and site.value(bias_at) is not None:
        biases.append(site.operand(bias_at))
    add = partial(site, "add")
    if pasts and can_attend(*pasts) and site.gives(1, 2):
        how = Attention(scale=scale, mask=reduce(add, biases) if biases else None, causal=causal)
        mixed, *presents = attend(site, q, new[0], new[1], pasts, how)
        return [from_heads(site, mixed), *presents]
    if causal:
        biases.append(site("band", q, k, *pasts[:1], numbers=[-1, 0]))
    scores = site("mul", site("matmul", q, site("transpose", k, numbers=[0, 1, 3, 2])), scale)
    return [from_heads(site, site("matmul", site.along("softmax", reduce(add, biases, scores)), v)), k, v]


def _parts(site: Site, x: Instruction, widths: list[int]) -> list[Instruction]:
    starts = [0, widths[0], widths[0] + widths[1]]
    return [
        site("slice", x, numbers=[-1, start, start + width, 1])
        for start, width in zip(starts, widths, strict=True)
    ]


def _projected(
    site: Site, qkv: Instruction, masks: tuple[int, int | None], past_at: int
) -> list[Instruction]:
    """These ops keep their keys and values stacked in one tensor."""
    widths = list(site.setting("qkv_hidden_sizes", ())) or [_width(site, 1) // 3] * 3
    if len(widths) != 3:
        raise site.unsupported("without three hidden sizes")
    if site.setting("past_present_share_buffer", 0):
        raise site.unsupported("with a shared cache")
    has_past = site.value(past_at) is not None
    pasts = [site("pick", site.operand(past_at), numbers=[0, i]) for i in (0, 1)] if has_past else []
    mixed, *caches = _attend(site, _parts(site, site.plus(qkv, 2), widths), widths[0], masks, pasts)
    return [mixed, site("concat", *(site("unsqueeze", x, numbers=[0]) for x in caches), numbers=[0])]


def _attention(site: Site) -> list[Instruction]:
    _require_absent(site, {"a past length": 6})
    return _projected(site, products.product(site), (3, 5), 4)


def _quantized_attention(site: Site) -> list[Instruction]:
    _require_absent(site, {})
    return _projected(site, integer_product(site, (0, 3, 6), (1, 4, 7)), (5, None), 8)


def _multi_head_attention(site: Site) -> list[Instruction]:
    _require_absent(site, {"a past length": 8})
    if any(rank_of(site.value(position)) != 3 for position in range(3)):
        raise site.unsupported("unless its queries, keys and values have three axes")
    queries, keys = (shape_of(value) or () for value in filter(None, site.node.inputs[:2]))
    if site.setting("unidirectional") and as_declared(queries[1]) != as_declared(keys[1]):
        raise site.unsupported("that is causal over other tokens")
    qkv, widths = [site.operand(position) for position in range(3)], [_width(site, i) for i in range(3)]
    if site.value(3) is not None:
        qkv = [site("add", *pair) for pair in zip(qkv, _parts(site, site.operand(3), widths), strict=True)]
    pasts = [site.operand(i) for i in (6, 7)] if site.value(6) is not None else []
    return _attend(site, qkv, widths[0], (4, 5), pasts)


def _embed_norm(site: Site) -> list[Instruction]:
    if site.wants(1):
        raise site.unsupported("with its mask index")
    ids = site.operand(0, any_type=True)
    places = site("positions", ids, numbers=[1]) if site.value(8) is None else site.operand(8, any_type=True)
    total = site("add", entries(site, 2, ids), entries(site, 3, places))
    if site.value(1) is not None:
        total = site("add", total, entries(site, 4, site.operand(1, any_type=True)))
    normal = site.along("layer_norm", total, parameter=site.setting("epsilon"))
    result = site.plus(site("mul", normal, site.operand(5)), 6)
    return [result, result, total]


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.EmbedLayerNormalization": _embed_norm,
}
