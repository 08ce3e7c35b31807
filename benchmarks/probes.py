"""Measurements of time and peak memory, one for each process: python -m benchmarks.probes NAME ARGS."""

import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from benchmarks.machine import peak_bytes

if TYPE_CHECKING:
    import onnxruntime as ort


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    result = work()
    taken = time.perf_counter() - start
    del result  # freeing it is not part of the work
    return taken


def _start(engine: str, model: str, threads: str) -> "ort.InferenceSession":
    """Each imports only its own."""
    import onnxruntime as ort

    if engine == "ours":
        import matcher

        return matcher.session(model, threads=int(threads))
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = int(threads), 3
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def session(engine: str, model: str, inputs: str, threads: str) -> dict[str, float]:
    """Peak memory over a load and three runs, and the median of three loads."""
    import numpy as np

    start = partial(_start, engine, model, threads)
    feeds, loaded = dict(np.load(inputs)), start()
    for _ in range(3):
        loaded.run(None, feeds)
    del loaded
    return {"bytes": peak_bytes(), "seconds": statistics.median(seconds_of(start) for _ in range(3))}


def loaded(engine: str, model: str, inputs: str, threads: str) -> int:
    """The resident bytes that one more session adds, once it has run."""
    import numpy as np
    import psutil

    feeds, sessions, resident = dict(np.load(inputs)), [], []
    for _ in range(2):
        sessions.append(_start(engine, model, threads))
        sessions[-1].run(None, feeds)
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # glibc holds on to what loading freed
        resident.append(psutil.Process().memory_info().rss)
    return resident[1] - resident[0]


def match(model: str, warm_up: str, *rules: str) -> dict[str, float]:
    """Imports and the rule parser's tables are paid for on `warm_up`, whose memory is the baseline."""
    import matcher

    matcher.match(warm_up)
    baseline = peak_bytes()
    seconds = seconds_of(lambda: matcher.match(model, rules=list(rules) or None))
    return {"seconds": seconds, "bytes": peak_bytes(), "baseline": baseline}


def fuse(model: str, output: str) -> dict[str, float]:
    import matcher

    return {"seconds": seconds_of(lambda: matcher.fuse(model, output, verify=False)), "bytes": peak_bytes()}


def partition(model: str, rules: str) -> dict[str, float]:
    """Without writing the file, and without onnxruntime's loading of it."""
    from matcher.api import analyse_model
    from matcher.export.fusion import fuse_groups

    return {"seconds": seconds_of(lambda: fuse_groups(analyse_model(model, rules)))}


if __name__ == "__main__":
    probes: dict[str, Callable[..., object]] = {
        "session": session,
        "loaded": loaded,
        "match": match,
        "fuse": fuse,
        "partition": partition,
    }
    print(json.dumps(probes[sys.argv[1]](*sys.argv[2:])))
