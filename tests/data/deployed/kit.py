"""Builds trap models, checks them against spec.py, and writes them out."""

import inspect
import math
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import spec
import yaml
from onnx import helper, numpy_helper

FLOAT_TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-3  # two float16 steps of the largest value
MIN_MISTAKE = 10  # in tolerances
CONTRIB = [
    "Attention",
    "BiasGelu",
    "DynamicQuantizeMatMul",
    "EmbedLayerNormalization",
    "FastGelu",
    "GatherBlockQuantized",
    "GroupQueryAttention",
    "MatMulIntegerToFloat",
    "MatMulNBits",
    "MultiHeadAttention",
    "QAttention",
    "QuickGelu",
    "RotaryEmbedding",
    "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization",
]
TRAPS = []


def trap(about, *, exact=False, half=False, opset=21):
    """Register a trap. `exact`: what it quantizes is fed so that no honest rounding can flip."""
    return lambda fn: TRAPS.append((fn, about, exact, half, opset))


@dataclass
class Value:
    name: str
    data: np.ndarray

    @property
    def shape(self):
        return self.data.shape


def widened(array):
    return array.astype(np.float64) if array.dtype in (np.float16, np.float32) else array


class Graph:
    """`g.Add(a, b)` appends a node and computes it with spec.py. Arrays become initializers.

    `wrong` lists likely mistakes at that node: each is a function to call in place of the
    definition, or a dict of arguments to replace. `define` gives the definition of a standard op
    that spec.py lacks.
    """

    def __init__(self, name, half, opset):
        self.name, self.opset, self.dtype = name, opset, np.float16 if half else np.float32
        self.rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.nodes, self.steps, self.initializers, self.inputs = [], [], [], []
        self.feeds, self.outputs, self.mistakes, self.roundings = {}, {}, [], []

    def __getattr__(self, op):
        def add(*operands, outputs=(0,), wrong=(), define=None, **attributes):
            fn, index = define or getattr(spec, op), len(self.nodes)
            operands = [v if v is None or isinstance(v, Value) else self.const(v) for v in operands]
            names = [f"{op}_{index}_{i}" if i in outputs else "" for i in range(max(outputs) + 1)]
            domain = "" if define or op not in CONTRIB else "com.microsoft"
            inputs = [v.name if v else "" for v in operands]
            self.nodes.append(
                helper.make_node(op, inputs, names, f"{op}_{index}", domain=domain, **attributes)
            )
            self.steps.append((fn, operands, attributes, names))
            self.mistakes += [(index, change) for change in wrong]
            results = call(fn, [v and v.data for v in operands], attributes)
            if inspect.isfunction(fn) and "round" in inspect.signature(fn).parameters:
                self.roundings.append((index, max(operands[0].data.size, results[0].size)))
            values = [Value(names[i], results[i]) for i in outputs]
            return values if len(values) > 1 else values[0]

        return add

    def normal(self, *shape, scale=1.0):
        return (self.rng.standard_normal(shape) * scale).astype(self.dtype)

    def uniform(self, low, high, *shape):
        return self.rng.uniform(low, high, shape).astype(self.dtype)

    def integers(self, dtype, low, high, *shape):
        return self.rng.integers(low, high + 1, shape).astype(dtype)

    def const(self, array):
        if not isinstance(array, (np.ndarray, np.generic)):
            array = np.array(array, np.int64 if isinstance(array, list) else self.dtype)
        array, name = np.asarray(array), f"const_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return Value(name, widened(array))

    def input(self, name, array, dims=""):
        """`dims` names the leading axes that are dynamic; `_` keeps one fixed."""
        array = self.feeds[name] = np.asarray(array)
        shape = list(array.shape)
        for axis, dim in enumerate(dims.split()):
            shape[axis] = shape[axis] if dim == "_" else dim
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(name, widened(array))

    def evaluate(self, at=None, change=None):
        """The outputs in float64, with one change at node `at`."""
        known = {}
        for index, (fn, operands, attributes, names) in enumerate(self.steps):
            arguments = [v and known.get(v.name, v.data) for v in operands]
            known.update(
                zip(names, call(fn, arguments, attributes, change if index == at else None), strict=False)
            )
        return {name: known[value.name] for name, value in self.outputs.items()}

    def model(self):
        renamed = {value.name: name for name, value in self.outputs.items()}
        for names in (names for node in self.nodes for names in (node.input, node.output)):
            names[:] = [renamed.get(name, name) for name in names]
        outputs = []
        for name, value in self.outputs.items():
            dtype = {"f": self.dtype, "i": np.int32, "u": np.uint8}[value.data.dtype.kind]
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            outputs.append(helper.make_tensor_value_info(name, kind, [None] * value.data.ndim))
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain for node in self.nodes):
            opsets.append(helper.make_opsetid("com.microsoft", 1))
        graph = helper.make_graph(self.nodes, self.name, self.inputs, outputs, self.initializers)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def call(fn, arguments, attributes, change=None):
    if isinstance(change, dict):
        named = dict(zip(inspect.signature(fn).parameters, arguments, strict=False))
        results = fn(**named | attributes | change)
    else:
        results = (change or fn)(*arguments, **attributes)
    return results if isinstance(results, tuple) else (results,)


