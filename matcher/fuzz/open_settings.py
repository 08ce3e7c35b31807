"""Values for the attributes, and for inputs such as `axes`, that a rule leaves open.

An attribute's kind is enough for flags, numbers and strings. Lists go by their names, which ONNX uses
alike in all ops.
"""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from matcher.fuzz import attention_hints, hints
from matcher.fuzz.dice import Dice
from matcher.fuzz.formula import Apply, Shape, data_of
from matcher.fuzz.schemas import newest_opset, newest_schema, schema
from matcher.fuzz.values import Values
from matcher.ops import defaults, op_named

# These shape the first operand, or the later ones, and so are settled before them.
BEFORE_OPERANDS = ("perm", "transA", "transB", "to", "equation")
AFTER_THE_FIRST = ("axis", "axes", "group", "num_heads", "kv_num_heads")
_DEPENDED_ON = ("kernel_shape", "auto_pad", "strides", "dilations", "allowzero", "steps", "starts")
_EQUATIONS = ("ij,jk->ik", "ij,kj->ik", "bij,bjk->bik", "ij,ij->i")
_FAR = 2**63 - 1


@dataclass(frozen=True)
class Site:
    """An op as far as it is made. `first` is its first operand's shape."""

    op: str
    domain: str
    first: Shape
    want: Shape
    known: hints.Known
    dice: Dice
    values: Values
    outline: hints.Outline | None = None  # of the result
    results: int = 0
    aimed: bool = False  # the result must have the wanted shape
    previous: Apply | None = None  # the last node of this op

    @property
    def rank(self) -> int:
        return len(self.first)

    @property
    def axes(self) -> list[int]:
        """Those that a list such as `starts` or `pads` is about."""
        listed = self.known.get("axes") or range(len(self.known.get("starts", self.first)))
        return [axis % self.rank for axis in listed] if self.rank else []


def in_drawing_order(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: _DEPENDED_ON.index(name) if name in _DEPENDED_ON else 99)


def is_drawn(name: str) -> bool:
    """Whether an input of this name holds axes or sizes, and not just any numbers."""
    return name in _BY_NAME or name in ("seqlens_k", "total_sequence_length")


def draw(name: str, site: Site) -> Any:
    """None if nothing is known of it."""
    if not site.domain and name in _BY_NAME:
        return _BY_NAME[name](site)
    if name.endswith("num_heads") and site.first:
        return _heads(name, site)
    if is_drawn(name) and name not in schema(site.op, site.domain).attributes:
        return attention_hints.lengths(name, site.first, site.known)
    kind, dice = schema(site.op, site.domain).attributes.get(name, "FLOAT"), site.dice
    default = defaults(f"{site.domain}.{site.op}".lstrip("."), newest_opset()).get(name)
    if kind in ("FLOAT", "TENSOR"):
        return site.values.scalar()
    if kind == "STRING" and (options := _strings(site.op, name, default)):
        return dice.vary(name, options)
    if kind == "INT" and name in ("training_mode", "stash_type"):  # the first needs more results
        return default
    if kind == "INT":
        return dice.vary(name, (default, 1 - default) if default in (0, 1) else (default or 1, 2, 3, -1))
    return None


@cache
def _strings(op: str, name: str, default: str | None) -> tuple[str, ...]:
    """The words that the attribute's documentation quotes. `build.make` turns away any that is no option."""
    declared = newest_schema(op)
    text = declared.attributes[name].description if declared and name in declared.attributes else ""
    quoted = re.findall(r"[`\"']([A-Za-z_]+)[`\"']|\b([A-Z][A-Z_]{2,})\b", text)
    words = [word for pair in quoted for word in pair if word and word != name]
    alike = [word for word in words if default is None or word.isupper() == default.isupper()]
    return tuple(dict.fromkeys([*filter(None, [default]), *alike]))


def implied(op: str, name: str, first: Shape, known: hints.Known) -> Any:
    """What it means to leave a setting out, or None if that cannot be said."""
    window = len(first) - 2
    if hints.is_windowed(op):
        usual = {"pads": (0, 0), "strides": (1,), "dilations": (1,), "output_padding": (0,)}
        if name in usual:
            return usual[name] * window
        if name == "kernel_shape":
            return known.get("window")
    return defaults(op, newest_opset()).get(name)


def without_implied(
    op: str, settings: Mapping[str, Any], first: Shape, known: hints.Known, dice: Dice
) -> dict[str, Any]:
    """Exporters leave out what has its default. They must leave out `pads` where they ask for `auto_pad`."""
    automatic = known.get("auto_pad", "NOTSET") != "NOTSET"
    return {
        name: given
        for name, given in settings.items()
        if name in ("axis", "num_outputs")
        or (data := data_of(given)) is None
        or data != implied(op, name, first, known)
        or not ((name == "pads" and automatic) or dice.one_in(2))
    }


