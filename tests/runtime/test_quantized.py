"""Quantized and float16 files run natively as they are, with the file's own arithmetic."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx import TensorProto

from matcher.graph.products import ROUNDING_KEY
from matcher.runtime.session import library_path
from tests import graphs
from tests.runtime.cases import MICROSOFT, typed
from tests.runtime.graphs import fused_whole, program_of, sketch
from tests.support import run_plain

INT4, UINT4 = ir.DataType.INT4.numpy(), ir.DataType.UINT4.numpy()
ZERO = np.uint8(100)
FORMS = {}


def forms(*rows):
    """The first item of a row is the line that the program must have, without its operands."""

    def register(build):
        for line, *row in rows:
            name = "-".join([build.__name__, *(getattr(item, "__name__", str(item)) for item in row)])
            FORMS[name] = (line, lambda g, row=row: build(g, *row))
        return build

    return register


def codes(g, dtype, *shape):
    """Weights of 7 bits: without VNNI, onnxruntime's own products saturate on wider ones."""
    low, high = {np.int8: (-64, 64), np.uint8: (0, 256), INT4: (-8, 8), UINT4: (0, 16)}[dtype]
    return np.array(g.random.integers(low, high, shape)).astype(dtype)


def scales(g, *shape):
    return np.array(g.random.uniform(0.002, 0.01, shape), np.float32)


def on_a_grid(g, *shape):
    """Far from halfway between two steps of 1/32, with a range that gives DynamicQuantizeLinear that step."""
    x = g.random.integers(-100, 150, shape) + g.random.uniform(-0.3, 0.3, shape)
    x.flat[:2] = -100, 155
    return g.feed(x / 32, np.float32)


def rounded(g, x, zero=ZERO, scale=1 / 32):
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


@forms(
    *(
        ("project : 1", *row)
        for row in itertools.product([np.int8, np.uint8], [np.int8, np.uint8], [(), (19,)])
    )
)
def qdq(g, activations, weights, shape):
    weight = g.DequantizeLinear(codes(g, weights, 23, 19), scales(g, *shape), codes(g, weights, *shape))
    return g.Tanh(g.MatMul(rounded(g, on_a_grid(g, 2, 5, 23), activations(100)), weight))


@forms(("project : 1",))
def qdq_gemm_behind_a_reshape(g):
    weight = g.DequantizeLinear(codes(g, np.int8, 19, 23), scales(g, 19), np.zeros(19, np.int8), axis=0)
    bias = g.DequantizeLinear(np.arange(19, dtype=np.int32), scales(g, 19), axis=0)
    return g.Gemm(g.Reshape(rounded(g, on_a_grid(g, 2, 5, 23)), [10, 23]), weight, bias, transB=1)


@forms(("project : 1", np.uint8), ("project : 1", np.int8))
def codes_as_an_input(g, dtype):
    x = g.DequantizeLinear(g.feed(codes(g, dtype, 3, 23)), 0.02, dtype(7))
    return g.MatMul(x, g.DequantizeLinear(codes(g, np.int8, 23, 19), 0.01))


@forms(("to_int8",))
def two_different_scales(g):
    return g.DequantizeLinear(
        g.Transpose(g.QuantizeLinear(on_a_grid(g, 3, 5), 1 / 32, np.int8(-9))), 0.5, np.int8(3)
    )


