"""Signatures, outputs, functions, variables, control flow and unknown ops."""

import re
import shutil

import numpy as np
import onnx_ir as ir
import pytest

from matcher.graph.origin import Origin, origins_of
from matcher.load.tensorflow import load_tensorflow
from matcher.support.errors import InputError
from tests.support import ZOO, run_plain
from tests.tensorflow_import.graphs import (
    DATA,
    assert_gives_tensorflows_outputs,
    checked,
    constant,
    function,
    library,
    names,
    node,
    ops_of,
    placeholder,
    shape,
    write,
)

X = placeholder("x", -1)
FLOAT = "type: DT_FLOAT"
VALUES = np.float32([1, -2])


@pytest.mark.parametrize(
    "name", ["keras2_block", "keras3_block", "keras2_vit.pb", "tf1_savedmodel", "tf1_checkpoint.meta"]
)
def test_a_model_gives_tensorflows_outputs(name):
    assert_gives_tensorflows_outputs(DATA / name)


def test_a_saved_models_file_stands_for_its_folder():
    graph = load_tensorflow(DATA / "tf1_savedmodel/saved_model.pb").model.graph
    assert (names(graph.inputs), names(graph.outputs)) == (["x"], ["y"])


def test_nodes_of_called_functions_follow_the_main_graph_and_savers_are_left_out():
    source = load_tensorflow(ZOO / "keras_encoder_savedmodel")
    assert [origin.order for origin in source.nodes] == list(range(len(source.nodes)))
    ops = [origin.op for origin in source.nodes]
    assert ops.count("Softmax") == 2 and "SaveV2" not in ops
    assert ops.index("Softmax") > ops.index("StatefulPartitionedCall")


def test_an_unknown_signature_is_refused_with_the_choices():
    with pytest.raises(InputError, match="no signature 'nope'; the file has serving_default, train"):
        load_tensorflow(DATA / "keras2_block", signature="nope")


def test_outputs_may_be_signature_keys_nodes_and_nodes_in_functions():
    wanted = ["output_0", "StatefulPartitionedCall_1:0", "encoder/embedding/GatherV2"]
    graph = load_tensorflow(ZOO / "keras_encoder_savedmodel", outputs=wanted).model.graph
    assert names(graph.outputs) == ["output_0", "StatefulPartitionedCall_1", "encoder/embedding/GatherV2"]


def test_a_misspelt_output_gets_a_suggestion():
    with pytest.raises(InputError, match=r"tf1_bert\.pb: .*did you mean 'pooled_output'"):
        load_tensorflow(ZOO / "tf1_bert.pb", outputs=["pooled_outptu"])


def test_a_placeholder_a_constant_and_a_second_port_can_be_outputs(tmp_path):
    split = node("s", "Split", "axis", "x", num_split="i: 2")
    path = write(tmp_path, X, constant("axis", 0, dtype="INT32"), constant("c", 3, 2), split)
    results = run_plain(checked(load_tensorflow(path, outputs=["x", "c", "s:1"])), {"x": VALUES})
    assert {name: value.tolist() for name, value in results.items()} == {
        "x": [1, -2],
        "c": [3, 3],
        "s:1": [-2],
    }


def test_nodes_may_be_out_of_order_and_chores_are_no_outputs(tmp_path):
    path = write(
        tmp_path,
        node("y", "Neg", "h", "^check"),
        node("h", "Relu", "x:0"),
        X,
        node("check", "Assert", "x"),
        constant("unused", 1),
        node("group", "NoOp", "^check"),
    )
    source = load_tensorflow(path)
    assert [origins_of(made) for made in source.model.graph] == [
        (Origin(1, "Relu", "h"),),
        (Origin(0, "Neg", "y"),),
    ]
    assert run_plain(checked(source), {"x": VALUES})["y"].tolist() == [-1, 0]


def test_a_placeholder_with_a_default_may_be_fed_or_not(tmp_path):
    scale = node("scale", "PlaceholderWithDefault", "two", dtype=FLOAT, shape="shape {}")
    model = checked(
        load_tensorflow(write(tmp_path, X, constant("two", 2), scale, node("y", "Mul", "x", "scale")))
    )
    assert run_plain(model, {"x": VALUES})["y"].tolist() == [2, -4]
    assert run_plain(model, {"x": VALUES, "scale": np.array(3, np.float32)})["y"].tolist() == [3, -6]