def _axis(site: Site) -> int:
    rank = max(site.rank + op_named(site.op).axes_of_result, 1)
    if site.op == "Flatten":
        return site.dice.vary("axis", [max(site.rank - 1, 0), *range(-site.rank, site.rank + 1)])
    if site.aimed:
        return 0 if site.op == "Gather" else -1 - site.dice.below(min(rank, 2)) * (site.op != "Split")
    return site.dice.vary("axis", range(-1, -rank - 1, -1))


def _axes(site: Site) -> tuple[int, ...]:
    dice, rank = site.dice, site.rank
    if site.aimed:
        runs = [axes for axes in ((-1,), (-1,), (-2, -1), (-2,), (-3, -1)) if axes[0] >= -max(rank, 1)]
        return {"Squeeze": (0,), "Unsqueeze": (0,), "Slice": (-1,)}.get(site.op) or dice.pick(runs)
    listed = next(
        (site.known[name] for name in ("starts", "ends", "scales", "sizes") if name in site.known), ()
    )
    count = len(listed) or len(site.known.get("pads", ())) // 2 or dice.vary("axes count", (1, 1, 2, 3))
    rank += count * (site.op == "Unsqueeze")
    among = [axis for axis in range(-1, -rank - 1, -1) if site.op != "Squeeze" or site.first[axis] == 1] or [
        -1
    ]
    first = dice.vary("axes", among)
    axes = [first, *dice.shuffled([axis for axis in among if axis != first])[: count - 1]]
    return tuple(axes if dice.one_in(3) else sorted(axes))


def _perm(site: Site) -> tuple[int, ...]:
    """Drawn before the operand, for which `first` then stands."""
    axes = list(range(max(site.rank, 2)))
    match site.dice.vary("perm", ("reversed", "last two", "any", "any", "rotated", "none")):
        case "reversed":
            return tuple(axes[::-1])
        case "last two":
            return (*axes[:-2], axes[-1], axes[-2])
        case "none":
            return tuple(axes)
        case "rotated":
            return (*axes[1:], 0)
    return tuple(site.dice.shuffled(axes[::-1]))


def _shape(site: Site) -> tuple[int, ...]:
    dice, first, want = site.dice, site.first, site.want
    if site.op == "Expand":
        whole = hints.broadcast(first, want)
        whole = whole if whole and whole != first else (2, *first)
        return _new_axes(whole, first) if dice.vary("shape", (False, True)) else whole
    outline = site.outline
    if (
        math.prod(want) == math.prod(first)
        and want != first
        and (outline is None or hints.fits(want, outline))
    ):
        target = list(want)
    else:
        target = list(hints.regrouped(first, outline or (None,) * len(want) or None, dice))
    if site.known.get("whole sizes") or not target:
        return tuple(target)
    spelling = dice.vary("shape", ("sizes", "sizes", "-1", "0", "0 and -1"))
    if "-1" in spelling:
        target[dice.below(len(target))] = -1
    if "0" in spelling and not site.known.get("allowzero"):
        target = [0 if first[at : at + 1] == (size,) else size for at, size in enumerate(target)]
    return tuple(target)


def _new_axes(whole: Shape, first: Shape) -> Shape:
    """The target of an Expand with 1 wherever the operand has the size already."""
    padded = (1,) * (len(whole) - len(first)) + first
    return tuple(1 if size == old else size for size, old in zip(whole, padded, strict=True))


def _repeats(site: Site) -> tuple[int, ...]:
    if site.aimed or site.dice.below(2) == 0:
        grows = site.rank == len(site.want) > 0 and site.first[0] == 1
        return (site.want[0] if grows else 2, *[1] * (site.rank - 1))
    return tuple(site.dice.pick((1, 2, 3)) for _ in site.first)


def _steps(site: Site) -> tuple[int, ...]:
    return tuple(1 if site.aimed else site.dice.vary("steps", (1, 1, 1, 2, -1, -2)) for _ in site.axes)


