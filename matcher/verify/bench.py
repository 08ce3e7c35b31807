"""Time a fused model against onnxruntime's best effort on its original."""

from functools import partial
from typing import Unpack

from matcher.load import LoadOptions, Model
from matcher.runtime.runner import Runner, library_session, optimized_session
from matcher.runtime.session import session
from matcher.runtime.timing import Timing, node_times, time_in_turns
from matcher.runtime.ways import Way
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.arrays import Feeds, Inputs, read_inputs
from matcher.verify.inputs import NoInputsError, sizes_of, typical_inputs
from matcher.verify.runnable import Runnable, runnable


def bench(
    original: Model,
    fused: Model,
    inputs: Inputs | None = None,
    *,
    threads: int | None = None,
    seconds: float = 3.0,
    **options: Unpack[LoadOptions],
) -> Timing:
    """Time both models for about `seconds` in all, on `inputs` or on generated ones."""
    with runnable(original, **options) as before, runnable(fused) as after:
        feeds = None if inputs is None else read_inputs(inputs, before.inputs)
        announce("Timing")
        try:
            feeds = inputs_tried_in_a_child(before, feeds)
            stock = Runner(lambda: optimized_session(before.path, threads))
            ours = Runner(lambda: library_session(after.path, threads))
            medians = time_in_turns(
                {"original": partial(stock, feeds), "fused": partial(ours, feeds)}, seconds
            )
        except NoInputsError as error:
            raise InputError(
                f"{before.label}: no inputs could be generated, as {error}; use --inputs"
            ) from None
        except InputError as error:
            raise InputError(f"{before.label}: {error}") from None
        del stock, ours
        announce("Profiling")
        nodes = node_times(partial(session, after.path, threads), feeds)
    return Timing(1e3 * medians["original"], 1e3 * medians["fused"], sizes_of(feeds), nodes)


def inputs_tried_in_a_child(model: Runnable, feeds: Feeds | None) -> Feeds:
    """For sessions that share this process, which a crash would end. Without `feeds`, typical ones."""
    with model.open(Way.STOCK, limited=feeds is None) as run:
        if feeds is None:
            return typical_inputs(model, run)
        run(feeds)
        return feeds
