"""Quantized encoders against onnxruntime and OpenVINO: files as they are, int8, bfloat16, and busy cores."""

import argparse
import tempfile
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import CompiledTokenizer, Tokenizer

from benchmarks import machine, peer_files
from benchmarks.contest import ONNXRUNTIME, OURS, Contest, Form, Suite, by_form, paragraphs
from benchmarks.engines import Run, on_openvino, running
from benchmarks.models import MODELS, Model
from benchmarks.workloads import Workload
from matcher.graph.facts import Array
from matcher.runtime.runner import optimized_session
from matcher.runtime.session import active_instruction_set
from matcher.runtime.timing import time_in_turns
from matcher.verify.inputs.arrays import Feeds

OPENVINO = "openvino"
AS_THEY_ARE, INT8, BUSY = "Files as they are", "--precision int8", "Other work on the same cores"
BFLOAT16 = "--precision bfloat16"
_ENCODER_SHAPES = ((1, 16), (1, 128), (1, 512), (8, 16), (8, 128), (8, 512))
SHAPES = {  # batch and tokens
    AS_THEY_ARE: ((1, 16), (1, 128), (1, 512), (8, 128)),
    INT8: _ENCODER_SHAPES,
    BFLOAT16: _ENCODER_SHAPES,
    BUSY: ((1, 16), (1, 128)),
}
_SHARE_CASE = "8x128"
_SAMPLES = 32  # paragraphs to measure the error on, and as many others to calibrate with
_BUSY_RUNS = 10  # timed as one, since the median of single runs would hide those that stall


class Encoder:
    """The files that are made from one float32 model."""

    def __init__(self, suite: Suite, title: str, model: Model, original: Callable[[], Path]) -> None:
        self.suite, self.title, self.model, self.original = suite, title, model, original

    def _file(self, suffix: str, make: Callable[[Path], None]) -> Path:
        return self.suite.prepared(f"{self.model.name}_{suffix}", make)

    def optimized(self) -> Path:
        return self._file("optimized.onnx", lambda path: self.model.optimize(self.original(), path))

    def q4(self) -> Path:
        return self._file("q4.onnx", lambda path: peer_files.block_weights(self.original(), 4, path))

    def float16(self) -> Path:
        return self._file("float16.onnx", lambda path: peer_files.float16(self.original(), path))

    def dynamic(self) -> Path:
        return self._file(_dynamic_name(), lambda path: peer_files.dynamic_int8(self.original(), path))

    def optimized_dynamic(self) -> Path:
        return self._file(
            f"optimized_{_dynamic_name()}", lambda path: peer_files.dynamic_int8(self.optimized(), path)
        )

    def nncf(self) -> Path:
        def make(folder: Path) -> None:
            peer_files.openvino_int8(self.original(), _samples(first=1), folder)

        return self._file("nncf", make) / "model.xml"

    def as_it_is(self, goal: str, title: str, file: Callable[[], Path]) -> Contest:
        ours = Form(OURS, "fused", lambda: self.suite.fused(file()))
        return Contest(goal, f"{self.title} {title}", [ours, Form(ONNXRUNTIME, "the same file", file)])

    def int8(self) -> Contest:
        forms = [
            Form(OURS, "int8", lambda: self.suite.fused(self.original(), "int8")),
            Form(ONNXRUNTIME, "dynamic int8", self.dynamic),
            Form(ONNXRUNTIME, "optimizer and dynamic int8", self.optimized_dynamic),
            Form(OPENVINO, "NNCF int8", self.nncf),
            Form(OPENVINO, "float32", self.original),
        ]
        return Contest(INT8, f"{self.title} precision int8", forms)

    def bfloat16(self) -> Contest:
        forms = [
            Form(OURS, "bfloat16", lambda: self.suite.fused(self.original(), "bfloat16")),
            Form(ONNXRUNTIME, "float32", self.original),
            Form(ONNXRUNTIME, "optimizer, float32", self.optimized),
        ]
        if machine.has_bfloat16():  # elsewhere OpenVINO refuses or emulates it
            forms.append(Form(OPENVINO, "bfloat16", self.original))
        return Contest(BFLOAT16, f"{self.title} precision bfloat16", forms)


def _dynamic_name() -> str:
    return "dynamic_7_bits.onnx" if machine.saturates_int8() else "dynamic.onnx"


@cache
def _tokenizer() -> CompiledTokenizer:
    """MiniLM and BERT-base have one vocabulary."""
    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokenizer.padding = tokenizer.truncation = None
    return tokenizer.compile()


def _feeds(tokens: Array) -> Feeds:
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


