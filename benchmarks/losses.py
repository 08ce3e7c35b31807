"""What each precision costs published models at their tasks, with default options and real inputs."""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

import matcher
from benchmarks import real_inputs as real
from benchmarks.paths import CACHE, ROOT
from benchmarks.published import Published
from benchmarks.report import table

PIPER = "piper/en_US-ljspeech-medium.onnx"
_WHISPER_PROMPT, _WHISPER_END = [50258, 50259, 50359, 50363], 50257
_MAX_TOKENS = 48

Run = Callable[..., Any]  # a model's first output, of its inputs by name
Compare = Callable[[Sequence[Run]], str]


@dataclass(frozen=True)
class Task:
    files: tuple[str, ...]
    measure: str
    start: Callable[[Path, Sequence[Run]], Compare]  # takes the folder of all models, and the originals


def _runner(path: Path) -> Run:
    session = matcher.session(path)
    names, first = [each.name for each in session.get_inputs()], session.get_outputs()[0].name
    return lambda **feeds: session.run([first], {name: feeds[name] for name in names})[0]


def _encoded(tokenizer: Path, *texts: str) -> dict[str, Any]:
    encoding = _tokenizer(tokenizer).encode(texts if len(texts) > 1 else texts[0], padding=None)
    parts = {"input_ids": encoding.ids, "token_type_ids": encoding.type_ids}
    arrays = {name: np.array([part[:128]], np.int64) for name, part in parts.items()}
    return arrays | {"attention_mask": np.ones_like(arrays["input_ids"])}


@cache
def _tokenizer(path: Path) -> Any:
    return Tokenizer.from_file(str(path)).compile()


def _share(changed: Iterable[Any]) -> str:
    each = np.concatenate([np.ravel(part) for part in changed])
    return f"{each.mean():.1%} of {each.size:,}"


def _cosine(
    samples: Callable[[Path], list[dict[str, Any]]], pool: Callable[[Any], Any]
) -> Callable[..., Compare]:
    def start(folder: Path, originals: Sequence[Run]) -> Compare:
        def embeddings(run: Run) -> Any:
            pooled = np.array([pool(run(**each)[0]) for each in feeds], np.float64)
            return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

        feeds = samples(folder)
        expected = embeddings(originals[0])
        return lambda runs: f"{max(0, 1 - (embeddings(runs[0]) * expected).sum(1).mean()):.1e}"

    return start


def _texts(model: str) -> Callable[[Path], list[dict[str, Any]]]:
    return lambda folder: [_encoded(folder / model / "tokenizer.json", text) for text in real.paragraphs(16)]


def _pictures(folder: Path) -> list[dict[str, Any]]:
    return [{"pixel_values": picture} for picture in real.pictures()]


def _classes(folder: Path, originals: Sequence[Run]) -> Compare:
    pictures = list(real.pictures(crops=6))
    expected = [originals[0](pixel_values=each).argmax() for each in pictures]
    return lambda runs: _share(
        [[runs[0](pixel_values=each).argmax() for each in pictures] != np.array(expected)]
    )


def _reranking(folder: Path, originals: Sequence[Run]) -> Compare:
    def orders(run: Run) -> Any:
        scores = np.array([[run(**pair).item() for pair in row] for row in pairs])
        return np.stack(
            [scores[:, a] > scores[:, b] for a, b in itertools.combinations(range(len(texts)), 2)]
        )

    texts, words = real.paragraphs(16), folder / "ms-marco/tokenizer.json"
    pairs = [[_encoded(words, " ".join(query.split()[:10]), text) for text in texts] for query in texts[::3]]
    expected = orders(originals[0])
    return lambda runs: _share([orders(runs[0]) != expected])


def _transcripts(folder: Path, originals: Sequence[Run]) -> Compare:
    def characters(run: Run) -> list[list[int]]:
        frames = (run(input_values=real.wav2vec2_values(sound))[0].argmax(1) for sound in sounds)
        return [[token for token, _ in itertools.groupby(each) if token] for each in frames]

    def compare(runs: Sequence[Run]) -> str:
        total = sum(map(len, expected))
        return f"{sum(map(_edits, characters(runs[0]), expected)) / total:.1%} of {total:,}"

    sounds = list(real.speech(folder / PIPER, 6))
    expected = characters(originals[0])
    return compare


def _edits(left: Sequence[int], right: Sequence[int]) -> int:
    row = list(range(len(right) + 1))
    for i, a in enumerate(left, 1):
        before, row = row, [i]
        for j, b in enumerate(right):
            row.append(min(before[j] + (a != b), before[j + 1] + 1, row[j] + 1))
    return row[-1]


def _next_tokens(
    sources: Callable[[Path], list[dict[str, Any]]], prompt: list[int], end: int
) -> Callable[..., Compare]:
    """Of an encoder and a decoder, given the text that the original wrote."""

    def start(folder: Path, originals: Sequence[Run]) -> Compare:
        def decoder(runs: Sequence[Run], source: dict[str, Any]) -> Callable[[list[int]], Any]:
            states = {
                "encoder_hidden_states": runs[0](**source),
                "encoder_attention_mask": source.get("attention_mask"),
            }
            return lambda text: runs[1](input_ids=np.array([text]), **states)[0, len(prompt) - 1 :].argmax(1)

        def written(source: dict[str, Any]) -> list[int]:
            text, decode = list(prompt), decoder(originals, source)
            while text[-1] != end and len(text) < _MAX_TOKENS:
                text.append(int(decode(text)[-1]))
            return text

        pairs = [(source, written(source)) for source in sources(folder)]
        return lambda runs: _share(
            decoder(runs, each)(text[:-1]) != text[len(prompt) :] for each, text in pairs
        )

    return start


