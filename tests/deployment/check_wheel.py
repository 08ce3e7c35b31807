"""The wheel in dist/, as a user gets it. `make test-wheel` builds it and runs this."""

import os
import re
import sys
import tomllib
import zipfile

import pytest

from tests.native.toolchain import run
from tests.support import ROOT

TOOLCHAIN = ROOT / "build/toolchain"
LOADER = """
#include <dlfcn.h>
#include <gnu/libc-version.h>
#include <stdio.h>
int main(int count, char** words) {
  void* library = dlopen(words[1], RTLD_NOW);
  if (!library) return fputs(dlerror(), stderr), 1;
  const char* (*names)() = dlsym(library, "fusematch_instruction_sets");
  printf("%s: %s", gnu_get_libc_version(), names());
}
"""


@pytest.fixture
def wheel():
    [path] = ROOT.glob("dist/*.whl")
    return path


def test_auditwheel_agrees_with_the_manylinux_tag(wheel):
    verdict = " ".join(run(ROOT / "build/packaging/bin/auditwheel", "show", wheel).split())
    minor = re.search(r'platform tag: "manylinux_2_(\d+)_', verdict)[1]
    assert int(minor) <= 17 and f"manylinux_2_{minor}_" in wheel.name


def test_the_library_loads_on_an_old_glibc_without_a_cpp_runtime(wheel, tmp_path):
    library = zipfile.ZipFile(wheel).extract("matcher/runtime/libfusematch.so", tmp_path)
    assert not re.search(r"libstdc\+\+|libgcc|RPATH|RUNPATH", run("readelf", "--dynamic", library))
    run(TOOLCHAIN / "bin/gcc", "-x", "c", "-", "-ldl", "-o", tmp_path / "load", input=LOADER)
    [linker] = TOOLCHAIN.glob("*/sysroot/lib64/ld-linux*")
    said = run(linker, "--inhibit-cache", "--library-path", linker.parent, tmp_path / "load", library)
    assert said.startswith("2.17: ") and said.endswith("portable")


def test_it_fuses_and_runs_outside_the_checkout_on_the_newest_and_the_oldest_onnxruntime(wheel, tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [oldest] = (each.replace(">=", "==") for each in declared if each.startswith("onnxruntime"))
    tools = tmp_path / "venv/bin"
    outside = {"cwd": tmp_path, "env": {key: text for key, text in os.environ.items() if key != "PYTHONPATH"}}
    run(sys.executable, "-m", "venv", tools.parent)
    for requirement in (wheel, oldest):
        run(tools / "pip", "install", "--no-compile", requirement, **outside)
        run(tools / "python", ROOT / "examples/tiny_transformer.py", "model.onnx", **outside)
        run(tools / "match", "fuse", "model.onnx", "-o", "fused.onnx", **outside)
        assert "Agrees" in run(tools / "match", "verify", "model.onnx", "fused.onnx", **outside)
    assert run(tools / "python", "-c", "import matcher; print(matcher.library_path())", **outside).startswith(
        str(tools.parent.resolve())
    )
