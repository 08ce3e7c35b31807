"""How loading, matching and fusing grow with the model and the rules."""

import argparse
import contextlib
import io
import logging
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import machine, synthetic
from benchmarks.models import CACHE, LISTINGS, ROOT
from benchmarks.probes import seconds_of
from benchmarks.report import table

Rows = Iterator[tuple[str, str]]
ROBERTA = LISTINGS / "roberta.onnx"


def _match(model: Path, folder: Path, *rules: Path) -> dict[str, float]:
    return machine.in_fresh_process("match", model, synthetic.blocks(folder / "warm.onnx", 2), *rules)


def peer(_folder: Path, quick: bool) -> Rows:
    import onnx_ir
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    import matcher

    logging.disable(logging.WARNING)
    works = (lambda: matcher.match(ROBERTA), lambda: optimize_for_ort(onnx_ir.load(ROBERTA)))
    with contextlib.redirect_stdout(io.StringIO()):
        turns = [[seconds_of(work) for work in works] for _ in range(2 if quick else 8)][1:]
    ours, theirs = map(statistics.median, zip(*turns, strict=True))
    yield "roberta.onnx: load, normalize and match", f"{ours:.3f} s"
    yield "roberta.onnx: load and onnxscript's `optimize_for_ort`", f"{theirs:.3f} s ({theirs / ours:.1f}x)"


def nodes(folder: Path, quick: bool) -> Rows:
    measured = []
    for count in (1_000, 10_000) if quick else (10_000, 100_000):
        result = _match(synthetic.blocks(folder / "blocks.onnx", count // synthetic.NODES_PER_BLOCK), folder)
        seconds, grown = result["seconds"], max(1, result["bytes"] - result["baseline"])
        measured.append((seconds, grown))
        yield f"Match {count:,} nodes", f"{seconds:.2f} s, {grown / 1e6:.0f} MB above an idle process"
    time, memory = (large / small for small, large in zip(*measured, strict=True))
    yield "Growth for 10x the nodes", f"time {time:.1f}x, memory {memory:.1f}x"


def chains(folder: Path, quick: bool) -> Rows:
    for kind, op_type in (("sum", "Add"), ("product", "Mul")):
        for terms in (100, 1_000) if quick else (1_000, 10_000):
            result = _match(synthetic.chain(folder / "chain.onnx", op_type, terms), folder)
            yield f"Match a {kind} of {terms:,} terms", f"{result['seconds']:.2f} s"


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


def help_text(_folder: Path, _quick: bool) -> Rows:
    program = ["-c", "from matcher.cli import main; main()", "--help"]

    def run(*flags: str) -> str:
        return subprocess.run(
            [sys.executable, *flags, *program], capture_output=True, text=True, check=True
        ).stderr

    imported = {line.rpartition("|")[2].strip() for line in run("-X", "importtime").splitlines()}
    seconds = statistics.median(seconds_of(run) for _ in range(5))
    yield (
        "`match --help`",
        f"{seconds:.2f} s, {'imports' if 'onnx' in imported else 'without importing'} onnx",
    )


PARTS = {"peer": peer, "nodes": nodes, "chains": chains, "rules": rules, "large": large, "help": help_text}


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