def _bounds(site: Site, name: str) -> tuple[int, ...]:
    bounds = []
    for at, axis in enumerate(site.axes):
        size = site.first[axis]
        low, high = (
            (size // 2, 0, 0, 1, -size, size // 2 - size, -_FAR),
            (size, _FAR, size // 2, -1, size - 1, 2),
        )
        backwards = (*site.known.get("steps", ()), *[1] * site.rank)[at] < 0
        options: tuple[int, ...] = low if (name == "starts") != backwards else high
        if name == "starts" and site.previous:  # a slice often goes on where another ended
            options += tuple(np.ravel(data_of(site.previous.settings.get("ends")) or ()).tolist()[:1]) * 5
        elif name == "ends":
            options += tuple(min(start, size) + 1 for start in site.known.get("starts", ())[at : at + 1]) * 3
        bounds.append(options[0] if site.aimed else site.dice.vary(name, options))
    return tuple(bounds)


def _split(site: Site) -> tuple[int, ...]:
    axis, count = site.known.get("axis", 0), site.results or 2
    size = site.first[axis] if axis in range(-site.rank, site.rank) else 0
    cuts = [size * at // count for at in range(count + 1)]
    if not site.aimed and site.dice.vary("split", (False, True)):
        cuts[1:-1] = sorted(site.dice.below(size + 1) for _ in range(count - 1))
    return tuple(np.diff(cuts).tolist())


def _per_window_axis(site: Site, name: str, usual: int, others: tuple[int, ...]) -> tuple[int, ...]:
    count, dice = site.rank - 2, site.dice
    match dice.vary(name, ("usual", "all", "mixed")):
        case "usual":
            return (usual,) * count
        case "all":
            return (others[0],) * count
    return tuple(dice.pick((*others, usual)) for _ in range(count))


def _pads(site: Site) -> tuple[int, ...]:
    dice, windowed = site.dice, hints.is_windowed(site.op)
    count = site.rank - 2 if windowed else len(site.axes)
    if site.known.get("auto_pad", "NOTSET") != "NOTSET":
        return (0, 0) * count
    kinds = ("even", "uneven", "none") + ("any axis", "negative") * (not windowed)
    kind = dice.vary("pads", kinds)
    # An image is mostly padded around its rows and columns.
    spared = 2 * (not windowed and count == site.rank > 2 and kind != "any axis")
    sizes = {"even": (1,), "none": (0,), "negative": (-1, 1, 0)}.get(kind, (1, 0, 2))
    return tuple(dice.pick(sizes) if axis >= spared else 0 for _ in range(2) for axis in range(count))


def _output_padding(site: Site) -> tuple[int, ...]:
    strides = site.known.get("strides") or (1,) * (site.rank - 2)
    extra = site.dice.vary("output_padding", (0, 1))
    return tuple(min(extra, stride - 1) for stride in strides)


def _output_shape(site: Site) -> tuple[int, ...]:
    strides = site.known.get("strides") or (1,) * (site.rank - 2)
    return tuple(size * stride for size, stride in zip(site.first[2:], strides, strict=False))


def _scales(site: Site) -> tuple[float, ...]:
    scale = site.dice.vary("scales", (2.0, 0.5, 1.5, 1.0, 3.0))
    return tuple(scale if axis >= site.rank - 2 else 1.0 for axis in site.axes)


def _heads(name: str, site: Site) -> int:
    whole = site.known.get("num_heads", site.first[-1])
    options = (
        [1] if site.known.get("packed") else [count for count in hints.divisors(whole or 1) if count < 7]
    )
    return site.dice.vary(name, options)


def _bound(site: Site, sign: int) -> float:
    usual = site.dice.vary("bound", (1.0, 6.0, 0.25, None, None, None))
    return site.values.scalar() if usual is None else sign * usual


_BY_NAME: dict[str, Callable[[Site], Any]] = {
    "axis": _axis,
    "axes": _axes,
    "perm": _perm,
    "shape": _shape,
    "repeats": _repeats,
    "steps": _steps,
    "starts": lambda site: _bounds(site, "starts"),
    "ends": lambda site: _bounds(site, "ends"),
    "split": _split,
    "num_outputs": lambda site: site.results or 2,
    "pads": _pads,
    "group": lambda site: site.dice.vary("group", sorted(set(hints.divisors((*site.first, 1, 1)[1] or 1)))),
    "kernel_shape": lambda site: site.known.get("window") or _per_window_axis(site, "window", 2, (3, 1)),
    "strides": lambda site: _per_window_axis(site, "strides", 1, (2, 3)),
    "dilations": lambda site: _per_window_axis(site, "dilations", 1, (2,)),
    "output_padding": _output_padding,
    "output_shape": _output_shape,
    "scales": _scales,
    "sizes": lambda site: tuple(
        max(int(site.first[axis] * scale), 1) for axis, scale in zip(site.axes, _scales(site), strict=True)
    ),
    "roi": lambda site: (0.0,) * len(site.axes) + (1.0,) * len(site.axes),
    "min": lambda site: _bound(site, -1),
    "max": lambda site: _bound(site, 1),
    "blocksize": lambda site: 2,
    "equation": lambda site: site.dice.vary("equation", _EQUATIONS),
    "K": lambda site: (site.dice.vary("K", (1, 2)),),
    "k": lambda site: site.dice.vary("k", (0, 1, -1)),
}
