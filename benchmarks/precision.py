"""The error of `--precision int8` and `int4` on real text, beside that of onnxruntime's own quantizers."""

import argparse
import logging
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import matcher
from benchmarks.paths import CACHE, ROOT
from benchmarks.published import Published
from benchmarks.real_inputs import paragraphs
from benchmarks.report import table
from matcher.runtime.runner import optimized_session

_BITS = {"int8": 8, "int4": 4}
_FILES = {"MiniLM": "minilm/model.onnx", "SmolLM2-135M": "smollm2/model.onnx", "GPT-2": "gpt2/model.onnx"}
_TOKENS = 96
Measure = Callable[[ort.InferenceSession], float]


def _outputs(session: ort.InferenceSession, texts: list[list[int]]) -> Iterator[Any]:
    """The first output for each text, from an empty cache."""
    for ids in texts:
        given = {"input_ids": ids, "attention_mask": [1] * len(ids), "position_ids": range(len(ids))}
        feeds = {}
        for each in session.get_inputs():
            if "past" in each.name:
                feeds[each.name] = np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)
            else:
                feeds[each.name] = np.array([given.get(each.name, [0] * len(ids))], np.int64)
        yield session.run([session.get_outputs()[0].name], feeds)[0][0]


def cosine_distance(original: Path, texts: list[list[int]]) -> Measure:
    def embeddings(session: ort.InferenceSession) -> Any:
        pooled = np.array([states.mean(0) for states in _outputs(session, texts)], np.float64)
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    expected = embeddings(optimized_session(original))
    return lambda session: float(1 - (embeddings(session) * expected).sum(1).mean())


def kl_divergence(original: Path, texts: list[list[int]]) -> Measure:
    def log_probabilities(session: ort.InferenceSession) -> Iterator[Any]:
        for logits in _outputs(session, texts):
            shifted = logits - logits.max(1, keepdims=True)
            yield shifted - np.log(np.exp(shifted).sum(1, keepdims=True))

    expected = list(log_probabilities(optimized_session(original)))

    def measure(session: ort.InferenceSession) -> float:
        pairs = zip(expected, log_probabilities(session), strict=True)
        return float(np.concatenate([(np.exp(p) * (p - q)).sum(1, np.float64) for p, q in pairs]).mean())

    return measure


def with_matmul_nbits(original: Path, bits: int, output: Path) -> Path:
    if not output.exists():
        quantizer = MatMulNBitsQuantizer(onnx.load(original), bits, 32, is_symmetric=True, accuracy_level=4)
        quantizer.process()
        quantizer.model.save_model_to_file(str(output))
    return output


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    parser.add_argument("--model", action="append", choices=list(_FILES), help="repeatable")
    parser.add_argument("--precision", action="append", choices=list(_BITS), help="repeatable")
    parser.add_argument("--models", type=Path, default=CACHE / "published", help="folder of the models")
    parser.add_argument("--texts", type=int, default=24, help=f"paragraphs, of at most {_TOKENS} tokens")
    parser.add_argument("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for the results")
    arguments = parser.parse_args()
    logging.disable(logging.INFO)  # which onnxruntime's quantizer turns on
    arguments.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in arguments.model or _FILES:
        original = Published(name, _FILES[name], ()).path(arguments.models)
        encodes = name == "MiniLM"
        tokenizer = Tokenizer.from_file(str(original.with_name("tokenizer.json")))
        encoded = map(tokenizer.compile().encode, paragraphs(arguments.texts))
        texts = [[word for word in each.ids if word][:_TOKENS] for each in encoded]  # 0 is padding
        measure = (cosine_distance if encodes else kl_divergence)(original, texts)
        for precision in arguments.precision or _BITS:
            ours = arguments.out / f"{name}-{precision}.onnx"
            print(*matcher.fuse(original, ours, precision=precision, verify=False).notes, file=sys.stderr)
            peer = with_matmul_nbits(original, _BITS[precision], ours.with_suffix(".nbits.onnx"))
            errors = (f"{measure(matcher.session(ours)):.2e}", f"{measure(optimized_session(peer)):.2e}")
            sizes = (f"{file.stat().st_size / 1e6:.0f}" for file in (original, ours, peer))
            rows.append((name, precision, "1 - cosine" if encodes else "KL", *errors, *sizes))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    header = [
        "Model",
        "Precision",
        "Measure",
        "Ours",
        "MatMulNBits",
        "MB, float32",
        "MB, ours",
        "MB, MatMulNBits",
    ]
    print(text := table(header, rows))
    (arguments.out / "precision.md").write_text(text, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
