"""Values for the attributes, and for inputs such as `axes`, that ONNX names alike in all ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from matcher.ops.sampling.site import Shape, Site, broadcast, divisors, fits, regrouped

# A window's settings, with how many items each has for an axis.
PER_AXIS = (("kernel_shape", 1), ("strides", 1), ("dilations", 1), ("output_padding", 1), ("pads", 2))
_EQUATIONS = ("ij,jk->ik", "ij,kj->ik", "bij,bjk->bik", "ij,ij->i")
_FAR = 2**63 - 1


def axis(site: Site, aimed: Shape = (-1, -2), added: bool = False) -> int:
    rank = max(site.rank + added, 1)
    return (
        site.choices.pick(aimed[:rank]) if site.aimed else site.choices.vary("axis", range(-1, -rank - 1, -1))
    )


def flattening_axis(site: Site) -> int:
    return site.choices.vary("axis", [max(site.rank - 1, 0), *range(-site.rank, site.rank + 1)])


def axes(site: Site, aimed: Shape = (), added: bool = False, ones: bool = False) -> tuple[int, ...]:
    choices, rank, known = site.choices, site.rank, site.known
    if site.aimed:
        runs = [run for run in ((-1,), (-1,), (-2, -1), (-2,), (-3, -1)) if run[0] >= -max(rank, 1)]
        return aimed or choices.pick(runs)
    listed = next((known[name] for name in ("starts", "ends", "scales", "sizes") if name in known), ())
    count = len(listed) or len(known.get("pads", ())) // 2 or choices.vary("axes count", (1, 1, 2, 3))
    among = [at for at in range(-1, -rank - count * added - 1, -1) if not ones or site.first[at] == 1]
    first = choices.vary("axes", among or [-1])
    chosen = [first, *choices.shuffled([at for at in among if at != first])[: count - 1]]
    return tuple(chosen if choices.one_in(3) else sorted(chosen))


def _perm(site: Site) -> tuple[int, ...]:
    """Drawn before the operand, for which `first` then stands."""
    axes = list(range(max(site.rank, 2)))
    match site.choices.vary("perm", ("reversed", "last two", "any", "any", "rotated", "none")):
        case "reversed":
            return tuple(axes[::-1])
        case "last two":
            return (*axes[:-2], axes[-1], axes[-2])
        case "none":
            return tuple(axes)
        case "rotated":
            return (*axes[1:], 0)
    return tuple(site.choices.shuffled(axes[::-1]))


def _shape(site: Site) -> tuple[int, ...]:
    choices, first, want, sketch = site.choices, site.first, site.want, site.sketch
    if math.prod(want) == math.prod(first) and want != first and (sketch is None or fits(want, sketch)):
        target = list(want)
    else:
        target = list(regrouped(first, sketch or (None,) * len(want) or None, choices))
    if site.known.get("whole sizes") or not target:
        return tuple(target)
    spelling = choices.vary("shape", ("sizes", "sizes", "-1", "0", "0 and -1"))
    if "-1" in spelling:
        target[choices.below(len(target))] = -1
    if "0" in spelling and not site.known.get("allowzero"):
        target = [0 if first[at : at + 1] == (size,) else size for at, size in enumerate(target)]
    return tuple(target)


def expanded(site: Site) -> Shape:
    """At times with 1 wherever the operand has the size already."""
    whole = broadcast(site.first, site.want)
    whole = whole if whole and whole != site.first else (2, *site.first)
    padded, ones = (1,) * (len(whole) - site.rank) + site.first, site.choices.vary("shape", (False, True))
    return tuple(1 if ones and size == old else size for size, old in zip(whole, padded, strict=True))


def _repeats(site: Site) -> tuple[int, ...]:
    if site.aimed or site.choices.below(2) == 0:
        grows = site.rank == len(site.want) > 0 and site.first[0] == 1
        return (site.want[0] if grows else 2, *[1] * (site.rank - 1))
    return tuple(site.choices.pick((1, 2, 3)) for _ in site.first)


def _steps(site: Site) -> tuple[int, ...]:
    return tuple(1 if site.aimed else site.choices.vary("steps", (1, 1, 1, 2, -1, -2)) for _ in site.axes)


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
            options += tuple(np.ravel(site.previous.get("ends") or ()).tolist()[:1]) * 5
        elif name == "ends":
            options += tuple(min(start, size) + 1 for start in site.known.get("starts", ())[at : at + 1]) * 3
        bounds.append(options[0] if site.aimed else site.choices.vary(name, options))
    return tuple(bounds)


def _split(site: Site) -> tuple[int, ...]:
    axis, count = site.known.get("axis", 0), site.results or 2
    size = site.first[axis] if axis in range(-site.rank, site.rank) else 0
    cuts = [size * at // count for at in range(count + 1)]
    if not site.aimed and site.choices.vary("split", (False, True)):
        cuts[1:-1] = sorted(site.choices.below(size + 1) for _ in range(count - 1))
    return tuple(np.diff(cuts).tolist())


def _per_window_axis(site: Site, name: str, usual: int, others: tuple[int, ...]) -> tuple[int, ...]:
    count, choices = site.rank - 2, site.choices
    match choices.vary(name, ("usual", "all", "mixed")):
        case "usual":
            return (usual,) * count
        case "all":
            return (others[0],) * count
    return tuple(choices.pick((*others, usual)) for _ in range(count))


def pads(site: Site, window: bool = False) -> tuple[int, ...]:
    choices, count = site.choices, site.rank - 2 if window else len(site.axes)
    if site.known.get("auto_pad", "NOTSET") != "NOTSET":
        return (0, 0) * count
    kinds = ("even", "uneven", "none") + ("any axis", "negative") * (not window)
    kind = choices.vary("pads", kinds)
    # An image is mostly padded around its rows and columns.
    spared = 2 * (not window and count == site.rank > 2 and kind != "any axis")
    sizes = {"even": (1,), "none": (0,), "negative": (-1, 1, 0)}.get(kind, (1, 0, 2))
    return tuple(choices.pick(sizes) if axis >= spared else 0 for _ in range(2) for axis in range(count))


def _output_padding(site: Site) -> tuple[int, ...]:
    strides = site.known.get("strides") or (1,) * (site.rank - 2)
    extra = site.choices.vary("output_padding", (0, 1))
    return tuple(min(extra, stride - 1) for stride in strides)


def _output_shape(site: Site) -> tuple[int, ...]:
    strides = site.known.get("strides") or (1,) * (site.rank - 2)
    return tuple(size * stride for size, stride in zip(site.first[2:], strides, strict=False))


def _scales(site: Site) -> tuple[float, ...]:
    scale = site.choices.vary("scales", (2.0, 0.5, 1.5, 1.0, 3.0))
    return tuple(scale if axis >= site.rank - 2 else 1.0 for axis in site.axes)


def _bound(site: Site, sign: int) -> float:
    usual = site.choices.vary("bound", (1.0, 6.0, 0.25, None, None, None))
    return site.scalar() if usual is None else sign * usual


BY_NAME: dict[str, Callable[[Site], Any]] = {
    "axis": axis,
    "axes": axes,
    "perm": _perm,
    "shape": _shape,
    "repeats": _repeats,
    "steps": _steps,
    "starts": lambda site: _bounds(site, "starts"),
    "ends": lambda site: _bounds(site, "ends"),
    "split": _split,
    "num_outputs": lambda site: site.results or 2,
    "pads": pads,
    "group": lambda site: site.choices.vary("group", sorted(set(divisors((*site.first, 1, 1)[1] or 1)))),
    "kernel_shape": lambda site: (*site.shapes, ())[1][2:] or _per_window_axis(site, "window", 2, (3, 1)),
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
    "blocksize": lambda site: site.choices.vary("blocksize", (2, 2, 1)),
    "equation": lambda site: site.choices.vary("equation", _EQUATIONS),
    "k": lambda site: site.choices.vary("k", (0, 1, -1)),
}
