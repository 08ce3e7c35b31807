"""What the library does with the files that it is given: damaged ones and awkward ones."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from matcher.runtime.session import library_path, session
from tests.runtime.graphs import fused_whole, program_of, sketch
from tests.support import TRAPS, arrays_beside, assert_same, run_plain


@pytest.mark.parametrize("path", sorted(TRAPS.glob("*.onnx")), ids=lambda path: path.stem)
def test_a_session_keeps_onnxruntimes_own_fusions_from_changing_results(path):
    running = session(path, threads=1)
    names = [output.name for output in running.get_outputs()]
    results = dict(zip(names, running.run(None, arrays_beside(path)), strict=True))
    assert_same(results, arrays_beside(path, "expected"))


def test_options_can_serve_two_sessions():
    model, feeds = sketch(lambda g: g.Relu(g.input(3)))
    options = ort.SessionOptions()
    first, second = (session(fused_whole(model), options=options).run(None, feeds) for _ in range(2))
    np.testing.assert_equal(first, second)


def projection():
    model, feeds = sketch(lambda g: g.Add(g.MatMul(g.input(2, 4), g.weight(4, 3)), g.input(2, 3)))
    for value in model.graph.input:
        for size in value.type.tensor_type.shape.dim:
            size.Clear()
    return fused_whole(model), feeds


def with_attribute(model, name, value):
    [attribute] = [attribute for attribute in model.graph.node[0].attribute if attribute.name == name]
    attribute.CopyFrom(onnx.helper.make_attribute(name, value))
    return model


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("project", "projekt", "line 5: unknown op"),
        ("project 0 3", "project 0 7", "not an earlier value"),
        ("project 0 3", "project 0", "wrong count of operands"),
        (": 1 4 3", ": 1 4 99999999999999999999", "expected an integer"),
        (": 1 4 3", ": 1 4 300", "not packed as the program says"),
        (": 1 4 3", ": 1 4000000000 4000000000", "too large"),
        ("output 5 : 1", "output 5 : 9", "an output's element type"),
        ("output 5 : 1", "output 5 : 1\noutput 4 : 1", "not as many"),
        ("output 5 : 1", "", "no output"),
        ("input : 1\nweight", "input : 7\nweight", "an input's element type"),
    ],
)
def test_a_damaged_program_is_an_onnxruntime_error(old, new, message):
    model, feeds = projection()
    with_attribute(model, "program", program_of(model).replace(old, new))
    with pytest.raises(Exception, match=f"fusematch: .*{message}"):
        run_plain(model, feeds, library_path())


def test_an_unknown_format_version_is_an_onnxruntime_error():
    model, feeds = projection()
    with pytest.raises(Exception, match="format version 4, but this library reads versions 1 to 3"):
        run_plain(with_attribute(model, "version", 4), feeds, library_path())


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("input0", (2, 5), r"inner sizes .* differ \[2, 5\]"),
        ("input1", (4, 3), r"broadcast \[2, 3\] \[4, 3\]"),
    ],
)
def test_unfit_shapes_are_an_onnxruntime_error(name, shape, message):
    model, feeds = projection()
    with pytest.raises(Exception, match=message):
        run_plain(model, feeds | {name: np.zeros(shape, np.float32)}, library_path())
