"""Speech and vision models on real inputs, against onnxruntime and OpenVINO."""

import argparse
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks import real_inputs as real
from benchmarks.contest import ONNXRUNTIME, OURS, Contest, Form, Suite, by_form
from benchmarks.engines import Run, on_openvino, running
from benchmarks.losses import PIPER
from benchmarks.mobilenet import write_mobilenet
from matcher.runtime.timing import time_in_turns
from matcher.verify.inputs.arrays import Feeds

OPENVINO, _CASE = "openvino", "ms"
_KOKORO, _MOBILENET = "kokoro/model.onnx", "mobilenet_v2.onnx"


@dataclass(frozen=True)
class Workload:
    name: str
    kind: str
    file: str
    feeds: Callable[[Suite], Feeds]
    in_int8: bool = False


def _sentence() -> str:
    return real.sentences(1, words=12)[0]


@cache
def _sound(suite: Suite) -> Any:
    return next(real.speech(suite.published(PIPER), 1))


def _voice(file: str, feeds: Callable[[Path, str], Feeds]) -> Callable[[Suite], Feeds]:
    return lambda suite: feeds(suite.published(file), _sentence())


def _picture(_: Suite) -> Feeds:
    return {"pixel_values": next(real.pictures())}


WORKLOADS = (
    Workload("piper", "speech", PIPER, _voice(PIPER, real.piper_feeds), in_int8=True),
    Workload("Kokoro", "speech", _KOKORO, _voice(_KOKORO, real.kokoro_feeds), in_int8=True),
    Workload(
        "wav2vec2",
        "speech",
        "wav2vec2/model.onnx",
        lambda suite: {"input_values": real.wav2vec2_values(_sound(suite))},
    ),
    Workload(
        "Whisper encoder",
        "speech",
        "whisper-tiny/encoder_model.onnx",
        lambda suite: {"input_features": real.whisper_features(_sound(suite))},
    ),
    Workload("ResNet-50", "vision", "resnet-50/model.onnx", _picture, in_int8=True),
    Workload("DINOv2", "vision", "dinov2/model.onnx", _picture),
    Workload("MobileNetV2", "vision", _MOBILENET, _picture),
)
_PUBLISHED_INT8 = Workload(
    "Kokoro", "as it is", "kokoro/model_quantized.onnx", _voice(_KOKORO, real.kokoro_feeds)
)


def contests(suite: Suite) -> Iterator[tuple[Workload, Contest]]:
    def contest(goal: str, workload: Workload, precision: str, *peers: tuple[str, str]) -> Contest:
        made = partial(suite.prepared, _MOBILENET, write_mobilenet)
        original = made if workload.file == _MOBILENET else partial(suite.published, workload.file)
        ours = Form(OURS, precision, lambda: suite.fused(original(), precision))
        return Contest(goal, f"{goal}, {workload.name}", [*(Form(*peer, original) for peer in peers), ours])

    stock = ONNXRUNTIME, "float32"
    for workload in WORKLOADS:
        yield workload, contest(f"float32 {workload.kind}", workload, "float32", stock, (OPENVINO, "f32"))
    for workload in WORKLOADS if machine.has_bfloat16() else ():
        yield workload, contest("bfloat16", workload, "bfloat16", (OPENVINO, "bf16"))
    for workload in filter(lambda each: each.in_int8, WORKLOADS):
        yield workload, contest("precision int8", workload, "int8", stock)
    yield _PUBLISHED_INT8, contest("published int8", _PUBLISHED_INT8, "float32", (ONNXRUNTIME, "as it is"))


def _start(form: Form, threads: int) -> Run:
    return (
        on_openvino(form.file(), threads, form.name)
        if form.engine == OPENVINO
        else running(form.session(threads))
    )


def measure(suite: Suite, workload: Workload, contest: Contest) -> None:
    options, feeds, runs, results = suite.options, workload.feeds(suite), {}, {}
    for form in contest.forms:
        try:
            run = _start(form, options.threads)
            results[form], runs[form] = np.array(next(iter(run(feeds).values()))), run
        except RuntimeError as error:
            if form.engine != OPENVINO:
                raise
            print(
                f"OpenVINO cannot run {workload.name}: {str(error).strip().splitlines()[-1]}", file=sys.stderr
            )
    contest.forms = list(runs)
    calls = {str(form): partial(run, feeds) for form, run in runs.items()}
    contest.seconds[_CASE] = by_form(time_in_turns(calls, options.seconds * len(calls)), runs)
    first = next(iter(results.values()))
    for form, result in results.items():
        contest.note("MB", form, f"{form.file().stat().st_size / 1e6:.0f}")
        off = (
            f"{np.std(result - first) / np.std(first):.0e}" if result.shape == first.shape else "other length"
        )
        contest.note("RMS from the first", form, off)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convolutions", description=__doc__)
    parser.add_argument("--short", action="store_true", help="about 3 minutes, once the files are made")
    suite = Suite("convolutions", parser, (ONNXRUNTIME, OPENVINO), seconds=10)
    if suite.options.short:
        suite.options.seconds = 2
    workloads = {contest.title: (workload, contest) for workload, contest in contests(suite)}
    suite.run(
        [contest for _, contest in workloads.values()],
        lambda contest: measure(suite, *workloads[contest.title]),
    )


if __name__ == "__main__":
    main()
