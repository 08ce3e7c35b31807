"""How near a model's large convolutions come to the CPU's peak, each alone and counted as a direct one."""

import math
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import matcher
from benchmarks import machine
from matcher.lower.layout import channels_first, channels_last
from matcher.runtime.timing import time_in_turns
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.original import tried_on

_COUNT = 4  # of the shapes that have the most work
_RULE = "rule alone(x) { yield Transpose(Conv(Transpose(x, perm=_), ...), perm=_) }"


def share_of_peak(file: Path, feeds: Feeds, threads: int) -> float:
    with tried_on(file, feeds, False) as original:
        shapes = original.shapes()
    graph = onnx.load(file).graph
    shapes |= {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    work, kinds = Counter[str](), {}
    for node in graph.node:
        if node.op_type == "Conv" and all(name in shapes for name in (*node.input[:2], node.output[0])):
            x, weight, result = (shapes[name] for name in (*node.input[:2], node.output[0]))
            flops, key = 2 * math.prod(result) * math.prod(weight[1:]), f"{x} {weight} {node.attribute}"
            work[key] += flops
            kinds[key] = flops, partial(_seconds, node, x, weight, threads)
    largest = work.most_common(_COUNT)
    seconds = sum(total / kinds[key][0] * kinds[key][1]() for key, total in largest)
    return sum(total for _, total in largest) / seconds / machine.fma_peak(threads) / 1e9


def _seconds(node: onnx.NodeProto, x: list[int], weight: list[int], threads: int) -> float:
    """With its channels last on both sides, as it is within a network."""
    random, last = np.random.default_rng(0), channels_last(len(x))
    image = random.standard_normal([x[axis] for axis in last], np.float32)
    nodes = [
        helper.make_node("Transpose", ["image"], ["x"], perm=channels_first(len(x))),
        onnx.NodeProto(op_type="Conv", input=["x", "w"], output=["y"], attribute=node.attribute),
        helper.make_node("Transpose", ["y"], ["result"], perm=last),
    ]
    given, made = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("image", image.shape), ("result", [None] * len(x)))
    )
    filters = numpy_helper.from_array(random.standard_normal(weight, np.float32), "w")
    graph = helper.make_graph(nodes, "alone", given, made, [filters])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    with tempfile.TemporaryDirectory() as folder:
        (rules := Path(folder, "alone.fuse")).write_text(_RULE, encoding="utf-8")
        report = matcher.fuse(model, fused := Path(folder, "fused.onnx"), rules=rules, verify=False)
        assert [group.kernel for group in report.groups] == ["native"], report.groups
        run = partial(matcher.session(fused, threads).run, None, {"image": image})
        return time_in_turns({"ours": run}, 0.5)["ours"]
