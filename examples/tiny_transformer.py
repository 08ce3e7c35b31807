"""Build a small transformer encoder out of plain ops, as an exporter would write it.

python examples/tiny_transformer.py OUT.onnx
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper

LAYERS, WIDTH, HEADS, WORDS, POSITIONS = 4, 256, 4, 1000, 512


class Graph:
    """Collects nodes. An operand is the name of a value, or a constant."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.random = np.random.default_rng(0)

    def op(self, op_type: str, *operands: str | ArrayLike, **attributes: Any) -> str:
        inputs = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name.lower()], name, **attributes))
        return name.lower()

    def constant(self, value: ArrayLike) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def linear(g: Graph, x: str, inputs: int, outputs: int) -> str:
    weight = g.random.normal(0, inputs**-0.5, (inputs, outputs))
    return g.op("Add", g.op("MatMul", x, weight), g.random.normal(0, 0.1, outputs))


def layer_norm(g: Graph, x: str) -> str:
    centred = g.op("Sub", x, g.op("ReduceMean", x, axes=[-1]))
    variance = g.op("ReduceMean", g.op("Pow", centred, 2.0), axes=[-1])
    normed = g.op("Div", centred, g.op("Sqrt", g.op("Add", variance, 1e-5)))
    return g.op("Add", g.op("Mul", normed, g.random.normal(1, 0.1, WIDTH)), g.random.normal(0, 0.1, WIDTH))


def gelu(g: Graph, x: str) -> str:
    gate = g.op("Add", g.op("Erf", g.op("Div", x, 2**0.5)), 1.0)
    return g.op("Mul", g.op("Mul", x, gate), 0.5)


def attention(g: Graph, x: str, mask: str) -> str:
    def heads(perm: list[int]) -> str:
        split = g.op("Reshape", linear(g, x, WIDTH, WIDTH), [0, 0, HEADS, WIDTH // HEADS])
        return g.op("Transpose", split, perm=perm)

    queries, keys, values = heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), heads([0, 2, 1, 3])
    scores = g.op("Div", g.op("MatMul", queries, keys), (WIDTH // HEADS) ** 0.5)
    mixed = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask), axis=-1), values)
    merged = g.op("Reshape", g.op("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH])
    return linear(g, merged, WIDTH, WIDTH)


def build() -> onnx.ModelProto:
    g = Graph()
    length = g.op("Gather", g.op("Shape", "input_ids"), [1])
    places = g.op("Slice", g.random.normal(size=(POSITIONS, WIDTH)), [0], length)
    words = g.op("Gather", g.random.normal(size=(WORDS, WIDTH)), "input_ids")
    x = layer_norm(g, g.op("Add", words, places))
    kept = g.op("Cast", g.op("Unsqueeze", "attention_mask", [1, 2]), to=TensorProto.FLOAT)
    mask = g.op("Mul", g.op("Sub", 1.0, kept), -10000.0)
    for _ in range(LAYERS):
        x = layer_norm(g, g.op("Add", attention(g, x, mask), x))
        expanded = gelu(g, linear(g, x, WIDTH, 4 * WIDTH))
        x = layer_norm(g, g.op("Add", linear(g, expanded, 4 * WIDTH, WIDTH), x))
    g.nodes[-1].output[0] = "hidden_states"

    axes = ["batch", "sequence"]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, axes)
        for name in ("input_ids", "attention_mask")
    ]
    output = helper.make_tensor_value_info("hidden_states", TensorProto.FLOAT, [*axes, WIDTH])
    graph = helper.make_graph(g.nodes, "tiny_transformer", inputs, [output], g.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, metavar="OUT.onnx")
    path = parser.parse_args().output
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(build(), path)
