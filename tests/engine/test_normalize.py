import cProfile

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from benchmarks.synthetic import blocks
from matcher.graph.builder import Builder
from matcher.graph.dims import as_declared
from matcher.graph.facts import shape_of
from matcher.graph.origin import origins_of
from matcher.load import load
from matcher.normalize import normalize, renormalize
from tests.graphs import assert_fuses_faithfully, fused, groups, model
from tests.support import run_plain

INDICES = (
    "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] minus = {-1}, int64[1] four = {4}, int64[1] two = {2}"
)
SUM = "ReduceSum(x, axes=[-1], keepdims=0)"
NO_MATCH = "rule r(x) { yield Acosh(x) }"


def normalized(proto):
    source = load(proto)
    normalize(source.model)
    return source.model.graph


def ops_of(graph):
    return [node.op_type for node in graph]


def ones(**shapes):
    return {
        name: np.arange(np.prod(shape), dtype=np.float32).reshape(shape) for name, shape in shapes.items()
    }


@pytest.mark.parametrize("batch", [0, 3])
def test_a_target_read_off_the_tensor_itself_becomes_a_constant(batch):
    body = """a = Relu(x) s = Shape(a) b = Gather(s, i0) n = Gather(s, i1)
              t = Concat<axis=0>(b, n, two, four) y = Reshape(a, t)"""
    proto = model(body, "float[b,n,8] x", "float[?,?,2,4] y", INDICES)
    graph = normalized(proto)
    assert ops_of(graph) == ["Relu", "Reshape"]
    assert graph[1].inputs[1].const_value.numpy().tolist() == [0, 0, 2, 4]
    assert_fuses_faithfully(proto, ones(x=(batch, 5, 8)), NO_MATCH)


@pytest.mark.parametrize(("left", "right"), [(1, 3), (3, 1), (3, 3)])
def test_shapes_are_read_from_the_inputs_even_when_these_belie_their_names(left, right):
    body = "a = Add(x, z) s = Shape(a) y = Expand(one, s)"
    proto = model(body, "float[b,4] x, float[b,4] z", constants="float one = {1}")
    assert "Add" not in ops_of(normalized(proto))
    assert_fuses_faithfully(proto, ones(x=(left, 4), z=(right, 4)), NO_MATCH)


def test_shapes_survive_the_expand_idiom():
    body = """s = Shape(x) b = Gather(s, i0) t = Concat<axis=0>(b, minus) r = Shape(t)
              o = ConstantOfShape<value = int64[1] {1}>(r) m = Mul(o, minus) e = Equal(t, m)
              u = Where(e, o, t) y = Expand(row, u)"""
    graph = normalized(model(body, "float[b,4] x", constants=f"{INDICES}, float[1,2] row = {{1, 2}}"))
    assert shape_of(graph.outputs[0]) == (shape_of(graph.inputs[0])[0], 2)


def test_stale_declared_shapes_are_not_believed():
    proto = model(
        "a = Relu(x) y = Reshape(a, t) w = Neg(y)", "float[b,4] x", "float[?,?] w", "int64[2] t = {2,4}"
    )
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [2, 4]))
    assert "Reshape" in ops_of(normalized(proto))


def test_integer_division_folds_as_onnx_truncates():
    proto = model(
        "q = Div(a, b) y = Add(x, q)", "int64[1] x", "int64[1] y", "int64[1] a = {-7}, int64[1] b = {2}"
    )
    assert normalized(proto)[0].inputs[1].const_value.numpy().tolist() == [-3]


def test_a_huge_constant_is_not_folded():
    proto = model("c = ConstantOfShape(s) y = Add(x, c)", constants="int64[2] s = {1000000, 1000000}")
    assert ops_of(normalized(proto)) == ["ConstantOfShape", "Add"]


def test_a_transposed_weight_is_a_weight_and_is_not_read():
    proto = model("t = Transpose(w) y = MatMul(x, t)", "float[2,100] x")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(ones(w=(90, 100))["w"] / 9000, "w"))
    [product] = normalized(proto)
    assert isinstance(product.inputs[1].const_value, ir.LazyTensor)
    assert_fuses_faithfully(proto, ones(x=(2, 100)))


