"""Contents for each input, by its role."""

import math
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.verify.inputs.roles import InputSpec, Role


class Style(NamedTuple):
    """How to fill tensors. The first style is the most telling, and the later ones are safer."""

    inverted: bool = False  # masks mark the padding, and flags are flipped
    tame: bool = False  # floats are positive, and indices small
    integer: str = "small"  # what integers of no known role hold
    buffered: bool = False  # a cache is a fixed buffer, whose last places take the new positions


STYLES = (
    Style(),
    Style(inverted=True),
    Style(buffered=True),
    Style(tame=True, integer="length"),
    Style(tame=True, integer="one"),
    Style(tame=True, integer="zero"),
    Style(tame=True, integer="twice the length"),
)


class Situation(NamedTuple):
    """What the inputs of one sample must agree on."""

    past: int  # cached positions
    new: int
    flag: bool  # for single truth values, such as the one that picks a merged decoder's branch
    padded: bool


def fill(
    spec: InputSpec, shape: tuple[int, ...], style: Style, situation: Situation, seed: tuple[int, int]
) -> Array:
    assert spec.dtype is not None
    random = np.random.default_rng(seed)
    past = max(situation.past - situation.new, 0) if style.buffered else situation.past
    total = past + situation.new
    values: Any
    if spec.dtype == ir.DataType.STRING:
        return np.array(random.choice(["alpha", "Beta", "gamma delta", "7"], shape), object)
    if spec.role == Role.INDICES:
        values = random.integers(0, min(spec.bound, 2) if style.tame else spec.bound, shape)
    elif spec.role == Role.POSITIONS:
        values = np.broadcast_to(past + np.arange(shape[-1]) if shape else past or 1, shape)
    elif spec.role in (Role.LENGTH, Role.LAST_POSITION):
        values = np.full(shape, total - (spec.role == Role.LAST_POSITION))
    elif spec.role == Role.MASK and (len(shape) > 1 or spec.dtype == ir.DataType.BOOL or not style.tame):
        values = _mask(shape, situation) ^ style.inverted
    elif spec.role == Role.CONDITION and not style.tame:  # a long one can make a speech model drone on
        values = random.standard_normal(shape) / math.sqrt(shape[-1] or 1)
    elif spec.role == Role.DIVISOR:
        values = random.uniform(0.8, 1.25, shape)
    elif not spec.dtype.is_integer():
        values = random.uniform(0.1, 0.9, shape) if style.tame else random.standard_normal(shape, np.float32)
    elif style.integer == "small" or ("length" in style.integer and len(shape) > 1):
        values = random.integers(1, 128 if spec.dtype.bitwidth == 8 else 8, shape)  # zero may be a divisor
    else:
        values = np.full(
            shape, {"length": total, "twice the length": 2 * total, "one": 1, "zero": 0}[style.integer]
        )
    return np.array(values).astype(spec.dtype.numpy(), order="C")


def _mask(shape: tuple[int, ...], situation: Situation) -> Array:
    """The last row ends in padding."""
    if math.prod(shape) <= 1:
        return np.full(shape, situation.flag or len(shape) > 1)
    mask = np.ones(shape, bool)
    last_row = mask[-1] if len(shape) > 1 else mask
    last_row[..., math.ceil(0.6 * shape[-1]) :] = not situation.padded
    return mask
