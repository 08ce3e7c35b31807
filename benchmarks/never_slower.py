"""Published models, fused as they are, against onnxruntime on the same file.

    python -m benchmarks.never_slower MODEL.onnx...

The figures are CPU times on one thread, so a busy machine disturbs them little.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

import matcher
from matcher.graph.facts import Array

Feeds = dict[str, Array]
_NOISE = 0.02  # two sessions of one file differ by about this much
_ENCODED = 128  # tokens that a cross-attention reads
_IMAGE = {"num_channels": 3, "height": 224, "width": 224}
_TYPES = {"float": np.float32, "float16": np.float16, "int64": np.int64, "int32": np.int32, "bool": np.bool_}


def feeds_for(session: ort.InferenceSession, new: int, past: int) -> Feeds:
    """Inputs and their axes are known by the names that Hugging Face's exporters give them."""

    def size(axis: int | str) -> int:
        if isinstance(axis, int):
            return axis
        sizes = {"batch": 1, "+": past + new, "total": past + new, "past": past, "encoder": _ENCODED} | _IMAGE
        return next((length for word, length in sizes.items() if word in axis), new)

    random, feeds = np.random.default_rng(0), Feeds()
    for given in session.get_inputs():
        shape, dtype = [size(axis) for axis in given.shape], _TYPES[given.type[len("tensor(") : -1]]
        data: Array = (
            random.standard_normal(shape) if "float" in given.type else random.integers(1, 99, shape)
        )
        known: dict[str, int | Array] = {
            "mask": 1,
            "speed": 1,
            "type_ids": 0,
            "use_cache": past > 0,
            "position": past + np.arange(new),
        }
        data = next(
            (np.broadcast_to(value, shape) for word, value in known.items() if word in given.name), data
        )
        feeds[given.name] = np.array(data, dtype)
    return feeds


def cases_for(session: ort.InferenceSession) -> dict[str, Feeds]:
    names = " ".join(given.name for given in session.get_inputs())
    if "past" in names:
        return {"prompt of 64": feeds_for(session, 64, 0), "one token after 128": feeds_for(session, 1, 128)}
    if "attention_mask" in names:
        return {f"{tokens} tokens": feeds_for(session, tokens, 0) for tokens in (16, 128)}
    return {"one input": feeds_for(session, 12, 0)}


def cpu_seconds(
    sessions: Sequence[ort.InferenceSession], feeds: Mapping[str, Array], budget: float
) -> list[float]:
    """The lower quartile of each session's runs, which alternate. The first round is not counted."""
    times: list[list[float]] = [[] for _ in sessions]
    while len(times[0]) < 4 or sum(map(sum, times)) < budget:
        for session, taken in zip(sessions, times, strict=True):
            began = time.process_time()
            session.run(None, feeds)
            taken.append(time.process_time() - began)
    return [statistics.quantiles(taken[1:], method="inclusive")[0] for taken in times]


def stock_session(model: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="CPU time for each case")
    arguments = parser.parse_args()
    ort.set_default_logger_severity(3)
    print("| Model | Native work | Case | onnxruntime, ms | Fused, ms | Speedup |\n" + "| --- " * 6 + "|")
    speedups = []
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            report = matcher.fuse(model, Path(folder, "fused.onnx"), verify=False)
            sessions = stock_session(model), matcher.session(Path(folder, "fused.onnx"), threads=1)
            for case, feeds in cases_for(sessions[0]).items():
                theirs, ours = cpu_seconds(sessions, feeds, arguments.seconds)
                speedups.append(theirs / ours)
                print(
                    f"| {model.parent.name}/{model.name} | {report.native_share:.0%} | {case}"
                    f" | {theirs * 1e3:.2f} | {ours * 1e3:.2f} | {speedups[-1]:.2f}x |",
                    flush=True,
                )
    return int(min(speedups) < 1 - _NOISE)


if __name__ == "__main__":
    sys.exit(main())