def flip(element):
    """A rounding that takes the farther neighbour for one element."""

    def round(x):
        steps, i = np.rint(x), element % x.size
        steps.flat[i] += 1 if x.flat[i] >= steps.flat[i] else -1
        return steps

    return round


def error(actual, expected):
    """The worst difference, as a fraction of the largest expected value of its output."""
    worst = 0.0
    for name, value in expected.items():
        a, e = np.asarray(actual[name], np.float64), np.asarray(value, np.float64)
        if a.shape != e.shape or not np.isfinite(a).all():
            return math.inf
        worst = max(worst, abs(a - e).max() / abs(e).max())
    return worst


def build(fn, exact, half, opset, folder):
    g = Graph(fn.__name__, half, opset)
    g.outputs = fn(g)
    model = g.model()
    onnx.checker.check_model(model, full_check=True)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    expected = dict(zip(g.outputs, session.run(None, g.feeds), strict=True))

    tolerance = HALF_TOLERANCE if half else FLOAT_TOLERANCE
    gap = error(g.evaluate(), expected)
    assert gap <= tolerance / (2 if half else 10), f"{g.name}: the definition is {gap:.3g} away"
    for at, size in [] if exact else g.roundings:
        worst = max(error(g.evaluate(at, {"round": flip(i)}), expected) for i in range(size))
        tolerance = max(tolerance, math.ceil(worst * 1e4 + 1) / 1e4)
    with np.errstate(all="ignore"):
        misses = [error(g.evaluate(*mistake), expected) / tolerance for mistake in g.mistakes]
    assert min(misses) >= MIN_MISTAKE, f"{g.name}: the mistakes are {misses} tolerances away"
    print(f"{g.name:32} tolerance {tolerance:<7} definition {gap:.0e}  mistake {min(misses):.0f}")

    onnx.save(model, folder / f"{g.name}.onnx")
    np.savez(folder / f"{g.name}.inputs.npz", **g.feeds)
    np.savez(folder / f"{g.name}.expected.npz", **expected)
    return tolerance


def main(script):
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(script).parent
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {
        f"{fn.__name__}.onnx": {"about": about, "tolerance": build(fn, *settings, folder)}
        for fn, about, *settings in TRAPS
    }
    text = yaml.safe_dump(manifest, sort_keys=False, width=200)
    (folder / "manifest.yaml").write_text(text, encoding="utf-8")


# What surrounds the operator under test.


def tokens(g, batch, length, width, name="x", scale=1.0):
    return g.input(name, g.normal(batch, length, width, scale=scale), "batch tokens")


def biased(g, x):
    return g.Add(x, g.normal(x.shape[-1], scale=0.3))


def dense(g, x, width):
    return biased(g, g.MatMul(x, g.normal(x.shape[-1], width, scale=x.shape[-1] ** -0.5)))


def silu(g, x):
    return g.Mul(x, g.Sigmoid(x))


def rms_norm(g, x):
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Mul(x, x), [-1]), 1e-6))
    return g.Mul(g.Div(x, spread), g.uniform(0.5, 1.5, x.shape[-1]))


def heads(g, x, count):
    return g.Transpose(g.Reshape(x, [0, 0, count, x.shape[2] // count]), perm=[0, 2, 1, 3])


def merged(g, x):
    return g.Reshape(g.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, x.shape[1] * x.shape[3]])


def rotary_tables(length, pairs):
    angles = np.arange(length)[:, None] * 100.0 ** (-np.arange(pairs) / pairs)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def rotated(g, x, positions, wrong=()):
    """The rotary embedding in standard ops, with halves for pairs."""
    cos, sin = (
        g.Unsqueeze(g.Gather(np.tile(table, 2), positions, wrong=wrong), [1])
        for table in rotary_tables(16, x.shape[3] // 2)
    )
    first, second = g.Split(x, axis=-1, num_outputs=2, outputs=(0, 1))
    return g.Add(g.Mul(x, cos), g.Mul(g.Concat(g.Neg(second), first, axis=-1), sin))


def lengths(g, last, total):
    """The two length inputs of GroupQueryAttention."""
    return g.input("seqlens_k", np.int32(last), "batch"), g.input("total", np.int32(total))


def cache(g, *shape):
    return [g.input(name, g.normal(*shape), "batch _ past") for name in ("past_key", "past_value")]


# Mistakes that several traps share.


def half_away(x):
    return np.sign(x) * np.floor(abs(x) + 0.5)


def saturating_product(a, b):
    """Unsigned by signed bytes, with each two neighbouring products summed in 16 bits."""
    products = spec.wide(a)[..., None] * spec.wide(b)
    return (products[..., ::2, :] + products[..., 1::2, :]).clip(-32768, 32767).sum(-2)
