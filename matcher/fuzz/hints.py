"""Which operands and settings make an op give a wanted shape.

These are only hints: `formula.make` has the last word, and an op that is not named here gets
operands of the wanted shape.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import Shape, Value, attribute_kind
from matcher.fuzz.values import Values
from patterns import ops

_PER_CHANNEL = {"BatchNormalization", "InstanceNormalization", "GroupNormalization"}
_IMAGES = {"Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"}
_STRINGS = {"approximate": ("none", "tanh"), "direction": ("LEFT", "RIGHT")}
_FLAGS = {"keepdims", "transA", "transB", "exclusive", "reverse", "detect_negative", "detect_positive"}


def with_rank(shape: Shape, rank: int, dice: Dice) -> Shape:
    added = tuple(dice.size(outer=True) for _ in range(rank - len(shape)))
    return (*added, *shape)[max(len(shape) - rank, 0) :]


def broadcast(*shapes: Shape) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def narrowed(shape: Shape, dice: Dice, weight: bool) -> Shape:
    """A shape that broadcasts against `shape`."""
    usual = shape[-1:] if weight else shape
    kind = dice.below(10)
    if kind == 9:
        return tuple(1 if dice.one_in(2) else size for size in shape[dice.below(len(shape)) :])
    others = (shape, shape[-1:], (*shape[:-1], 1), (), (2, *shape))
    return usual if kind < 4 else others[kind - 4]


def refactored(shape: Shape, dice: Dice) -> Shape:
    """Another shape with as many elements."""
    options = [(1, *shape)]
    if len(shape) > 1:
        options.insert(0, (shape[0] * shape[1], *shape[2:]))
        options.append((*shape[:-2], shape[-2] * shape[-1]))
    for axis, size in enumerate(shape):
        if factor := next((factor for factor in (2, 3, 5) if size > factor and size % factor == 0), None):
            options.append((*shape[:axis], factor, size // factor, *shape[axis + 1 :]))
    return dice.pick(options)


def first_operand(op: str, want: Shape, known: Mapping[str, Any], dice: Dice) -> Shape:
    """`known` holds the settings and inputs that are constants already, by name."""
    if op in ("MatMul", "Gemm"):
        rows = with_rank(want, 2, dice) if op == "Gemm" or not want else want
        shape = (*rows[:-1], dice.size())
        return shape[::-1] if known.get("transA") else shape
    if op == "Transpose":
        order = known.get("perm", range(max(len(want), 2))[::-1])
        shape = with_rank(want, len(order), dice)
        return tuple(shape[axis] for axis in np.argsort(order))
    if op == "Reshape":
        if isinstance(target := known.get("shape"), tuple | list):
            sizes = zip(target, with_rank(want, len(target), dice), strict=True)
            want = tuple(int(fixed) if fixed > 0 else size for fixed, size in sizes)
            if 0 in target:  # the leading axes are copied
                kept = max(axis for axis, fixed in enumerate(target) if fixed == 0) + 1
                return (*want[:kept], *refactored(want[kept:], dice))
        return refactored(want, dice)
    if op == "Squeeze":
        axes = np.atleast_1d(known.get("axes", 0)).tolist()
        rank, rest = len(want) + len(axes), iter(want)
        return tuple(1 if axis in axes or axis - rank in axes else next(rest, 1) for axis in range(rank))
    if op == "Unsqueeze" and "axes" not in known and want[:1] == (1,):
        return want[1:]
    if op == "Flatten":
        return (1, *want)
    if op == "Gather":
        return (3, *want)
    if op in ("Slice", "Split") and want:
        return (*want[:-1], 2 * want[-1])
    if op in ("Expand", "Tile") and want:
        return (1, *want[1:])
    if op in _IMAGES:
        window = next(
            (known[name] for name in ("kernel_shape", "strides", "dilations") if name in known), (1, 1)
        )
        return (
            dice.size(outer=True),
            2 * dice.size(outer=True),
            *(dice.pick((5, 8)) for _ in np.ravel(window)),
        )
    if op == "Attention":
        return with_rank(want, 4, dice)
    if op == "Einsum":
        return _einsum_operand(known, [], dice)
    axes = [int(axis) for name in ("axis", "axes") for axis in np.ravel(known.get(name, ()))]
    least = max(
        (axis + 1 if axis >= 0 else -axis for axis in axes), default=int(op not in ops.CLASSES["Elementwise"])
    )
    least = 3 if op in _PER_CHANNEL else least - len(axes) * (op == "Unsqueeze")
    return with_rank(want, least, dice) if len(want) < least <= 8 else want


def later_operand(
    op: str, want: Shape, earlier: Sequence[Value], known: Mapping[str, Any], dice: Dice
) -> Shape:
    first = earlier[0].shape
    columns = want[-1] if want else 1
    if op == "MatMul" and first:
        return (*first[:-2], first[-1], columns)
    if op == "Gemm" and len(first) == 2:
        shape = (first[0 if known.get("transA") else 1], columns)
        if len(earlier) == 1:
            return shape[::-1] if known.get("transB") else shape
        return earlier[1].shape[:1] if known.get("transB") else earlier[1].shape[1:]
    if op in ("Conv", "ConvTranspose") and len(first) > 2:
        window = np.ravel(known.get("kernel_shape", [dice.pick((1, 3))] * (len(first) - 2))).tolist()
        return (first[1],) if earlier[1:] else (first[1], first[1] // max(known.get("group", 1), 1), *window)
    if op == "Gather":
        return with_rank((), dice.below(3), dice)
    if op in _PER_CHANNEL:
        return first[1:2]
    if op in ("LayerNormalization", "RMSNormalization"):
        return first[int(known.get("axis", -1)) :]
    if op == "Einsum":
        return _einsum_operand(known, earlier, dice)
    if op not in ops.CLASSES["Elementwise"]:
        return first
    so_far = broadcast(*(value.shape for value in earlier)) or first
    return broadcast(so_far, want) or so_far


def _einsum_operand(known: Mapping[str, Any], earlier: Sequence[Value], dice: Dice) -> Shape:
    terms = str(known.get("equation", "")).replace(" ", "").replace("...", ".").partition("->")[0].split(",")
    sizes = {
        label: size
        for term, value in zip(terms, earlier, strict=False)
        for label, size in zip(term, value.shape, strict=False)
    }
    labels = terms[min(len(earlier), len(terms) - 1)]
    return tuple(sizes.setdefault(label, dice.size(outer=True)) for label in labels)


def free_data(op: str, name: str, shape: Shape, want: Shape, dice: Dice, values: Values) -> Any:
    """For a setting or an index input that the rule leaves open, given the first operand's `shape`."""
    rank = len(shape)
    if op == "Reshape" and name == "shape":
        target = want if math.prod(want) == math.prod(shape) and want != shape else refactored(shape, dice)
        return (-1, *target[1:]) if target and dice.one_in(3) else target
    if op == "Expand":
        return broadcast(shape, want) or (2, *shape)
    if op == "Tile":
        return (want[0] if rank == len(want) > 0 and shape[0] == 1 else 2, *[1] * (rank - 1))
    if op == "Slice":
        last = shape[-1] if shape else 0
        return {"starts": (last // 2,), "ends": (last,), "axes": (-1,), "steps": (1,)}[name]
    if op == "Split" and shape:
        return {"axis": -1, "num_outputs": 2, "split": (shape[-1] // 2, shape[-1] - shape[-1] // 2)}[name]
    if op == "Gather":
        return 0 if name == "axis" else values.indices((), min(shape, default=1)).tolist()
    if op in ("Squeeze", "Unsqueeze"):
        return (0,)
    if op == "Flatten":
        return max(rank - 1, 0)
    if name == "axes":
        return dice.pick(
            [axes for axes in ((-1,), (-1,), (-2, -1), (-2,), (-3, -1)) if axes[0] >= -max(rank, 1)]
        )
    if name == "axis":
        return -1 - dice.below(min(rank, 2))
    if name == "perm":
        return tuple(dice.shuffled(range(rank)[::-1]))
    if name in ("kernel_shape", "strides", "dilations"):
        return (1,) * (rank - 2)
    if name == "pads":
        return (1,) * 2 * (rank if op == "Pad" else rank - 2)
    if name in ("min", "max"):
        return dice.pick((1.0, 6.0, 0.25)) * (1 if name == "max" else -1)
    if name == "K":
        return (1,)
    return _free_attribute(op, name, dice, values)


def _free_attribute(op: str, name: str, dice: Dice, values: Values) -> Any:
    """None leaves it out."""
    kind, signature = attribute_kind(op, name), ops.signature(op)
    if name in _STRINGS:
        return dice.pick(_STRINGS[name])
    if name in _FLAGS:
        return dice.pick((1, 0)) if name == "keepdims" else dice.below(2)
    if signature is None or kind in ("FLOAT", ""):
        return abs(values.scalar())
    return 1 if name == "fmod" or (name in signature.required and kind == "INT") else None
