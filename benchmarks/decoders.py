"""Decoders with a cache against onnxruntime and llama.cpp: time, divergence, bandwidth and memory."""

import argparse
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

from benchmarks import llama_peer, machine, peer_files
from benchmarks.contest import ONNXRUNTIME, OURS, Contest, Form, Suite, by_form, paragraphs
from benchmarks.llama_peer import LlamaDecoder
from benchmarks.make_published import SMOLLM2
from benchmarks.onnx_decoder import OnnxDecoder
from matcher.graph.facts import Array
from matcher.runtime.runner import optimized_session
from matcher.runtime.timing import time_in_turns

Decoder = OnnxDecoder | LlamaDecoder

LLAMA, GENAI, FLASH = "llama.cpp", "genai", "flash attention"
AS_THEY_ARE, MEMORY = "Files as they are", "Memory"
_PROMPT, _LONG, _GENERATED = 128, 1024, 2000
_PASSAGES = 4  # each of a prompt's length, for the divergence


class Width(NamedTuple):
    bits: int
    stored_bits: float  # with a float16 scale for each 32 weights
    gguf: str


WIDTHS = {"int4": Width(4, 4.5, "Q4_0"), "int8": Width(8, 8.5, "Q8_0"), "float32": Width(32, 32, "F32")}


class Family(NamedTuple):
    repository: str
    positions: int  # the most that are used
    genai: bool  # whether onnxruntime-genai's builder knows it


FAMILIES = {
    "smollm2": Family(SMOLLM2, 2048, True),
    "distilgpt2": Family("distilbert/distilgpt2", 1024, False),
    "gpt2": Family("openai-community/gpt2", 1024, False),
}


