"""Time sessions, and the nodes within one."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

from matcher.runtime.runner import Runner, quiet_options
from matcher.support.files import temporary_folder

__all__ = ["NodeTime", "Timing", "TokenRate", "node_times", "profile", "time_in_turns"]

_TURNS = 7
_PROFILED_RUNS = 7
_IDLE_POLL_SECONDS, _IDLE_POLLS = 0.02, 50  # Windows counts CPU time in ticks of 16 ms


@dataclass(frozen=True)
class NodeTime:
    name: str
    op: str
    milliseconds: float  # in one run; profiling adds some microseconds to each node


@dataclass(frozen=True)
class TokenRate:
    """A decoder's tokens per second, in runs that take `new` positions after `past` cached ones."""

    new: int
    past: int
    original: float
    fused: float


@dataclass(frozen=True)
class Timing:
    original_ms: float  # the median, with all of onnxruntime's optimizations
    fused_ms: float
    sizes: str
    nodes: tuple[NodeTime, ...]  # of the fused model, slowest first
    rates: tuple[TokenRate, ...] = ()  # of a decoder

    @property
    def speedup(self) -> float:
        return self.original_ms / self.fused_ms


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
    start: Callable[[ort.SessionOptions], ort.InferenceSession], feeds: Mapping[str, Any], runs: int
) -> list[dict[str, Any]]:
    """The events of onnxruntime's profile that stand for the execution of a node."""
    with temporary_folder() as folder:
        options = quiet_options()
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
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


def node_times(
    start: Callable[[ort.SessionOptions], ort.InferenceSession], feeds: Mapping[str, Any]
) -> tuple[NodeTime, ...]:
    """Slowest first."""
    micros: dict[tuple[str, str], list[int]] = defaultdict(list)
    for event in profile(start, feeds, _PROFILED_RUNS):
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
