"""Which operands and settings make an op give a wanted shape.

A sampler only proposes: the fuzzer validates each node, and draws again what does not fit.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from matcher.ops.sampling import settings as s
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape, Site, broadcast, divisors, regrouped, with_rank

_LONGEST = 1 << 16  # a place beyond it stands for the end of an axis
_PAST = 3  # the length of a cache
_GROUPED_WIDTH = 48  # splits into heads of a multiple of 8, also if it holds the keys and values


def _with_its_axes(site: Site, least: int = 1, added: bool = False) -> Shape:
    """The wanted shape, at a rank that has the axes that the settings name."""
    for name, each in (("pads", 2), ("scales", 1), ("sizes", 1)):
        if site.known.get(name) and "axes" not in site.known:
            return site.wanted(len(site.known[name]) // each)
    axes = [int(a) for name in ("axis", "axes") for a in np.ravel(site.known.get(name, ())) if a is not None]
    least = max([least, *(axis + 1 if axis >= 0 else -axis for axis in axes)]) - added * len(axes)
    return site.wanted(least) if len(site.want) < least <= 8 else site.want


def _likely(site: Site, name: str) -> Shape:
    x, last = site.first, site.shapes[-1]
    return site.choices.pick((x, x, x[-1:], last[-1:], (), x[1:2], (*x[-1:], site.columns), x[:1], x[:2]))


@dataclass(frozen=True)
class Sampler:
    """The defaults try a few likely shapes."""

    first: Callable[[Site], Shape] = _with_its_axes
    later: Callable[[Site, str], Shape] = _likely  # by the input's name
    settings: Mapping[str, Callable[[Site], Any]] = field(default_factory=dict)  # over those that go by name
    # Other shapes for a later operand that the rule leaves free. The flag says that it is a weight.
    varied: Callable[[Shape, Choices, bool], Shape] = lambda shape, choices, weight: shape
    # What ONNX's inference does not ask of the operands and the result, nor onnxruntime if one is empty.
    agree: Callable[[Sequence[Shape], Shape], bool] = lambda shapes, result: True
    fits: Callable[[Site], bool] = lambda site: True  # the same of the operands and the settings
    implied: Callable[[Sequence[Shape]], Mapping[str, Any]] = lambda shapes: {}  # defaults that shapes decide
    needs: tuple[str, ...] = ()  # attributes that the schema calls optional, but onnxruntime does not
    divides: bool = False  # a later operand of whole numbers cannot be 0
    selects: bool = False  # it is folded if its condition is a constant that is the same throughout


def _narrowed(shape: Shape, choices: Choices, weight: bool) -> Shape:
    """A shape that broadcasts against `shape`."""
    kinds = ("last",) * weight + ("whole", "last", "rows", "none", "channels", "one axis", "some", "larger")
    match choices.vary("broadcast", kinds[:1] * 2 + kinds):
        case "last":
            return shape[-1:]
        case "rows":
            return (*shape[:-1], 1)
        case "none":
            return ()
        case "channels":
            return (1,) * choices.below(2) + (*shape[1:2], *[1] * (len(shape) - 2))
        case "one axis":
            axis = choices.below(len(shape))
            return (*shape[axis : axis + 1], *[1] * (len(shape) - axis - 1))
        case "some":
            return tuple(1 if choices.one_in(2) else size for size in shape[choices.below(len(shape)) :])
        case "larger":
            return (2, *shape)
    return shape


def _broadcasting(site: Site, name: str) -> Shape:
    so_far = broadcast(*site.shapes) or site.first
    return broadcast(so_far, site.want) or so_far


def _factor(shape: Shape, choices: Choices, weight: bool) -> Shape:
    matrix, vector = shape[-2:], shape[-2:-1] or shape
    return choices.vary("factor", (*[matrix if weight else shape] * 6, shape if weight else matrix, vector))


def _left_factor(site: Site, rank: int = 0) -> Shape:
    right = site.foreseen(1) or (None,)
    inner = right[-1 if site.known.get("transB") else max(len(right) - 2, 0)]
    shape = (*site.wanted(rank or len(site.want) or 2)[:-1], inner or site.choices.size())
    return shape[::-1] if site.known.get("transA") else shape


def _right_factor(site: Site, name: str) -> Shape:
    return _likely(site, name) if site.shapes[1:] else (*site.first[:-2], *site.first[-1:], site.columns)


def _gemm_operand(site: Site, name: str) -> Shape:
    rows, inner = with_rank(site.first, 2, site.choices)[:: -1 if site.known.get("transA") else 1]
    step = -1 if site.known.get("transB") else 1
    if len(site.shapes) == 1:
        return (inner, site.columns)[::step]
    columns = (1, *site.shapes[1][::step])[-1]
    return site.choices.vary("bias", ((columns,), (1, columns), (rows, columns), (rows, 1), (), (1,)))


def _einsum_operand(site: Site, name: str = "") -> Shape:
    terms = str(site.known.get("equation", "")).replace(" ", "").replace("...", ".").split("->")[0].split(",")
    sizes = dict(pair for x in zip(terms, site.shapes, strict=False) for pair in zip(*x, strict=False))
    labels = terms[min(len(site.shapes), len(terms) - 1)]
    return tuple(sizes.setdefault(label, site.choices.size(outer=True)) for label in labels)


def _before_transpose(site: Site) -> Shape:
    order = site.known.get("perm") or range(max(len(site.want), 2))[::-1]
    shape = site.wanted(len(order))
    return tuple(shape[axis] for axis in np.argsort(order))


def _before_reshape(site: Site) -> Shape:
    want, target, sketch, choices = site.want, site.known.get("shape"), site.foreseen(0), site.choices
    if isinstance(target, tuple):
        sizes = zip(target, site.wanted(len(target)), strict=True)
        want = tuple(int(fixed) if fixed and fixed > 0 else size for fixed, size in sizes)
        if 0 in target and sketch is None:  # the leading axes are copied
            kept = max(axis for axis, fixed in enumerate(target) if fixed == 0) + 1
            return (*want[:kept], *regrouped(want[kept:], None, choices))
    if sketch and len(sketch) > len(want) > 0 and len(divisors(want[-1])) == 2 and choices.below(4):
        want = (*want[:-1], 2 * want[-1])  # a prime splits only into itself and 1
    return regrouped(want, sketch, choices)


def _before_squeeze(site: Site) -> Shape:
    choices, want = site.choices, site.want
    axes = site.known.get("axes") or [choices.below(len(want) + 1) for _ in range(1 + choices.below(2))]
    rank, rest = len(want) + len(set(axes)), iter(want)
    return tuple(1 if axis in axes or axis - rank in axes else next(rest, 1) for axis in range(rank))


def _before_unsqueeze(site: Site) -> Shape:
    rank, axes = len(site.want), site.known.get("axes")
    if isinstance(axes, tuple) and all(axis in range(-rank, rank) for axis in axes) and len(axes) < rank:
        return tuple(size for at, size in enumerate(site.want) if at not in axes and at - rank not in axes)
    return site.want[1:] if axes is None and site.want[:1] == (1,) else _with_its_axes(site, added=True)


def _before_repeating(site: Site) -> Shape:
    return site.choices.pick(((1, *site.want[1:]), site.want[1:], (*site.want[:-1], 1), site.want))


def _before_slice(site: Site) -> Shape:
    """Long enough for the places that the rule names."""
    *outer, last = _with_its_axes(site)
    shape, starts = [*outer, 2 * last], np.ravel(site.known.get("starts", ()))
    for axis, start in zip(np.ravel(site.known.get("axes", range(len(starts)))), starts, strict=False):
        if axis in range(-len(shape), len(shape)) and start and shape[axis] <= abs(start) < _LONGEST:
            shape[axis] += int(abs(start))
    return tuple(shape)


def _before_split(site: Site) -> Shape:
    shape, parts = list(_with_its_axes(site)), site.known.get("split")
    axis = site.known.get("axis", -1)
    axis = axis if axis in range(-len(shape), len(shape)) else -1
    if isinstance(parts, tuple):
        shape[axis] = sum(shape[axis] if part is None else int(part) for part in parts)
    else:
        shape[axis] *= site.known.get("num_outputs") or site.results or 2
    return tuple(shape)


def _joined(site: Site, name: str) -> Shape:
    sizes, axis = list(site.first), site.known.get("axis")
    if isinstance(axis, int) and -site.rank <= axis < site.rank:
        sizes[axis] = site.choices.vary("length", (sizes[axis], 1, 2, 3, 0))
    return tuple(sizes)


def _image(site: Site, blocks: bool = False, transposed: bool = False) -> Shape:
    want, known, choices = site.want, site.known, site.choices
    lengths = [len(known[name]) // each for name, each in s.PER_AXIS if isinstance(known.get(name), tuple)]
    lengths += [len(sketch) - 2 for sketch in map(site.foreseen, (1, 0)) if sketch]
    usual = 2 if blocks else len(want) - 2 if 3 <= len(want) <= 5 else choices.vary("window", (2, 2, 1, 3))
    axes = (lengths or [usual])[0]
    filters = site.foreseen(1) or ()
    batch = min(want[0], 3) if len(want) > 2 else 2
    if blocks:
        side = known.get("blocksize") or 2
        return (batch, side * side * choices.pick((1, 2)), *(side * choices.pick((2, 3)) for _ in range(2)))
    spans = [*(filters[2:] or known.get("kernel_shape", ())), *known.get("strides", ())]
    span = max(filter(None, spans), default=1) * max(filter(None, known.get("dilations", ())), default=1)
    sizes = [size + span * (span > 4) for size in ((5, 8, 7, 6) if axes < 3 else (5, 4))]
    each = choices.pick((2, 4, 6, 3, 1)) if transposed or not filters[1:] or not filters[1] else filters[1]
    channels = (transposed and filters and filters[0]) or each * (known.get("group") or 1)
    return (batch, channels, *(choices.pick(sizes) for _ in range(axes)))


def _filter_or_bias(site: Site, name: str, transposed: bool = False) -> Shape:
    image, want, choices, groups = site.first, site.want, site.choices, max(site.known.get("group", 1), 1)
    if len(image) < 3:
        return image
    if site.shapes[1:] and len(filters := site.shapes[1]) > 1:
        return (filters[1] * groups if transposed else filters[0],)
    each = want[1] // groups if len(want) == len(image) and 0 < want[1] < 20 else 0
    each = each or choices.pick((2, 3, 1))
    sizes = (2, 3, 3, 2, 1) if choices.typical else (1, 3, 2)
    window = [
        size or choices.pick(sizes) for size in site.known.get("kernel_shape", [None] * (len(image) - 2))
    ]
    return (image[1], each, *window) if transposed else (each * groups, image[1] // groups, *window)


def _has_terms(shapes: Sequence[Shape], result: Shape) -> bool:
    """Some of onnxruntime's products leave an empty sum unwritten."""
    return 0 in result or 0 not in shapes[1]


