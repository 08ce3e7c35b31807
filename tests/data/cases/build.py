"""Build the models of this folder. See README.md.

Usage: python build.py [OUTPUT_DIR]    (needs numpy, onnx, onnxruntime, PyYAML)

Expected values come from onnxruntime with ORT_DISABLE_ALL. Unlike the traps, some of these models do not
pass the ONNX check; onnxruntime runs them all.
"""

import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import yaml
from onnx import TensorProto, helper, numpy_helper

FLOAT, HALF, INT64, BOOL = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.INT64, TensorProto.BOOL
END = 2**63 - 1
CASES = []


def case(about, *, kinds=(), not_kinds=(), opset=17):
    def register(fn):
        CASES.append((fn, about, list(kinds), list(not_kinds), opset))
        return fn

    return register


class Graph:
    """`g.Add(a, b)` appends a node. Operands that are not names become initializers.

    `g.B` and `g.S` are the batch and length of the feeds. The model does not depend on them.
    """

    def __init__(self, name, opset, sizes=(2, 6), prefix=""):
        self.name, self.opset, self.prefix, (self.B, self.S) = name, opset, prefix, sizes
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.data = np.random.default_rng(sizes)
        self.dtype, self.ir_version = np.float32, 8
        self.nodes, self.initializers, self.value_info, self.edits = [], [], [], []
        self.inputs, self.outputs, self.feeds = [], [], {}

    def __getattr__(self, op_type):
        if not op_type[0].isupper():
            raise AttributeError(op_type)

        def add(*operands, out=None, results=1, **attributes):
            names = [v if isinstance(v, str) else self.const(v) for v in operands]
            node_name = f"{self.prefix}{op_type}_{len(self.nodes)}"
            outs = [out or node_name.lower() + "_out"] + [
                f"{node_name.lower()}_out{i}" for i in range(1, results)
            ]
            self.nodes.append(helper.make_node(op_type, names, outs, node_name, **attributes))
            return outs[0] if results == 1 else outs

        return add

    def normal(self, *shape):
        return self.rng.standard_normal(shape).astype(self.dtype)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def const(self, value, name=None):
        if not isinstance(value, (np.ndarray, np.generic)):
            value = np.array(value, np.int64 if isinstance(value, list) else self.dtype)
        name = name or f"{self.prefix}const_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, name, value, shape=None):
        value = np.asarray(value)
        elem_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, elem_type, shape or value.shape))
        self.feeds[name] = value
        return name

    def random(self, name, *shape):
        """An input of normal values. "B" and "S" are open axes."""
        sizes = [{"B": self.B, "S": self.S}.get(size, size) for size in shape]
        return self.input(name, self.data.standard_normal(sizes).astype(self.dtype), list(shape))

    def output(self, name, rank, elem_type=None):
        elem_type = elem_type or helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.outputs.append(helper.make_tensor_value_info(name, elem_type, [None] * rank))

    def child(self, prefix):
        return Graph(self.name + prefix, self.opset, (self.B, self.S), prefix)

    def graph(self):
        return helper.make_graph(
            self.nodes, self.name, self.inputs, self.outputs, self.initializers, value_info=self.value_info
        )

    def model(self):
        opsets = [helper.make_opsetid("", self.opset)]
        opsets += [helper.make_opsetid(d, 1) for d in sorted({n.domain for n in self.nodes} - {""})]
        model = helper.make_model(self.graph(), opset_imports=opsets, ir_version=self.ir_version)
        for edit in self.edits:
            edit(model)
        return model


# Textbook spellings.


def mean(g, x, axes=(-1,)):
    return g.ReduceMean(x, list(axes)) if g.opset >= 18 else g.ReduceMean(x, axes=list(axes))


def normalise(g, x, axes=(-1,)):
    d = g.Sub(x, mean(g, x, axes))
    return g.Div(d, g.Sqrt(g.Add(mean(g, g.Pow(d, 2.0), axes), 1e-5)))


def layer_norm(g, x, width=8, out=None):
    return g.Add(g.Mul(normalise(g, x), g.uniform(0.5, 2, width)), g.normal(width), out=out)


def gelu(g, x, out=None):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1.0)), 0.5, out=out)


def dense(g, x, rows=8, columns=8, out=None):
    return g.Add(g.MatMul(x, g.normal(rows, columns) / g.dtype(rows**0.5)), g.normal(columns), out=out)


