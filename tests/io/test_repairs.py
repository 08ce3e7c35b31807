"""Files that are invalid by the letter of ONNX, and that onnxruntime runs."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from matcher.export.save import temporary_model
from matcher.load import load
from matcher.support.errors import InputError
from tests.io.models import parse, saved
from tests.support import assert_same, run_plain

FEEDS = {"x": np.float32([-1, 2])}
LOCAL = '<domain: "local", opset_import: ["": %d]> F (x) => (y) { %s }'


def graph(body, *initializers, functions="", **versions):
    model = parse(f"g (float[2] x) => (float[2] y) {{ {body} }} {functions}", **versions)
    model.graph.initializer.extend(initializers)
    return model


def constant(value, name="w"):
    return f" {name} = Constant <value = float[2] {{{value}, {value}}}> () "


def filled(value, name="w", rows=()):
    return numpy_helper.from_array(np.full((*rows, 2), value, np.float32), name)


def without_default_opset():
    model = graph("y = Relu(x)")
    model.opset_import[0].CopyFrom(helper.make_opsetid("com.microsoft", 1))
    return model


LARGEST = "m = ReduceMax <axes = [0], keepdims = 0> (w)  y = Add(x, m)"
MODELS = {
    "a domain is not imported": graph("y = com.microsoft.Gelu(x)"),
    "the classical domain is not imported": graph("y = ai.onnx.ml.Binarizer(x)"),
    "the default domain is not imported": without_default_opset(),
    "an old opset has only ops that never changed": graph("y = Relu(x)", opset=6),
    "the IR version is zero": graph("y = Relu(x)", ir_version=0),
    "an initializer stands twice": graph("y = Add(x, w)", filled(1), filled(2)),
    "a weight stands twice": graph(LARGEST, filled(3, rows=[2000]), filled(3, rows=[2000])),
    "a Constant stands twice": graph(constant(1) + "a = Add(x, w)" + constant(2) + "y = Add(a, w)"),
    "a Constant has an initializer's name": graph(constant(2) + "y = Add(x, w)", filled(1)),
    "a Constant has an input's name": graph(constant(2, "x") + "y = Neg(x)"),
    "a Constant has two values": graph("w = Constant <value_float = 1.0, value_int = 2> ()  y = Add(x, w)"),
    "a Constant has an input": graph("w = Constant <value_float = 3.0> (x)  y = Add(x, w)"),
    "a Constant is newer than its opset": graph(
        "w = Constant <value_float = 3.0> ()  y = Add(x, w)", opset=9
    ),
    "an initializer has no name": graph("y = Neg(x)", filled(1, "")),
    "an unused initializer is empty": graph("y = Neg(x)", onnx.TensorProto(name="w", data_type=1, dims=[2])),
    "an unused function is broken": graph("y = Neg(x)", functions=LOCAL % (17, "y = Neg(ghost)")),
    "a function has an old opset": graph(
        "y = local.F(x)", functions=LOCAL % (6, "y = Neg(x)"), imports=', "local": 1'
    ),
}


@pytest.mark.parametrize("kind", MODELS)
def test_what_onnxruntime_runs_is_read_as_it_reads_it(kind, tmp_path):
    path = saved(MODELS[kind], tmp_path / "m.onnx")
    source = load(path)
    assert [node.op for node in source.nodes] == [node.op_type for node in MODELS[kind].graph.node]
    with temporary_model(source.model) as written:
        onnx.checker.check_model(written)
        assert_same(run_plain(written, FEEDS), run_plain(path, FEEDS))


def test_different_weights_of_one_name_are_refused_because_onnxruntime_may_take_either():
    with pytest.raises(InputError, match="'w' is defined twice, with different values"):
        load(graph(LARGEST, filled(1, rows=[100]), filled(2, rows=[100])))


def in_latin_1(model, path):
    path.write_bytes(model.SerializeToString().replace(b"cafe", "café".encode("latin-1")))
    return path


@pytest.mark.parametrize("body", ["[cafe] y = Neg(x)", "cafe = Abs(x)  y = Neg(cafe)", "y = Neg(x)"])
def test_names_and_remarks_need_not_be_utf_8(body, tmp_path):
    model = graph(body)
    model.graph.node[0].doc_string = model.producer_name = model.graph.name = "cafe"
    model.metadata_props.add(key="cafe", value="cafe")
    path = in_latin_1(model, tmp_path / "m.onnx")
    with temporary_model(load(path).model) as written:
        assert_same(run_plain(written, FEEDS), run_plain(path, FEEDS))
        assert onnx.load(written).graph.node[0].doc_string == r"caf\xe9"


def test_an_input_whose_name_would_change_is_refused(tmp_path):
    model = parse("g (float[2] cafe) => (float[2] y) { y = Neg(cafe) }")
    with pytest.raises(InputError, match=r"input or output b'caf.xe9' is not UTF-8"):
        load(in_latin_1(model, tmp_path / "m.onnx"))
