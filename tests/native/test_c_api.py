"""The library as programs without Python see it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from matcher.runtime.session import library_path
from tests.native.toolchain import COMMON_FLAGS, HERE, NATIVE, ort_include_dir, run, tool
from tests.runtime.graphs import fused_whole, sketch
from tests.support import ROOT, run_plain

pytestmark = pytest.mark.toolchain


def test_our_declarations_agree_with_onnxruntimes_header():
    run(tool("g++"), *COMMON_FLAGS, f"-I{ort_include_dir()}", "-fsyntax-only", HERE / "api_layout.cc")


@pytest.mark.parametrize("name", ["avx2", "avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"])
def test_an_instruction_sets_file_shares_no_function_with_other_files(name, tmp_path):
    """The linker would keep one copy of such a function, perhaps this one, for every CPU."""
    flags = ["-mfma", "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl", "-mavx512bf16"]
    flags += ["-mf16c", "-mavxvnni", "-mavx512vnni", "-DFUSEMATCH_CHECKED"]
    source, built = NATIVE / f"cpu/isa/{name}.cc", tmp_path / "kernels.o"
    run(tool("clang++"), "--target=x86_64-linux-gnu", *COMMON_FLAGS, *flags, "-c", source, "-o", built)
    symbols = run("nm", "--defined-only", "--extern-only", "--demangle", built).splitlines()
    assert [line.split()[2].startswith("fusematch::kA") for line in symbols] == [True]


def test_the_cpp_example_runs_a_fused_model(tmp_path):
    def build(g):
        return g.Softmax(g.MatMul(g.feed(np.ones((2, 8), np.float32)), g.weight(8, 3)))

    model, feeds = sketch(build, opset=17)
    fused = fused_whole(model)
    del fused.functions[:]  # so that only the library can run it
    onnx.save(fused, tmp_path / "fused.onnx")
    runtime = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(runtime)
    example = tmp_path / "run_fused"
    run(
        tool("g++"),
        "-std=c++17",
        f"-I{ort_include_dir()}",
        ROOT / "examples/cpp/run_fused.cc",
        runtime,
        "-o",
        example,
    )
    printed = run(example, library_path(), tmp_path / "fused.onnx", env={"LD_LIBRARY_PATH": str(tmp_path)})
    [(name, expected)] = run_plain(model, feeds).items()
    heading, numbers = printed.split(":")
    assert heading == f"{name} [2, 3]"
    np.testing.assert_allclose([float(word) for word in numbers.split()], expected.ravel(), rtol=1e-4)