def block(g, x, out="y"):
    return layer_norm(g, g.Add(dense(g, gelu(g, dense(g, x))), x), out=out)


def qkv(g):
    return [g.random(name, "B", 2, "S", 4) for name in "qkv"]


def scores(g, q, k):
    return g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.5)


def rounded(g, x, scale=0.05, dtype=np.int8):
    scale, zero = g.const(scale), g.const(dtype(0))
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


def tokens(g, image, channels=8):
    """[N, C, H, W] as [N, H * W, C], with the sizes read off the image as exporters do."""
    shape = g.Shape(image)
    area = g.Mul(g.Gather(shape, [2]), g.Gather(shape, [3]))
    flat = g.Reshape(image, g.Concat(g.Gather(shape, [0]), [channels], area, axis=0))
    return g.Transpose(flat, perm=[0, 2, 1])


def list_initializers(g):
    g.inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in g.initializers]


def greedy_search(g, max_length):
    int32, body = TensorProto.INT32, g.child("body_")
    for name in ("input_ids", "position_ids", "attention_mask"):
        body.inputs.append(helper.make_tensor_value_info(name, int32, ["batch", name + "_length"]))
    body.inputs.append(helper.make_tensor_value_info("past_0", FLOAT, [2, "batch", 2, "old", 4]))
    h = layer_norm(body, body.Gather(body.normal(11, 8), "input_ids"))
    dense(body, h, 8, 11, out="logits")
    heads = body.Unsqueeze(body.Transpose(body.Reshape(h, [0, 0, 2, 4]), perm=[0, 2, 1, 3]), [0])
    body.Concat("past_0", body.Concat(heads, heads, axis=0), axis=3, out="present_0")
    body.outputs.append(helper.make_tensor_value_info("logits", FLOAT, ["batch", "new", 11]))
    body.outputs.append(helper.make_tensor_value_info("present_0", FLOAT, [2, "batch", 2, "total", 4]))
    ids = g.input("input_ids", g.data.integers(1, 10, (g.B, g.S)).astype(np.int32), ["B", "S"])
    settings = {"decoder": body.graph(), "eos_token_id": 10, "pad_token_id": 0, "model_type": 0}
    g.output(g.GreedySearch(ids, max_length, domain="com.microsoft", out="y", **settings), 2, int32)


# Shapes and bodies that mislead.


@case(
    "Resize of 10 by 0.7 gives 7 in onnxruntime and 6 in onnx's shape inference, and a Shape reads it.",
    kinds=["layer_norm"],
)
def resize_scale_rounding(g):
    small = g.Resize(g.random("x", "B", 8, 10, 10), "", np.array([1, 1, 0.7, 0.7], "f"), mode="nearest")
    g.output(layer_norm(g, tokens(g, small), out="y"), 3)


@case(
    "Before opset 22, onnx infers a ceil_mode window that onnxruntime drops, and a Shape reads it.",
    kinds=["layer_norm"],
)
def pool_ceil_mode_shape(g):
    pooled = g.MaxPool(
        g.random("x", "B", 8, 5, 5), kernel_shape=[2, 2], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1
    )
    g.output(layer_norm(g, tokens(g, pooled), out="y"), 3)


@case(
    "The inputs are dynamic, but a com.microsoft op keeps a value_info of [1, 6, 8] that a Shape reads.",
)
def stale_shape_after_contrib_op(g):
    h = g.Gelu(g.random("x", "B", "S", 8), domain="com.microsoft", out="h")
    g.value_info.append(helper.make_tensor_value_info("h", FLOAT, [1, 6, 8]))
    g.output(g.Reshape(layer_norm(g, g.Reshape(h, [-1, 8])), g.Shape(h), out="y"), 3)


@case(
    "GreedySearch holds a decoder as its body, and no inputs can be generated for it.",
    kinds=["layer_norm"],
)
def search_op_written_broken(g):
    g.S = 12
    greedy_search(g, g.input("max_length", np.array([48], np.int32)))
    g.inputs[1].type.tensor_type.shape.dim[1].dim_value = 12


# Rare structures.


@case(
    "onnxruntime's LayerNormalization at opset 14, which crashes onnxruntime if it is put in a function.",
    kinds=["layer_norm"],
    opset=14,
)
def ort_layer_norm_before_opset_17(g):
    x = g.random("x", "B", "S", 8)
    n = g.LayerNormalization(g.Add(dense(g, x), x), g.uniform(0.5, 2, 8), g.normal(8), axis=-1, epsilon=1e-5)
    g.output(dense(g, n, out="y"), 3)