class Benchmark:
    def __init__(self, suite: Suite) -> None:
        self.suite, self.options, self.name = suite, suite.options, suite.options.family
        self.family = FAMILIES[self.name]

    def export(self) -> Path:
        return self.suite.published(f"{self.name}/model.onnx")

    def blocks(self, precision: str) -> Path:
        """optimum's export, at that width."""
        if precision == "float32":
            return self.export()
        bits = WIDTHS[precision].bits
        return self.suite.prepared(
            f"{self.name}_q{bits}.onnx", lambda path: peer_files.block_weights(self.export(), bits, path)
        )

    def genai(self, precision: str) -> Path:
        """The builder's model, with GroupQueryAttention."""
        if precision == "int8":
            return self.suite.prepared(
                f"{self.name}_genai_q8.onnx",
                lambda path: peer_files.block_weights(self.genai("float32"), 8, path),
            )
        return self.suite.published(
            f"{self.name}_genai{'' if precision == 'int4' else '_float32'}/model.onnx"
        )

    def gguf(self, kind: str) -> Path:
        def make(path: Path) -> None:
            if kind == "F32":
                llama_peer.write_gguf(self.family.repository, path)
            else:
                llama_peer.quantize(self.gguf("F32"), kind, path)

        return self.suite.prepared(f"{self.name}_{kind}.gguf", make)

    def contests(self) -> Iterator[Contest]:
        def ours(name: str, source: Callable[[], Path], precision: str = "float32") -> Form:
            return Form(OURS, name, lambda: self.suite.fused(source(), precision))

        sources = {"export": self.blocks} | ({GENAI: self.genai} if self.family.genai else {})
        for precision, width in WIDTHS.items():
            forms = [ours(name, partial(file, "float32"), precision) for name, file in sources.items()]
            forms += (Form(ONNXRUNTIME, name, partial(file, precision)) for name, file in sources.items())
            forms += (
                Form(LLAMA, name, partial(self.gguf, width.gguf))
                for name in (width.gguf, f"{width.gguf}, {FLASH}")
            )
            yield Contest(precision, f"precision {precision}", forms)
        for name, file in sources.items():
            for precision, title in (("int4", "q4"), ("float32", "float")):
                own = partial(file, precision)
                yield Contest(
                    AS_THEY_ARE, f"file {name} {title}", [ours(name, own), Form(ONNXRUNTIME, name, own)]
                )
        forms = [ours(name, partial(file, "float32"), "int4") for name, file in sources.items()]
        yield Contest(MEMORY, "memory", [*forms, Form(ONNXRUNTIME, "export", partial(self.blocks, "int4"))])

    @cached_property
    def tokens(self) -> Array:
        tokenizer = Tokenizer.from_file(hf_hub_download(self.family.repository, "tokenizer.json"))
        return np.array(tokenizer.compile().encode("\n\n".join(paragraphs()[:200])).ids, np.int64)

    @cached_property
    def parameters(self) -> int:
        """Those that each token reads. The embeddings count once, as the output head."""
        with safe_open(hf_hub_download(self.family.repository, "model.safetensors"), "numpy") as file:
            shapes = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
        return sum(
            math.prod(shape) for name, shape in shapes.items() if len(shape) == 2 and "wpe" not in name
        )

    @cached_property
    def truth(self) -> Array:
        return self.log_probabilities(OnnxDecoder(optimized_session(self.export()), None))

    def log_probabilities(self, decoder: Decoder) -> Array:
        rows = []
        for passage in np.array_split(self.tokens, _PASSAGES):
            if isinstance(decoder, LlamaDecoder):
                logits = decoder.decode(passage[:_PROMPT], 0, all_logits=True)
            else:
                decoder.reset(0)
                logits = decoder.advance(passage[:_PROMPT])
            logits = logits - logits.max(axis=1, keepdims=True).astype(np.float64)
            rows.append(logits - np.log(np.exp(logits).sum(axis=1, keepdims=True)))
        return np.concatenate(rows)

    def start(self, form: Form, stack: ExitStack) -> Decoder:
        threads, capacity = self.options.threads, self.family.positions
        if form.engine == LLAMA:
            return stack.enter_context(
                closing(LlamaDecoder(form.file(), threads, capacity, FLASH in form.name))
            )
        return OnnxDecoder(form.session(threads), capacity if form.name == GENAI else None)

    def step(self, decoder: Decoder, past: int, new: int) -> Callable[[], object]:
        tokens = self.tokens[past : past + new]
        if isinstance(decoder, OnnxDecoder):
            decoder.reset(past)
            return decoder.repeatable(tokens)
        if past:
            decoder.decode(self.tokens[:past], 0, all_logits=False)
        return partial(decoder.decode, tokens, past, self.options.all_logits)

    def measure(self, contest: Contest) -> None:
        with ExitStack() as stack:
            decoders = {form: self.start(form, stack) for form in contest.forms}
            if contest.goal == MEMORY:
                for form, decoder in decoders.items():
                    assert isinstance(decoder, OnnxDecoder)
                    self.watch_memory(contest, form, decoder)
                return
            self.time(contest, decoders)
            if not self.options.no_error:
                for form in (form for form in decoders if FLASH not in form.name):
                    gaps = self.truth - self.log_probabilities(decoders[form])
                    contest.note(
                        "KL divergence", form, f"{(np.exp(self.truth) * gaps).sum(axis=1).mean():.2e}"
                    )

    def time(self, contest: Contest, decoders: dict[Form, Decoder]) -> None:
        long = min(_LONG, self.family.positions - 1)
        cases = {"prompt": (0, _PROMPT), f"after {_PROMPT}": (_PROMPT, 1), f"after {long}": (long, 1)}
        for case, (past, new) in cases.items():
            if not self.suite.wants_case(case):
                continue
            calls = {str(form): self.step(decoder, past, new) for form, decoder in decoders.items()}
            taken = by_form(time_in_turns(calls, self.options.seconds * len(calls)), decoders)
            contest.seconds[case] = taken
            for form, decoder in decoders.items():
                if past and contest.goal in WIDTHS and isinstance(decoder, OnnxDecoder):
                    weights = self.parameters * WIDTHS[contest.goal].stored_bits / 8
                    bandwidth = machine.memory_bandwidth(self.options.threads)
                    share = (weights + past * decoder.bytes_per_position) / taken[form] / bandwidth
                    contest.note(f"Of {bandwidth / 1e9:.1f} GB/s, {case}", form, f"{share:.0%}")

    def watch_memory(self, contest: Contest, form: Form, decoder: OnnxDecoder) -> None:
        """Greedy generation. Past and present are both alive in a step, so the cache counts twice."""
        total, token = min(self.options.tokens, self.family.positions - 1), self.tokens[:1]
        resident = []
        for _ in range(total):
            token = decoder.advance(token).argmax(axis=1)
            resident.append(psutil.Process().memory_info().rss)
        first = total // 20
        for count in (total // 4, total // 2, total):
            growth, cache = (
                resident[count - 1] - resident[first],
                (count - first) * decoder.bytes_per_position,
            )
            column = f"MB gained from token {first} to {count} (past and present)"
            contest.note(column, form, f"{growth / 1e6:.0f} ({2 * cache / 1e6:.0f})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decoders", description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, default="smollm2")
    parser.add_argument("--tokens", type=int, default=_GENERATED, help="to generate while memory is watched")
    parser.add_argument(
        "--all-logits",
        action="store_true",
        help="llama.cpp computes a prompt's every logit, as the others do",
    )
    benchmark = Benchmark(Suite("decoders", parser, (ONNXRUNTIME, LLAMA)))
    logits = "all logits" if benchmark.options.all_logits else "only the last token's logits"
    remark = (
        f"{benchmark.family.repository}: a prompt of {_PROMPT} tokens, and one token after a cache. "
        f"For the prompt, llama.cpp computes {logits}."
    )
    benchmark.suite.run(benchmark.contests(), benchmark.measure, remark)


if __name__ == "__main__":
    main()
