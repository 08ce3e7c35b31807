"""Fuse a small model with a rule, and hold the result against the original on onnxruntime."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.graphs import analysed, fused, model
from tests.support import assert_same, run_plain

SIZES = {"N": 1, "B": 2, "S": 3}


def normal(*shape):
    return np.random.default_rng(shape).normal(0, 0.5, shape).astype("f")


def graph(body, inputs="float[2,4] x", outputs="float[?,?] y", opset=18, **constants):
    proto = model(body, inputs, outputs, opset=opset)
    for name, value in constants.items():
        array = np.asarray(np.float32(value) if isinstance(value, float) else value)
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto


def feeds_for(proto):
    feeds = {}
    for seed, value in enumerate(proto.graph.input):
        kind = value.type.tensor_type
        shape = [SIZES.get(dim.dim_param, dim.dim_value) for dim in kind.shape.dim]
        array = np.random.default_rng(seed).normal(0, 2, shape)
        feeds[value.name] = array.astype(helper.tensor_dtype_to_np_dtype(kind.elem_type))
    return feeds


def rewritten(proto, text):
    feeds = feeds_for(proto)
    expected = run_plain(proto, feeds)
    result = fused(onnx.ModelProto.FromString(proto.SerializeToString()), text)
    assert_same(run_plain(result, feeds), expected)
    return result


def ops_after(proto, text):
    return " ".join(node.op_type for node in rewritten(proto, text).graph.node if node.op_type != "Constant")


def refusals(proto, text):
    return "; ".join(loss.reason for loss in analysed(proto, text).losses)


def count(proto, text):
    return sum(analysed(proto, text).counts.values())
