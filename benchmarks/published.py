"""`match fuse` with default options on published models: verdict, time, peak memory and the speed gained."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort
import psutil

import matcher
from benchmarks import machine, synthetic
from benchmarks.paths import CACHE, ROOT
from benchmarks.report import table
from matcher.load.overwrite import external_data_of
from matcher.runtime.runner import optimized_session
from matcher.runtime.timing import time_in_turns

_SAMPLE_SECONDS = 0.005
_TYPES = {"tensor(int64)": np.int64, "tensor(float)": np.float32, "tensor(bool)": np.bool_}


class Step(NamedTuple):
    name: str
    tokens: int
    past: int = 0


_ENCODER = (Step("128 tokens", 128),)
_DECODER = (Step("prompt of 128", 128), Step("token after 128", 1, 128))


@dataclass(frozen=True)
class Published:
    name: str
    file: str  # whose first part is a recipe of make_published.py
    steps: tuple[Step, ...]
    encoded: int = 0  # the length of what a decoder attends to

    def path(self, folder: Path) -> Path:
        if not (folder / self.file).exists():
            print(f"making {folder / self.file}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            python = os.environ.get("FUSEMATCH_TORCH_PYTHON", sys.executable)
            command = [python, ROOT / "benchmarks/make_published.py", Path(self.file).parts[0], folder]
            subprocess.run(
                command, check=True, stdout=sys.stderr, env=os.environ | {"CI": "1"}
            )  # no telemetry
        return folder / self.file

    def feed(self, argument: ort.NodeArg, step: Step) -> Any:
        def size(dim: int | str) -> int:
            if isinstance(dim, int):
                return dim
            lengths = {"batch": 1, "encoder": self.encoded, "+": step.past + step.tokens}
            lengths |= {"total": step.past + step.tokens, "past": step.past}
            return next((length for word, length in lengths.items() if word in dim), step.tokens)

        shape, random = [*map(size, argument.shape)], np.random.default_rng(0)
        if argument.type == "tensor(float)":
            values = random.standard_normal(shape)
        elif "ids" not in argument.name:  # a mask, or the choice of the branch with a cache
            values = np.full(shape, "mask" in argument.name or step.past > 0)
        elif "position" in argument.name:
            values = step.past + np.arange(step.tokens).reshape(shape)
        else:
            values = np.zeros(shape) if "type" in argument.name else random.integers(1000, 20000, shape)
        return values.astype(_TYPES[argument.type])


MODELS = (
    Published("MiniLM", "minilm.onnx", _ENCODER),
    Published("MiniLM, dynamic int8", "minilm_int8.onnx", _ENCODER),
    Published("MiniLM, QDQ", "minilm_qdq.onnx", _ENCODER),
    Published("SmolLM2-135M", "smollm2/model.onnx", _DECODER),
    Published("SmolLM2-135M, q4", "smollm2_q4.onnx", _DECODER),
    Published("SmolLM2-135M, genai", "smollm2_genai/model.onnx", _DECODER),
    Published("distilgpt2", "distilgpt2/model.onnx", _DECODER),
    Published("t5-small, merged decoder", "t5-small/decoder_model_merged.onnx", _DECODER, 128),
    Published("Whisper-tiny, encoder", "whisper-tiny/encoder_model.onnx", (Step("30 s of sound", 0),)),
    Published("Whisper-tiny, merged decoder", "whisper-tiny/decoder_model_merged.onnx", _DECODER, 1500),
    # benchmarks.convolutions times these, on real inputs.
    Published("piper", "piper/en_US-ljspeech-medium.onnx", ()),
    Published("Kokoro", "kokoro/model.onnx", ()),
    Published("Kokoro, int8", "kokoro/model_quantized.onnx", ()),
    Published("wav2vec2", "wav2vec2/model.onnx", ()),
)


class Fusing(NamedTuple):
    verdict: str
    seconds: float
    peak_bytes: int  # resident, in the command and its children together
    allocated_bytes: int  # the same without mapped files, which the system can take back at any time


def fuse(model: Path, output: Path) -> Fusing:
    command = [sys.executable, "-m", "matcher.cli", "fuse", model, "-o", output]
    start, peak, allocated = time.perf_counter(), 0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):  # a process has just ended
                tree = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peak = max(peak, sum(each.rss for each in tree))
                allocated = max(allocated, sum(each.rss - getattr(each, "shared", 0) for each in tree))
            time.sleep(_SAMPLE_SECONDS)
        log.seek(0)
        said = log.read()
    print(said, file=sys.stderr)
    written = "agrees" if "Agrees with" in said else "unverified"
    verdict = f"exit {process.returncode}" if process.returncode else written
    return Fusing(verdict, time.perf_counter() - start, peak, allocated)


def speedups(model: Published, original: Path, fused: Path, threads: int, seconds: float) -> Iterator[str]:
    sessions = {"original": optimized_session(original, threads), "fused": matcher.session(fused, threads)}
    for step in model.steps:
        feeds = {each.name: model.feed(each, step) for each in sessions["original"].get_inputs()}
        taken = time_in_turns({name: partial(s.run, None, feeds) for name, s in sessions.items()}, seconds)
        before, after = taken["original"] * 1e3, taken["fused"] * 1e3
        yield f"{step.name}: {before / after:.2f}x ({before:.1f} to {after:.1f} ms)"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="TEXT", help="the model of this name, or all that contain it"
    )
    parser.add_argument("--models", type=Path, default=CACHE / "published", help="folder of the models")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=8, help="to time each step, for both sides together")
    parser.add_argument("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for published.md")
    arguments = parser.parse_args()
    chosen = [] if arguments.names else list(MODELS)
    for text in arguments.names:
        named = [m for m in MODELS if text == m.name] or [m for m in MODELS if text.lower() in m.name.lower()]
        chosen += named or parser.error(f"no model is named {text}")

    rows = []
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=arguments.out) as folder:  # on disk, where /tmp may be memory
        output = Path(folder, "fused.onnx")
        idle = fuse(synthetic.blocks(Path(folder, "tiny.onnx"), 1), output).peak_bytes
        for model in chosen:
            original = model.path(arguments.models)
            size = sum(file.stat().st_size for file in (original, *external_data_of(original)))
            verdict, seconds, peak, allocated = fuse(original, output)
            timings = speedups(model, original, output, arguments.threads, arguments.seconds)
            memory = [
                f"{peak / 1e6:.0f}",
                *(f"{part / size:.2f}x" for part in (peak, peak - idle, allocated)),
            ]
            speed = "" if verdict.startswith("exit") else "; ".join(timings)
            rows.append((model.name, f"{size / 1e6:.0f}", verdict, f"{seconds:.1f}", *memory, speed))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    header = ["Model", "MB", "Verdict", "Seconds", "Peak MB", "Peak / size", "Above a tiny model's"]
    header += ["Without mapped files", "Speed"]
    text = (
        f"{machine.description()}; onnxruntime {ort.__version__}, {arguments.threads} threads. "
        f"Fusing a tiny model peaks at {idle / 1e6:.0f} MB.\n\n{table(header, rows)}"
    )
    print(text)
    (arguments.out / "published.md").write_text(text, encoding="utf-8")
    return int(any(row[2] != "agrees" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
