"""How loading, matching and fusing grow with the model and the rules."""

import argparse
import contextlib
import io
import logging
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import machine, synthetic
from benchmarks.paths import CACHE, LISTINGS, ROOT
from benchmarks.probes import seconds_of
from benchmarks.report import table

Rows = Iterator[tuple[str, str]]
ROBERTA = LISTINGS / "roberta.onnx"
EXPORTS = (ROBERTA, LISTINGS / "vit.onnx", ROOT / "tests/data/architectures/swin_eager_ts14.onnx")


def _match(model: Path, folder: Path, *rules: Path) -> dict[str, float]:
    return machine.in_fresh_process("match", model, synthetic.blocks(folder / "warm.onnx", 2), *rules)


def peer(_folder: Path, quick: bool) -> Rows:
    """Each side reads the file anew on each turn. The first turn pays for imports and compiling rules."""
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    import matcher

    def theirs(path: Path) -> object:
        return optimize_for_ort(onnx_ir.load(path))

    logging.disable(logging.WARNING)
    ratios = []
    for path in EXPORTS:
        works = partial(matcher.match, path), partial(theirs, path)
        with contextlib.redirect_stdout(io.StringIO()):
            turns = [[seconds_of(work) for work in works] for _ in range(2 if quick else 8)][1:]
        ours, other = map(statistics.median, zip(*turns, strict=True))
        ratios.append(other / ours)
        yield f"{path.name}: load, normalize, match and report", f"{ours:.3f} s"
        yield f"{path.name}: load and onnxscript's `optimize_for_ort`", f"{other:.3f} s ({ratios[-1]:.1f}x)"
    yield "Geometric mean against onnxscript", f"{statistics.geometric_mean(ratios):.1f}x"


def _growth(kind: str, counts: Sequence[int], build: Callable[[int], Path], folder: Path) -> Rows:
    measured = []
    for count in counts:
        result = _match(build(count), folder)
        seconds, grown = result["seconds"], max(1, result["bytes"] - result["baseline"])
        measured.append((seconds, grown))
        yield f"Match {count:,} {kind}", f"{seconds:.2f} s, {grown / 1e6:.0f} MB above an idle process"
    time, memory = (large / small for small, large in zip(*measured[-2:], strict=True))
    yield "Growth for the last 10x", f"time {time:.1f}x, memory {memory:.1f}x"


def nodes(folder: Path, quick: bool) -> Rows:
    def build(count: int) -> Path:
        return synthetic.blocks(folder / "blocks.onnx", count // synthetic.NODES_PER_BLOCK)

    return _growth("nodes", (1_000, 10_000) if quick else (10_000, 100_000, 1_000_000), build, folder)


def irregular(folder: Path, quick: bool) -> Rows:
    build = partial(synthetic.irregular, folder / "irregular.onnx")
    return _growth("nodes in no pattern", (1_000, 10_000) if quick else (10_000, 100_000), build, folder)


def shared(folder: Path, quick: bool) -> Rows:
    build = partial(synthetic.recurrence, folder / "shared.onnx")
    return _growth("nodes that share weights", (1_000, 10_000) if quick else (10_000, 100_000), build, folder)


def chains(folder: Path, quick: bool) -> Rows:
    for kind, op_type in (("sum", "Add"), ("product", "Mul")):
        for terms in (100, 1_000) if quick else (1_000, 10_000):
            result = _match(synthetic.chain(folder / "chain.onnx", op_type, terms), folder)
            yield f"Match a {kind} of {terms:,} terms", f"{result['seconds']:.2f} s"


def partitions(folder: Path, quick: bool) -> Rows:
    """Matching, merging and writing the functions, for regions that are many, or one that is huge."""
    rule = "rule region() merged { yield Supported(...) emit my.npu.Region(...) with body }"
    for kind, ops in (("many regions", "MatMul | Add | Mul | Relu"), ("one region", "MatMul | Elementwise")):
        (rules := folder / "partition.fuse").write_text(f"class Supported = {ops}\n{rule}", encoding="utf-8")
        seconds = []
        for count in (1_000, 10_000) if quick else (10_000, 100_000):
            model = synthetic.irregular(folder / "irregular.onnx", count)
            seconds.append(machine.in_fresh_process("partition", model, rules)["seconds"])
            yield f"Partition {count:,} nodes into {kind}", f"{seconds[-1]:.2f} s"
        yield "Growth for the last 10x", f"time {seconds[1] / seconds[0]:.1f}x"


def rules(folder: Path, _quick: bool) -> Rows:
    shipped = _match(ROBERTA, folder)["seconds"]
    many = _match(ROBERTA, folder, ROOT / "rules", synthetic.rules(folder / "many.fuse", 500))["seconds"]
    yield "roberta.onnx with 500 more rules, their parsing included", f"{many:.2f} s ({many / shipped:.1f}x)"


def large(folder: Path, quick: bool) -> Rows:
    model = synthetic.blocks(folder / "large.onnx", 3 if quick else 18, width=4096, external=True)
    size = model.with_suffix(".weights").stat().st_size
    results = {
        "Match": _match(model, folder),
        "Fuse, unverified,": machine.in_fresh_process("fuse", model, folder / "large.fused.onnx"),
    }
    for verb, result in results.items():
        peak = f"peak {result['bytes'] / 1e6:.0f} MB ({result['bytes'] / size:.2f}x of the model)"
        yield f"{verb} {size / 1e9:.1f} GB of external data", f"{result['seconds']:.1f} s, {peak}"


def start(folder: Path, _quick: bool) -> Rows:
    def run(*arguments: object, flags: Sequence[str] = ()) -> str:
        command = [sys.executable, *flags, "-c", "from matcher.cli import main; main()", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, check=True).stderr

    def median(*arguments: object) -> str:
        return f"{statistics.median(seconds_of(partial(run, *arguments)) for _ in range(5)):.2f} s"

    imported = {
        line.rpartition("|")[2].strip() for line in run("--help", flags=["-X", "importtime"]).splitlines()
    }
    yield (
        "`match --help`",
        f"{median('--help')}, {'imports' if 'onnx' in imported else 'without importing'} onnx",
    )
    yield "`match` on one block, from a new process", median(synthetic.blocks(folder / "tiny.onnx", 1))
    yield "`match roberta.onnx`, from a new process", median(ROBERTA)


PARTS = {
    "peer": peer,
    "nodes": nodes,
    "irregular": irregular,
    "shared": shared,
    "chains": chains,
    "partitions": partitions,
    "rules": rules,
    "large": large,
    "help": start,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="smaller sizes, to try the benchmarks out")
    parser.add_argument("--out", type=Path, default=ROOT / "build/benchmarks", help="folder for scale.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no part named {min(unknown)}")

    rows = []
    CACHE.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # on disk, where /tmp may be memory
            for row in PARTS[name](Path(folder), arguments.quick):
                print(*row, sep=": ", file=sys.stderr)
                rows.append(row)
    text = f"{machine.description()}.\n\n{table(['Measurement', 'Result'], rows)}"
    print(text)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "scale.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
