"""The contestants. Each makes a model ready, and gives a function from inputs to outputs by name."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnxruntime as ort

import matcher
from benchmarks.models import Model
from matcher.runtime.runner import optimized_session
from matcher.verify.inputs.arrays import Feeds

Run = Callable[[Feeds], dict[str, Any]]


@dataclass(frozen=True)
class Engine:
    name: str
    title: str
    start: Callable[[Model, int], Run]
    bfloat16: bool = False

    @property
    def ours(self) -> bool:
        return self.name.startswith("ours")


def running(session: ort.InferenceSession) -> Run:
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(names, feeds), strict=True))


def _stock(file: Callable[[Model], Path]) -> Callable[[Model, int], Run]:
    return lambda model, threads: running(optimized_session(file(model), threads))


def _ours(precision: str) -> Callable[[Model, int], Run]:
    return lambda model, threads: running(matcher.session(model.fused(precision), threads=threads))


def on_openvino(file: Path, threads: int, precision: str = "f32") -> Run:
    # Importing OpenVINO's converter sends telemetry, and its runtime does without the converter.
    sys.modules.setdefault("openvino.tools.ovc", None)
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": precision,
        "INFERENCE_NUM_THREADS": threads,
        "PERFORMANCE_HINT": "LATENCY",
    }
    compiled = openvino.Core().compile_model(file, "CPU", settings)
    request = compiled.create_infer_request()
    names = [(name, index) for index, port in enumerate(compiled.outputs) for name in port.get_names()]

    def run(feeds: Feeds) -> dict[str, Any]:
        results = request.infer(feeds, share_inputs=True, share_outputs=True)
        return {name: results[index] for name, index in names}

    return run


def _openvino(precision: str) -> Callable[[Model, int], Run]:
    return lambda model, threads: on_openvino(model.original(), threads, precision)


ENGINES = (
    Engine("ort", "onnxruntime", _stock(Model.original)),
    Engine("optimizer", "onnxruntime + optimizer", _stock(Model.optimized)),
    Engine("openvino", "OpenVINO", _openvino("f32")),
    Engine("ours", "fusematch", _ours("float32")),
    Engine("openvino-bf16", "OpenVINO bf16", _openvino("bf16"), bfloat16=True),
    Engine("ours-bf16", "fusematch bfloat16", _ours("bfloat16"), bfloat16=True),
)
