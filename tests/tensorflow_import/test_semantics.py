"""Where a graph means something other than its nodes suggest."""

import shutil

import numpy as np
import pytest

import matcher
from matcher.load.tensorflow import load_tensorflow, messages
from matcher.support.errors import InputError
from tests.support import run_plain
from tests.tensorflow_import.graphs import (
    DATA,
    assert_gives_tensorflows_outputs,
    checked,
    constant,
    node,
    ops_of,
    placeholder,
    write,
)

MAIN_OP = DATA / "main_op_savedmodel"


def test_the_constants_that_a_main_op_assigns_replace_the_stored_ones():
    assert_gives_tensorflows_outputs(MAIN_OP, outputs=["y"])


def test_a_variable_that_a_main_op_computes_has_no_value():
    assert load_tensorflow(MAIN_OP).missing == ["weight raised (the SavedModel's main op computes it)"]


@pytest.mark.parametrize("collection", ["saved_model_main_op", "legacy_init_op", None])
def test_a_main_op_is_found_however_it_was_recorded(collection, tmp_path):
    folder = shutil.copytree(MAIN_OP, tmp_path / "model")
    saved_model = messages.new("SavedModel")
    saved_model.ParseFromString((folder / "saved_model.pb").read_bytes())
    [meta] = saved_model.meta_graphs
    for key in ("saved_model_main_op", "legacy_init_op"):
        meta.collection_def.pop(key, None)
    meta.signature_def.pop("__saved_model_init_op", None)
    if collection:
        meta.collection_def[collection].node_list.value.append("group_deps")
    else:
        meta.signature_def["__saved_model_init_op"].outputs["__saved_model_init_op"].name = "group_deps"
    (folder / "saved_model.pb").write_bytes(saved_model.SerializeToString())
    model = checked(load_tensorflow(folder, outputs=["y"]))
    assert run_plain(model, {"x": np.float32([1, 0])})["y"].tolist() == [17, 8]


@pytest.mark.parametrize(
    ("versions", "shape"),
    [("", None), ("versions { producer: 21 }", None), ("versions { producer: 22 }", [])],
)
def test_an_empty_shape_means_a_scalar_only_in_a_graph_of_a_later_version(versions, shape, tmp_path):
    path = write(tmp_path, placeholder("x"), node("y", "Neg", "x"), versions)
    assert load_tensorflow(path).model.graph.inputs[0].shape == shape


def test_a_scatter_that_ignores_bad_indices_is_not_converted(tmp_path):
    inputs = placeholder("x", 3), placeholder("i", 1, 1, dtype="INT32"), placeholder("u", 1)
    scatter = node("y", "TensorScatterUpdate", "x", "i", "u", bad_indices_policy='s: "IGNORE"')
    [missing] = load_tensorflow(write(tmp_path, *inputs, scatter)).missing
    assert "ignoring bad indices" in missing


def test_a_filter_that_does_not_divide_the_channels_is_refused(tmp_path):
    inputs = placeholder("x", 1, 4, 4, 3), constant("w", 1, 1, 1, 2, 2)
    with pytest.raises(InputError, match="from 2 to 2 channels does not fit an input with 3"):
        load_tensorflow(write(tmp_path, *inputs, node("y", "Conv2D", "x", "w", padding='s: "VALID"')))


def test_the_maximum_in_a_softmax_needs_no_test_for_nan():
    source = load_tensorflow(DATA / "ops.pb", outputs=["reductions/softmax_with_nan"])
    assert [op for op in ops_of(source) if op != "Identity"] == [
        "ReduceMax",
        "Sub",
        "Exp",
        "ReduceSum",
        "Div",
    ]


@pytest.mark.parametrize("verify", [True, False])
def test_an_op_that_onnxruntime_lacks_for_its_type_is_named_and_nothing_is_written(verify, tmp_path):
    path = write(tmp_path, placeholder("x", 3, dtype="DOUBLE"), node("y", "Erf", "x"))
    with pytest.raises(InputError, match="Erf"):
        matcher.fuse(path, tmp_path / "out.onnx", verify=verify)
    assert not (tmp_path / "out.onnx").exists()
