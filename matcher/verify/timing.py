"""Time a fused model against onnxruntime's best effort on its original."""

import json
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import onnxruntime as ort

from matcher.runtime.session import session, session_options
from matcher.support.errors import InputError
from matcher.support.progress import announce
from matcher.verify.arrays import Feeds, Inputs, read_inputs
from matcher.verify.inputs import NoInputsError, sizes_of, typical_inputs
from matcher.verify.runner import LoadOptions, Model, Runner, library_session, quiet_options, runnable

__all__ = ["NodeTime", "Timing", "bench", "time_in_turns"]

_TURNS = 7
_PROFILED_RUNS = 7
_IDLE_POLL_SECONDS, _IDLE_POLLS = 0.01, 100


@dataclass(frozen=True)
class NodeTime:
    name: str
    op: str
    milliseconds: float  # in one run; profiling adds some microseconds to each node


@dataclass(frozen=True)
class Timing:
    original_ms: float  # the median, with all of onnxruntime's optimizations
    fused_ms: float
    sizes: str
    nodes: tuple[NodeTime, ...]  # of the fused model, slowest first

    @property
    def speedup(self) -> float:
        return self.original_ms / self.fused_ms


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
            stock = Runner(lambda: optimized_session(before.path, threads))
            feeds = typical_inputs(before.inputs, stock) if feeds is None else feeds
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
        nodes = _node_times(profile(partial(session, after.path, threads), feeds, _PROFILED_RUNS))
    return Timing(1e3 * medians["original"], 1e3 * medians["fused"], sizes_of(feeds), nodes)


def optimized_session(path: Path, threads: int | None) -> ort.InferenceSession:
    """Stock onnxruntime with all its optimizations."""
    options = session_options(threads, quiet_options())
    return ort.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=False)


def time_in_turns(runs: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """The median seconds of each call. Taking turns spreads the machine's moods over all alike."""
    names = list(runs)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(_TURNS):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            _wait_for_idle_threads()
            end = time.perf_counter() + seconds / (_TURNS * len(names))
            runs[name]()  # untimed: it wakes the threads and refills the caches
            while True:
                start = time.perf_counter()
                runs[name]()
                times[name].append(time.perf_counter() - start)
                if time.perf_counter() >= end:
                    break
    return {name: statistics.median(taken) for name, taken in times.items()}


def profile(
    start: Callable[[ort.SessionOptions], ort.InferenceSession], feeds: Feeds, runs: int
) -> list[dict[str, Any]]:
    """The events of onnxruntime's profile that stand for the execution of a node."""
    with tempfile.TemporaryDirectory(prefix="fusematch-") as folder:
        options = quiet_options()
        options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "profile"))
        run = Runner(lambda: start(options))
        for _ in range(runs):
            run(feeds)
        # Node names are written unescaped, so each event's line is read by itself.
        lines = Path(run.session.end_profiling()).read_text(encoding="utf-8", errors="replace").splitlines()
    return [_event(line) for line in lines if '_kernel_time"' in line and line.startswith("{")]


def _event(line: str) -> dict[str, Any]:
    line = line.rstrip().removesuffix(",")
    try:
        event: dict[str, Any] = json.loads(line, strict=False)
    except json.JSONDecodeError:
        head, _, rest = line.partition('"name" :"')
        name, _, tail = rest.rpartition('_kernel_time"')
        event = json.loads(f'{head}"name":{json.dumps(name + "_kernel_time")}{tail}', strict=False)
    return event


def _node_times(events: list[dict[str, Any]]) -> tuple[NodeTime, ...]:
    micros: dict[tuple[str, str], list[int]] = defaultdict(list)
    for event in events:
        micros[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]].append(event["dur"])
    nodes = (  # a node in a loop has several events in each run
        NodeTime(name, op, statistics.median(taken) * len(taken) / _PROFILED_RUNS / 1e3)
        for (name, op), taken in micros.items()
    )
    return tuple(sorted(nodes, key=lambda node: -node.milliseconds))


def _wait_for_idle_threads() -> None:
    """A thread pool spins for a while after its work, on the cores that the next engine needs."""
    for _ in range(_IDLE_POLLS):
        used = time.process_time()
        time.sleep(_IDLE_POLL_SECONDS)
        if time.process_time() - used < _IDLE_POLL_SECONDS / 10:
            return
