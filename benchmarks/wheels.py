"""Time the wheels' libraries against this checkout's, in turns. `make bench-wheels` runs this."""

import argparse
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import matcher
from benchmarks.models import MODELS
from benchmarks.paths import ROOT
from benchmarks.workloads import Workload

MAX_RATIO = 1.05
CASES = [(precision, tokens) for precision in ("float32", "int8", "int4") for tokens in (4, 128)]
# Each side is a process, since Windows' is another program. A request names a model and its inputs.
# Under Wine, reading the CPU time would itself take a tenth of a short run.
SIDE = """
import functools, sys, time, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
options.register_custom_ops_library(sys.argv[1])
opened = functools.cache(lambda model: onnxruntime.InferenceSession(model, options))
for request in sys.stdin:
    model, inputs = request.split()
    session, feeds = opened(model), dict(numpy.load(inputs))
    session.run(None, feeds)
    start, runs = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < float(sys.argv[2]):
        session.run(None, feeds)
        runs += 1
    print(spent / runs, flush=True)
"""


def timed(side: "subprocess.Popen[str]", request: str) -> float:
    assert side.stdin and side.stdout
    print(request, file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--linux", type=Path, required=True, help="the Linux wheel's library")
    parser.add_argument("--windows", type=Path, required=True, help="the Windows wheel's library")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--seconds", default="0.5", help="in each turn")
    arguments = parser.parse_args()
    libraries = {
        "native": ([sys.executable], matcher.library_path()),
        "linux": ([sys.executable], arguments.linux.absolute()),
        "windows": ([ROOT / "platforms/wine", "python"], arguments.windows.absolute()),
    }
    worst = 0.0
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "side.py").write_text(SIDE)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
        sides = {
            name: stack.enter_context(
                subprocess.Popen([*python, "side.py", file, arguments.seconds], **pipes)
            )
            for name, (python, file) in libraries.items()
        }
        for precision, tokens in CASES:
            if not (model := folder / f"{precision}.onnx").exists():
                model.symlink_to(MODELS["minilm"].fused(precision))
            np.savez(folder / "inputs.npz", **Workload("", MODELS["minilm"], 1, tokens).reference()[0])
            request = f"{model.name} inputs.npz"
            turns = [[timed(side, request) for side in sides.values()] for _ in range(arguments.turns)]
            ratios = np.median([np.divide(turn[1:], turn[0]) for turn in turns], axis=0)
            others = (f"{name} {ratio:.3f}x" for name, ratio in zip([*sides][1:], ratios, strict=True))
            print(
                f"MiniLM 1x{tokens} {precision}: {1e3 * min(turns)[0]:.2f} ms", *others, sep=", ", flush=True
            )
            worst = max(worst, *ratios)
    return int(worst > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
