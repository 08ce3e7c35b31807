"""Wrote the samples of this folder. It runs in a checkout of commit 7e6239f: python build.py FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx

import matcher
from tests.runtime.cases import CASES
from tests.runtime.graphs import fused_whole, ops_of, sketch
from tests.support import ZOO, arrays_beside, run_plain

FOLDER = Path(sys.argv[1])


def record(name, feeds):
    np.savez_compressed(FOLDER / f"{name}.inputs.npz", **feeds)
    results = run_plain(FOLDER / f"{name}.onnx", feeds, matcher.library_path())
    np.savez_compressed(FOLDER / f"{name}.expected.npz", **results)


def write(name, fused, feeds):
    onnx.save(fused, FOLDER / f"{name}.onnx")
    record(name, feeds)


def every_instruction():
    """Greedily, the test case with the most new instructions for its size."""
    left = {}
    for name, build in CASES.items():
        model, feeds = build()
        size = model.ByteSize() + sum(array.nbytes for array in feeds.values())
        left[name] = (fused := fused_whole(model)), feeds, set(ops_of(fused)), size + 2000
    covered = set()
    while left := {name: case for name, case in left.items() if case[2] - covered}:
        name = max(left, key=lambda name: len(left[name][2] - covered) / left[name][3])
        write("".join(c if c.isalnum() else "_" for c in name), *left[name][:2])
        covered |= left[name][2]


def instructions_that_no_op_lowers_to():
    model, feeds = sketch(lambda g: g.Log(g.Add(g.Exp(g.input(37)), 1.0)))
    fused = fused_whole(model)
    [program] = [attribute for attribute in fused.graph.node[0].attribute if attribute.name == "program"]
    program.s = b"input : 1\nexp 0\nidentity 1\nlog1p 2\noutput 3 : 1"
    write("identity_log1p", fused, feeds)


def feed_forward(g, rows):
    x = g.feed(np.round(g.normal(rows, 4) * 4) / 4)
    return g.Add(g.MatMul(g.Relu(g.Add(g.MatMul(x, g.weight(4, 33)), g.weight(33))), g.weight(33, 4)), x)


def attention(g, queries):
    scores = g.MatMul(g.input(2, queries, 8), g.Transpose(g.input(2, 40, 8), perm=[0, 2, 1]))
    hidden = g.feed(np.where(np.arange(40) < 13, 0, -1e9), np.float32)
    return g.MatMul(g.Softmax(g.Add(g.Mul(scores, 0.25), hidden)), g.input(2, 40, 16))


def every_kernel():
    for name, build, opset, precision in [
        ("kernel_chain", lambda g: feed_forward(g, 1200), 17, "float32"),
        ("kernel_bfloat16", lambda g: feed_forward(g, 7), 17, "bfloat16"),
        ("kernel_bfloat16_as_uint16", lambda g: feed_forward(g, 7), 11, "bfloat16"),
        ("kernel_attention_streamed", lambda g: attention(g, 30), 17, "float32"),
        ("kernel_attention_one_query", lambda g: attention(g, 1), 17, "float32"),
    ]:
        model, feeds = sketch(build, opset)
        write(name, fused_whole(model, precision=precision), feeds)


def whole_models():
    """As `match fuse` writes them: shared bodies, groups with no kernel, and external data."""
    for name in ("bert_eager_ts14_float16", "gpt2_past_eager_ts17"):
        source = FOLDER / "source.onnx"
        onnx.save(onnx.load(ZOO / f"{name}.onnx"), source, save_as_external_data="past" in name, location="w")
        matcher.fuse(source, FOLDER / f"model_{name}.onnx", verify=False)
        record(f"model_{name}", arrays_beside(ZOO / f"{name}.onnx"))
        source.unlink()
    (FOLDER / "w").unlink()


every_instruction()
instructions_that_no_op_lowers_to()
every_kernel()
whole_models()
