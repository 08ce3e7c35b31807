"""Faults put into a fused file, which verification must find and place."""

import math

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import matcher
from matcher.cli import main
from matcher.verify.protos import bodies_of, nodes_within
from tests.io.models import normal, parse
from tests.support import ZOO

BERT, INT8, FLOAT16 = (ZOO / f"bert_eager_ts14{suffix}.onnx" for suffix in ("", "_int8", "_float16"))


def tensors(model):
    nodes = list(nodes_within(model.graph.node))
    graphs = [model.graph, *(body for node in nodes for body in bodies_of(node))]
    constants = [node.attribute[0].t for node in nodes if node.op_type == "Constant"]
    return [tensor for graph in graphs for tensor in graph.initializer] + constants


def scale(tensor, factor):
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array((array * factor).astype(array.dtype), tensor.name))


def with_constant_scaled(path, value, factor):
    """The last constant of that value, so that right layers come before the wrong one."""
    model = onnx.load(path)
    single = [tensor for tensor in tensors(model) if math.prod(tensor.dims) == 1]
    scale([t for t in single if abs(numpy_helper.to_array(t).item() / value - 1) < 1e-3][-1], factor)
    return model


def fused(model, folder):
    matcher.fuse(model, folder / "fused.onnx", verify=False)
    return onnx.load(folder / "fused.onnx")


def metadata(node):
    return {entry.key: entry.value for entry in node.metadata_props}


@pytest.fixture(scope="module")
def fused_bert(tmp_path_factory):
    return fused(BERT, tmp_path_factory.mktemp("fused")).SerializeToString()


def with_a_group_weight_scaled(data):
    model = onnx.ModelProto.FromString(data)
    matrices = {tensor.name: tensor for tensor in model.graph.initializer if len(tensor.dims) == 3}
    node = [n for n in model.graph.node if n.domain == "fusematch" and matrices.keys() & set(n.input)][2]
    scale(next(matrices[name] for name in node.input if name in matrices), 1.01)
    return model, node


def test_a_weight_that_is_one_percent_larger_is_found_with_its_group(fused_bert, tmp_path, capfd):
    model, node = with_a_group_weight_scaled(fused_bert)
    onnx.save(model, tmp_path / "tampered.onnx")
    with pytest.raises(SystemExit) as exited:
        main(["verify", str(BERT), str(tmp_path / "tampered.onnx")])
    said = capfd.readouterr().out
    assert exited.value.code == 1
    assert f"the first group that diverges is {node.name!r} (rule {metadata(node)['fusematch.rule']})" in said
    assert "MatMul '/" in said


def test_a_file_without_metadata_still_has_its_group_named(fused_bert):
    model, node = with_a_group_weight_scaled(fused_bert)
    for each in model.graph.node:
        each.ClearField("metadata_props")
    found = matcher.verify(BERT, model).divergence
    assert found.rules == (node.name,)
    assert "MatMul" in {origin.op for origin in found.nodes}


def test_a_tolerance_accepts_the_same_file(fused_bert):
    assert matcher.verify(BERT, with_a_group_weight_scaled(fused_bert)[0], rtol=0.1).status == "agreed"


@pytest.mark.parametrize(
    ("original", "constant", "factor", "op"),
    [
        (BERT, 2**0.5, 1.01, "Erf"),
        (BERT, 8**0.5, 1.02, "Softmax"),
        (ZOO / "gpt2_eager_ts14.onnx", 0.044715, 1.01, "Tanh"),
        (INT8, 2**0.5, 1.01, "Erf"),
        (INT8, 8**0.5, 1.02, "Softmax"),
        (FLOAT16, 2**0.5, 1.1, "Erf"),
    ],
    ids=["gelu", "attention", "tanh gelu", "int8 gelu", "int8 attention", "float16 gelu"],
)
def test_a_wrong_constant_is_found_where_it_is(original, constant, factor, op, tmp_path):
    result = matcher.verify(original, fused(with_constant_scaled(original, constant, factor), tmp_path))
    assert result.status == "differs"
    # A formula with a wrong constant may match no rule, and then the node itself is named.
    assert {op, "Div", "Mul"} & {node.op for node in result.divergence.nodes}