@pytest.mark.parametrize("op", ["Bernoulli", "RandomUniformLike", "custom.Draw"])
def test_what_may_be_random_is_not_merged(op):
    assert len(normalized(model(f"a = {op}(x) b = {op}(x) y = Sub(a, b)"))) == 3


def test_merged_twins_keep_both_origins():
    graph = normalized(model("a = Add(x, z) b = Add(z, x) y = Mul(a, b)"))
    assert [origin.name for origin in origins_of(graph[0])] == ["a", "b"]


def test_an_if_on_a_known_shape_becomes_its_branch():
    body = """s = Shape(x) n = Gather(s, i1) c = Equal(n, four) a = If(c) <
        then_branch = t () => (float[?,4] p) { k = Constant<value_float=2.0>() p = Mul(x, k) },
        else_branch = e () => (float[?,4] q) { q = Neg(x) }> y = Relu(a)"""
    proto = model(body, "float[b,4] x", constants=INDICES)
    assert ops_of(normalized(proto)) == ["Mul", "Relu"]
    assert_fuses_faithfully(proto, ones(x=(3, 4)), NO_MATCH)


def test_the_nodes_of_an_inlined_function_stem_from_its_call():
    proto = model("a = custom.Pair(x) y = Neg(a)")
    text = '<domain: "custom", opset_import: ["": 18]> Pair (p) => (r) { q = Relu(p) r = Tanh(q) }'
    proto.functions.append(onnx.parser.parse_function(text))
    assert [(node.op_type, origins_of(node)[0].op) for node in normalized(proto)] == [
        ("Relu", "Pair"),
        ("Tanh", "Pair"),
        ("Neg", "Neg"),
    ]


def with_contrib(proto):
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


@pytest.mark.parametrize(
    "op",
    [
        'Resize(x, "", scales)',
        "MaxPool<ceil_mode=1, kernel_shape=[2,2], pads=[1,1,1,1], strides=[2,2]>(x)",
        "ConvTranspose<strides=[2,2]>(x, x)",
    ],
)
def test_a_length_that_onnx_and_onnxruntime_may_count_differently_is_read_at_run_time(op):
    constants = "float[4] scales = {1, 1, 0.7, 0.7}"
    proto = model(f"a = {op} s = Shape(a) y = Neg(s)", "float[1,1,5,10] x", "int64[4] y", constants)
    assert "Shape" in ops_of(normalized(proto))
    assert_fuses_faithfully(proto, ones(x=(1, 1, 5, 10)), NO_MATCH)


def test_a_declared_shape_after_an_unknown_op_is_a_hint_and_leaves_the_file():
    body = "a = com.microsoft.Inverse(x) s = Shape(a) r = Relu(a) y = Reshape(r, s)"
    proto = with_contrib(model(body, "float[b,2,2] x", "float[?,?,?] y"))
    proto.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [1, 2, 2]))
    result = normalized(proto)[0].outputs[0]
    assert [as_declared(size) for size in shape_of(result)] == [1, 2, 2]
    assert not any(isinstance(size, int) for size in shape_of(result))
    assert not any(isinstance(size, int) for size in result.shape)
    assert_fuses_faithfully(proto, {"x": np.tile(np.eye(2, dtype=np.float32), (3, 1, 1))}, NO_MATCH)


def test_what_a_loop_carries_may_outgrow_its_declared_shape():
    body = """y, n = Loop(three, "", x) <
              body = b (int64 i, bool go, float[2] v) => (bool on, float[?] w, int64 s) {
              on = Identity(go) s = Size(v) w = Concat<axis=0>(v, v) }>"""
    proto = model(body, "float[?] x", "float[?] y, int64[3] n", "int64 three = {3}")
    assert "Size" in [node.op_type for node in normalized(proto).all_nodes()]


