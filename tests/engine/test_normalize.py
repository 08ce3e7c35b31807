import numpy as np
import onnx
import onnx_ir as ir
import pytest

from matcher.graph.facts import shape_of
from matcher.graph.origin import origins_of
from matcher.load import load
from matcher.normalize import normalize
from tests.graphs import assert_fuses_faithfully, model

INDICES = (
    "int64[1] i0 = {0}, int64[1] i1 = {1}, int64[1] minus = {-1}, int64[1] four = {4}, int64[1] two = {2}"
)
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
