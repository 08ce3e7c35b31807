"""Time a fused model against onnxruntime's best effort on its original."""

from functools import partial
from typing import NamedTuple, Unpack

from matcher.load import LoadOptions, Model
from matcher.runtime.runner import Runner, library_session, optimized_session
from matcher.runtime.session import session
from matcher.runtime.timing import Timing, TokenRate, node_times, time_in_turns
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.inputs.arrays import Feeds, Inputs, read_inputs
from matcher.verify.inputs.roles import Role
from matcher.verify.inputs.search import NoInputsError, padded_batch, sizes_of, typical_inputs, typical_prompt
from matcher.verify.runnable import Runnable, runnable


def bench(
    original: Model,
    fused: Model,
    inputs: Inputs | None = None,
    *,
    threads: int | None = None,
    seconds: float = 3.0,
    padding: float | None = None,
    **options: Unpack[LoadOptions],
) -> Timing:
    """Time both models for about `seconds` in all, on `inputs` or on generated ones.

    `padding` is the share of a generated batch's tokens that are padding.
    """
    if padding is not None and (inputs is not None or not 0 <= padding < 1):
        raise InputError("the padding is a share from 0 to below 1, and only for generated inputs")
    with runnable(original, **options) as before, runnable(fused) as after:
        feeds = None if inputs is None else read_inputs(inputs, before.inputs)
        announce("Timing")
        try:
            if padding is not None:
                with before.open(Way.STOCK, limited=True) as run:
                    feeds = padded_batch(before, run, padding)
            feeds = inputs_tried_in_a_child(before, feeds)
            steps = [*_prompts(before), feeds] if inputs is None and padding is None else [feeds]
            stock = Runner(lambda: optimized_session(before.path, threads))
            ours = Runner(lambda: library_session(after.path, threads))
            medians = [
                time_in_turns(
                    {"original": partial(stock, step), "fused": partial(ours, step)}, seconds / len(steps)
                )
                for step in steps
            ]
        except NoInputsError as error:
            raise InputError(
                f"{before.label}: no inputs could be generated, as {error}; use --inputs"
            ) from None
        except InputError as error:
            raise InputError(f"{before.label}: {error}") from None
        del stock, ours
        announce("Profiling")
        nodes = node_times(partial(session, after.path, threads), feeds)
    rates = tuple(filter(None, map(partial(_token_rate, before), steps, medians)))
    return Timing(1e3 * medians[-1]["original"], 1e3 * medians[-1]["fused"], sizes_of(feeds), nodes, rates)


def _prompts(model: Runnable) -> list[Feeds]:
    """One for a decoder, unless it takes only a token at a time."""
    if all(spec.role != Role.CACHE for spec in model.inputs):
        return []
    with model.open(Way.STOCK, limited=True) as run:
        try:
            feeds = typical_prompt(model, run)
        except NoInputsError:
            return []
    step = _decoder_step(model, feeds)
    return [feeds] if step and step.new > 1 else []


class _Step(NamedTuple):
    batch: int
    new: int
    past: int


def _decoder_step(model: Runnable, feeds: Feeds) -> _Step | None:
    """The tokens are indices, or else their embeddings."""
    shapes: dict[Role, tuple[int, ...]] = {}
    for spec in model.inputs:
        if len(shape := getattr(feeds.get(spec.name), "shape", ())) > 1:
            shapes.setdefault(spec.role, shape)
    tokens = shapes.get(Role.INDICES) or shapes.get(Role.NUMBERS)
    return _Step(tokens[0], tokens[1], shapes[Role.CACHE][-2]) if tokens and Role.CACHE in shapes else None


def _token_rate(model: Runnable, feeds: Feeds, seconds: dict[str, float]) -> TokenRate | None:
    if not (step := _decoder_step(model, feeds)):
        return None
    tokens = step.batch * step.new
    return TokenRate(step.new, step.past, tokens / seconds["original"], tokens / seconds["fused"])


def inputs_tried_in_a_child(model: Runnable, feeds: Feeds | None) -> Feeds:
    """For sessions that share this process, which a crash would end. Without `feeds`, typical ones."""
    with model.open(Way.STOCK, limited=feeds is None) as run:
        if feeds is None:
            return typical_inputs(model, run)
        run(feeds)
        return feeds