def test_a_wrong_scale_of_an_int8_weight_is_found(tmp_path):
    model = onnx.load(INT8)
    scale([tensor for tensor in model.graph.initializer if tensor.name.endswith("_scale")][-1], 1.01)
    result = matcher.verify(INT8, fused(model, tmp_path))
    assert (result.status, bool(result.divergence)) == ("differs", True)


@pytest.mark.parametrize("way", ["With", "Without"])
def test_the_kernel_and_the_function_are_each_checked(way, tmp_path):
    original = parse(
        "g (float[n, 32] x) => (float[n, 32] y) { h = MatMul(x, w)  y = Relu(h) }", w=normal(32, 32)
    )
    model = fused(original, tmp_path)
    if way == "With":
        program = next(each for each in model.graph.node[-1].attribute if each.name == "program")
        program.s = program.s.replace(b"relu", b"abs")
    else:
        next(node for node in model.functions[0].node if node.op_type == "Relu").op_type = "Abs"
    assert f"{way} the library, on the values" in matcher.verify(original, model).summary


def test_a_fault_outside_any_group_is_found_with_its_node(tmp_path):
    text = """g (float[n, 32] x) => (float[n, 32] y) <int64 axis = {1}> { a = CumSum(x, axis)
        b = Mod <fmod = 1> (a, period)  c = CumSum(b, axis)  h = MatMul(c, w)  y = Relu(h) }"""
    original = parse(text, period=np.full(32, 1.7, np.float32), w=normal(32, 32))
    model = fused(original, tmp_path)
    scale(next(tensor for tensor in model.graph.initializer if tensor.name == "period"), 1.001)
    result = matcher.verify(original, model)
    assert "outside any group" in result.summary
    assert [node.op for node in result.divergence.nodes] == ["Mod"]


@pytest.mark.parametrize("weight", ["v", "w"])
@pytest.mark.parametrize("condition", ["Identity(flag)", "Greater(total, zero)"])
def test_a_fault_in_either_branch_is_found_even_if_no_input_takes_it(condition, weight, tmp_path):
    text = f"""g (float[n, 32] x, bool flag) => (float[n, 32] y) <float zero = {{0}}> {{
        total = ReduceL1 <keepdims = 0> (x)  which = {condition}
        y = If (which) <
            then_branch = a () => (float[n, 32] r) {{ h = MatMul(x, v)  r = Relu(h) }},
            else_branch = b () => (float[n, 32] r) {{ h = MatMul(x, w)  r = Tanh(h) }} > }}"""
    weights = {"v": normal(32, 32), "w": normal(32, 32, seed=1) / 8}
    original = parse(text, **weights)
    assert "2 of 2 groups" in matcher.verify(original, fused(original, tmp_path)).summary
    tampered = fused(parse(text, **weights | {weight: weights[weight] * np.float32(1.01)}), tmp_path)
    found = matcher.verify(original, tampered).divergence
    assert [node.op for node in found.nodes] == ["MatMul", "Relu" if weight == "v" else "Tanh"]


def test_a_fault_in_a_loop_is_found(tmp_path):
    text = """g (float[n, 32] x) => (float[n, 32] y) <int64 turns = {3}, bool go = {1}> {
        y = Loop (turns, go, x) <body = b (int64 i, bool on, float[n, 32] s) => (bool more, float[n, 32] r) {
            more = Identity(on)  h = MatMul(s, w)  r = Tanh(h) }> }"""
    original, wrong = (parse(text, w=normal(32, 32) / np.float32(size)) for size in (4, 4.04))
    assert matcher.verify(original, fused(original, tmp_path)).status == "agreed"
    found = matcher.verify(original, fused(wrong, tmp_path)).divergence
    assert [node.op for node in found.nodes] == ["MatMul", "Tanh"]


def test_an_inner_value_may_mean_something_else_under_the_same_name():
    text = "g (float[n, 8] x) => (float[n, 8] y) { h = BODY }"
    one, other = (
        parse(text.replace("BODY", body)) for body in ("Abs(x)  y = Neg(h)", "Neg(x)  y = Min(h, x)")
    )
    noise = parse(text.replace("BODY", "Neg(x)  y = Max(h, x)"))
    assert (matcher.verify(one, other).status, matcher.verify(one, noise).status) == ("agreed", "differs")