def _window_fits(site: Site) -> bool:
    image, given = site.first[2:], {**_window_defaults(site.shapes), **site.known}
    if not (window := given["kernel_shape"]) or str(given.get("auto_pad")).startswith("SAME"):
        return True
    pads = given["pads"]
    axes = zip(image, pads, pads[len(image) :], window, given["dilations"], strict=False)
    return all(size + before + after > step * (taps - 1) for size, before, after, taps, step in axes)


def _window_defaults(shapes: Sequence[Shape]) -> Mapping[str, Any]:
    usual = {name: (int(name in ("strides", "dilations")),) * each for name, each in s.PER_AXIS}
    filters = shapes[1][2:] if shapes[1:] else None
    return {name: each * (len(shapes[0]) - 2) for name, each in usual.items()} | {"kernel_shape": filters}


def _attention_operand(site: Site, name: str) -> Shape:
    x = with_rank(site.first, 4, site.choices)
    return (*x[:2], _PAST, x[3]) if name.startswith("past") else (x[2], x[2]) if name == "attn_mask" else x


def _heads_agree(shapes: Sequence[Shape], result: Shape) -> bool:
    q, k, v, *_ = shapes
    if len(q) != 4:
        return True
    return len(k) == 4 and (q[0], q[3], k[:3]) == (k[0], k[3], v[:3]) and k[1] > 0 and not q[1] % k[1]


