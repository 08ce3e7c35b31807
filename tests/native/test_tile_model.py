"""The software model of AMX refuses what the hardware refuses, and our instructions are the real ones."""

import subprocess

import pytest

from matcher.runtime.session import instruction_sets
from tests.native.toolchain import COMMON_FLAGS, HERE, run, tool

pytestmark = [
    pytest.mark.toolchain,
    pytest.mark.skipif("amxmodel" not in instruction_sets(), reason="the model needs AVX2"),
]

FAULTS = "released palette reserved ninth tall wide empty unused bytes rows steps columns twice"
# One text, over our functions or over the compiler's intrinsics.
BOTH = """
#include <immintrin.h>
#include "cpu/isa/amx_tiles.h"
using namespace fusematch;
void use(TileConfig& config, void* memory, Index stride) {{ {} }}
"""
INTRINSICS = {
    "load_tile_config(config);": "_tile_loadconfig(&config);",
    "store_tile_config(config);": "_tile_storeconfig(&config);",
    "zero_tile<1>();": "_tile_zero(1);",
    "load_tile<5>(memory, stride);": "_tile_loadd(5, memory, stride);",
    "multiply_tiles<TileDot::kUnsignedBySigned, 1, 5, 6>();": "_tile_dpbusd(1, 5, 6);",
    "multiply_tiles<TileDot::kSignedByUnsigned, 1, 5, 6>();": "_tile_dpbsud(1, 5, 6);",
    "multiply_tiles<TileDot::kSignedBySigned, 1, 5, 6>();": "_tile_dpbssd(1, 5, 6);",
    "multiply_tiles<TileDot::kBfloat16, 1, 5, 6>();": "_tile_dpbf16ps(1, 5, 6);",
    "store_tile<1>(memory, stride);": "_tile_stored(1, memory, stride);",
}


def test_the_model_aborts_where_the_hardware_would_fault(tmp_path):
    flags = [*COMMON_FLAGS, "-mavx2", "-mfma", "-mf16c", "-DFUSEMATCH_CHECKED"]
    run(tool("g++"), *flags, HERE / "tile_faults.cc", "-o", program := tmp_path / "faults")
    run(program, "nothing")
    run(program, "lost")  # a system that loses the tiles would be noticed
    for fault in FAULTS.split():
        done = subprocess.run([program, fault], capture_output=True, text=True, cwd=tmp_path)
        assert done.returncode and "AMX would fault" in done.stderr, fault


def test_our_instructions_assemble_to_the_bytes_of_the_compilers_intrinsics(tmp_path):
    def machine_code(calls):
        flags = [*COMMON_FLAGS, "-O2", "-mamx-tile", "-mamx-int8", "-mamx-bf16", "-xc++", "-c"]
        run(tool("g++"), *flags, "-", "-o", tmp_path / "use.o", input=BOTH.format("".join(calls)))
        return run(tool("objdump"), "-d", tmp_path / "use.o")

    assert "tdpbf16ps" in (ours := machine_code(INTRINSICS))
    assert ours == machine_code(INTRINSICS.values())
