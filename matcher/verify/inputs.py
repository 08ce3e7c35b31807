"""Make inputs on which a model really runs. The model itself judges each guess."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.support.errors import InputError
from matcher.verify.arrays import Feeds, flatten
from matcher.verify.input_roles import InputSpec, Role
from matcher.verify.input_shapes import Shapes, guess_shapes

__all__ = ["NoInputsError", "Sample", "generate_inputs", "sizes_of", "typical_inputs"]

MAX_ATTEMPTS = 400  # for each sample
MAX_ELEMENTS = 2**26  # of all inputs together
_USUAL_SIZES = (16, 32, 64, 128, 224, 256, 384, 512, 1024, 3000, 16000)  # of images and of sound
_MAX_SPOILED_RUNS = 12  # a run that ends in NaN takes its full time, unlike most that fail


class NoInputsError(InputError):
    """No generated inputs suit the model. The message says why."""


class Sample(NamedTuple):
    feeds: Feeds
    outputs: dict[str, Any]


class _Style(NamedTuple):
    """How to fill tensors. The first style is the most telling, and the later ones are safer."""

    inverted: bool = False  # masks mark the padding, and flags are flipped
    tame: bool = False  # floats are positive, and indices small
    integer: str = "small"  # what other integers hold
    padded: bool = True


_STYLES = (
    _Style(),
    _Style(inverted=True),
    _Style(tame=True, integer="length"),
    _Style(tame=True, integer="one"),
    _Style(tame=True, integer="zero"),
)


def generate_inputs(specs: Sequence[InputSpec], run: Callable[[Feeds], dict[str, Any]]) -> list[Sample]:
    """Two samples, of different sizes where the model allows. `run` raises InputError to refuse one."""
    specs = _required(specs)
    likely = [size for spec in specs for size in spec.likely_sizes]
    first = _search(specs, run, _shapes(specs, (2, 1), (*likely, 9, *_USUAL_SIZES, 4, 1)), seed=0)
    shapes = {name: array.shape for name, array in first.feeds.items()}
    longest = max((size for shape in shapes.values() for size in shape[1:]), default=1)
    lengths = (*likely[::-1], 37, 14, 6, *(size for size in _USUAL_SIZES if size <= 2 * longest), 9, 3)
    others = (guess for guess in _shapes(specs, (3, 1), lengths) if guess != shapes)
    for guesses in (others, iter([shapes])):
        try:
            return [first, _search(specs, run, guesses, seed=1)]
        except NoInputsError:
            continue
    return [first]


def typical_inputs(specs: Sequence[InputSpec], run: Callable[[Feeds], dict[str, Any]]) -> Feeds:
    """Inputs to time a model on: if it allows, a batch of one, 128 long, with no padding."""
    specs = _required(specs)
    likely = (size for spec in specs for size in spec.likely_sizes)
    guesses = _shapes(specs, (1, 2), (*likely, 128, 48, 9, *_USUAL_SIZES, 4, 1))
    return _search(specs, run, guesses, seed=0, padded=False).feeds


def _required(specs: Sequence[InputSpec]) -> list[InputSpec]:
    if odd := next((spec for spec in specs if spec.dtype is None and not spec.optional), None):
        raise NoInputsError(f"input {odd.name!r} is not a tensor")
    return [spec for spec in specs if not spec.optional]


def sizes_of(feeds: Mapping[str, Array]) -> str:
    """Such as `2x9`, or `2x9, 2x4x11x8` for inputs of two shapes."""
    shapes = dict.fromkeys("x".join(map(str, array.shape)) or "scalar" for array in feeds.values())
    return ", ".join(shapes) or "no inputs"


def _shapes(specs: Sequence[InputSpec], batches: Sequence[int], lengths: Sequence[int]) -> Iterator[Shapes]:
    seen = set()
    for length in lengths:
        for batch in batches:
            for shapes in guess_shapes(specs, batch, length):
                key = tuple(shapes.values())
                if key not in seen and sum(map(math.prod, key)) <= MAX_ELEMENTS:
                    seen.add(key)
                    yield shapes


def _search(
    specs: Sequence[InputSpec],
    run: Callable[[Feeds], dict[str, Any]],
    guesses: Iterator[Shapes],
    seed: int,
    padded: bool = True,
) -> Sample:
    """The first guess whose results are all finite, or else the one with the most that are."""
    best, best_share, spoiled, refusal = None, 0.0, 0, ""
    for feeds in _attempts(specs, guesses, seed, padded):
        try:
            sample = Sample(feeds, run(feeds))
        except InputError as error:
            refusal = refusal or f"the model refused all that were tried; at {sizes_of(feeds)}, {error}"
            continue
        share = finite_share(sample.outputs)
        if share == 1:
            return sample
        if share > best_share:
            best, best_share = sample, share
        spoiled += 1
        if spoiled >= (len(_STYLES) if best else _MAX_SPOILED_RUNS):
            break
    if best:
        return best
    if spoiled:
        raise NoInputsError("all that were tried gave only NaN, infinite or empty results")
    raise NoInputsError(refusal or f"they would have more than {MAX_ELEMENTS:,} elements")


def _attempts(
    specs: Sequence[InputSpec], guesses: Iterator[Shapes], seed: int, padded: bool
) -> Iterator[Feeds]:
    made = 0
    for shapes in guesses:
        tried: list[Feeds] = []
        for style in (style._replace(padded=padded) for style in _STYLES):
            length = max((shape[1] for shape in shapes.values() if len(shape) > 1), default=4)
            feeds = {
                spec.name: _fill(spec, shapes[spec.name], style, length, (seed, index))
                for index, spec in enumerate(specs)
            }
            if not any(all(np.array_equal(feeds[name], old[name]) for name in feeds) for old in tried):
                tried.append(feeds)
                yield feeds
        made += len(tried)
        if made >= MAX_ATTEMPTS:
            return


def finite_share(outputs: Mapping[str, Any]) -> float:
    """How much of a result can show a difference. 0 if it is empty."""
    arrays = flatten(outputs).values()
    finite = sum(np.isfinite(array).sum() if array.dtype.kind in "fc" else array.size for array in arrays)
    return float(finite / max(1, sum(array.size for array in arrays)))


def _fill(
    spec: InputSpec, shape: tuple[int, ...], style: _Style, length: int, seed: tuple[int, int]
) -> Array:
    assert spec.dtype is not None
    random = np.random.default_rng(seed)
    values: Any
    if spec.dtype == ir.DataType.STRING:
        return np.array(random.choice(["alpha", "Beta", "gamma delta", "7"], shape), object)
    if spec.role == Role.INDICES:
        values = random.integers(0, min(spec.bound, 2) if style.tame else spec.bound, shape)
    elif spec.role == Role.POSITIONS:
        values = np.broadcast_to(np.arange(shape[-1]) if shape else 1, shape)
    elif spec.role == Role.MASK and (len(shape) > 1 or spec.dtype == ir.DataType.BOOL or not style.tame):
        values = _mask(shape, flag=seed[0] == 0, padded=style.padded) ^ style.inverted
    elif not spec.dtype.is_integer():
        values = random.uniform(0.1, 0.9, shape) if style.tame else random.standard_normal(shape, np.float32)
    elif style.integer == "small":  # never zero, which may be a divisor
        values = random.integers(1, 128 if spec.dtype.bitwidth == 8 else 8, shape)
    else:
        values = np.full(shape, {"length": length, "one": 1, "zero": 0}[style.integer])
    return np.array(values).astype(spec.dtype.numpy(), order="C")


def _mask(shape: tuple[int, ...], flag: bool, padded: bool) -> Array:
    """The last row ends in padding. A single element is a flag, which each sample sets its own way."""
    if math.prod(shape) <= 1:
        return np.full(shape, flag)
    mask = np.ones(shape, bool)
    last_row = mask[-1] if len(shape) > 1 else mask
    last_row[..., math.ceil(0.6 * shape[-1]) :] = not padded
    return mask