def test_a_view_of_a_weight_that_cannot_be_is_left_alone():
    proto = model("r = Reshape(w, t) y = Add(x, r)", constants="float[3] w = {1,2,3}, int64[2] t = {1,4}")
    assert ops_of(normalized(proto)) == ["Reshape", "Add"]


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, 2**31, -(2**63), -3, 1])
@pytest.mark.parametrize("start", [-1, -9, 9])
def test_a_backward_slice_folds_as_onnxruntime_runs_it(start, end):
    constants = f"{INDICES}, float[4] w = {{1,2,3,4}}, int64[1] s = {{{start}}}, int64[1] e = {{{end}}}"
    proto = model("t = Slice(w, s, e, i0, minus) y = Mul(x, t)", "float[1] x", "float[?] y", constants)
    [product] = normalized(proto)
    expected = run_plain(proto, {"x": np.ones(1, np.float32)})["y"]
    assert product.inputs[1].const_value.numpy().tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("call", "factor"), [('"", y = custom.Gate(x)', np.positive), ("y = custom.Gate(x)", np.ones_like)]
)
def test_a_call_may_leave_results_of_its_function_out(call, factor):
    proto = model(call)
    text = '<domain: "custom", opset_import: ["": 18]> Gate (p) => (s, r) { s = Sigmoid(p) r = Mul(p, s) }'
    proto.functions.append(onnx.parser.parse_function(text))
    [y] = run_plain(fused(proto), feeds := ones(x=(2, 4), z=(2, 4))).values()
    np.testing.assert_allclose(y, factor(feeds["x"]) / (1 + np.exp(-feeds["x"])), rtol=1e-5)


def test_constants_of_more_axes_than_numpy_has_are_not_read():
    axes = ",".join(map(str, range(65)))
    proto = model(
        "u = Unsqueeze(c, axes) y = Add(u, u)", constants=f"float c = {{1}}, int64[65] axes = {{{axes}}}"
    )
    graph = normalized(proto)
    assert ops_of(graph) == ["Unsqueeze", "Add"] and shape_of(graph.outputs[0]) == (1,) * 65


def test_a_sequence_has_no_shape_but_its_elements_have_a_type():
    body = "s = SequenceConstruct(x, z) t = Identity(s) a = SequenceAt(t, zero) y = Relu(a)"
    graph = normalized(model(body, constants="int64 zero = {0}"))
    assert ops_of(graph) == ["SequenceConstruct", "SequenceAt", "Relu"]
    assert shape_of(graph[0].outputs[0]) is None and graph[1].outputs[0].dtype == ir.DataType.FLOAT


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Where(yes, x, z) y = Relu(a)", "Relu"),
        ("n = Neg(z) a = Where(no, n, x) y = Relu(a)", "Relu"),
        ("m = ReduceMax(x, i1) a = Where(yes, m, z) y = Relu(a)", "ReduceMax Where Relu"),
        ("m = ReduceMax(x, i1) s = Shape(x) e = Expand(m, s) y = Sub(x, e)", "ReduceMax Sub"),
        ("m = ReduceMax(x, i1) e = Tile(m, across) y = Sub(e, x)", "ReduceMax Sub"),
        ("m = ReduceMax(x, i1) e = Expand(m, four) y = Sub(m, e)", "ReduceMax Expand Sub"),
        ("m = ReduceMax(x, i1) e = Expand(m, four) y = Mul(e, e)", "ReduceMax Expand Mul"),
        ("m = ReduceSum<keepdims=0>(x, i1) r = Reshape(m, column) y = Div(x, r)", "ReduceSum Div"),
        ("m = ReduceSum<keepdims=0>(x, i0) r = Reshape(m, column) y = Neg(r)", "ReduceSum Reshape Neg"),
    ],
)
def test_spellings_that_add_nothing_are_taken_out(body, left):
    constants = (
        "bool yes = {1}, bool[1] no = {0}, int64[2] across = {1,4}, int64[2] column = {-1,1}, " + INDICES
    )
    proto = model(body, constants=constants)
    assert ops_of(normalized(proto)) == left.split()
    assert_fuses_faithfully(proto, ones(x=(2, 4), z=(2, 4)), NO_MATCH)


