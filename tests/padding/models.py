"""Small transformers with a padding mask, in the ways that exporters write them."""

import itertools

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper, numpy_helper

WIDTH, HEADS, VOCABULARY, POSITIONS = 64, 4, 50, 80
SIZE = WIDTH // HEADS
LOWEST = float(np.finfo(np.float32).min)


class Transformer:
    """`head` says what is read of the last layer, and `attention` how that and its mask are written."""

    def __init__(
        self,
        head="first",
        attention="added",
        fill=LOWEST,
        *,
        embedded=False,
        second_mask=False,
        spelled_norm=False,
        flat=False,
        gain=1.0,
        spoiled_token=None,
    ):
        self.nodes, self.weights, self.serials = [], [], itertools.count()
        self.random = np.random.default_rng(0)
        self.attention, self.fill, self.spelled_norm, self.flat, self.gain = (
            attention,
            fill,
            spelled_norm,
            flat,
            gain,
        )
        self.inputs, self.outputs = [], []
        tokens = ["batch", "tokens"]
        if embedded:
            x = self.input("embedded", T.FLOAT, [*tokens, WIDTH])
        else:
            table = self.random.standard_normal((VOCABULARY, WIDTH))
            if spoiled_token is not None:
                table[0, 3] = spoiled_token
            x = self.norm(self.op("Gather", self.floats(table), self.input("ids", T.INT64, tokens)))
        keys = ["batch", "keys" if attention == "cached" else "tokens"]
        masks = [self.input(name, T.FLOAT, keys) for name in ["mask", "second"][: 1 + second_mask]]
        for layer, mask in enumerate([masks[0], masks[-1], masks[0]]):
            x = self.norm(self.op("Add", self.linear(self.attend(x, mask, layer), WIDTH, WIDTH), x))
            hidden = self.op("Relu", self.linear(x, WIDTH, 2 * WIDTH))
            x = self.norm(self.op("Add", self.linear(hidden, 2 * WIDTH, WIDTH), x))
        for name in head.split("+"):
            self.output(
                getattr(self, name)(x, masks[0]), name, [*tokens, WIDTH] if name == "states" else [None] * 2
            )

    def model(self):
        graph = helper.make_graph(self.nodes, "transformer", self.inputs, self.outputs, self.weights)
        opset = 23 if self.attention.startswith("standard") else 17
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def save(self, path):
        onnx.save(self.model(), path)
        return path

    def input(self, name, dtype, shape):
        self.inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, value, name, shape):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, T.FLOAT, shape))

    def op(self, op_type, *inputs, **attributes):
        self.nodes.append(helper.make_node(op_type, inputs, [f"v{next(self.serials)}"], **attributes))
        return self.nodes[-1].output[0]

    def floats(self, data, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.array(data, dtype), f"w{next(self.serials)}"))
        return self.weights[-1].name

    def ints(self, data):
        return self.floats(data, np.int64)

    def drawn(self, *shape, scale=0.1):
        return self.floats(scale * self.random.standard_normal(shape))

    def linear(self, x, k, n, gain=1.0):
        weight, bias = self.drawn(k, n, scale=gain * k**-0.5), self.drawn(n)
        if not self.flat:
            return self.op("Add", self.op("MatMul", x, weight), bias)
        rows = self.op("Gemm", self.op("Reshape", x, self.ints([-1, k])), weight, bias)
        return self.op("Reshape", rows, self.op("Concat", self.op("Shape", x, end=2), self.ints([n]), axis=0))

    def norm(self, x):
        gain, shift = self.floats(1 + 0.1 * self.random.standard_normal(WIDTH)), self.drawn(WIDTH)
        if not self.spelled_norm:
            return self.op("LayerNormalization", x, gain, shift)
        x = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", x, self.floats(2)), axes=[-1])
        unit = self.op("Div", x, self.op("Sqrt", self.op("Add", variance, self.floats(1e-5))))
        return self.op("Add", self.op("Mul", unit, gain), shift)

    def heads(self, x, order=(0, 2, 1, 3)):
        return self.op("Transpose", self.op("Reshape", x, self.ints([0, 0, HEADS, SIZE])), perm=order)

    def places(self, mask):
        count = self.op("Gather", self.op("Shape", mask), self.ints(1))
        return self.op("Range", self.ints(0), count, self.ints(1))

    def attend(self, x, mask, layer):
        how, op = self.attention, self.op
        wide = op("Unsqueeze", mask, self.ints([1, 2]))
        bias = op("Mul", op("Sub", self.floats(1), wide), self.floats(self.fill))
        shown = op("Cast", wide, to=T.BOOL)
        contrib = {"domain": "com.microsoft", "num_heads": HEADS, "mask_filter_value": self.fill}
        if how == "contrib_unmasked_layer" and layer == 2:
            return op("Attention", x, self.drawn(WIDTH, 3 * WIDTH), self.drawn(3 * WIDTH), **contrib)
        if how.startswith(("contrib", "lengths", "unidirectional")):
            given = op("ReduceSum", mask, self.ints([1]), keepdims=0) if how == "lengths" else mask
            weights = self.drawn(WIDTH, 3 * WIDTH, scale=self.gain * WIDTH**-0.5), self.drawn(3 * WIDTH)
            causal = int(how == "unidirectional")
            return op(
                "Attention", x, *weights, op("Cast", given, to=T.INT32), unidirectional=causal, **contrib
            )
        if self.flat:  # as in GPT-2
            self.nodes.append(
                helper.make_node(
                    "Split", [self.linear(x, WIDTH, 3 * WIDTH)], [f"{n}.{layer}" for n in "qkv"], axis=2
                )
            )
            q, k, v = self.nodes[-1].output
        else:
            q, k, v = (self.linear(x, WIDTH, WIDTH, self.gain) for _ in range(3))
        if how == "multi_head":
            return op("MultiHeadAttention", q, k, v, "", op("Cast", mask, to=T.INT32), **contrib)
        if how == "standard":
            square = op("Expand", shown, op("Slice", op("Shape", mask), self.ints([1]), self.ints([2])))
            square = op(
                "And",
                square,
                op(
                    "Cast",
                    op("Unsqueeze", op("Add", self.places(mask), self.ints(1)), self.ints([1])),
                    to=T.BOOL,
                ),
            )
            return op("Attention", q, k, v, square, q_num_heads=HEADS, kv_num_heads=HEADS)

        q, v = self.heads(q), self.heads(v)
        rows = op("Unsqueeze", self.places(mask), self.ints([1]))
        if how == "cached":
            k, v = (self.cached(new, f"{kind}{layer}") for kind, new in [("k", self.heads(k)), ("v", v)])
            k = op("Transpose", k, perm=[0, 1, 3, 2])
            rows = op("Slice", rows, op("Shape", "past.k0", start=2, end=3), self.ints([2**62]))
        else:
            k = self.heads(k, (0, 2, 3, 1))
        scores = op("Mul", op("MatMul", q, k), self.floats(SIZE**-0.5))
        if how in ("causal", "cached"):
            shown = op("And", shown, op("LessOrEqual", self.places(mask), rows))
            bias = op("Where", shown, self.floats(0), self.floats(self.fill))
        if how == "relative":
            distances = op("Sub", self.places(mask), rows)
            table = self.drawn(2 * POSITIONS, HEADS, scale=3)
            bias = op("Add", op("Transpose", op("Gather", table, distances), perm=[2, 0, 1]), bias)
        if how == "replaced":
            scores = op("Where", shown, scores, self.floats(self.fill))
        elif how != "unmasked_layer" or layer != 1:
            scores = op("Add", scores, bias)
        mixed = op("Transpose", op("MatMul", op("Softmax", scores, axis=-1), v), perm=[0, 2, 1, 3])
        return op("Reshape", mixed, self.ints([0, 0, WIDTH]))

    def cached(self, new, name):
        past = self.input(f"past.{name}", T.FLOAT, ["batch", HEADS, "past", SIZE])
        self.nodes.append(helper.make_node("Concat", [past, new], [f"present.{name}"], axis=2))
        self.outputs.append(
            helper.make_tensor_value_info(f"present.{name}", T.FLOAT, ["batch", HEADS, "keys", SIZE])
        )
        return f"present.{name}"

    # The heads.

    def states(self, x, mask):
        return x

    def first(self, x, mask):
        return self.op("Tanh", self.op("Gather", x, self.ints(0), axis=1))

    def last(self, x, mask):
        return self.op("Gather", x, self.ints(-1), axis=1)

    def third(self, x, mask):
        return self.op("Gather", x, self.ints(2), axis=1)

    def mean(self, x, mask):
        wide = self.op("Expand", self.op("Unsqueeze", mask, self.ints([2])), self.op("Shape", x))
        total, count = (
            self.op("ReduceSum", each, self.ints([1]), keepdims=0) for each in (self.op("Mul", x, wide), wide)
        )
        return self.op("Div", total, self.op("Max", count, self.floats(1e-9)))

    def peak(self, x, mask):
        shown = self.op("Cast", self.op("Unsqueeze", mask, self.ints([2])), to=T.BOOL)
        return self.op("ReduceMax", self.op("Where", shown, x, self.floats(-9)), axes=[1], keepdims=0)

    def plain_mean(self, x, mask):
        return self.op("ReduceMean", x, axes=[1], keepdims=0)


