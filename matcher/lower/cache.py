"""Attention over a cache, as the `attend` instruction (docs/programs.md)."""

import math
from dataclasses import dataclass
from enum import IntFlag

from matcher.graph.facts import Shape, shape_of
from matcher.lower.context import BOOL, FLOAT, LOWEST, Lowering, Rotation, Site
from matcher.lower.heads import from_heads, last_size, stretches, to_heads
from matcher.lower.program import Instruction, bits_of
from matcher.ops import defaults, name_of


class _Given(IntFlag):
    MASK = 1
    LENGTHS = 2
    ROTATION = 4
    SINKS = 8
    TABLES = 16
    NAN_IS_ZERO = 32
    WINDOW_STOPS = 64
    REFUSES_SHORT_MASK = 128
    REFUSES_LONG_MASK = 256
    ONE_COLUMN_IS_SHORT = 512
    FLOOR_NEEDS_KEYS = 1024


@dataclass(frozen=True, kw_only=True)
class Attention:
    """How the scores are made and turned into weights."""

    scale: float
    cap: float = 0
    mask: Instruction | None = None
    hidden: float | None = None  # for a mask of truth values: the bias where it is false
    stretches_mask: bool = False  # a mask of one column serves all keys
    pads_mask: bool = False  # keys beyond a short mask are hidden
    cuts_mask: bool = False  # entries beyond the keys are not read
    floor: float = math.nan
    floor_needs_keys: bool = False  # there is no floor unless some sequence has several
    nan_is_zero: bool = False
    causal: bool = False
    window: int = 0
    window_stops: bool = False  # padding has the window of its sequence's last key
    lengths: tuple[Instruction, ...] = ()
    tables: Rotation | None = None  # with a row for each position
    sinks: Instruction | None = None


def can_attend(*pasts: Instruction) -> bool:
    return all(past.op == "input" and past.numbers == (FLOAT,) for past in pasts)


def attend(
    site: Site, q: Instruction, k: Instruction, v: Instruction, pasts: list[Instruction], how: Attention
) -> list[Instruction]:
    """The mixed heads, and the grown keys and values. Those two must be outputs of the group."""
    rotation = how.tables
    (plain_q, of_q), (plain_k, of_k) = (site.context.rotations.get(x, (x, None)) for x in (q, k))
    if rotation is None and of_q is not None and of_q == of_k and of_q.width:
        q, k, rotation = plain_q, plain_k, of_q
    mask, hidden = how.mask, how.hidden
    if mask is not None and (hidden is not None) != (mask.op == "input" and mask.numbers == (BOOL,)):
        mask = site("identity", mask) if hidden is None else site("where", mask, 0, hidden)
    options = {
        _Given.MASK: [mask] if mask else [],
        _Given.LENGTHS: list(how.lengths),
        _Given.ROTATION: [rotation.cos, rotation.sin] if rotation else [],
        _Given.SINKS: [how.sinks] if how.sinks else [],
    }
    given = sum(int(flag) for flag, operands in options.items() if operands)
    given += _Given.TABLES * bool(how.tables) + _Given.NAN_IS_ZERO * how.nan_is_zero
    given += _Given.WINDOW_STOPS * (how.window_stops and how.window > 0)
    if mask:
        given += _Given.REFUSES_SHORT_MASK * (not how.pads_mask)
        given += _Given.REFUSES_LONG_MASK * (not how.cuts_mask)
        given += _Given.ONE_COLUMN_IS_SHORT * (not how.stretches_mask)
        given += _Given.FLOOR_NEEDS_KEYS * how.floor_needs_keys
    numbers = [given, *map(bits_of, (how.scale, how.cap, how.floor)), how.causal, how.window]
    numbers += [rotation.width, rotation.interleaved] if rotation else [0, 0]
    optional = [operand for operands in options.values() for operand in operands]
    mixed = site("attend", q, k, v, *pasts, *optional, numbers=[*numbers, bits_of(hidden or 0)])
    presents = [site("present", mixed, numbers=[which]) for which in (0, 1)]
    site.context.presents.update((present, present) for present in presents)
    return [mixed, *presents]


def _fits_without_broadcast(q: Shape, keys: Shape, values: Shape, mask: Shape = (1,)) -> bool:
    """MatMul and Add stretch an axis of size 1 on either side. The kernel stretches only the mask."""
    if not 1 <= len(mask) <= 4 or keys[1] != values[1] or len({of[0] == 1 for of in (q, keys, values)}) > 1:
        return False
    return not stretches((1, 1, 1, *mask)[-4:-1], q[:3])


