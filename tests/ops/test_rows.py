"""Each column of the op table against onnxruntime."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime.capi import _pybind_state

from matcher.graph.operands import schema_of
from matcher.ops import CLASSES, FAILURES, OPS, defaults, evaluate
from tests.support import run_plain

OPSET = 24
RANDOM = np.random.default_rng(0)
SCHEMAS = {f"{s.domain}.{s.name}".lstrip("."): s for s in _pybind_state.get_all_operator_schema()}
TRUTHS = {"And", "Or", "Xor", "Not"}


def floats(*shape):
    return RANDOM.normal(0, 2, shape).astype(np.float32)


def ints(*items):
    return np.array(items)


def assert_agrees(name, inputs, attributes, opset=OPSET, outputs=1):
    domain, _, op = name.rpartition(".")
    feeds = {f"x{at}": array for at, array in enumerate(inputs)}
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, feeds, results, domain=domain, **attributes)],
        "g",
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for k, a in feeds.items()
        ],
        [onnx.ValueInfoProto(name=result) for result in results],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    expected = run_plain(helper.make_model(graph, opset_imports=imports, ir_version=10), feeds).values()
    for found, wanted in zip(evaluate(name, inputs, attributes, opset, outputs), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, strict=True)


def operands_for(op):
    schema = schema_of(op.name, OPSET) or SCHEMAS[op.name]
    count = 3 if schema.max_input > 9 else schema.max_input if schema.domain else schema.min_input
    arrays = [floats(2, 6), *(floats(6) for _ in range(count - 1))]
    if op.name in TRUTHS or op.name.startswith("Bitwise"):
        return [array > 0 if op.name in TRUTHS else array.astype(np.int32) for array in arrays]
    return [arrays[0] > 0, *arrays[1:]] if op.name == "Where" else arrays


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, op in OPS.items()
        if (op.elementwise or op.reduces) and ("." in name or schema_of(name, OPSET)) and name != "Cast"
    ],
)
def test_a_reference_gives_what_onnxruntime_gives(name):
    assert_agrees(name, operands_for(OPS[name]), {"fmod": 1} if name == "Mod" else {})


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "opset", "outputs"),
    [
        ("Softmax", [floats(2, 3, 4)], {}, 11, 1),
        ("LogSoftmax", [floats(2, 3, 4)], {"axis": 1}, 13, 1),
        ("Clip", [floats(9)], {"min": -1.0}, 9, 1),
        ("Cast", [floats(9)], {"to": 6}, 13, 1),
        ("Div", [ints(-7, 7), ints(2, -2)], {}, 13, 1),
        ("Split", [floats(7)], {"num_outputs": 3}, 18, 3),
        ("Split", [floats(2, 6)], {"axis": -1}, 13, 2),
        ("Slice", [floats(4, 5)], {"starts": [1], "ends": [-1], "axes": [1]}, 9, 1),
        ("Pad", [floats(2, 3)], {"pads": [0, 1, 1, 2], "value": 3.0}, 10, 1),
        ("Pad", [floats(2, 3), ints(0, 1, 0, 2)], {"mode": "reflect"}, 18, 1),
        ("Trilu", [floats(3, 4), np.array(1)], {"upper": 0}, 14, 1),
        ("GatherElements", [floats(2, 3), ints([0, -1])], {"axis": 1}, 13, 1),
        ("CumSum", [floats(2, 3), np.array(1)], {"exclusive": 1, "reverse": 1}, 14, 1),
        ("ReduceL2", [floats(2, 3)], {"axes": [0], "keepdims": 0}, 13, 1),
        ("ArgMax", [np.float32([1, 3, 3])], {"select_last_index": 1}, 13, 1),
        ("Gemm", [floats(3, 2), floats(4, 3), floats(4)], {"transA": 1, "transB": 1, "beta": 2.0}, 13, 1),
        ("Einsum", [floats(2, 3), floats(4, 3)], {"equation": "ik,jk->ji"}, 13, 1),
        ("LayerNormalization", [floats(2, 4), floats(4)], {}, 14, 1),
        ("SimplifiedLayerNormalization", [floats(2, 4), floats(4)], {}, 14, 1),
        ("InstanceNormalization", [floats(1, 2, 4), floats(2), floats(2)], {}, 14, 1),
        ("BatchNormalization", [floats(1, 2, 4), *np.abs(floats(4, 2))], {}, 15, 1),
        ("com.microsoft.SkipLayerNormalization", [*floats(2, 1, 3, 4), *floats(3, 4)], {}, 14, 1),
        ("com.microsoft.SkipSimplifiedLayerNormalization", [*floats(2, 1, 3, 4), *floats(2, 4)], {}, 14, 1),
    ],
)
def test_a_reference_reads_the_settings_of_each_opset(name, inputs, attributes, opset, outputs):
    assert_agrees(name, inputs, attributes, opset, outputs)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes"),
    [
        ("Div", [ints(1), ints(0)], {}),
        ("Cast", [np.float32([1e20])], {"to": 6}),
        ("Reshape", [floats(4), ints(-2, 2)], {}),
        ("Relu", [floats(4)], {"unheard_of": 1}),
        ("Conv", [floats(1, 1, 1), floats(1, 1, 1)], {}),
    ],
)
def test_no_result_is_given_where_onnxruntime_might_give_another(name, inputs, attributes):
    with pytest.raises(FAILURES):
        evaluate(name, inputs, attributes, OPSET)


def test_the_algebra_holds_for_the_references():
    for op in OPS.values():
        if op.commutative or op.mirror:
            x, y = operands_for(op)[:2]
            assert np.allclose(op.reference(x, y), OPS[op.mirror or op.name].reference(y, x)), op.name
        if op.associative:
            f, z = op.reference, y[::-1]
            assert np.allclose(f(f(x, y), z), f(x, f(y, z)), atol=1e-5), op.name


def test_rows_that_stand_in_for_a_schema_name_what_onnxruntime_names():
    for name, op in OPS.items():
        assert name in SCHEMAS or schema_of(name, onnx.defs.onnx_opset_version()), name
        if "." in name or op.defaults:
            schema = SCHEMAS[name]
            assert op.defaults.keys() == schema.attributes.keys(), name
            for key, attribute in schema.attributes.items():
                if (stated := onnx.AttributeProto.FromString(attribute._default_value)).type:
                    data = helper.get_attribute_value(stated)
                    assert defaults(name, 14)[key] == (data.decode() if isinstance(data, bytes) else data), (
                        key
                    )


def test_defaults_follow_the_opset():
    assert (defaults("Softmax", 11)["axis"], defaults("Softmax", 13)["axis"]) == (1, -1)


def test_the_classes_are_those_of_the_manual():
    assert list(CLASSES) == ["Elementwise", "Layout", "Reduction", "Reshaping"]
    assert CLASSES["Reshaping"] == {"Flatten", "Reshape", "Squeeze", "Unsqueeze"} < CLASSES["Layout"]