@pytest.mark.parametrize(
    ("body", "formula"),
    [
        (
            "m = ReduceMax(x, i1) s = Shape(x) e = Expand(m, s) y = Sub(x, e)",
            "x - Expand(ReduceMax(x, ...), _)",
        ),
        ("m = ReduceSum<keepdims=0>(x, i1) r = Reshape(m, column) y = Div(x, r)", f"x / Reshape({SUM}, _)"),
        (
            "m = ReduceSum<keepdims=0>(x, i1) r = Reshape(m, column) y = Div(x, r)",
            f"x / Unsqueeze({SUM}, axes=[-1])",
        ),
    ],
)
def test_a_rule_that_spells_out_what_was_taken_out_still_matches(body, formula):
    proto = model(body, "float[b,4] x", constants=f"{INDICES}, int64[2] column = {{-1,1}}")
    rule = f"rule r(x) {{ yield {formula} }}"
    assert [name for name, _ in groups(proto, rule)] == ["r"]
    assert_fuses_faithfully(proto, {"x": ones(x=(2, 4))["x"] + 1}, rule)


def test_an_expanded_number_is_still_a_number():
    proto = model("s = Shape(x) e = Expand(half, s) y = Mul(x, e)", constants="float half = {0.5}")
    assert shape_of(normalized(proto)[0].inputs[1]) == ()


@pytest.mark.parametrize("widen", ["DequantizeLinear(w, scale)", "Cast<to=1>(w)"])
def test_a_stored_matrix_keeps_its_width(widen):
    constants = "int8[2,2] w = {1,2,3,4}, float scale = {0.5}"
    graph = normalized(model(f"f = {widen} y = MatMul(x, f)", "float[3,2] x", constants=constants))
    assert graph[0].inputs[0].dtype == ir.DataType.INT8 and len(graph) == 2


@pytest.mark.parametrize("batch", [0, 3])
def test_the_rest_of_a_reshape_is_counted_as_onnxruntime_counts_it_in_an_empty_batch(batch):
    body = """b = Shape<end=1>(z) t = Concat<axis=0>(b, minus, two) r = Reshape<allowzero=1>(x, t)
              s = Shape(r) y = ConstantOfShape(s)"""
    proto = model(body, "float[b,8] x, float[b,4] z", "float[?,?,?] y", INDICES)
    assert "Reshape" not in ops_of(normalized(proto))
    assert_fuses_faithfully(proto, ones(x=(batch, 8), z=(batch, 4)), NO_MATCH)


def test_a_table_cut_to_the_sequence_adds_no_unknown_length():
    body = "s = Shape<start=0, end=1>(x) t = Slice(table, i0, s) y = Add(x, t)"
    graph = normalized(model(body, "float[n] x", "float[?] y", f"{INDICES}, float[3] table = {{1,2,3}}"))
    assert shape_of(graph.outputs[0]) == shape_of(graph.inputs[0])


def replace_first(graph, op_type, make):
    old = next(node for node in graph if node.op_type == op_type)
    builder = Builder(graph, 18)
    old.outputs[0].replace_all_uses_with(make(builder))
    graph.insert_before(old, builder.nodes)
    renormalize(graph, builder.nodes, 18)


def test_renormalizing_merges_a_new_node_with_its_twin_and_then_their_readers():
    graph = normalized(model("a = Relu(x) b = Abs(x) c = Exp(a) d = Exp(b) y = Sub(c, d)"))
    replace_first(graph, "Relu", lambda builder: builder.op("Abs", [graph.inputs[0]]))
    assert ops_of(graph) == ["Abs", "Exp", "Sub"]


def test_renormalizing_folds_onwards_from_a_new_constant():
    graph = normalized(model("a = Relu(z) b = Neg(a) c = Abs(b) y = Sub(x, c)"))
    replace_first(graph, "Relu", lambda builder: builder.op("Sqrt", [builder.constant(4, np.float32)]))
    [difference] = graph
    assert difference.inputs[1].const_value.numpy() == 2


def test_normalization_does_the_same_work_for_each_node_of_any_graph(tmp_path):
    def calls_for_each_block(count):
        source, profile = load(blocks(tmp_path / "blocks.onnx", count)), cProfile.Profile()
        profile.runcall(normalize, source.model)
        return sum(entry.callcount for entry in profile.getstats()) / count

    assert calls_for_each_block(80) < 1.05 * calls_for_each_block(20)
