"""The kernels under sanitizers, on emulated AVX-512 and on Arm. Programs come from the real lowering."""

import platform
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from tests.native.toolchain import HERE, build_replay, run, tool
from tests.runtime.accuracy import BOUNDS, assert_within_bound, bound_case
from tests.runtime.cases import CASES
from tests.runtime.graphs import fused_whole, program_of
from tests.runtime.programs import PROGRAMS, assert_results
from tests.support import require, run_plain

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="cross builds"),
]


def write_case(path, program, inputs):
    parts = [np.int64(len(program)), program.encode(), np.int64(len(inputs))]
    for array in inputs:
        parts += [np.array([helper.np_dtype_to_tensor_dtype(array.dtype), array.ndim, *array.shape]), array]
    path.write_bytes(b"".join(part if isinstance(part, bytes) else part.tobytes() for part in parts))


def write_cases(folder):
    """Each file, with its feeds and the outputs of its function, in the node's order."""
    fused = {}
    for name, build in [*CASES.items(), *((name, lambda name=name: bound_case(name)) for name in BOUNDS)]:
        model, feeds = build()
        fused[name] = fused_whole(model), feeds
        if name.startswith(("linear", "gemm-1-1-True")):
            fused[f"bfloat16-{name}"] = fused_whole(model, precision="bfloat16"), feeds
    cases = {}
    for name, (model, feeds) in fused.items():
        arrays = feeds | {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        write_case(folder / name, program_of(model), [arrays[read] for read in model.graph.node[0].input])
        outputs = run_plain(model, feeds)
        cases[folder / name] = feeds, {output: outputs[output] for output in model.graph.node[0].output}
    for name, build in PROGRAMS.items():
        program = build()
        write_case(folder / name, program.text, program.arrays)
        cases[folder / name] = program.feeds, program.results
    return cases


def replay_all(command, cases):
    """Returns the instruction sets that ran."""
    names = run(*command, "run", *cases).strip().split(", ")
    for path, (feeds, expected) in cases.items():
        for name in names:
            with open(f"{path}.{name}", "rb") as file:
                actual = {
                    f"{path.name} {name} {output}": np.fromfile(file, like.dtype, like.size).reshape(
                        like.shape
                    )
                    for output, like in expected.items()
                }
            assert_results(path.name, actual, dict(zip(actual, expected.values(), strict=True)))
            if path.name in BOUNDS:
                assert_within_bound(path.name, feeds, *actual.values())
    return names


def build_sanitized(folder):
    require(Path("/usr/include/simde").exists(), "SIMDe is not installed")
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    flags += ["-DFUSEMATCH_CPU_HAS(feature)=true", "-DFUSEMATCH_MODELLED_TILES"]
    emulated = [f"-I{HERE / 'emulated'}", "-Wno-psabi"]
    sets = {"portable": [], "avx2": ["-mavx2", "-mfma", "-mf16c"]}
    sets |= dict.fromkeys(["avx_vnni", "avx512", "avx512_vnni", "avx512_bf16", "amx"], emulated)
    return build_replay(folder, "clang++", flags, sets)


def test_x86_kernels_are_right_and_survive_damaged_programs_under_sanitizers(tmp_path):
    """One test, so that parallel workers do not each build it."""
    replay, cases = build_sanitized(tmp_path), write_cases(tmp_path)
    assert {"amx", "avx512bf16", "avx512vnni", "avx512", "portable"} <= set(replay_all([replay], cases))
    seeds = [path for path in cases if path.stat().st_size < 30_000]
    still_ran = int(run(replay, "fuzz", 3000, *seeds))
    assert 300 < still_ran < 2700, "the damage should be neither always fatal nor always harmless"


def test_arm_kernels_are_right_under_qemu(tmp_path):
    sets = {"portable": [], "neon": [], "neon_dot": ["-march=armv8.2-a+dotprod"]}
    replay = build_replay(tmp_path, "aarch64-linux-gnu-g++", ["-static"], sets)
    assert replay_all([tool("qemu-aarch64"), replay], write_cases(tmp_path)) == [
        "neondot",
        "neon",
        "portable",
    ]
