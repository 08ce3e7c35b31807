"""Each case of tests/data/tensorflow/op_cases.py gives what real TensorFlow gave."""

import onnx_ir as ir
import pytest

from matcher.graph.origin import origins_of
from matcher.load.tensorflow import load_tensorflow
from tests.support import arrays_beside, assert_same, run_plain
from tests.tensorflow_import.graphs import DATA

GRAPH = DATA / "ops.pb"
EXPECTED = arrays_beside(GRAPH, "expected")


@pytest.fixture(scope="module")
def source():
    return load_tensorflow(GRAPH, outputs=list(EXPECTED))


@pytest.fixture(scope="module")
def results(source):
    assert source.missing == []
    return run_plain(ir.to_proto(source.model), arrays_beside(GRAPH))


@pytest.mark.parametrize("case", EXPECTED)
def test_an_op_gives_tensorflows_result(results, case):
    assert_same({case: results[case]}, {case: EXPECTED[case]})


def test_declared_types_and_sizes_are_the_real_ones(source):
    for output in source.model.graph.outputs:
        real = EXPECTED[output.name]
        assert output.dtype.numpy() == real.dtype, output.name
        if output.shape is not None:
            pairs = zip(output.shape, real.shape, strict=True)
            assert all(size == actual for size, actual in pairs if isinstance(size, int)), output.name


def test_every_node_has_an_origin_in_the_file_and_every_value_its_own_name(source):
    graph = source.model.graph
    for node in graph:
        [origin] = origins_of(node)
        assert source.nodes[origin.order] == origin
    values = [
        *graph.inputs,
        *graph.initializers.values(),
        *(value for node in graph for value in node.outputs),
    ]
    assert len({value.name for value in values}) == len(values)


@pytest.mark.parametrize(
    ("case", "axes"),
    [("last_axis", [-1]), ("two_axes", [-2, -1]), ("other_shape", [-2, -1]), ("across_rows", [0, 2, 3])],
)
def test_a_batch_norm_of_rows_becomes_a_last_axis_norm_only_where_it_is_one(case, axes):
    graph = load_tensorflow(GRAPH, outputs=[f"normalization/rows_{case}"]).model.graph
    means = [node for node in graph if node.op_type == "ReduceMean"]
    assert [mean.inputs[1].const_value.numpy().tolist() for mean in means] == [axes, axes]
    assert {origins_of(mean)[0].op for mean in means} == {"FusedBatchNormV3"}