@forms(
    *((f"weight : {number}", dtype, block, flipped, zeros)
      for dtype, number in ((np.int8, 5), (np.uint8, 5), (INT4, 6), (UINT4, 6))
      for block, flipped, zeros in ((16, False, True), (32, True, False))),
    ("weight : 6", INT4, 0, False, True),
    ("weight : 4", np.uint8, 0, True, False),
)  # fmt: skip
def weight_only(g, dtype, block, flipped, zeros):
    order = slice(None, None, -1 if flipped else 1)
    cells = (-(-41 // block), 19)[order] if block else (19,)
    weight = g.DequantizeLinear(
        codes(g, dtype, *(41, 19)[order]), scales(g, *cells), *[codes(g, dtype, *cells)] * zeros,
        axis=int(flipped == bool(block)), block_size=block,
    )  # fmt: skip
    return g.MatMul(g.input(3, 41), g.Transpose(weight) if flipped else weight)


@forms(("project : 2", np.int8, ()), ("project : 2", np.uint8, (19,)))
def dynamic(g, dtype, shape):
    x, scale, zero = g.DynamicQuantizeLinear(on_a_grid(g, 2, 5, 23), outputs=3)
    sums = [g.MatMulInteger(x, codes(g, dtype, 23, 19), zero, codes(g, dtype, *shape)) for _ in range(2)]
    return [g.Mul(g.Cast(part, to=TensorProto.FLOAT), g.Mul(scale, scales(g, *shape))) for part in sums]


@forms(("project : 2",))
def dynamic_as_one_op(g):
    weight = codes(g, np.int8, 23, 19), scales(g, 19), codes(g, np.int8, 19)
    return typed(g, g.DynamicQuantizeMatMul(on_a_grid(g, 5, 23), *weight, g.weight(19), **MICROSOFT))


@forms(("project : 1",))
def integer_to_float(g):
    x, weight = g.feed(codes(g, np.uint8, 5, 23)), codes(g, np.int8, 23, 19)
    return typed(
        g,
        g.MatMulIntegerToFloat(
            x, weight, g.feed(0.02, np.float32), scales(g, 19), g.feed(9, np.uint8), **MICROSOFT
        ),
    )


@forms(("requantize",))
def linear_product(g):
    x, zero = g.QuantizeLinear(on_a_grid(g, 5, 23), 1 / 32, np.uint8(100)), np.uint8(140)
    y = g.QLinearMatMul(
        x, 1 / 32, np.uint8(100), codes(g, np.int8, 23, 19), 1 / 128, np.int8(0), 0.0371, zero
    )
    return g.DequantizeLinear(y, 0.0371, zero)


@forms(("project : 1",))
def quantized_gemm(g):
    x, weight = (
        g.feed(codes(g, np.uint8, 5, 23)),
        (codes(g, np.int8, 19, 23), scales(g, 19), np.zeros(19, np.int8)),
    )
    bias = np.arange(19, dtype=np.int32) * 50
    return typed(g, g.QGemm(x, 0.02, np.uint8(9), *weight, bias, transB=1, alpha=0.5, **MICROSOFT))


@forms(*((f"weight : {7 - bits // 4}", bits, zeros) for bits in (4, 8) for zeros in (False, True)))
def blocks(g, bits, zeros):
    parts = (
        codes(g, np.uint8, 19, 3, 2 * bits),
        scales(g, 57),
        codes(g, np.uint8, 19, -(-3 * bits // 8)) if zeros else "",
    )
    return typed(
        g,
        g.MatMulNBits(
            g.input(2, 3, 40), *parts, "", g.weight(19), K=40, N=19, bits=bits, block_size=16, **MICROSOFT
        ),
    )


@forms(("take", np.uint8), ("take", INT4))
def block_embedding(g, dtype):
    table = codes(g, dtype, 19, 16 if dtype is np.uint8 else 32)
    return typed(
        g, g.GatherBlockQuantized(table, g.feed([[0, -1, 7]]), scales(g, 19, 2), block_size=16, **MICROSOFT)
    )


@forms(("take", "first"), ("take", "last"))
def embedding(g, when):
    table, ids = codes(g, np.int8, 19, 8), g.feed([[0, -1, 7]])
    if when == "first":
        return g.Gather(g.DequantizeLinear(table, scales(g, 19), axis=0), ids)
    return g.DequantizeLinear(g.Gather(table, ids), 0.1, np.int8(3))


@forms(("weight : 3",))
def float16_weight(g):
    return g.MatMul(g.input(3, 23), g.Cast(g.normal(23, 19).astype(np.float16), to=TensorProto.FLOAT))


@forms(("weight : 3",))
def float16_model(g):
    x, weight, vector = (g.normal(*shape).astype(np.float16) for shape in [(3, 23), (19, 23), (19,)])
    return g.LayerNormalization(g.Gemm(g.feed(x), weight, vector, transB=1), vector)


def mask_of(g, rank):
    return g.feed(
        [5, 2]
        if rank == 1
        else g.random.integers(0, 2, (2, 5, 5)[-rank:] if rank == 3 else (2, 5)) | np.eye(1, 5, dtype=int),
        np.int32,
    )


@forms(*(("softmax", rank, causal) for rank, causal in [(0, 1), (1, 0), (2, 1), (3, 0)]))
def attention(g, rank, causal):
    given = [
        g.input(2, 5, 12),
        g.weight(12, 48),
        g.weight(48),
        mask_of(g, rank) if rank else "",
        "",
        g.input(1, 2, 5, 5),
    ]
    return typed(
        g, g.Attention(*given, num_heads=2, qkv_hidden_sizes=[8, 8, 32], unidirectional=causal, **MICROSOFT)
    )


@forms(("project : 2",))
def quantized_attention(g):
    x, scale, zero = g.DynamicQuantizeLinear(on_a_grid(g, 2, 5, 16), outputs=3)
    given = [x, codes(g, np.int8, 16, 48), g.weight(48), scale, scales(g, 48), mask_of(g, 2), zero]
    return typed(g, g.QAttention(*given, num_heads=2, **MICROSOFT))


@forms(("softmax",))
def multi_head_attention(g):
    qkv = g.input(2, 3, 8), g.input(2, 5, 8), g.input(2, 5, 12)
    return typed(
        g, g.MultiHeadAttention(*qkv, g.weight(28), mask_of(g, 2), num_heads=2, scale=0.7, **MICROSOFT)
    )


@forms(("layer_norm", False), ("layer_norm", True))
def embed_norm(g, placed):
    ids, segments, places = (g.feed(x, np.int32) for x in ([[3, 0, 12]] * 2, [[0, 1, 1]] * 2, [[2, 8, 0]]))
    tables = g.weight(13, 16), g.weight(9, 16), g.weight(2, 16), g.weight(16), g.weight(16)
    result, _ = g.EmbedLayerNormalization(
        ids, segments, *tables, *["", places] * placed, outputs=2, **MICROSOFT
    )
    return typed(g, result)


def assert_close(actual, expected, share=1e-5):
    for name, wanted in expected.items():
        bound = abs(wanted).max() * (2e-3 if wanted.dtype == np.float16 else share)
        np.testing.assert_allclose(actual[name], wanted, rtol=0, atol=bound, strict=True)


def lines_of(program):
    return [
        " ".join([line.split()[0], *line.partition(" ")[2].partition(":")[1:]])
        for line in program.splitlines()
    ]


@pytest.mark.parametrize("name", FORMS)
def test_a_deployed_form_gives_onnxruntimes_results_with_and_without_the_library(name):
    line, build = FORMS[name]
    model, feeds = sketch(build, opset=21)
    fused, expected = fused_whole(model), run_plain(model, feeds)
    assert any(found.split()[: len(line.split())] == line.split() for found in lines_of(program_of(fused)))
    assert_close(run_plain(fused, feeds), expected, 0)
    assert_close(run_plain(fused, feeds, library_path()), expected)


def programs_of(fused):
    return [
        onnx.helper.get_node_attr_value(node, "program").decode()
        for node in fused.graph.node
        if node.domain == "fusematch"
    ]


def test_layers_with_their_own_scales_share_a_function_and_a_program():
    def build(g):
        x = on_a_grid(g, 3, 16)
        for layer in range(3):
            weight = g.DequantizeLinear(codes(g, np.int8, 16, 16), scales(g), np.int8(0))
            x = g.CumSum(g.MatMul(rounded(g, x, np.int8(layer), 1 / (31 + layer)), weight), 0)
        return x

    fused = graphs.assert_fuses_faithfully(*sketch(build), "rule r() { yield MatMul(_, _) }")
    assert [node.op_type for node in fused.graph.node] == ["Fused0", "CumSum"] * 3
    assert len(set(programs_of(fused))) == 1


def test_a_quantization_that_others_read_stays_and_each_product_gets_a_copy():
    def build(g):
        x = g.QuantizeLinear(g.Abs(on_a_grid(g, 3, 16)), 1 / 32, np.uint8(0))
        floats, weight = (
            g.DequantizeLinear(x, 1 / 32, np.uint8(0)),
            g.DequantizeLinear(codes(g, np.int8, 16, 8), 0.1),
        )
        return [x, g.MatMul(floats, weight), g.MatMul(g.Neg(floats), weight)]

    fused = graphs.assert_fuses_faithfully(*sketch(build), "rule r() { yield MatMul(_, _) }")
    assert sum(tensor.data_type == TensorProto.INT8 for tensor in fused.graph.initializer) == 1
    assert sorted(program.count("project") for program in programs_of(fused)) == [1, 1]


def test_a_block_product_at_level_4_rounds_its_input_as_onnxruntime_does():
    def build(g):
        weight, sizes = (codes(g, np.uint8, 19, 2, 16), scales(g, 38)), {"K": 64, "N": 19, "block_size": 32}
        return typed(g, g.MatMulNBits(g.input(9, 64), *weight, accuracy_level=4, **sizes, **MICROSOFT))

    model, feeds = sketch(build, opset=21)
    fused, expected = fused_whole(model), run_plain(model, feeds)
    assert_close(run_plain(fused, feeds, library_path()), expected)
    stock = ort.InferenceSession(fused.SerializeToString())
    assert_close(dict(zip(expected, stock.run(None, feeds), strict=True)), expected, 0)


def test_a_product_may_let_the_kernel_round_its_rows():
    model, feeds = sketch(
        lambda g: g.MatMul(g.input(3, 64), g.DequantizeLinear(codes(g, np.int8, 64, 8), 0.1))
    )
    model.graph.node[-1].metadata_props.add(key=ROUNDING_KEY, value="row")
    fused = fused_whole(model)
    assert "project :  3" in lines_of(program_of(fused))
    assert_close(run_plain(fused, feeds, library_path()), run_plain(model, feeds), 0.02)


@pytest.mark.parametrize("kind", ["float32", "int8", "blocks"])
def test_a_tied_embedding_is_stored_once(kind):
    def build(g):
        ids = g.feed([[4, 299]])
        if kind == "blocks":
            table, steps = g.constant(codes(g, np.uint8, 300, 2, 16)), g.constant(scales(g, 300, 2))
            rows = g.GatherBlockQuantized(g.Reshape(table, [300, 32]), ids, steps, block_size=32, **MICROSOFT)
            logits = g.MatMulNBits(g.CumSum(rows, 1), table, steps, K=64, N=300, block_size=32, **MICROSOFT)
            return g.Reshape(typed(g, logits), [2, 300])
        quantized = codes(g, np.int8, 300, 32), scales(g, 300)
        table = g.weight(300, 32) if kind == "float32" else g.DequantizeLinear(*quantized, axis=0)
        return g.MatMul(g.CumSum(g.Gather(table, ids), 1), g.Transpose(table))

    rule = """rule r() {
        yield MatMul(_, _) | Gather(_, _)
        | com.microsoft.MatMulNBits(...) | com.microsoft.GatherBlockQuantized(...)
    }"""
    fused = graphs.assert_fuses_faithfully(*sketch(build), rule)
    assert len(programs_of(fused)) == 2
    assert sum(np.prod(tensor.dims) > 9000 for tensor in fused.graph.initializer) == 1


def test_dynamic_quantization_rounds_again_what_is_on_another_grid():
    def build(g):
        step = np.float32(0.34)
        x = g.DequantizeLinear(g.QuantizeLinear(g.input(5, 23), step, ZERO), step, ZERO)
        return typed(g, g.DynamicQuantizeMatMul(x, codes(g, np.int8, 23, 19), scales(g, 19), **MICROSOFT))

    model, feeds = sketch(build)
    [expected] = run_plain(model, feeds).values()
    [actual] = run_plain(fused_whole(model), feeds, library_path()).values()
    np.testing.assert_allclose(actual, expected, atol=1e-5)
