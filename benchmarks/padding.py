"""Padded batches of real text, against onnxruntime and OpenVINO on the batch and on one text at a time."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import matcher
from benchmarks import machine
from benchmarks.engines import Run, on_openvino, running
from benchmarks.paths import CACHE, ROOT
from benchmarks.published import Published
from benchmarks.real_inputs import paragraphs
from benchmarks.report import table
from matcher.runtime.runner import optimized_session
from matcher.runtime.timing import time_in_turns
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.inputs.search import ragged_lengths

_PASSAGES = [192, 11, 14, 17, 19, 22, 24, 26, 28, 30, 33, 36, 40, 44, 50, 59]  # 79% padding
_SHARES = (0.2, 0.5, 0.8)
_EMBEDDERS = {"minilm": (8, 128), "mpnet": (8, 48)}  # texts, and the longest one's tokens
_MAX_ERROR = 1e-3


class Case:
    """One model, with its engines."""

    def __init__(self, name: str, skip_padding: bool, options: argparse.Namespace) -> None:
        original = options.models / name / "model.onnx"
        if not original.exists():
            original = Published(name, f"{name}/model.onnx", ()).path(CACHE / "published")
        self.name, self.original, self.options = name, original, options
        self.fused = CACHE / "fused" / f"{name}.padding.onnx"
        if options.prepare or not self.fused.exists():
            self.fused.parent.mkdir(parents=True, exist_ok=True)
            matcher.fuse(original, self.fused, verify=False, skip_padding=skip_padding)

    def engines(self) -> dict[str, Run]:
        threads = self.options.threads
        stock = optimized_session(self.original, threads)
        self._inputs = [each.name for each in stock.get_inputs()]
        return {
            "ours": running(matcher.session(self.fused, threads)),
            "onnxruntime": running(stock),
            "OpenVINO": on_openvino(self.original, threads),
        }

    def batch(self, lengths: Sequence[int]) -> Feeds:
        tokenizer = Tokenizer.from_file(str(self.original.with_name("tokenizer.json")))
        tokenizer.padding = tokenizer.truncation = None
        encode = tokenizer.compile().encode
        texts, ids = paragraphs(len(lengths) + 3), np.zeros((len(lengths), max(lengths)), np.int64)
        for row, length in enumerate(lengths):
            *tokens, end = encode(" ".join(texts[row : row + 4])).ids
            ids[row, :length] = [*tokens[: length - 1], end]
        mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        return {name: given[name] for name in self._inputs}

    def rows(self, batches: Sequence[Sequence[int]]) -> Iterator[list[str]]:
        engines = self.engines()
        for lengths in batches:
            feeds, tokens = self.batch(lengths), sum(lengths)
            texts = [{n: x[at : at + 1, :size] for n, x in feeds.items()} for at, size in enumerate(lengths)]
            # As many tokens with no padding, in as many texts.
            even = self.batch([round(tokens / len(lengths))] * len(lengths))
            runs = {name: partial(run, feeds) for name, run in engines.items()}
            runs |= {f"{name} singly": partial(_in_turn, engines[name], texts) for name in list(engines)[1:]}
            runs["even"] = partial(engines["ours"], even)
            error = _error(engines["ours"](feeds), engines["onnxruntime"](feeds), feeds["attention_mask"])
            if not error < _MAX_ERROR:
                raise SystemExit(f"{self.name}: the real rows are off by {error:.2g}")
            taken = time_in_turns(runs, self.options.seconds)
            ours, unpadded = taken.pop("ours"), taken.pop("even") * tokens / even["input_ids"].size
            yield [
                f"{self.name}, {len(lengths)} x {max(lengths)}",
                f"{1 - tokens / feeds['input_ids'].size:.0%}",
                f"{ours * 1e3:.1f}",
                f"{ours / unpadded:.2f}x",
                *(f"{seconds * 1e3:.1f} ({seconds / ours:.2f}x)" for seconds in taken.values()),
            ]


def _in_turn(run: Run, texts: Sequence[Feeds]) -> None:
    for feeds in texts:
        run(feeds)


def _error(actual: Feeds, expected: Feeds, mask: np.typing.NDArray[np.int64]) -> float:
    differences = (np.abs(actual[name] - array) for name, array in expected.items())
    return max(float((each[mask != 0] if each.ndim == 3 else each).max()) for each in differences)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.padding", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help="ms-marco, minilm or mpnet; all by default")
    parser.add_argument("--models", type=Path, default=CACHE / "published", help="folder of ready exports")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="for each batch, for all engines together")
    parser.add_argument("--prepare", action="store_true", help="fuse afresh, and measure nothing")
    parser.add_argument("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for padding.md")
    options = parser.parse_args()
    batches = {"ms-marco": [_PASSAGES]} | {
        name: [ragged_lengths(*size, share).tolist() for share in _SHARES]
        for name, size in _EMBEDDERS.items()
    }
    if unknown := set(options.names) - set(batches):
        parser.error(f"no model is named {unknown.pop()}")
    cases = [Case(name, name in _EMBEDDERS, options) for name in options.names or batches]
    if options.prepare:
        return 0
    header = ["Model", "Padding", "Ours", "Against no padding", "onnxruntime", "OpenVINO"]
    header += ["onnxruntime, one at a time", "OpenVINO, one at a time"]
    rows = [row for case in cases for row in case.rows(batches[case.name])]
    text = (
        f"{machine.description()}. Median milliseconds on {options.threads} threads.\n\n{table(header, rows)}"
    )
    print(text)
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "padding.md").write_text(text, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
