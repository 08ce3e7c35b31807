"""Which operands make an op give a wanted shape.

These are only hints: `build.make` has the last word, and a part that does not fit is drawn again. An
elementwise op needs none, and an op that is not named here gets a few likely shapes in turn.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import Shape, Value
from matcher.fuzz.schemas import schema
from matcher.ops import op_named

Outline = tuple[int | None, ...]  # a shape of which only some sizes are settled
Known = Mapping[str, Any]  # an op's settings and constant inputs so far, by name

_PER_CHANNEL = {"BatchNormalization", "InstanceNormalization", "GroupNormalization"}
CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger")
_BLOCKS = {"DepthToSpace", "SpaceToDepth"}
_WINDOW = ("kernel_shape", "strides", "dilations", "output_padding")


def with_rank(shape: Shape, rank: int, dice: Dice) -> Shape:
    added = tuple(dice.size(outer=True) for _ in range(rank - len(shape)))
    return (*added, *shape)[max(len(shape) - rank, 0) :]


def broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def divisors(size: int) -> list[int]:
    """The proper ones first."""
    return [*(factor for factor in range(2, min(size, 80)) if not size % factor), 1, size]


def narrowed(shape: Shape, dice: Dice, weight: bool) -> Shape:
    """A shape that broadcasts against `shape`."""
    kinds = ("last",) * weight + ("whole", "last", "rows", "none", "channels", "one axis", "some", "larger")
    match dice.vary("broadcast", kinds[:1] * 2 + kinds):
        case "last":
            return shape[-1:]
        case "rows":
            return (*shape[:-1], 1)
        case "none":
            return ()
        case "channels":
            return (1,) * dice.below(2) + (*shape[1:2], *[1] * (len(shape) - 2))
        case "one axis":
            axis = dice.below(len(shape))
            return (*shape[axis : axis + 1], *[1] * (len(shape) - axis - 1))
        case "some":
            return tuple(1 if dice.one_in(2) else size for size in shape[dice.below(len(shape)) :])
        case "larger":
            return (2, *shape)
    return shape


def fits(shape: Shape, outline: Outline) -> bool:
    return len(shape) == len(outline) and all(b in (None, a) for a, b in zip(shape, outline, strict=True))


def regrouped(shape: Shape, outline: Outline | None, dice: Dice) -> Shape:
    """As many elements in another shape. Mostly the axes at one end stay, as they do in real models."""
    if outline is None:
        outline = (None,) * dice.pick(
            [rank for rank in (len(shape) + d for d in (-1, 1, 1, 0, -2)) if rank > 0]
        )
    left = math.prod(shape) // (math.prod(size for size in outline if size is not None) or 1)
    step = dice.pick((1, 1, 1, -1))
    sizes, keeps = list(outline[::step]), not dice.one_in(8)
    holes = [at for at, size in enumerate(sizes) if size is None]
    for at in holes:
        old = shape[::step][at] if at < len(shape) - (len(outline) > len(shape)) else 0
        kept = keeps and old > 0 and not left % old
        sizes[at] = size = left if at == holes[-1] else old if kept else dice.pick(divisors(left or 1))
        left //= size or 1
    return tuple(size or 0 for size in sizes[::step])


def is_windowed(op: str) -> bool:
    return "kernel_shape" in schema(op).attributes


def first_operand(op: str, want: Shape, known: Known, outline: Outline | None, dice: Dice) -> Shape:
    """`outline` is what the operand's own pattern settles."""
    row = op_named(op)
    if row.elementwise:
        return want
    if op in ("MatMul", "Gemm"):
        rows = with_rank(want, 2, dice) if op == "Gemm" or not want else want
        shape = (*rows[:-1], dice.size())
        return shape[::-1] if known.get("transA") else shape
    if op == "Transpose":
        order = known.get("perm") or range(max(len(want), 2))[::-1]
        shape = with_rank(want, len(order), dice)
        return tuple(shape[axis] for axis in np.argsort(order))
    if op == "Reshape":
        return _before_reshape(want, known.get("shape"), outline, dice)
    if op == "Squeeze":
        axes = known.get("axes") or [dice.below(len(want) + 1) for _ in range(1 + dice.below(2))]
        rank, rest = len(want) + len(set(axes)), iter(want)
        return tuple(1 if axis in axes or axis - rank in axes else next(rest, 1) for axis in range(rank))
    if op == "Unsqueeze" and "axes" not in known and want[:1] == (1,):
        return want[1:]
    if op == "Flatten":
        return dice.pick(((1, *want), with_rank(want, 3, dice), with_rank(want, 4, dice)))
    if op == "Gather":
        return (3, *want)
    if op in ("Expand", "Tile") and want:
        return dice.pick(((1, *want[1:]), want[1:], (*want[:-1], 1), want))
    if is_windowed(op) or op in _BLOCKS or (op.startswith("Global") and "Pool" in op):
        return _image(op, want, known, outline, dice)
    if op == "Attention":
        return with_rank(want, 4, dice)
    if op.endswith("RotaryEmbedding"):
        *outer, depth = with_rank(want, 4, dice)
        return (*outer, depth + depth % 2)
    if op == "Einsum":
        return _einsum_operand(known, [], dice)
    for name, each in (("pads", 2), ("scales", 1), ("sizes", 1)):
        if known.get(name) and "axes" not in known:
            return with_rank(want, len(known[name]) // each, dice)
    axes = [
        int(axis) for name in ("axis", "axes") for axis in np.ravel(known.get(name, ())) if axis is not None
    ]
    least = max((axis + 1 if axis >= 0 else -axis for axis in axes), default=1)
    least = {"Resize": 4, "Trilu": 2, "Unsqueeze": least - len(axes)}.get(
        op, 3 if op in _PER_CHANNEL else least
    )
    shape = with_rank(want, least, dice) if len(want) < least <= 8 else want
    return (*shape[:-1], 2 * shape[-1]) if op in ("Slice", "Split") and shape else shape


def _before_reshape(want: Shape, target: Any, outline: Outline | None, dice: Dice) -> Shape:
    if isinstance(target, tuple):
        sizes = zip(target, with_rank(want, len(target), dice), strict=True)
        want = tuple(int(fixed) if fixed and fixed > 0 else size for fixed, size in sizes)
        if 0 in target and outline is None:  # the leading axes are copied
            kept = max(axis for axis, fixed in enumerate(target) if fixed == 0) + 1
            return (*want[:kept], *regrouped(want[kept:], None, dice))
    if outline and len(outline) > len(want) > 0 and len(divisors(want[-1])) == 2 and dice.below(4):
        want = (*want[:-1], 2 * want[-1])  # a prime splits only into itself and 1
    return regrouped(want, outline, dice)


def _image(op: str, want: Shape, known: Known, outline: Outline | None, dice: Dice) -> Shape:
    lengths = [len(known[name]) for name in _WINDOW if isinstance(known.get(name), tuple)]
    lengths += [len(known["pads"]) // 2] if isinstance(known.get("pads"), tuple) else []
    lengths += [len(outline) - 2] if outline else []
    usual = (
        2 if op in _BLOCKS else len(want) - 2 if 3 <= len(want) <= 5 else dice.vary("window", (2, 2, 1, 3))
    )
    axes = (lengths or [usual])[0]
    sizes = (4, 6) if op in _BLOCKS else (5, 8, 7, 6) if axes < 3 else (5, 4)
    channels = 4 if op in _BLOCKS else dice.pick((2, 4, 6, 3, 1))
    return (min(want[0], 3) if len(want) > 2 else 2, channels, *(dice.pick(sizes) for _ in range(axes)))


def later_operand(
    op: str, name: str, want: Shape, earlier: Sequence[Value], known: Known, dice: Dice
) -> Shape:
    first = earlier[0].shape
    columns = want[-1] if want else 1
    if op_named(op).elementwise:
        so_far = broadcast(*(value.shape for value in earlier)) or first
        return broadcast(so_far, want) or so_far
    if op in ("MatMul", "MatMulInteger") and first and len(earlier) == 1:
        return (*first[:-2], first[-1], columns)
    if op == "Gemm" and len(first) == 2:
        inner, rows = first if known.get("transA") else first[::-1]
        if len(earlier) == 1:
            return (columns, inner) if known.get("transB") else (inner, columns)
        columns = earlier[1].shape[0 if known.get("transB") else -1] if earlier[1].shape else 1
        return dice.vary("bias", ((columns,), (1, columns), (rows, columns), (rows, 1), (), (1,)))
    if op in CONVOLUTIONS and len(first) > 2:
        return _conv_operand(op, want, earlier, known, dice)
    if op == "Gather":
        return with_rank((), dice.below(3), dice)
    if op == "Concat" and isinstance(axis := known.get("axis"), int) and -len(first) <= axis < len(first):
        sizes = list(first)
        sizes[axis] = dice.vary("length", (sizes[axis], 1, 2, 3, 0))
        return tuple(sizes)
    if op in _PER_CHANNEL:
        return first[1:2]
    if op in ("LayerNormalization", "RMSNormalization"):
        return first[int(known.get("axis", -1)) :]
    if op == "Einsum":
        return _einsum_operand(known, earlier, dice)
    if op == "Attention" and len(first) == 4:
        is_cache = name.startswith("past")
        return (
            (*first[:2], 3, first[3]) if is_cache else (first[2], first[2]) if name == "attn_mask" else first
        )
    if op.endswith("RotaryEmbedding") and len(first) == 4:
        places = (first[0], first[2])
        return places if name == "position_ids" else (*(places if "." not in op else [9]), first[3] // 2)
    if op in ("QuantizeLinear", "DequantizeLinear"):
        return earlier[1].shape if earlier[1:] else dice.vary("scale", ((), (), first[1:2]))
    last = earlier[-1].shape
    likely = (
        first,
        first,
        first[-1:],
        last[-1:],
        (),
        first[1:2],
        (*first[-1:], columns),
        first[:1],
        first[:2],
    )
    return dice.pick(likely)


def _conv_operand(op: str, want: Shape, earlier: Sequence[Value], known: Known, dice: Dice) -> Shape:
    image, groups = earlier[0].shape, max(known.get("group", 1), 1)
    if earlier[1:] and len(filters := earlier[1].shape) > 1:
        return (filters[0] if op != "ConvTranspose" else filters[1] * groups,)
    each = want[1] // groups if len(want) == len(image) and 0 < want[1] < 20 else 0
    each = each or dice.pick((2, 3, 1))
    sizes = (2, 3, 3, 2, 1) if dice.typical else (1, 3, 2)
    window = [size or dice.pick(sizes) for size in known.get("kernel_shape", [None] * (len(image) - 2))]
    return (
        (each * groups, image[1] // groups, *window) if op != "ConvTranspose" else (image[1], each, *window)
    )


def _einsum_operand(known: Known, earlier: Sequence[Value], dice: Dice) -> Shape:
    terms = str(known.get("equation", "")).replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    sizes = {
        label: size
        for term, value in zip(terms, earlier, strict=False)
        for label, size in zip(term, value.shape, strict=False)
    }
    labels = terms[min(len(earlier), len(terms) - 1)]
    return tuple(sizes.setdefault(label, dice.size(outer=True)) for label in labels)