@case(
    "A Loop carries a sequence whose element has named axes.",
    kinds=["layer_norm", "gelu"],
)
def loop_carries_sequence(g):
    x = g.random("x", "B", "S", 8)
    body = g.child("body_")
    body.inputs += [
        helper.make_tensor_value_info("i", INT64, []),
        helper.make_tensor_value_info("go", BOOL, []),
    ]
    body.inputs.append(helper.make_tensor_sequence_value_info("list", FLOAT, ["B", "S", 8]))
    body.output(body.Identity("go"), 0, BOOL)
    longer = body.SequenceInsert("list", block(body, x, None))
    body.outputs.append(helper.make_tensor_sequence_value_info(longer, FLOAT, ["B", "S", 8]))
    results = g.Loop(np.int64(2), np.array(True), g.SequenceEmpty(), body=body.graph())
    g.output(g.ConcatFromSequence(results, axis=1, out="y"), 3)


@case(
    "A branch that is never taken reshapes a constant to a shape that does not fit.",
    kinds=["layer_norm"],
)
def impossible_reshape_of_constant(g):
    x = g.random("x", 2, 6, 8)
    used, unused = g.child("then_"), g.child("else_")
    used.output(used.Relu(x), 3)
    target = unused.Concat([1, 1], unused.Gather(unused.Shape(x), [2]), axis=0)
    unused.output(unused.Add(x, unused.Reshape(unused.normal(5), target)), 3)
    flag = g.Greater(g.ReduceSum(g.Abs(x), keepdims=0), 0.0)
    g.output(layer_norm(g, g.If(flag, then_branch=used.graph(), else_branch=unused.graph()), out="y"), 3)


# Invalid, though onnxruntime runs it.


@case(
    "A node is in com.microsoft, which the model does not import.",
    kinds=["layer_norm"],
)
def domain_not_imported(g):
    g.output(layer_norm(g, g.Gelu(g.random("x", "B", "S", 8), domain="com.microsoft"), out="y"), 3)
    g.edits.append(lambda model: model.opset_import.pop())


@case(
    "Two equal Constant nodes have one output name.",
    kinds=["layer_norm"],
)
def constant_node_written_twice(g):
    x = g.random("x", "B", "S", 8)
    for _ in range(2):
        g.Constant(value=numpy_helper.from_array(np.float32(3)), out="three")
    g.output(layer_norm(g, g.Add(g.Mul(x, x), "three"), out="y"), 3)


# Verification.


@case(
    "An integer (1 / n) * m, whose result onnxruntime's optimizer changes.",
    kinds=["layer_norm"],
)
def ort_rewrites_integer_division(g):
    n = g.input("n", g.data.integers(2, 8, (g.B, g.S, 1)), ["B", "S", 1])
    m = g.input("m", g.data.integers(8, 30, (g.B, g.S, 1)), ["B", "S", 1])
    g.output(g.Mul(g.Div(np.int64(1), n), m, out="count"), 3, INT64)
    g.output(layer_norm(g, g.random("x", "B", "S", 8), out="y"), 3)


@case(
    "The output noise, left out of expected.npz, is a training Dropout of 2 elements: reruns often agree.",
    kinds=["layer_norm"],
)
def rare_randomness(g):
    g.output(layer_norm(g, g.random("x", "B", "S", 8), out="y"), 3)
    g.output(g.Dropout(g.random("z", 2), 0.1, np.array(True), out="noise"), 1)


@case(
    "A decoder that runs only if its past and new tokens are at most 8 together.",
    kinds=["attention"],
)
def decoder_with_short_causal_table(g):
    new, old = min(g.S, 3), 2
    ids = g.input("input_ids", g.data.integers(0, 20, (g.B, new)), ["batch", "new"])
    places = g.input("position_ids", np.tile(np.arange(old, old + new), (g.B, 1)), ["batch", "new"])
    mask = g.input("attention_mask", np.ones((g.B, old + new), "f"), ["batch", "total"])
    past = g.input("past", g.data.standard_normal((g.B, old, 8)).astype("f"), ["batch", "old", 8])
    x = g.Add(g.Gather(g.normal(20, 8), ids), g.Gather(g.normal(8, 8), places))
    keys = g.Concat(past, dense(g, x), axis=1)
    s = g.MatMul(dense(g, x), g.Transpose(keys, perm=[0, 2, 1]))
    rows, total = g.Gather(g.Shape(s), [1]), g.Gather(g.Shape(s), [2])
    seen = g.Slice(
        np.tri(8, dtype=bool), g.Concat(g.Sub(total, rows), [0], axis=0), g.Concat(total, total, axis=0)
    )
    s = g.Add(g.Where(seen, s, -1e4), g.Mul(g.Sub(1.0, g.Unsqueeze(mask, [1])), -1e4))
    g.output(g.MatMul(g.Softmax(s, axis=-1), keys, out="y"), 3)


