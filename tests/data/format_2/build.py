"""Wrote the samples of this folder. From the root: python -m tests.data.format_2.build FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx

import matcher
from tests.runtime import programs as written
from tests.runtime.programs import Program
from tests.support import ROOT, ZOO, arrays_beside, run_plain

FOLDER = Path(sys.argv[1])


def record(name, feeds):
    np.savez_compressed(FOLDER / f"{name}.inputs.npz", **feeds)
    results = run_plain(FOLDER / f"{name}.onnx", feeds, matcher.library_path())
    np.savez_compressed(FOLDER / f"{name}.expected.npz", **results)


def write(name, fill):
    fill(program := Program())
    onnx.save(program.model(), FOLDER / f"{name}.onnx")
    record(name, program.feeds)


def products(p):
    for form, rounding in written.WAYS:
        for k, block, zeros in ((32, 32, False), (33, 16, True)):
            written.product(p, form, rounding, 3, k, 5, block, zeros)
    for run in (4, 16):
        written.bounded_weights(p, run, written.ROW, (3, 20, 5))


def lookups(p):
    for form in (written.FLOAT16, written.INT8, written.INT8_BLOCKS, written.INT4_BLOCKS):
        p.output(p("take", written.weight(p, form, 40, 5)[0], np.array([4, 0])), np.zeros(1))
    written.entries_of_a_table(p, "float16")
    written.ties_of_a_requantization(p)


def caches(p):
    for options in written.OPTIONS:
        written.cache(p, 5, 2, **options)


def whole_models():
    """As `match fuse` writes them."""
    deployed = ROOT / "tests/data/deployed"
    for source, precision in [
        (ZOO / "bert_eager_ts14_float16.onnx", "float32"),
        (ZOO / "gpt2_past_eager_ts17.onnx", "float32"),
        (ZOO / "bert_sdpa_ts17.onnx", "int8"),
        (ZOO / "llama_eager_ts17.onnx", "int4"),
        (deployed / "gqa_fixed_buffer.onnx", "float32"),
        (deployed / "dynamic_column_zero_points.onnx", "float32"),
        (deployed / "qlinear_matmul_clips.onnx", "float32"),
    ]:
        name = f"model_{source.stem}" if precision == "float32" else f"rounded_{source.stem}_{precision}"
        matcher.fuse(source, FOLDER / f"{name}.onnx", precision=precision, verify=False)
        record(name, arrays_beside(source))


for build in (products, lookups, caches):
    write(build.__name__, build)
write("rounded_attention", lambda p: written.rounded_attention(p, 32, 20, 4, 4, "causal"))
whole_models()