def _rotated(site: Site) -> Shape:
    *outer, size = site.wanted(4)
    return (*outer, size + size % 2)


def _angles(site: Site, name: str, by_place: bool = True) -> Shape:
    batch, _, length, size = with_rank(site.first, 4, site.choices)
    return (batch, length) if name == "position_ids" else (*((batch, length) if by_place else [9]), size // 2)


def _by_heads(site: Site, name: str, grouped: bool = False) -> Shape:
    """onnxruntime's attention ops all have the same names for their inputs."""
    batch, length, width = with_rank(site.first, 3, site.choices)
    heads = max(site.known.get("num_heads", 1), 1)
    shared = site.known.get("kv_num_heads", heads)
    size = width // (heads + 2 * shared * (grouped and "key" not in site.inputs))
    shapes: dict[str, Shape] = {
        **dict.fromkeys(("key", "value"), (batch, length, shared * size)),
        **dict.fromkeys(("past_key", "past_value"), (batch, shared, _PAST, size)),
        **dict.fromkeys(("cos_cache", "sin_cache"), (length + _PAST, size // 2)),
        **dict.fromkeys(("weight", "weights"), (width, 3 * width)),
        **dict.fromkeys(("mask_index", "key_padding_mask"), (batch, length)),
        "bias": (3 * width,),
        "attention_bias": (batch, heads, length, _key_count(site)),
    }
    return () if name.endswith(("_scale", "_zero_point")) else shapes.get(name) or _likely(site, name)


def _key_count(site: Site) -> int:
    return sum(site.first[1:2]) + _PAST * ("past_key" in site.inputs)


def _head_count(site: Site, name: str, grouped: bool = False) -> int:
    is_packed = grouped and "key" not in site.inputs
    whole = 1 if is_packed else site.known.get("num_heads", (1, *site.first)[-1])
    return site.choices.vary(name, [count for count in divisors(whole or 1) if count < 7])


def recurrent(gates: int) -> Sampler:
    def later(site: Site, name: str) -> Shape:
        _, batch, width = with_rank(site.first, 3, site.choices)
        hidden = site.known.get("hidden_size") or site.columns
        ways, rows = 1 + (site.known.get("direction") == "bidirectional"), gates * hidden
        weights = {"W": (rows, width), "R": (rows, hidden), "B": (2 * rows,), "P": (3 * hidden,)}
        return (batch,) if name == "sequence_lens" else (ways, *weights.get(name, (batch, hidden)))

    return Sampler(
        lambda site: site.wanted(3), later, {"hidden_size": lambda site: site.columns}, needs=("hidden_size",)
    )


_HEAD_COUNTS = {
    name: partial(_head_count, name=name) for name in ("num_heads", "q_num_heads", "kv_num_heads")
}

# fmt: off
ELEMENTWISE = Sampler(lambda site: site.want, _broadcasting, varied=_narrowed)
DIVISION, SELECTION = replace(ELEMENTWISE, divides=True), replace(ELEMENTWISE, selects=True)
MATMUL = Sampler(_left_factor, _right_factor, varied=_factor)
INTEGER_MATMUL = replace(MATMUL, agree=_has_terms)
GEMM = Sampler(partial(_left_factor, rank=2), _gemm_operand, agree=lambda xs, y: broadcast(y, *xs[2:]) == y)
EINSUM = Sampler(_einsum_operand, _einsum_operand)
TRANSPOSE = Sampler(_before_transpose)
RESHAPE = Sampler(_before_reshape, agree=lambda xs, y: math.prod(xs[0]) == math.prod(y))
FLATTEN = Sampler(lambda site: site.choices.pick(((1, *site.want), site.wanted(3), site.wanted(4))),
                  settings={"axis": s.flattening_axis})
SQUEEZE = Sampler(_before_squeeze, settings={"axes": partial(s.axes, aimed=(0,), ones=True)})
UNSQUEEZE = Sampler(_before_unsqueeze, settings={"axes": partial(s.axes, aimed=(0,), added=True)})
ONE_HOT = Sampler(lambda site: site.want[:-1], lambda site, _: (2,),
                  {"axis": partial(s.axis, added=True), "depth": lambda site: site.columns})
TOP_K = Sampler(settings={"K": lambda site: (site.choices.vary("K", (1, 2)),)})
SCALARS = Sampler(lambda site: (), lambda site, _: ())
EXPAND, TILE = Sampler(_before_repeating, settings={"shape": s.expanded}), Sampler(_before_repeating)
SLICE = Sampler(_before_slice, settings={"axes": partial(s.axes, aimed=(-1,))})
SPLIT = Sampler(_before_split, settings={"axis": partial(s.axis, aimed=(-1,))})
CONCAT = Sampler(later=_joined)
GATHER = Sampler(lambda site: (3, *site.want), settings={"axis": partial(s.axis, aimed=(0,))},
                 later=lambda site, _: with_rank((), site.choices.below(3), site.choices),
                 agree=lambda xs, y: 0 in y or 0 not in xs[0])
MATRICES, RESIZE = Sampler(partial(_with_its_axes, least=2)), Sampler(partial(_with_its_axes, least=4))
IMAGE, BLOCKS = Sampler(_image), Sampler(partial(_image, blocks=True))
POOL = Sampler(_image, settings={"pads": partial(s.pads, window=True)}, fits=_window_fits,
               implied=_window_defaults)
INTEGER_CONV = replace(POOL, later=_filter_or_bias, agree=_has_terms)
CONV = replace(INTEGER_CONV, agree=lambda xs, y: _has_terms(xs, y) and all(b == y[1:2] for b in xs[2:]))
CONV_TRANSPOSE = replace(CONV, first=partial(_image, transposed=True), fits=lambda site: True,
                         later=partial(_filter_or_bias, transposed=True))
CHANNEL_NORM = Sampler(partial(_with_its_axes, least=3), lambda site, _: site.first[1:2])
LAYER_NORM = Sampler(later=lambda site, _: site.first[int(site.known.get("axis", -1)) :])
QUANTIZER = Sampler(later=lambda site, _: site.shapes[1] if site.shapes[1:]
                    else site.choices.vary("scale", ((), (), site.first[1:2])))
ATTENTION = Sampler(lambda site: site.wanted(4), _attention_operand, _HEAD_COUNTS, agree=_heads_agree)
ROTARY = Sampler(_rotated, _angles, _HEAD_COUNTS)
ROTARY_BY_TABLE = replace(ROTARY, later=partial(_angles, by_place=False))
HEADS = Sampler(lambda site: site.wanted(3), _by_heads, _HEAD_COUNTS)
GROUPED_HEADS = Sampler(
    lambda site: (*site.wanted(3)[:2], _GROUPED_WIDTH), partial(_by_heads, grouped=True),
    {**{name: partial(_head_count, name=name, grouped=True) for name in _HEAD_COUNTS},
     "seqlens_k": lambda site: (_key_count(site) - 1,) * sum(site.first[:1]),
     "total_sequence_length": lambda site: (_key_count(site),)})
# fmt: on