# Spellings.


@case(
    "Keras's LayerNorm from tf2onnx: BatchNormalization on [1, rows, width, 1], fed its own statistics.",
    kinds=["layer_norm"],
    opset=15,
)
def ln_as_batch_norm(g):
    x = g.random("x", "B", "S", 8)
    shape = g.Shape(x)
    rows = g.Mul(g.Gather(shape, [0]), g.Gather(shape, [1]))
    h = g.Reshape(x, g.Concat([1], rows, [8, 1], axis=0))
    centre = g.ReduceMean(h, axes=[0, 2, 3])
    squares = g.ReduceSumSquare(g.Sub(h, centre), axes=[0, 2, 3], keepdims=0)
    count = g.Cast(g.ReduceProd(g.Gather(g.Shape(h), [0, 2, 3]), keepdims=0), to=FLOAT)
    ones, zeros = g.Expand(1.0, rows), g.Expand(0.0, rows)
    n = g.BatchNormalization(
        h, ones, zeros, g.Squeeze(centre, [0, 2, 3]), g.Div(squares, count), epsilon=1e-3
    )
    g.output(g.Add(g.Mul(g.Reshape(n, shape), g.uniform(0.5, 2, 8)), g.normal(8), out="y"), 3)


@case(
    "LayerNorm from jax2onnx: ReduceSumSquare with keepdims=0, and a Reshape that puts the axis back.",
    kinds=["layer_norm"],
    opset=18,
)
def ln_sum_square_then_reshape(g):
    x = g.random("x", "B", 6, 8)
    d = g.Sub(x, g.Div(g.Reshape(g.ReduceSum(x, [2], keepdims=0), [0, 6, 1]), 8.0))
    variance = g.Div(g.Reshape(g.ReduceSumSquare(d, [2], keepdims=0), [0, 6, 1]), 8.0)
    g.output(g.Mul(d, g.Div(1.0, g.Sqrt(g.Add(variance, 1e-5))), out="y"), 3)


@case(
    "jnp.var as jax2onnx writes it: the variance passes through a Where whose condition is constant.",
    kinds=["layer_norm"],
    opset=18,
)
def ln_variance_behind_where(g):
    x = g.random("x", "B", 6, 8)
    d = g.Sub(x, mean(g, x))
    variance = mean(g, g.Mul(d, d))
    variance = g.Where(g.Greater(8.0, 0.0), variance, g.Expand(np.nan, g.Shape(variance)))
    g.output(g.Div(d, g.Sqrt(g.Add(variance, 1e-5)), out="y"), 3)


@case(
    "The mean and the deviation are broadcast with an explicit Expand.",
    kinds=["layer_norm"],
)
def ln_statistics_expanded(g):
    x = g.random("x", "B", "S", 8)
    d = g.Sub(x, g.Expand(mean(g, x), g.Shape(x)))
    std = g.Sqrt(g.Add(mean(g, g.Mul(d, d)), 1e-5))
    g.output(g.Mul(g.Div(d, g.Expand(std, g.Shape(x))), g.uniform(0.5, 2, 8), out="y"), 3)


@case(
    "(exp(s) @ v) / sum(exp(s)): the softmax's division comes after the product with the values.",
    kinds=["attention"],
)
def attn_divides_after_mixing(g):
    q, k, v = qkv(g)
    s = scores(g, q, k)
    e = g.Exp(g.Sub(s, g.ReduceMax(s, axes=[-1])))
    g.output(g.Div(g.MatMul(e, v), g.ReduceSum(e, [-1]), out="y"), 4)


@case(
    "A float16 tanh GELU whose cube is taken in float32, as under autocast: Casts stand inside it.",
    kinds=["gelu"],
)
def gelu_with_casts_inside(g):
    g.dtype = np.float16
    x, f = g.random("x", "B", "S", 8), np.float32
    cube = g.Mul(g.Pow(g.Cast(x, to=FLOAT), f(3)), f(0.044715))
    curve = g.Add(g.Tanh(g.Mul(g.Add(g.Cast(x, to=FLOAT), cube), f((2 / np.pi) ** 0.5))), f(1))
    g.output(g.Mul(g.Cast(g.Mul(x, 0.5), to=FLOAT), curve, out="y"), 3, FLOAT)