def _emitted(site: Site) -> Instruction:
    """What rules/lowering/cache.fuse emits. Its keys and values are the Concats that grow the cache."""
    caches, mask = [site.operand(1), site.operand(2)], site.value(3)
    pasts = [cache.operands[0] for cache in caches]
    cap = site.setting("cap")
    if not can_attend(*pasts) or not {site.value(1), site.value(2)} <= {*site.context.region.outputs}:
        raise site.unsupported("whose cache is not an input and an output")
    if caches[0] is caches[1] or any(cache in site.context.presents for cache in caches):
        raise site.unsupported("whose cache is another attention's too")
    if not _fits_without_broadcast(*(shape_of(value) or () for value in filter(None, site.node.inputs))):
        raise site.unsupported("whose operands stretch each other")
    guarded = bool(site.setting("guarded"))
    how = Attention(
        scale=site.setting("scale") * (cap or 1),
        cap=cap,
        mask=None if mask is None else site.operand(3),
        hidden=site.setting("hidden") if mask is not None and mask.dtype == BOOL else None,
        stretches_mask=True,
        cuts_mask=bool(site.setting("sliced")),
        floor=-math.inf if guarded else math.nan,
        nan_is_zero=guarded,
    )
    mixed, *presents = attend(site, site.x, caches[0].operands[1], caches[1].operands[1], pasts, how)
    site.context.presents.update(zip(caches, presents, strict=True))
    return mixed


_KNOWN_SETTINGS = frozenset(
    {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary", "rotary_interleaved"}
    | {"smooth_softmax", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"}
)
_KNOWN_INPUTS = frozenset({0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 11})


def _check_group_query(site: Site) -> None:
    usual = defaults(name_of(site.node), site.opset)
    for name in site.node.attributes.keys() - _KNOWN_SETTINGS:
        if site.setting(name) != usual.get(name):
            raise site.unsupported(f"with that '{name}'")
    if any(value and position not in _KNOWN_INPUTS for position, value in enumerate(site.node.inputs)):
        raise site.unsupported("with position_ids, a quantized cache or norms of its own")
    if site.setting("local_window_size") == 0:
        raise site.unsupported("with an empty window")


def _group_query_attention(site: Site) -> list[Instruction]:
    _check_group_query(site)
    heads, key_heads = site.setting("num_heads"), site.setting("kv_num_heads")
    if site.value(1) is None:
        count = heads + 2 * key_heads
        cuts = [(0, heads), (heads, heads + key_heads), (heads + key_heads, count)]
        q, k, v = (site("slice", to_heads(site, site.x, count), numbers=[1, *cut, 1]) for cut in cuts)
    else:
        count = heads
        q, k, v = (to_heads(site, site.operand(i), n) for i, n in enumerate((heads, key_heads, key_heads)))
    pasts, hidden, columns = [site.operand(3), site.operand(4)], last_size(site, 0), last_size(site, 7)
    turns, values = site.setting("do_rotary"), [site.value(5), site.value(6)]
    if (
        not can_attend(*pasts)
        or not site.gives(1, 2)
        or any(value in site.context.lowered for value in values)
    ):
        raise site.unsupported("whose cache is not a float32 input and output")
    if not (site.setting("scale") or hidden) or (turns and not columns):
        raise site.unsupported("on heads of unknown size")
    sinks = site.context.program.constant(0) if site.setting("smooth_softmax") == 1 else None
    sinks = site.operand(11) if site.value(11) else sinks
    # onnxruntime has a second kernel for these, which differs in rows of padding.
    is_tiled = not site.setting("softcap") and sinks is None
    mask = site.operand(10) if site.value(10) else None
    interleaved = bool(site.setting("rotary_interleaved"))
    how = Attention(
        scale=site.setting("scale") or math.sqrt(count / (hidden or 1)),
        cap=max(site.setting("softcap"), 0),
        mask=mask,
        floor=-math.inf if not mask else LOWEST if is_tiled else math.nan,
        floor_needs_keys=is_tiled,
        causal=True,
        window=max(site.setting("local_window_size"), 0),
        window_stops=not is_tiled,
        lengths=tuple(site.context.input(value) for value in values if value),
        tables=Rotation(site.operand(7), site.operand(8), 2 * (columns or 0), interleaved) if turns else None,
        sinks=sinks,
    )
    mixed, *presents = attend(site, q, k, v, pasts, how)
    return [from_heads(site, mixed), *presents]


LOWERINGS: dict[str, Lowering] = {
    "kernel.Attend": _emitted,
    "com.microsoft.GroupQueryAttention": _group_query_attention,
}
