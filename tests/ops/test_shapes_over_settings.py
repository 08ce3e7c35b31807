"""The shape of each op that we infer, over its settings, against onnxruntime's own result."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph

from matcher.graph.facts import shape_of
from matcher.ops import OPS
from matcher.ops.shapes import broadcast_inputs
from tests.ops.test_proven_shapes import checked_values
from tests.runtime import test_odd_operands as compound
from tests.runtime.graphs import Sketch
from tests.runtime.test_odd_operands import MICROSOFT, REFUSALS, pick
from tests.support import run_plain


def sizes(g, rank, low=1, high=5):
    return g.random.integers(low, high, rank).tolist()


def tensor(g, rank=None):
    """Now and then it is empty."""
    return g.input(*sizes(g, rank or pick(g, 1, 2, 3), low=pick(g, 0, 1, 1)))


def shape(g, name):
    return g.feeds[name].shape


def axis(g, x):
    return int(g.random.integers(-len(shape(g, x)), len(shape(g, x))))


def axes(g, x):
    rank = len(shape(g, x))
    return np.array([at - rank * pick(g, 0, 1) for at in range(rank) if pick(g, 0, 1)], np.int64)


def switch(g):
    return pick(g, 0, 0, 1, 1, 2)


def codes(g, *sizes):
    return g.feed(g.random.integers(0, 9, sizes), np.uint8)


def window(g, pools):
    size, padding = pick(g, 1, 2, 3), pick(g, "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    settings = {"kernel_shape": [size], "strides": sizes(g, 1, 1, 4), "dilations": [pick(g, 1, 1, 2)]}
    settings |= {"pads": sizes(g, 2, 0, size)} if padding == "NOTSET" else {"auto_pad": padding}
    return settings | ({"ceil_mode": switch(g)} if pools else {})


def pool(g, op):
    return op(g.input(1, 2, *sizes(g, 1, 1, 10)), **window(g, pools=True))


def convolution(g, op):
    settings, length = window(g, pools=False), sizes(g, 1, 1, 10)
    return op(g.input(2, 2, *length), g.weight(4, 1, *settings["kernel_shape"]), group=2, **settings)


def integer_convolution(g, op, scales=()):
    settings, length = window(g, pools=False), sizes(g, 1, 1, 10)
    weights = np.ones((4, 2, *settings["kernel_shape"]), np.uint8)
    return op(codes(g, 2, 2, *length), *scales, weights, *scales, *scales, **settings)


def resize(g, op):
    x, chosen = g.input(1, 2, *sizes(g, 2, 1, 12)), pick(g, [2, 3], [3, 2])
    scales = np.array([pick(g, 0.1, 0.3, 0.7, 1 / 3, 1, 1.1, 2, 2.5) for _ in chosen], np.float32)
    settings = {"axes": chosen, "keep_aspect_ratio_policy": pick(g, "stretch", "not_larger", "not_smaller")}
    settings["coordinate_transformation_mode"] = pick(g, "half_pixel", "asymmetric", "tf_crop_and_resize")
    region = np.array([0.2, 0.2, 0.6, 0.6], np.float32)
    return op(x, region, *pick(g, [scales], ["", sizes(g, 2, 1, 9)]), **settings)


def upsample(g, op):
    g.opset = 9
    return op(g.input(1, 2, 7, 10), np.array([1, 1, pick(g, 1.1, 2, 1.7), pick(g, 1.3, 3)], np.float32))


def reshape(g, op):
    x = tensor(g, 3)
    lengths = [g.Shape(of, start=at, end=at + 1) for of in (x, tensor(g, 3)) for at in range(3)]
    a, b, c, other = *lengths[:3], lengths[3]
    forms = [[a, [-1]], [b, [-1]], [[-1], c], [g.Mul(a, b), [-1]], [other, [-1]], [[0], [-1]], [a, c, [-1]]]
    forms += [[g.Mul(a, b), c], [[0], [0], [-1]], [[-1], g.Mul(b, c)]]
    return op(x, g.Concat(*pick(g, *forms), axis=0), allowzero=switch(g))


def slice_(g, op):
    x = tensor(g)
    start, end = (pick(g, 0, 1, 3, -1, -2, -9, 9, 2**31 - 1, 2**63 - 1, -(2**63)) for _ in range(2))
    return op(x, [start], [end], [axis(g, x)], [pick(g, 1, 1, 2, -1, -2)])


def split(g, op):
    x, count = tensor(g), pick(g, 1, 2, 3)
    if pick(g, True, False):
        return op(x, axis=axis(g, x), num_outputs=count, outputs=count)
    return op(x, [1, max(shape(g, x)[0] - 1, 0)], outputs=2)


def concat(g, op):
    parts = [g.input(2, 3), g.input(pick(g, 0, 1), 3), pick(g, np.zeros((0, 5)), np.zeros((2, 3)))]
    return op(*(parts[at] for at in g.random.permutation(3)), axis=pick(g, 0, -2))


def pad(g, op):
    x = tensor(g, 2)
    widths = pick(g, [sizes(g, 4, -2, 3)], [sizes(g, 2, -2, 3), "", [axis(g, x)]])
    return op(x, *widths, mode=pick(g, "constant", "edge", "reflect", "wrap"))


def reduction(g, op):
    x = tensor(g)
    return op(x, *pick(g, [], [axes(g, x)]), keepdims=switch(g), noop_with_empty_axes=switch(g))


def matrices(g, make):
    inner = pick(g, 1, 3)
    batches = [pick(g, (), (1,), (2,), (3, 1)) for _ in range(2)]
    return make(*pick(g, (inner,), (*batches[0], 2, inner))), make(
        *pick(g, (inner,), (*batches[1], inner, 4))
    )


def integer_matrices(g):
    return matrices(g, lambda *sizes: codes(g, *sizes))


def recurrent(gates):
    def build(g, op):
        direction = pick(g, "forward", "reverse", "bidirectional")
        ways, results = 1 + (direction == "bidirectional"), 2 + (gates == 4)
        weights = g.weight(ways, gates * 5, 4), g.weight(ways, gates * 5, 5)
        x = g.input(*sizes(g, 2), 4)
        return op(x, *weights, hidden_size=5, direction=direction, layout=pick(g, 0, 0, 1), outputs=results)

    return build


def on_one(build, rank=None):
    return lambda g, op: build(g, op, tensor(g, rank))


def compound_op(build):
    return lambda g, op: build(g)


GRID = (np.float32(0.5), np.uint8(1))
EQUATIONS = ["ij,jk", "ij,jk->ki", "...j,jk->...k", "i...,...j->ij...", "ij,ij->", "Ab,bC", "ii,ij->j"]
REDUCTIONS = [name for name, op in OPS.items() if op.reduces]
# fmt: off
BUILDERS = {
    **dict.fromkeys(["AveragePool", "MaxPool", "LpPool"], pool),
    **dict.fromkeys(REDUCTIONS, reduction),
    **dict.fromkeys(["ArgMax", "ArgMin"],
                    on_one(lambda g, op, x: op(x, axis=axis(g, x), keepdims=switch(g)))),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool"], lambda g, op: op(tensor(g, pick(g, 3, 4)))),
    **dict.fromkeys(["Size", "NonZero", "Bernoulli", "RandomNormalLike", "RandomUniformLike"],
                    on_one(lambda g, op, x: op(x))),
    **dict.fromkeys(["RandomNormal", "RandomUniform"], lambda g, op: op(shape=sizes(g, 2, 0))),
    **dict.fromkeys(["Add", "Pow", "Max", "Equal"], lambda g, op: op(g.input(*sizes(g, 2, 0, 3)), tensor(g))),
    "Conv": convolution,
    "ConvInteger": integer_convolution,
    "QLinearConv": lambda g, op: integer_convolution(g, op, GRID),
    "Resize": resize, "Upsample": upsample, "Reshape": reshape, "Slice": slice_, "Split": split,
    "Concat": concat, "Pad": pad, "RNN": recurrent(1), "GRU": recurrent(3), "LSTM": recurrent(4),
    "Flatten": on_one(lambda g, op, x: op(x, axis=pick(g, axis(g, x), len(shape(g, x))))),
    "Squeeze": lambda g, op: op(x := g.input(*sizes(g, 3, 1, 3)), *pick(g, [], [axes(g, x)])),
    "Unsqueeze": on_one(lambda g, op, x: op(x, axes(g, x))),
    "Transpose": on_one(lambda g, op, x: op(x, **pick(g, {}, {"perm": g.random.permutation(3).tolist()})), 3),
    "Expand": lambda g, op: op(g.input(*sizes(g, 2, 0, 3)), sizes(g, pick(g, 1, 3), 0, 3)),
    "Tile": on_one(lambda g, op, x: op(x, sizes(g, 2, 0, 3)), 2),
    "Gather": on_one(lambda g, op, x: op(x, np.zeros(sizes(g, pick(g, 0, 2), 0), int), axis=axis(g, x))),
    "GatherElements": on_one(lambda g, op, x: op(x, np.zeros(sizes(g, 2, 0, 3), int), axis=axis(g, x)), 2),
    "GatherND": lambda g, op: op(g.input(2, 3, 4), np.zeros((2, 5, pick(g, 1, 2)), int),
                                 batch_dims=pick(g, 0, 1)),
    "OneHot": lambda g, op: op(g.feed([[1, 0]]), np.array(pick(g, 3, 3.7)), [0.0, 1.0],
                               axis=pick(g, 0, 1, -1)),
    "DepthToSpace": lambda g, op: op(g.input(1, 36, 2, 3), blocksize=pick(g, 1, 2, 3)),
    "SpaceToDepth": lambda g, op: op(g.input(1, 2, 6, 12), blocksize=pick(g, 1, 2, 3)),
    "TopK": on_one(lambda g, op, x: op(x, sizes(g, 1, 0, 3), axis=axis(g, x), outputs=2)),
    "Shape": on_one(lambda g, op, x: op(x, start=pick(g, -9, -1, 0, 1, 9), end=pick(g, -9, -1, 0, 2, 9))),
    "ConstantOfShape": on_one(lambda g, op, x: op(g.Shape(x))),
    "Range": on_one(lambda g, op, x: op(np.array(pick(g, 0, -3, 4)), pick(g, g.Size(x), np.array(2)),
                                        np.array(pick(g, 1, 1, 2, -2)))),
    "EyeLike": on_one(lambda g, op, x: op(x, k=pick(g, 0, 1)), 2),
    "Multinomial": on_one(lambda g, op, x: op(x, sample_size=pick(g, 1, 3)), 2),
    "Dropout": on_one(lambda g, op, x: op(x, outputs=2)),
    "DynamicQuantizeLinear": on_one(lambda g, op, x: op(x, outputs=3)),
    "LayerNormalization": on_one(lambda g, op, x: op(x, np.ones(()), axis=axis(g, x), outputs=3)),
    "SimplifiedLayerNormalization": on_one(lambda g, op, x: op(x, np.ones(()), axis=axis(g, x), outputs=2)),
    "MatMul": lambda g, op: op(*matrices(g, g.input)),
    "MatMulInteger": lambda g, op: op(*integer_matrices(g)),
    "QLinearMatMul": lambda g, op: op(*(part for x in integer_matrices(g) for part in (x, *GRID)), *GRID),
    "Gemm": lambda g, op: op(g.input(*sizes(g, 2, 2, 4)), g.input(*sizes(g, 2, 2, 4)), transA=switch(g),
                             transB=switch(g)),
    "Einsum": lambda g, op: op(g.input(*sizes(g, 2, 1, 3)), g.input(*sizes(g, 2, 1, 3)),
                               equation=pick(g, *EQUATIONS)),
    "Attention": compound_op(compound.standard_attention),
    "com.microsoft.Attention": compound_op(compound.projecting_attention),
    "com.microsoft.MultiHeadAttention": compound_op(compound.multi_head_attention),
    "com.microsoft.GroupQueryAttention": compound_op(compound.group_query_attention),
    "com.microsoft.FusedMatMul": compound_op(compound.fused_product),
    "com.microsoft.GatherBlockQuantized": compound_op(compound.block_lookup),
    "com.microsoft.SkipLayerNormalization": compound_op(compound.skip_norm),
    "com.microsoft.SkipSimplifiedLayerNormalization": compound_op(compound.skip_norm),
    "com.microsoft.EmbedLayerNormalization": lambda g, op: compound.embedding(
        g, np.ones(sizes(g, 2)), 3)[::2],
    "com.microsoft.DynamicQuantizeMatMul": lambda g, op: op(
        g.input(*sizes(g, pick(g, 0, 1, 2)), 3), np.ones((3, 4), np.uint8), *GRID, **MICROSOFT),
    "com.microsoft.MatMulIntegerToFloat": lambda g, op: op(*integer_matrices(g), 0.5, 0.5, **MICROSOFT),
    "com.microsoft.QGemm": lambda g, op: op(
        codes(g, *sizes(g, 2, 2, 4)), *GRID, codes(g, *sizes(g, 2, 2, 4)), *GRID, transA=switch(g),
        transB=switch(g), **MICROSOFT),
    "com.microsoft.MatMulNBits": lambda g, op: op(
        g.input(*sizes(g, pick(g, 0, 1, 2)), 16), np.ones((3, 1, 8), np.uint8), np.ones(3), K=16, N=3,
        block_size=16, **MICROSOFT),
    "com.microsoft.QAttention": lambda g, op: op(
        codes(g, 2, 3, 8), np.ones((8, 24), np.uint8), g.weight(24), 0.5, 0.5, "", "", "",
        g.input(2, 2, 2, pick(g, 1, 4), 4), num_heads=2, outputs=2, **MICROSOFT),
    **dict.fromkeys(["com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"], lambda g, op: op(
        codes(g, *sizes(g, 2, 1, 3)), *GRID, codes(g, *sizes(g, 1, 1, 3)), *GRID, *GRID, **MICROSOFT)),
    **{f"com.microsoft.QLinear{name}": lambda g, op: op(
        codes(g, *sizes(g, pick(g, 3, 4))), *GRID, *GRID, **MICROSOFT)
       for name in ("Sigmoid", "LeakyRelu", "GlobalAveragePool")},
    "com.microsoft.QLinearAveragePool": lambda g, op: op(
        codes(g, 1, 2, *sizes(g, 1, 1, 10)), *GRID, *GRID, **MICROSOFT,
        **{name: given for name, given in window(g, pools=True).items() if name != "dilations"}),
    "com.microsoft.QLinearConcat": lambda g, op: op(
        *GRID, codes(g, 2, *sizes(g, 1)), *GRID, codes(g, 2, 3), *GRID, axis=pick(g, 0, 1, -1), **MICROSOFT),
    **dict.fromkeys(["com.microsoft.BiasGelu", "com.microsoft.FastGelu"], lambda g, op: op(
        x := tensor(g), g.input(shape(g, x)[-1]), **MICROSOFT)),
}
# fmt: on


def is_checked(name, seed):
    """False if onnxruntime refuses the case. Odd seeds leave the inputs' lengths open."""
    g = Sketch(opset=21, seed=seed)
    results = BUILDERS[name](g, getattr(g, name.rpartition(".")[2]))
    model = g.model(results)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in np.atleast_1d(results))
    for value in model.graph.input if seed % 2 else ():
        for size in value.type.tensor_type.shape.dim:
            size.dim_param = "n"
    try:
        run_plain(model, g.feeds)
    except (*REFUSALS, InvalidGraph):
        return False
    return any(shape_of(value) is not None for value in checked_values(model, g.feeds))


@pytest.mark.parametrize("name", BUILDERS)
def test_an_inferred_shape_is_that_of_onnxruntimes_result(name):
    assert sum(is_checked(name, seed) for seed in range(16)) >= 2


def test_every_op_with_a_shape_of_its_own_has_cases():
    def is_plain(op):
        like_an_input = op.shape is broadcast_inputs or "like_input" in getattr(op.shape, "__qualname__", "")
        return like_an_input and not op.more_results

    inferred = {
        name for name, op in OPS.items() if (op.shape or op.shapes or op.trusts_onnx) and not is_plain(op)
    }
    assert inferred <= BUILDERS.keys()