@case(
    "onnxruntime's SimplifiedLayerNormalization, in the default domain, as its own tools write it.",
    kinds=["rms_norm"],
)
def ort_simplified_layer_norm(g):
    x = g.random("x", "B", "S", 8)
    n = g.SimplifiedLayerNormalization(g.Add(dense(g, x), x), g.uniform(0.5, 2, 8), axis=-1, epsilon=1e-6)
    g.output(dense(g, n, out="y"), 3)


@case(
    "com.microsoft.SkipLayerNormalization counts as a layer norm.",
    kinds=["layer_norm"],
)
def ort_skip_layer_norm(g):
    x = g.random("x", "B", "S", 8)
    scale, shift = g.uniform(0.5, 2, 8), g.normal(8)
    g.output(g.SkipLayerNormalization(dense(g, x), x, scale, shift, domain="com.microsoft", out="y"), 3)


@case(
    "Every initializer is also an input, so the exponent and GELU's numbers can be fed.",
)
def initializers_listed_as_inputs(g):
    g.output(block(g, g.random("x", "B", "S", 8)), 3)
    list_initializers(g)


@case(
    "GroupNorm from PyTorch: InstanceNormalization of scale 1 and shift 0 on [N, G, -1], a layer norm.",
)
def group_norm_as_instance_norm(g):
    x = g.random("x", "B", 8, "S", 3)
    n = g.InstanceNormalization(g.Reshape(x, [0, 2, -1]), np.ones(2, "f"), np.zeros(2, "f"))
    h = g.Add(g.Mul(g.Reshape(n, g.Shape(x)), g.uniform(0.5, 2, 8, 1, 1)), g.normal(8, 1, 1))
    g.output(g.Mul(h, g.Sigmoid(h), out="y"), 4)


@case(
    "x / max(||x||, 1e-12) * sqrt(D), as F.normalize exports: an RMS norm with a floor for its epsilon.",
)
def rms_by_reduce_l2(g):
    x = g.random("x", "B", "S", 8)
    length = g.Expand(g.Clip(g.ReduceL2(x, axes=[-1]), 1e-12), g.Shape(x))
    g.output(g.Mul(g.Mul(g.Div(x, length), 8**0.5), g.uniform(0.5, 2, 8), out="y"), 3)


@case(
    "An attention sink written as one more term in the softmax's total.",
    kinds=["attention"],
)
def attn_sink_in_denominator(g):
    q, k, v = qkv(g)
    s = scores(g, q, k)
    top = g.ReduceMax(s, axes=[-1])
    e = g.Exp(g.Sub(s, top))
    total = g.Add(g.ReduceSum(e, [-1]), g.Exp(g.Sub(g.normal(2, 1, 1), top)))
    g.output(g.MatMul(g.Div(e, total), v, out="y"), 4)


@case(
    "Quantize and dequantize pairs stand on both sides of the Softmax.",
    kinds=["attention"],
)
def attn_quantized(g):
    q, k, v = (rounded(g, x) for x in qkv(g))
    s = rounded(g, g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), 0.1)
    g.output(g.MatMul(rounded(g, g.Softmax(s, axis=-1), 1 / 255, np.uint8), v, out="y"), 4)


def build(fn, opset, folder):
    name = fn.__name__
    fn(g := Graph(name, opset))
    model = g.model()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    runner = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [output.name for output in g.outputs if output.name != "noise"]
    expected = runner.run(names, g.feeds)
    assert all(np.isfinite(value).all() for value in expected), name
    onnx.save(model, folder / f"{name}.onnx")
    np.savez(folder / f"{name}.inputs.npz", **g.feeds)
    np.savez(folder / f"{name}.expected.npz", **dict(zip(names, expected, strict=True)))


def main():
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(sys.argv[0]).parent
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {}
    for fn, about, kinds, not_kinds, opset in CASES:
        build(fn, opset, folder)
        manifest[f"{fn.__name__}.onnx"] = {"about": about, "not_kinds": not_kinds, "kinds": kinds}
    text = yaml.safe_dump(manifest, sort_keys=False, default_flow_style=None, width=200)
    (folder / "manifest.yaml").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