def test_a_function_called_twice_is_inlined_twice_with_its_attributes_bound(tmp_path):
    leak = function("leak", "l:activations:0", node("l", "LeakyRelu", "a", alpha='placeholder: "slope"'))
    callee = 'func { name: "leak" attr { key: "slope" value { f: 0.25 } } }'
    calls = node("h", "leak", "x", slope="f: 0.5"), node("y", "PartitionedCall", "h", f=callee)
    source = load_tensorflow(write(tmp_path, X, *calls, library(leak)))
    assert source.nodes[3:] == [Origin(3, "LeakyRelu", "l"), Origin(4, "LeakyRelu", "l")]
    assert run_plain(checked(source), {"x": VALUES})["y"].tolist() == [1, -0.25]


def test_unknown_ops_and_empty_variables_are_opaque_typed_and_all_listed(tmp_path):
    path = write(
        tmp_path,
        X,
        node("w", "VarHandleOp", dtype=FLOAT, shape=f"shape {shape(2)}", _output_shapes="list { shape {} }"),
        node("read", "ReadVariableOp", "w"),
        node("a", "Mystery", "x", _output_shapes=f"list {{ shape {shape(-1, 2)} }}"),
        node("b", "Enigma", "x", T="type: DT_INT32"),
        node("sum", "Add", "a", "b", T=FLOAT),
        node("y", "Mul", "sum", "read"),
        node("elsewhere", "Riddle", "x"),
    )
    source = load_tensorflow(path, outputs=["y"])
    assert source.missing == [
        "op Mystery (at a)",
        "op Enigma (at b)",
        "weight w (a variable with no stored value)",
    ]
    opaque = {made.op_type: made.outputs[0] for made in source.model.graph if made.domain == "tensorflow"}
    assert {value.dtype for value in opaque.values()} == {ir.DataType.FLOAT}
    assert (opaque["VarHandleOp"].shape, opaque["Mystery"].shape.rank()) == ([2], 2)


def test_a_known_op_in_a_form_with_no_conversion_is_opaque_and_says_why(tmp_path):
    path = write(tmp_path, X, placeholder("order", 1, dtype="INT32"), node("y", "Transpose", "x", "order"))
    assert load_tensorflow(path).missing == ["op Transpose (at y; input 1 is computed at run time)"]


def test_a_variable_that_a_called_function_changes_is_no_constant(tmp_path):
    body = node("bump", "AssignAddVariableOp", "v", "a"), node("read", "ReadVariableOp", "v")
    counter = function("count", "read:value:0", *body, arguments=("a", "v"), effects=["bump"])
    path = write(
        tmp_path, X, node("w", "VarHandleOp", dtype=FLOAT), node("y", "count", "x", "w"), library(counter)
    )
    assert load_tensorflow(path, outputs=["y"]).missing == ["weight w (the graph may change it as it runs)"]


def test_a_meta_graph_without_its_checkpoint_lists_its_weights(tmp_path):
    shutil.copy(DATA / "tf1_checkpoint.meta", tmp_path)
    source = load_tensorflow(tmp_path / "tf1_checkpoint.meta")
    assert sorted(entry.split()[1] for entry in source.missing) == ["bias", "kernel", "table"]


@pytest.mark.parametrize(("version", "tanhs"), [("v1", 2), ("v2", 1)])
def test_a_loop_is_opaque_and_the_graph_goes_on_after_it(version, tanhs):
    source = load_tensorflow(DATA / f"control_{version}.pb", outputs=["looped"])
    assert ops_of(source).count("Tanh") == tanhs
    assert any(re.match("op (Merge|StatelessWhile) ", entry) for entry in source.missing)
    made = set(source.model.graph.inputs) | set(source.model.graph.initializers.values())
    for step in source.model.graph:
        assert made.issuperset(step.inputs)
        made.update(step.outputs)


def test_a_long_chain_written_backwards_needs_no_recursion(tmp_path):
    chain = [node(f"n{index + 1}", "Neg", f"n{index}") for index in range(3000)]
    assert ops_of(load_tensorflow(write(tmp_path, *chain[::-1], placeholder("n0", 2)))) == ["Neg"] * 3000


@pytest.mark.parametrize(("producer", "declared"), [(21, None), (22, [])])
def test_an_old_placeholder_with_an_empty_shape_has_an_unknown_one(tmp_path, producer, declared):
    path = write(tmp_path, placeholder("x"), node("y", "Neg", "x"), f"versions {{ producer: {producer} }}")
    assert load_tensorflow(path).model.graph.inputs[0].shape == declared
