"""Wrote the samples of this folder. From the root: python -m tests.data.format_3.build FOLDER"""

import sys
from pathlib import Path

import numpy as np
import onnx

import matcher
from tests.runtime import windows
from tests.runtime.graphs import fused_whole, sketch
from tests.runtime.programs import (
    Program,
    conversions_of_codes,
    convolution_of_codes,
    rounded_attention_on_tiles,
)
from tests.support import run_plain

FOLDER = Path(sys.argv[1])


def write(name, model, feeds):
    onnx.save(model, FOLDER / f"{name}.onnx")
    np.savez_compressed(FOLDER / f"{name}.inputs.npz", **feeds)
    np.savez_compressed(FOLDER / f"{name}.expected.npz", **run_plain(model, feeds, matcher.library_path()))


def products(g):
    x = g.input(3, 5, 7)
    return [g.Relu(g.Add(g.MatMul(x, g.weight(7, 33)), g.weight(33))), g.MatMul(x, g.weight(7, 4))]


def attend(p, given, *more, tokens=2, past=4, floor=np.nan, window=0):
    new, pasts = [p.normal(2, 2, tokens, 8) for _ in range(3)], [p.normal(2, 2, past, 8) for _ in range(2)]
    line = p("attend", *new, *pasts, *more, numbers=[given, 0.25, 0.0, floor, window > 0, window, 0, 0, 0.0])
    p.output(line, np.zeros(1))
    for which in (0, 1):
        p("present", line, numbers=[which])
        p.expected.append(np.zeros(1, np.float32))


for name, opset in (("bfloat16", 17), ("bfloat16_as_uint16", 11)):
    model, feeds = sketch(products, opset)
    write(name, fused_whole(model, precision="bfloat16"), feeds)

p = Program()
attend(p, 1 + 128 + 256, p.normal(2, 1, 2, 6))
attend(p, 1 + 512, p.normal(2, 1, 2, 1))
attend(p, 1 + 1024, np.full((2, 1, 1, 1), -200, np.float32), tokens=1, past=0, floor=-100.0)
attend(p, 2 + 64, np.array([5, 1], np.int32), np.array(6, np.int32), tokens=6, past=6, window=2)
p.output(p("pad_keys", p.normal(2, 7), p.normal(4, 8), numbers=[1]), np.zeros(1))
write("attention_options", p.model(), p.feeds)

p = Program()
live = p.input(np.arange(5) < np.array([[5], [1], [3]]))
weight = p("weight", p.normal(1, 8, 16), numbers=[1, 8, 16, 0])
p.output(p("project", p.normal(3, 5, 8), weight, numbers=[0]), np.zeros(1))
p("skip_rows", live, numbers=[0])
write("padded_batch", p.model(), p.feeds)

p = Program()
rounded_attention_on_tiles(p, 16, 20, 8, 8, "padding")
write("rounded_attention_in_bfloat16", p.model(), p.feeds)

p = Program()
for dtype in ("uint8", "int8"):
    conversions_of_codes(p, dtype, (3, 5))
    convolution_of_codes(p, dtype, 9, 5, 2, 3, dtype == "int8", 0)
write("codes", p.model(), p.feeds)

for build in (windows.network, windows.vocoder, windows.resized_tables):
    model, feeds = sketch(build)
    write(build.__name__, fused_whole(model), feeds)
