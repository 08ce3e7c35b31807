"""Random graphs give the same results when they are fused."""

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matcher.graph.builder import Builder
from tests.graphs import assert_fuses_faithfully
from tests.support import ROOT

WIDTH = 6
RULES = {
    "shipped": None,
    "chain": (ROOT / "rules/policies/chain.fuse").read_text(),
    "region": (ROOT / "rules/policies/region.fuse").read_text(),
    "greedy": "rule all(x) { yield x then every (Elementwise | Reduction | Layout | MatMul | Softmax)+ }",
    "pairs": "rule r(x, z) { yield Tanh(x) + z | Relu(x) * z } rule s(a, b, c) { yield a + b + c }",
}


class Blocks:
    """Each takes and gives [batch, length, WIDTH]. Interior values are on offer to later blocks too."""

    def __init__(self, builder, rng, values):
        self.op, self.rng, self.values = builder.op, rng, values
        self.constant = builder.constant

    def number(self, data):
        return self.constant(data, np.float32)

    def weight(self, *shape):
        return self.number(self.rng.standard_normal(shape) * 0.4)

    def offer(self, value):
        self.values.append(value)
        return value

    def either_way(self, op, *inputs):
        return self.op(op, inputs[:: self.rng.choice([1, -1])])

    def activation(self, x, _):
        return self.op(self.rng.choice(["Relu", "Tanh", "Sigmoid", "Identity", "Neg"]), [x])

    def arithmetic(self, x, z):
        op = self.rng.choice(["Add", "Sub", "Mul"])
        return self.either_way(op, x, self.op("Tanh", [z]) if op == "Mul" else z)

    def linear(self, x, _):
        return self.either_way(
            "Add", self.offer(self.op("MatMul", [x, self.weight(WIDTH, WIDTH)])), self.weight(WIDTH)
        )

    def gelu(self, x, _):
        gate = self.offer(self.op("Erf", [self.op("Div", [x, self.number(2**0.5)])]))
        half = self.either_way("Mul", x, self.number(0.5))
        return self.either_way("Mul", half, self.either_way("Add", gate, self.number(1)))

    def norm(self, x, _):
        over = {"axes": [[2], [2], [1], [1, 2]][self.rng.integers(4)]}
        mean = self.op("ReduceMean", [x], over)
        centred = self.offer(self.op("Sub", [x, mean]))
        variance = self.op("ReduceMean", [self.op("Mul", [centred, centred])], over)
        spread = self.op("Sqrt", [self.op("Add", [variance, self.number(0.1)])])
        if self.rng.random() < 0.5:
            return self.either_way("Mul", self.offer(self.op("Div", [centred, spread])), self.weight(WIDTH))
        factor = self.either_way("Mul", self.op("Reciprocal", [spread]), self.weight(WIDTH))
        offset = self.op("Sub", [self.weight(WIDTH), self.either_way("Mul", mean, factor)])
        return self.either_way("Add", self.offer(self.either_way("Mul", x, factor)), offset)

    def attention(self, x, z):
        def heads(value, order):
            lead = self.op("Gather", [self.op("Shape", [value]), self.constant([0, 1])])
            target = self.op("Concat", [lead, self.constant([2, WIDTH // 2])], {"axis": 0})
            return self.op("Transpose", [self.op("Reshape", [value, target])], {"perm": order})

        scores = self.op("MatMul", [heads(self.op("Tanh", [x]), [0, 2, 1, 3]), heads(z, [0, 2, 3, 1])])
        weights = self.op("Softmax", [self.op("Mul", [scores, self.number(0.3)])], {"axis": 3})
        mixed = self.op(
            "Transpose", [self.op("MatMul", [weights, heads(z, [0, 2, 1, 3])])], {"perm": [0, 2, 1, 3]}
        )
        return self.op("Reshape", [mixed, self.op("Shape", [x])])


KINDS = ["activation", "arithmetic", "arithmetic", "linear", "linear", "gelu", "norm", "attention"]
steps = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(1, 4), st.integers(1, 9)), min_size=2, max_size=9
)


@pytest.mark.parametrize("name", RULES)
@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(steps, st.sampled_from([9, 11, 13, 18, 21]), st.integers(1, 3), st.integers(1, 7), st.integers(0, 999))
def test_a_fused_random_graph_gives_the_same_results(name, steps, opset, batch, length, seed):
    rng = np.random.default_rng(seed)
    values = [ir.val(name, ir.DataType.FLOAT, ["batch", "length", WIDTH]) for name in "xz"]
    graph = ir.Graph(values, [], nodes=[], opset_imports={"": opset}, name="random")
    builder = Builder(graph, opset)
    blocks = Blocks(builder, rng, values)
    for kind, first, second in steps:
        blocks.offer(getattr(blocks, kind)(values[-first % len(values)], values[-second % len(values)]))
    graph.extend(builder.nodes)
    for value in values[2:]:
        if not value.uses() or rng.random() < 0.15:
            value.dtype, value.shape = ir.DataType.FLOAT, ir.Shape([None, None, WIDTH])
            graph.outputs.append(value)
    feeds = {name: rng.standard_normal((batch, length, WIDTH), np.float32) for name in "xz"}
    assert_fuses_faithfully(ir.to_proto(ir.Model(graph, ir_version=8)), feeds, RULES[name])
