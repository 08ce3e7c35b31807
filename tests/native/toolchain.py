"""Compile and run the C++ that the tests need."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support import ROOT, require

NATIVE = ROOT / "matcher/native"
HERE = Path(__file__).parent
PLANNER = [*sorted(NATIVE.glob("program/*.cc")), *sorted(NATIVE.glob("graph/*.cc"))]
COMMON_FLAGS = ["-std=c++17", "-ffp-contract=off", "-fno-math-errno", "-pthread", f"-I{NATIVE}"]


def tool(name):
    require(shutil.which(name), f"{name} is not installed")
    return name


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def ort_include_dir():
    folder = Path(os.environ.get("ORT_INCLUDE_DIR", ""))
    require((folder / "onnxruntime_c_api.h").exists(), "ORT_INCLUDE_DIR does not hold onnxruntime_c_api.h")
    return folder


def as_one_file(path, sources):
    """As CMake's unity build has them, since the headers are most of each file's time."""
    path.write_text("".join(f'#include "{source}"\n' for source in sources))
    return path


def build_replay(folder, compiler, flags, instruction_sets):
    """`instruction_sets` gives the flags of each. All else is unoptimized, to build quickly."""
    flags = [
        *COMMON_FLAGS,
        *flags,
        "-DFUSEMATCH_CHECKED",
        *(f"-DFUSEMATCH_{name.upper()}" for name in instruction_sets),
    ]
    executor = [*sorted(NATIVE.glob("cpu/*.cc")), NATIVE / "cpu/isa/choose.cc"]
    sources = [as_one_file(folder / "planner.cc", PLANNER), as_one_file(folder / "executor.cc", executor)]
    for name, own in instruction_sets.items():
        run(tool(compiler), *flags, *own, "-c", NATIVE / f"cpu/isa/{name}.cc", "-o", folder / f"{name}.o")
    run(compiler, *flags, *sources, HERE / "replay.cc", *folder.glob("*.o"), "-o", folder / "replay")
    return folder / "replay"
