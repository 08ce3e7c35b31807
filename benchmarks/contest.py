"""What the quantized and decoder suites share: their options, their files, their text and their tables."""

import argparse
import re
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import onnxruntime as ort

import matcher
from benchmarks import machine
from benchmarks.models import cached
from benchmarks.paths import CACHE, ROOT
from benchmarks.published import Published
from benchmarks.report import table
from matcher.runtime.runner import library_session, optimized_session
from matcher.runtime.session import active_instruction_set

OURS, ONNXRUNTIME = "ours", "onnxruntime"
_PACKAGES = ("onnxruntime", "openvino", "nncf", "llama-cpp-python")
_WORDS = range(30, 150)  # of a paragraph


class Form(NamedTuple):
    """One file on one engine. An engine's time in a case is that of its fastest form."""

    engine: str
    name: str
    file: Callable[[], Path]

    def __str__(self) -> str:
        return f"{self.engine}, {self.name}"

    def session(self, threads: int) -> ort.InferenceSession:
        return (library_session if self.engine == OURS else optimized_session)(self.file(), threads)


@dataclass
class Contest:
    """Forms that take turns. Contests of one `goal` share their geometric means."""

    goal: str
    title: str
    forms: Sequence[Form]
    seconds: dict[str, dict[Form, float]] = field(default_factory=dict)  # by case
    notes: dict[str, dict[Form, str]] = field(default_factory=dict)  # by column

    def note(self, column: str, form: Form, text: str) -> None:
        self.notes.setdefault(column, {})[form] = text

    def speedups(self) -> dict[tuple[str, str], list[float]]:
        """For each of our forms and each peer, case by case."""
        peers = dict.fromkeys(form.engine for form in self.forms if form.engine != OURS)
        return {
            (ours.name, peer): [
                min(taken for form, taken in case.items() if form.engine == peer) / case[ours]
                for case in self.seconds.values()
            ]
            for ours in self.forms
            for peer in peers
            if ours.engine == OURS and self.seconds
        }

    def markdown(self) -> str:
        rows = [
            [
                str(form),
                *(f"{case[form] * 1e3:.2f}" for case in self.seconds.values()),
                *(column.get(form, "") for column in self.notes.values()),
            ]
            for form in self.forms
        ]
        for (ours, peer), ratios in self.speedups().items():
            cells = (f"**{ratio:.2f}x**" for ratio in ratios)
            rows.append([f"{ours} against {peer}'s best", *cells, *[""] * len(self.notes)])
        return table([self.title, *self.seconds, *self.notes], rows)


class Suite:
    """The options of a run, and the files that they lead to."""

    def __init__(
        self, name: str, parser: argparse.ArgumentParser, peers: Sequence[str], seconds: float = 0.5
    ) -> None:
        add = parser.add_argument
        add("texts", nargs="*", metavar="TEXT", help="only the tables whose titles contain one of these")
        add("-c", "--case", action="append", default=[], help="only the cases with these words; repeatable")
        add("-e", "--engine", action="append", choices=(OURS, *peers), help="only this engine; repeatable")
        add("-f", "--form", action="append", default=[], help="only the forms with these words; repeatable")
        add("--seconds", type=float, default=seconds, help="for each form in each case")
        add("--threads", type=int, default=2)
        add("--fuse", action="store_true", help="fuse afresh, even where the cache has a fused file")
        add("--prepare", action="store_true", help="make the files and measure nothing")
        add("--no-error", action="store_true", help="measure only the time")
        add("--models", type=Path, default=CACHE / "published", help="folder of ready exports")
        add("--out", type=Path, default=ROOT / "build/benchmarks", help=f"folder for {name}.md")
        self.name, self.parser, self.options = name, parser, parser.parse_args()
        self._fresh: set[Path] = set()

    def published(self, file: str) -> Path:
        """The folder of ready exports is only read."""
        ready: Path = self.options.models / file
        return ready if ready.exists() else Published(file, file, ()).path(CACHE / "published")

    def prepared(self, name: str, make: Callable[[Path], None]) -> Path:
        ready: Path = self.options.models / name
        return ready if ready.exists() else cached(name, make)

    def fused(self, source: Path, precision: str = "float32") -> Path:
        """It is not verified here, since the suites measure its error."""
        stem = source.stem.replace("model", source.parent.name)
        path = CACHE / "fused" / f"{stem}.{precision}.onnx"
        if not path.exists() or (self.options.fuse and path not in self._fresh):
            print(f"making {path}", file=sys.stderr)
            path.parent.mkdir(parents=True, exist_ok=True)
            matcher.fuse(source, path, precision=precision, verify=False)
            self._fresh.add(path)
        return path

    def wants_case(self, case: str) -> bool:
        return _has_words(case, self.options.case)

    def run(self, contests: Iterable[Contest], measure: Callable[[Contest], None], remark: str = "") -> None:
        options = self.options
        chosen = [contest for contest in contests if _has_words(contest.title, options.texts)]
        if not chosen:
            self.parser.error(f"no table's title contains {' or '.join(options.texts)}")
        for contest in chosen:
            contest.forms = [
                form
                for form in contest.forms
                if form.engine in (options.engine or [form.engine]) and _has_words(str(form), options.form)
            ]
            for form in contest.forms:
                form.file()
        if options.prepare:
            return
        parts = [f"{self._setting()} {remark}\n"]
        print(parts[0], flush=True)
        for contest in filter(lambda contest: contest.forms, chosen):
            measure(contest)
            parts.append(contest.markdown())
            print(parts[-1], flush=True)
        parts.append(_means(chosen))
        print(parts[-1])
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / f"{self.name}.md").write_text("\n".join(parts), encoding="utf-8")

    def _setting(self) -> str:
        found = (each for name in _PACKAGES for each in metadata.distributions(name=name))
        versions = ", ".join(dict.fromkeys(f"{each.name} {each.version}" for each in found))
        return (
            f"{machine.description()}; our {active_instruction_set()} kernels; {versions}. "
            f"Median milliseconds on {self.options.threads} threads."
        )


def _has_words(text: str, wanted: Sequence[str]) -> bool:
    return not wanted or any(re.search(rf"\b{re.escape(words)}\b", text, re.IGNORECASE) for words in wanted)


def _means(contests: Iterable[Contest]) -> str:
    ratios: dict[tuple[str, ...], list[float]] = {}
    for contest in contests:
        for pair, speedups in contest.speedups().items():
            ratios.setdefault((contest.goal, *pair), []).extend(speedups)
    rows = (
        [*key, str(len(each)), f"{statistics.geometric_mean(each):.2f}x", f"{min(each):.2f}x"]
        for key, each in ratios.items()
    )
    return table(["Work", "Ours", "Against the best of", "Cases", "Geometric mean", "Worst"], rows)


def by_form(medians: Mapping[str, float], forms: Iterable[Form], runs: int = 1) -> dict[Form, float]:
    return {form: medians[str(form)] / runs for form in forms}


@cache
def paragraphs() -> list[str]:
    """English prose from the language reference that comes with Python, without its code and tables."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (block.split() for block in blocks if block[:1].isupper() and block.endswith("."))
    return list(dict.fromkeys(" ".join(words) for words in prose if len(words) in _WORDS))