def _samples(first: int) -> list[Feeds]:
    texts = paragraphs()[first :: len(paragraphs()) // _SAMPLES][:_SAMPLES]
    return [_feeds(np.array([_tokenizer().encode(text).ids], np.int64)) for text in texts]


def _batch(batch: int, length: int) -> Feeds:
    tokens = _tokenizer().encode(" ".join(paragraphs()[:200])).ids
    return _feeds(np.array(tokens[: batch * length], np.int64).reshape(batch, length))


def _embeddings(run: Run) -> Array:
    """The mean over each paragraph's tokens, of unit length."""
    means = np.array([run(feeds)["last_hidden_state"][0].mean(0, np.float64) for feeds in _samples(first=0)])
    return means / np.linalg.norm(means, axis=1, keepdims=True)


@cache
def _true_embeddings(original: Path) -> Array:
    return _embeddings(running(optimized_session(original)))


def _repeat(run: Run, feeds: Feeds, times: int) -> None:
    for _ in range(times):
        run(feeds)


def _note_share_of_peak(encoder: Encoder, contest: Contest, feeds: Feeds) -> None:
    peak = machine.fma_peak(encoder.suite.options.threads, int8=True)
    # The probe measures the vector units.
    if peak and active_instruction_set() != "amx" and (work := Workload("", encoder.model, 1).flops(feeds)):
        for form, seconds in contest.seconds[_SHARE_CASE].items():
            contest.note(f"Of {peak:.0f} GOP/s, {_SHARE_CASE}", form, f"{work / seconds / peak / 1e9:.0%}")


def _note_memory(contest: Contest, threads: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "inputs.npz"), allow_pickle=False, **_batch(1, 16))
        for form in (form for form in contest.forms if form.engine != OPENVINO):
            resident = machine.in_fresh_process("loaded", form.engine, form.file(), inputs, threads)
            size = form.file().stat().st_size
            contest.note("MB loaded (file)", form, f"{resident / 1e6:.0f} ({size / 1e6:.0f})")


def measure(encoder: Encoder, contest: Contest) -> None:
    options, busy = encoder.suite.options, contest.goal == BUSY
    runs = {
        form: on_openvino(form.file(), options.threads, "bf16" if contest.goal == BFLOAT16 else "f32")
        if form.engine == OPENVINO
        else running(form.session(options.threads))
        for form in contest.forms
    }
    times = _BUSY_RUNS if busy else 1
    with machine.busy_cores() if busy else nullcontext():
        for batch, length in SHAPES[contest.goal]:
            # The largest case would take BERT-base minutes, so it is timed only when it is asked for.
            too_long = batch * length * encoder.model.width > 2**21 and not options.case
            if encoder.suite.wants_case(case := f"{batch}x{length}") and not too_long:
                feeds = _batch(batch, length)
                calls = {str(form): partial(_repeat, run, feeds, times) for form, run in runs.items()}
                contest.seconds[case] = by_form(
                    time_in_turns(calls, options.seconds * len(calls)), runs, times
                )
                if contest.goal == INT8 and case == _SHARE_CASE:
                    _note_share_of_peak(encoder, contest, feeds)
    if options.memory and not busy:
        _note_memory(contest, options.threads)
    if not options.no_error and not busy:
        for form, run in runs.items():
            errors = 1 - (_embeddings(run) * _true_embeddings(encoder.original())).sum(axis=1)
            contest.note("1 - cosine, mean", form, f"{errors.mean():.1e}")
            contest.note("worst", form, f"{errors.max():.1e}")


def contests(suite: Suite) -> Iterator[tuple[Encoder, Contest]]:
    minilm = Encoder(suite, "MiniLM", MODELS["minilm"], partial(suite.published, "minilm.onnx"))
    bert = Encoder(suite, "BERT-base", MODELS["bert_torchscript"], MODELS["bert_torchscript"].original)
    files = {
        "dynamic": partial(suite.published, "minilm_int8.onnx"),
        "QDQ": partial(suite.published, "minilm_qdq.onnx"),
        "q4": minilm.q4,
        "float16": minilm.float16,
        "com.microsoft": minilm.optimized,
    }
    for title, file in files.items():
        yield minilm, minilm.as_it_is(AS_THEY_ARE, f"file {title}", file)
    for encoder in (minilm, bert):
        yield encoder, encoder.int8()
        yield encoder, encoder.bfloat16()
    yield minilm, minilm.as_it_is(BUSY, "busy float32", minilm.original)
    yield minilm, minilm.as_it_is(BUSY, "busy dynamic", files["dynamic"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.quantized", description=__doc__)
    parser.add_argument("--memory", action="store_true", help="also the memory of each loaded model")
    suite = Suite("quantized", parser, (ONNXRUNTIME, OPENVINO))
    pairs = list(contests(suite))
    encoders = {contest.title: encoder for encoder, contest in pairs}
    suite.run(
        (contest for _, contest in pairs),
        lambda contest: measure(encoders[contest.title], contest),
        "Cases are batch x tokens.",
    )


if __name__ == "__main__":
    main()
