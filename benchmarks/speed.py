"""Time fused models against onnxruntime and OpenVINO, in turns in one run."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.engines import ENGINES, Engine
from benchmarks.models import UnavailableError
from benchmarks.paths import ROOT
from benchmarks.report import Result, draw_chart, markdown
from benchmarks.workloads import MAX_ERRORS, WORKLOADS, Workload
from matcher.runtime.timing import time_in_turns
from matcher.verify.distance import distance
from matcher.verify.inputs.arrays import Feeds


def measure(workload: Workload, engines: list[Engine], seconds: float, quick: bool) -> Result:
    feeds, expected = workload.reference()
    result = Result(workload.name, workload.headline)
    runs = {}
    for engine in engines:
        try:
            run = engine.start(workload.model, workload.threads)
            _check(result, engine, workload, run(feeds), expected)
            runs[engine.name] = partial(run, feeds)
        except Exception as error:  # a rival that cannot run a model is a result too
            if engine.ours:
                raise
            result.failures[engine.name] = " ".join(str(error).split())[:200]
    if runs:
        medians = time_in_turns(runs, seconds * len(runs))
        result.milliseconds = {name: 1e3 * median for name, median in medians.items()}
    if not quick:
        if flops := workload.flops(feeds):
            result.limit_ms = flops / machine.fma_peak(workload.threads) / 1e6
        if workload.headline and {"ort", "ours"} <= runs.keys():
            result.footprints = _footprints(workload, feeds)
    return result


def _check(result: Result, engine: Engine, workload: Workload, actual: Any, expected: Any) -> None:
    error = max(distance(actual[name], wanted).max_relative for name, wanted in expected.items())
    result.errors[engine.name] = error
    of_engine = MAX_ERRORS["bfloat16" if engine.bfloat16 else "float32"]
    if error > max(of_engine, MAX_ERRORS.get(workload.model.name, 0)):
        result.inexact.append(engine.name)


def _footprints(workload: Workload, feeds: Feeds) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        inputs = Path(folder, "inputs.npz")
        np.savez(inputs, **feeds)
        files = {"ort": workload.model.original(), "ours": workload.model.fused()}
        return {
            engine: machine.in_fresh_process("session", engine, file, inputs, workload.threads)
            for engine, file in files.items()
        }


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("-w", "--workload", action="append", help="a name, or part of one; repeatable")
    add("-e", "--engine", action="append", choices=[engine.name for engine in ENGINES], help="repeatable")
    add("--headline", action="store_true", help="only the eight workloads of the headline")
    add("--quick", action="store_true", help="shorter turns; no FMA share, memory or load time")
    add("--seconds", type=float, help="for each engine on each workload (default: 1.5, quick 0.4)")
    add("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for speed.md, .svg and .json")
    return parser.parse_args()


def _chosen(patterns: list[str] | None, headline: bool) -> list[Workload]:
    def fits(pattern: str) -> list[Workload]:
        exact = [workload for workload in WORKLOADS if workload.name.lower() == pattern.lower()]
        return exact or [workload for workload in WORKLOADS if pattern.lower() in workload.name.lower()]

    named = {workload for pattern in patterns or [""] for workload in fits(pattern)}
    return [workload for workload in WORKLOADS if workload in named and workload.headline >= headline]


def main() -> int:
    arguments = _arguments()
    usable = [engine.name for engine in ENGINES if machine.has_bfloat16() or not engine.bfloat16]
    engines = [engine for engine in ENGINES if engine.name in (arguments.engine or usable)]
    workloads = _chosen(arguments.workload, arguments.headline)
    if not workloads:
        sys.exit("no such workload; they are: " + "; ".join(workload.name for workload in WORKLOADS))
    seconds = arguments.seconds or (0.4 if arguments.quick else 1.5)

    results = []
    for workload in workloads:
        try:
            results.append(measure(workload, engines, seconds, arguments.quick))
        except UnavailableError as error:
            print(f"{workload.name}: skipped: {error}", file=sys.stderr)
            continue
        times = ", ".join(f"{name} {ms:.2f} ms" for name, ms in results[-1].milliseconds.items())
        print(f"{workload.name}: {times}", file=sys.stderr)

    text = markdown(results, engines, None if arguments.quick else machine.fma_peak(2))
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "speed.md").write_text(text, encoding="utf-8")
    (arguments.out / "speed.json").write_text(json.dumps(list(map(asdict, results)), indent=1))
    if not arguments.quick and results:
        draw_chart(results, engines, arguments.out / "speed.svg")
    wrong = any(engine.ours and engine.name in result.inexact for result in results for engine in engines)
    return int(wrong or len(results) < len(workloads))


if __name__ == "__main__":
    sys.exit(main())
