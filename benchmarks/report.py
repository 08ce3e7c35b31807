"""The speed suite's results as Markdown tables and one chart."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from benchmarks import machine
from benchmarks.engines import Engine

# Title, our engine, and the rivals of which the faster counts.
_RATIOS = (
    ("vs better onnxruntime", "ours", ("ort", "optimizer")),
    ("vs OpenVINO", "ours", ("openvino",)),
    ("bfloat16 vs better onnxruntime", "ours-bf16", ("ort", "optimizer")),
    ("bfloat16 vs OpenVINO bf16", "ours-bf16", ("openvino-bf16",)),
)
_COLOURS = {
    "ort": "#b4b9c0",
    "optimizer": "#7c848f",
    "openvino": "#e0a458",
    "openvino-bf16": "#a86a1c",
    "ours": "#2a7de1",
    "ours-bf16": "#12417a",
}


@dataclass
class Result:
    """One workload. The dictionaries are by engine."""

    workload: str
    headline: bool
    milliseconds: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)  # relative to the output's largest value
    inexact: list[str] = field(default_factory=list)  # beyond `MAX_ERRORS`
    failures: dict[str, str] = field(default_factory=dict)
    limit_ms: float | None = None  # the matrix products at the FMA peak
    footprints: dict[str, dict[str, float]] = field(default_factory=dict)

    def ratio(self, ours: str, rivals: Sequence[str]) -> float | None:
        times = [self.milliseconds[name] for name in rivals if name in self.milliseconds]
        return min(times) / self.milliseconds[ours] if times and ours in self.milliseconds else None


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown(results: list[Result], engines: list[Engine], peak: float | None) -> str:
    versions = ", ".join(
        f"{name} {version}" for name in ("onnxruntime", "openvino") if (version := _version(name))
    )
    parts = [
        f"{machine.description()}; {versions}. Median milliseconds on two threads."
        + (f" In brackets, the share of the measured FMA peak of {peak:.0f} GFLOP/s.\n" if peak else "\n")
    ]
    for headline in (True, False):
        if group := [result for result in results if result.headline == headline]:
            parts.append(_times(group, engines, with_mean=headline))
    if notes := [note for result in results for note in _notes(result, engines)]:
        parts.append("".join(f"- {note}\n" for note in notes))
    if measured := [result for result in results if result.footprints]:
        parts.append(_footprints(measured))
    return "\n".join(parts)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _times(results: list[Result], engines: list[Engine], with_mean: bool) -> str:
    ratios = {title: [result.ratio(ours, rivals) for result in results] for title, ours, rivals in _RATIOS}
    ratios = {title: column for title, column in ratios.items() if any(column)}
    rows = [
        [
            result.workload,
            *(_cell(result, engine) for engine in engines),
            *(f"{column[row]:.2f}x" if column[row] else "-" for column in ratios.values()),
        ]
        for row, result in enumerate(results)
    ]
    if with_mean and ratios:
        means = (statistics.geometric_mean(filter(None, column)) for column in ratios.values())
        rows.append(["**Geometric mean**", *[""] * len(engines), *(f"**{mean:.2f}x**" for mean in means)])
    return table(["Workload", *(engine.title for engine in engines), *ratios], rows)


def _cell(result: Result, engine: Engine) -> str:
    if (taken := result.milliseconds.get(engine.name)) is None:
        return "fails"
    share = f" ({result.limit_ms / taken:.0%})" if result.limit_ms and not engine.bfloat16 else ""
    return f"{taken:.{2 if taken < 10 else 1}f}{share}{' †' * (engine.name in result.inexact)}"


def _notes(result: Result, engines: list[Engine]) -> Iterable[str]:
    for engine in engines:
        if engine.name in result.failures:
            yield f"{engine.title} fails on {result.workload}: {result.failures[engine.name]}"
        elif engine.name in result.inexact:
            error = f"{result.errors[engine.name]:.1e} of the largest value"
            yield f"† {engine.title} misses the reference on {result.workload}, by up to {error}."


def _footprints(results: list[Result]) -> str:
    def row(result: Result) -> list[str]:
        cells = [result.workload]
        for key, unit in (("bytes", 1e6), ("seconds", 1e-3)):
            stock, ours = (result.footprints[engine][key] / unit for engine in ("ort", "ours"))
            cells += [f"{stock:.0f}", f"{ours:.0f} ({ours / stock:.2f}x)"]
        return cells

    header = ["Workload", "Peak MB, onnxruntime", "fusematch", "Load ms, onnxruntime", "fusematch"]
    return table(header, map(row, results))


def draw_chart(results: list[Result], engines: list[Engine], path: Path) -> None:
    """Each engine's speed on the headline workloads, relative to the first engine's."""
    import matplotlib
    from matplotlib.figure import Figure

    shown = [result for result in results if result.headline] or results
    height = 0.8 / len(engines)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9}):
        figure = Figure(figsize=(8, 1.2 + 0.16 * len(shown) * (len(engines) + 1)), layout="constrained")
        axes = figure.subplots()
        for index, engine in enumerate(engines):
            speeds = [result.ratio(engine.name, [engines[0].name]) or 0 for result in shown]
            places = [row - 0.4 + (index + 0.5) * height for row in range(len(shown))]
            bars = axes.barh(places, speeds, height, label=engine.title, color=_COLOURS[engine.name])
            axes.bar_label(
                bars, [f"{speed:.2f}" if speed else "fails" for speed in speeds], padding=2, size=8
            )
        axes.set_yticks(range(len(shown)), [result.workload for result in shown])
        axes.set_ylim(len(shown) - 0.5, -0.5)
        axes.set_xlabel(f"Speed relative to {engines[0].title} (longer is faster)")
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside upper center", ncols=min(4, len(engines)), frameon=False)
        figure.savefig(path, metadata={"Date": None})