def drawn_mask(random, batch, tokens):
    """Each sequence is of another kind."""
    mask, places = np.ones((batch, tokens), np.float32), np.arange(tokens)
    for row in mask:
        length, start = random.integers(1, tokens + 1), random.integers(tokens)
        kinds = [
            places < length,
            places < length // 3 + 1,
            places >= tokens - length,
            (places >= start) & (places < start + length),
            random.random(tokens) < 0.4,
            (places < length) * random.choice([1, 0.999, 0.9, 0.5], tokens),
            random.choice([0, 0, 0.5], tokens),
            0,
            1,
        ]
        row[:] = kinds[random.integers(len(kinds))]
    return mask


def feeds_for(transformer, mask, random, past=0):
    """Padding has token 0."""
    batch, tokens = mask.shape[0], mask.shape[1] - past
    makers = {
        "ids": lambda: random.integers(1, VOCABULARY, (batch, tokens)) * (mask[:, past:] != 0),
        "embedded": lambda: random.standard_normal((batch, tokens, WIDTH), np.float32),
        "mask": lambda: mask,
        "second": lambda: drawn_mask(random, batch, tokens),
        "past": lambda: random.standard_normal((batch, HEADS, past, SIZE), np.float32),
    }
    return {value.name: makers[value.name.partition(".")[0]]() for value in transformer.inputs}