def _spoken(folder: Path) -> list[dict[str, Any]]:
    return [{"input_features": real.whisper_features(sound)} for sound in real.speech(folder / PIPER, 12)]


def _to_translate(folder: Path) -> list[dict[str, Any]]:
    words = folder / "flan-t5-small/tokenizer.json"
    return [_encoded(words, f"Translate to German: {sentence}") for sentence in real.sentences(12)]


def _voice(file: str, feeds_of: Callable[[Path, str], dict[str, Any]], rate: int) -> Callable[..., Compare]:
    """The floor is the original against itself, with its float inputs moved in their last digits."""

    def start(folder: Path, originals: Sequence[Run]) -> Compare:
        def spectra(run: Run, factor: float = 1) -> list[Any]:
            moved = (
                {k: v * np.float32(factor) if v.dtype.kind == "f" else v for k, v in each.items()}
                for each in feeds
            )
            return [10 * real.log_mel(run(**each).ravel(), rate, 1024, 256).T for each in moved]

        def distance(found: list[Any]) -> float:
            return float(np.mean(list(map(_warped_distance, found, expected))))

        feeds = [feeds_of(folder / file, sentence) for sentence in real.sentences(3, words=12)]
        expected = spectra(originals[0])
        floor = distance(spectra(originals[0], 1 + 2e-7))
        return lambda runs: f"{distance(spectra(runs[0])) - floor:.2f} over {floor:.2f}"

    return start


def _warped_distance(left: Any, right: Any) -> float:
    """The mean absolute difference of two spectrograms along the best alignment of their frames."""
    totals = np.full(len(right) + 1, np.inf)
    totals[0] = 0
    for frame in left:
        costs = np.abs(right - frame).mean(1)
        sums = costs.cumsum()
        entered = np.minimum(totals[:-1] + 2 * costs, totals[1:] + costs)
        totals = np.concatenate([[np.inf], sums + np.minimum.accumulate(entered - sums)])
    return float(totals[-1] / (len(left) + len(right)))


def _pair(name: str) -> tuple[str, str]:
    return f"{name}/encoder_model.onnx", f"{name}/decoder_model.onnx"


_KOKORO, _MEL = "kokoro/model.onnx", "dB of log-mel distance"
TASKS = {
    "MiniLM": Task(("minilm/model.onnx",), "1 - cosine", _cosine(_texts("minilm"), lambda x: x.mean(0))),
    "mpnet": Task(("mpnet/model.onnx",), "1 - cosine", _cosine(_texts("mpnet"), lambda x: x.mean(0))),
    "DINOv2-small": Task(("dinov2/model.onnx",), "1 - cosine", _cosine(_pictures, lambda x: x[0])),
    "ResNet-50": Task(("resnet-50/model.onnx",), "top classes that change", _classes),
    "ms-marco MiniLM": Task(("ms-marco/model.onnx",), "pairs that swap", _reranking),
    "Whisper-tiny": Task(
        _pair("whisper-tiny"), "tokens that change", _next_tokens(_spoken, _WHISPER_PROMPT, _WHISPER_END)
    ),
    "wav2vec2-base": Task(("wav2vec2/model.onnx",), "characters that change", _transcripts),
    "flan-t5-small": Task(_pair("flan-t5-small"), "tokens that change", _next_tokens(_to_translate, [0], 1)),
    "piper": Task((PIPER,), _MEL, _voice(PIPER, real.piper_feeds, 22050)),
    "Kokoro": Task((_KOKORO,), _MEL, _voice(_KOKORO, real.kokoro_feeds, 24000)),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.losses", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TEXT", help="only the models whose names contain one")
    parser.add_argument("--precision", action="append", help="repeatable")
    parser.add_argument("--models", type=Path, default=CACHE / "published", help="folder of the models")
    parser.add_argument("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for the results")
    parser.add_argument("--no-verify", dest="verify", action="store_false")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    precisions, rows = arguments.precision or ["float32", "bfloat16", "int8"], []
    Published("piper", PIPER, ()).path(arguments.models)
    for name, task in TASKS.items():
        if arguments.names and not any(text.lower() in name.lower() for text in arguments.names):
            continue
        originals = [Published(name, file, ()).path(arguments.models) for file in task.files]
        compare, cells = task.start(arguments.models, [*map(_runner, originals)]), []
        for precision in precisions:
            fused = [arguments.out / f"{path.parent.name}-{path.stem}-{precision}.onnx" for path in originals]
            for original, output in zip(originals, fused, strict=True):
                report = matcher.fuse(original, output, precision=precision, verify=arguments.verify)
                print(
                    *report.notes,
                    report.verification and report.verification.summary,
                    sep="\n",
                    file=sys.stderr,
                )
            size = sum(path.stat().st_size for path in fused) / sum(path.stat().st_size for path in originals)
            cells.append(f"{compare([*map(_runner, fused)])} ({size:.0%})")
            print(name, precision, cells[-1], sep=" | ", file=sys.stderr)
        rows.append((name, task.measure, *cells))
    print(text := table(["Model", "Loss (and size)", *precisions], rows))
    (arguments.out / "losses.md").write_text(text, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
