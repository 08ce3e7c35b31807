"""What `inference` removes from a training graph, and what it leaves."""

import numpy as np
import pytest

from matcher.load.tensorflow import load_tensorflow
from tests.support import run_plain
from tests.tensorflow_import.graphs import (
    DATA,
    assert_gives_tensorflows_outputs,
    checked,
    constant,
    names,
    node,
    placeholder,
    write,
)

PARTS = (
    placeholder("x", -1),
    placeholder("fed"),
    *(
        constant(name, value)
        for name, value in {"zero": 0, "one": 1, "rate": 0.2, "keep": 0.8, "up": 1.25}.items()
    ),
    node("shape", "Shape", "x"),
    node("u", "RandomUniform", "shape", dtype="type: DT_FLOAT"),
    node("sum", "Add", "keep", "u"),
    node("floor", "Floor", "sum"),
    node("high", "GreaterEqual", "u", "rate"),
    node("high_float", "Cast", "high", DstT="type: DT_FLOAT", SrcT="type: DT_BOOL"),
    node("divided", "RealDiv", "x", "keep"),
    node("multiplied", "Mul", "up", "x"),
)
DROPOUTS = {
    "floor": [node("y", "Mul", "divided", "floor")],
    "cast comparison": [node("y", "Mul", "high_float", "multiplied")],
    "select": [node("y", "SelectV2", "high", "multiplied", "zero")],
    "scale last": [node("m", "Mul", "x", "floor"), node("y", "RealDiv", "m", "keep")],
    "less": [node("low", "Less", "u", "keep"), node("y", "SelectV2", "low", "divided", "zero")],
    "fed rate": [
        node("kept", "Sub", "one", "fed"),
        node("scale", "RealDiv", "one", "kept"),
        node("scaled", "Mul", "x", "scale"),
        node("mask", "GreaterEqual", "u", "fed"),
        node("y", "SelectV2", "mask", "scaled", "zero"),
    ],
}
LOOKALIKES = {
    "no scale": [node("y", "Mul", "x", "floor")],
    "another scale": [node("d", "RealDiv", "x", "rate"), node("y", "Mul", "d", "floor")],
    "fills with one": [node("y", "SelectV2", "high", "multiplied", "one")],
    "keeps the other share": [
        node("low", "Less", "u", "rate"),
        node("y", "SelectV2", "low", "divided", "zero"),
    ],
    "plain noise": [node("y", "Mul", "divided", "u")],
}


@pytest.mark.parametrize("spelling", DROPOUTS)
def test_dropout_is_removed_however_it_is_spelled(tmp_path, spelling):
    source = load_tensorflow(write(tmp_path, *PARTS, *DROPOUTS[spelling]), outputs=["y"], inference=True)
    assert run_plain(checked(source), {"x": np.float32([1, 2])})["y"].tolist() == [1, 2]


@pytest.mark.parametrize("spelling", LOOKALIKES)
def test_other_randomness_stays(tmp_path, spelling):
    source = load_tensorflow(write(tmp_path, *PARTS, *LOOKALIKES[spelling]), outputs=["y"], inference=True)
    assert [entry.split()[1] for entry in source.missing] == ["RandomUniform"]


@pytest.mark.parametrize("name", ["keras2_block", "keras3_block"])
def test_a_keras_training_signature_comes_to_give_the_serving_outputs(name):
    assert any("--inference" in entry for entry in load_tensorflow(DATA / name, signature="train").missing)
    source = assert_gives_tensorflows_outputs(DATA / name, signature="train", inference=True)
    assert source.notes == ["removed 3 dropouts"]


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_dropout_under_a_learning_phase_goes_with_its_conditional(version):
    assert load_tensorflow(DATA / f"control_{version}.pb", outputs=["y"]).missing
    assert_gives_tensorflows_outputs(DATA / f"control_{version}.pb", outputs=["y"], inference=True)


def test_summaries_go_with_what_only_they_read(tmp_path):
    summary = node("a", "Abs", "x"), node("s", "HistogramSummary", "x", "a")
    path = write(tmp_path, placeholder("x", 2), node("y", "Neg", "x"), *summary)
    assert names(load_tensorflow(path).model.graph.outputs) == ["y", "s"]
    assert names(load_tensorflow(path, inference=True).model.graph.outputs) == ["y"]


def test_a_result_that_only_a_summary_reads_is_still_the_output(tmp_path):
    path = write(tmp_path, placeholder("x", 2), node("y", "Neg", "x"), node("s", "ScalarSummary", "x", "y"))
    assert names(load_tensorflow(path, inference=True).model.graph.outputs) == ["y"]
