"""onnxruntime's own attentions, and its embedding."""

import math
from functools import partial, reduce

from matcher.graph.facts import shape_of
from matcher.lower import products
from matcher.lower.cache import Attention, attend, can_attend
from matcher.lower.context import LOWEST, Lowering, Site, rank_of
from matcher.lower.heads import from_heads, last_size, to_heads
from matcher.lower.program import Instruction
from matcher.lower.quantized import integer_product
from matcher.lower.views import entries, never_from_the_end
from matcher.ops import op_of

_MILD_FILL = -1e30  # beside a key with a bias above this, one with the lowest float has no weight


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
    """A mask has a range for each sequence, or is positive at the visible keys."""
    x, mask = site.value(0), site.value(position)
    assert x is not None and mask is not None
    given, shape, of_x = site.operand(position, any_type=True), shape_of(mask) or (), shape_of(x)
    if len(shape) == 3:
        return site("less", 0, site("unsqueeze", given, numbers=[1]))
    if len(shape) == 2:
        above = site.context.program.constant(0)
        if site.node.op_type != "MultiHeadAttention":  # the others ignore a column that would be stretched
            count = site("mul", *(site("size", given, numbers=[axis]) for axis in (0, 1)))
            needed = site("mul", *(site("size", k, numbers=[axis]) for axis in (0, 2)))
            is_ignored = site(
                "min", site("less", count, needed), site("equal", site("size", given, numbers=[1]), 1)
            )
            above = site("where", is_ignored, -math.inf, 0)
        return site("less", above, site("unsqueeze", given, numbers=[1, 2]))
    if len(shape) != 1 or not of_x:
        raise site.unsupported("with this form of mask")
    keys = site("positions", k, numbers=[-2])
    if shape[0] == of_x[0]:
        return site("less", keys, site("unsqueeze", given, numbers=[1, 2, 3]))
    # The ends of all sequences. In a mask of twice that length, their starts follow.
    batch = site("size", k, numbers=[0])
    rows = site("unsqueeze", site("positions", k, numbers=[0]), numbers=[1, 2, 3])
    has_starts = site("equal", site("size", given, numbers=[0]), site("add", batch, batch))
    starts = site("mul", site("take", given, site("add", rows, site("mul", batch, has_starts))), has_starts)
    return site("min", site("less_equal", starts, keys), site("less", keys, site("take", given, rows)))


def _later_keys(
    site: Site, q: Instruction, k: Instruction, pasts: list[Instruction], own: bool
) -> Instruction:
    """-inf where causal attention hides a key. onnxruntime hides none from the last query."""
    band = site("band", q, k, *pasts[:1], numbers=[-1, 0])
    if own:
        return band
    queries = site("unsqueeze", site("positions", q, numbers=[-2]), numbers=[1])
    return site("where", site("less", site("add", queries, 1), site("size", q, numbers=[-2])), band, 0)


def _attend(
    site: Site,
    qkv: list[Instruction],
    width: int,
    masks: tuple[int, int | None],
    pasts: list[Instruction],
    own: bool = True,
) -> list[Instruction]:
    """Gives the keys and values too.

    `masks` are the places of the padding mask and of the bias. `own` if each query has one new key.
    """
    heads, (mask_at, bias_at) = site.setting("num_heads", 0), masks
    if not heads or width < heads:
        raise site.unsupported("without heads")
    if pasts and not any(result.name for result in site.node.outputs[1:]):
        raise site.unsupported("with a past and no present")  # onnxruntime then departs from its definition
    q, *new = (to_heads(site, x, heads) for x in qkv)
    k, v = [site("concat", *pair, numbers=[2]) for pair in zip(pasts, new, strict=False)] or new
    scale, causal = site.setting("scale") or math.sqrt(heads / width), site.setting("unidirectional")
    fill, padding = site.setting("mask_filter_value"), []
    if site.value(mask_at) is not None:
        padding = [site("where", _visible(site, mask_at, k), 0, fill)]
    bias = [site.operand(bias_at)] if bias_at is not None and site.value(bias_at) is not None else []
    # onnxruntime fills later keys with the lowest float, so they count in a row whose other keys are as low.
    later_may_count = bool(bias or (padding and fill < _MILD_FILL))
    biases, add = [*padding, *bias], partial(site, "add")
    if pasts and can_attend(*pasts) and site.gives(1, 2) and not (causal and (later_may_count or not own)):
        how = Attention(scale=scale, mask=reduce(add, biases) if biases else None, causal=causal)
        mixed, *presents = attend(site, q, new[0], new[1], pasts, how)
        return [from_heads(site, mixed), *presents]
    if causal and later_may_count:
        is_later = site("less", _later_keys(site, q, k, pasts, own), 0)
        biases = [reduce(add, bias, site("where", is_later, LOWEST, padding[0] if padding else 0))]
    elif causal:
        biases.append(_later_keys(site, q, k, pasts, own))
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
    return _projected(site, integer_product(site, site.product(op_of(site.node).projection)), (5, None), 8)


def _multi_head_attention(site: Site) -> list[Instruction]:
    _require_absent(site, {"a past length": 8})
    if any(rank_of(site.value(position)) != 3 for position in range(3)):
        raise site.unsupported("unless its queries, keys and values have three axes")
    queries, keys = (shape_of(value) or () for value in filter(None, site.node.inputs[:2]))
    qkv, widths = [site.operand(position) for position in range(3)], [_width(site, i) for i in range(3)]
    if site.value(3) is not None:
        qkv = [site("add", *pair) for pair in zip(qkv, _parts(site, site.operand(3), widths), strict=True)]
    pasts = [site.operand(i) for i in (6, 7)] if site.value(6) is not None else []
    return _attend(site, qkv, widths[0], (4, 5), pasts, own=queries[1] == keys[1])


def _embed_norm(site: Site) -> list[Instruction]:
    if site.wants(1):
        raise site.unsupported("with its mask index")

    def indices(position: int) -> Instruction:
        return never_from_the_end(site, site.operand(position, any_type=True))

    places = (
        site("positions", site.operand(0, any_type=True), numbers=[1])
        if site.value(8) is None
        else indices(8)
    )
    total = site("add", entries(site, 2, indices(0)), entries(site, 3, places))
    if site.value(1) is not None:
        total = site("add", total, entries(site, 4, indices(1)))
    normal = site.along("layer_norm", total, parameter=site.setting("epsilon"))
    return [site.plus(site("mul", normal, site.operand(5)), 6)]


LOWERINGS: dict[str, Lowering] = {
    "com.microsoft.Attention": _attention,
    "com.microsoft.QAttention": _quantized_attention,
    "com.microsoft.MultiHeadAttention": _multi_head_attention,
    "com.microsoft.EmbedLayerNormalization": _embed_norm,
}
