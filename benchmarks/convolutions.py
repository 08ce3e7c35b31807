"""Speech and vision models on real inputs, against onnxruntime and OpenVINO."""

import argparse
import sys
import tempfile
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
from benchmarks.large_convolutions import share_of_peak
from benchmarks.losses import PIPER
from benchmarks.mobilenet import write_mobilenet
from benchmarks.peer_files import static_int8
from matcher.runtime.timing import time_in_turns
from matcher.verify.inputs.arrays import Feeds

OPENVINO, _CASE = "openvino", "ms"
_KOKORO, _RESNET, _MOBILENET = "kokoro/model.onnx", "resnet-50/model.onnx", "mobilenet_v2.onnx"
_QDQ, _UNSIGNED_QDQ = "resnet_50_qdq.onnx", "resnet_50_qdq_uint8.onnx"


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
    Workload("ResNet-50", "vision", _RESNET, _picture, in_int8=True),
    Workload("DINOv2", "vision", "dinov2/model.onnx", _picture),
    Workload("MobileNetV2", "vision", _MOBILENET, _picture),
)
_QUANTIZED = (
    Workload("Kokoro", "speech", "kokoro/model_quantized.onnx", _voice(_KOKORO, real.kokoro_feeds)),
    Workload("QDQ ResNet-50", "vision", _QDQ, _picture),
    Workload("QDQ ResNet-50 in uint8", "vision", _UNSIGNED_QDQ, _picture),
)


def contests(suite: Suite) -> Iterator[tuple[Workload, Contest]]:
    def quantized(unsigned: bool, path: Path) -> None:
        pictures = [{"pixel_values": picture} for picture in real.pictures(crops=1)]
        static_int8(suite.published(_RESNET), pictures, unsigned, path)

    made: dict[str, Callable[[Path], None]] = {_MOBILENET: write_mobilenet}
    made |= {_QDQ: partial(quantized, False), _UNSIGNED_QDQ: partial(quantized, True)}

    def contest(goal: str, workload: Workload, precision: str, *peers: tuple[str, str]) -> Contest:
        file = workload.file
        original = (
            partial(suite.prepared, file, made[file]) if file in made else partial(suite.published, file)
        )
        ours = Form(OURS, precision, lambda: suite.fused(original(), precision))
        return Contest(goal, f"{goal}, {workload.name}", [*(Form(*peer, original) for peer in peers), ours])

    stock = ONNXRUNTIME, "float32"
    for workload in WORKLOADS:
        yield workload, contest(f"float32 {workload.kind}", workload, "float32", stock, (OPENVINO, "f32"))
    for workload in WORKLOADS if machine.has_bfloat16() else ():
        yield workload, contest("bfloat16", workload, "bfloat16", (OPENVINO, "bf16"))
    for workload in filter(lambda each: each.in_int8, WORKLOADS):
        yield workload, contest("precision int8", workload, "int8", stock)
    for workload in _QUANTIZED:
        yield workload, contest("int8 files", workload, "float32", (ONNXRUNTIME, "as it is"))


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
    runs.clear()
    calls.clear()
    if not options.short:
        _note_memory_and_peak(contest, feeds, options.threads)


def _note_memory_and_peak(contest: Contest, feeds: Feeds, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), allow_pickle=False, **feeds)
        for form in (form for form in contest.forms if form.engine != OPENVINO):
            peak = machine.in_fresh_process("session", form.engine, form.file(), inputs, threads)["bytes"]
            contest.note("Peak MB", form, f"{peak / 1e6:.0f}")
    if contest.goal.startswith("float32") and len(contest.forms) > 1 and contest.forms[-1].engine == OURS:
        share = share_of_peak(contest.forms[0].file(), feeds, threads)
        contest.note("Large convolutions, of the FMA peak", contest.forms[-1], f"{share:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.convolutions", description=__doc__)
    parser.add_argument("--short", action="store_true", help="only the times, in about 3 minutes")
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
