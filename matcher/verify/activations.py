"""Round a model's activations as the kernels of a lower precision do, with standard ops."""

import json
from collections.abc import Container
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.facts import Array, shape_of
from matcher.graph.products import Format
from matcher.ops import is_float_product, op_of
from matcher.ops.rounding import ACTIVATIONS, FloatFormat, Grid
from matcher.runtime.session import active_instruction_set
from matcher.verify.writer import NodeWriter

_KEY = "fusematch.rounds"
_WHOLE = 1.5 * 2**23  # float32 has no fractions at this size
_STRETCH = 0.05  # of a grid, from run to run: the kernel's ties fall otherwise than ours


class Mark(NamedTuple):
    """What is rounded at a node."""

    rounding: str  # in ACTIVATIONS
    operands: tuple[int, ...] = ()
    result: bool = False
    width: int = 0  # of the operands' last axis, which blocks need
    by_kernel: bool = True  # and not by the group's function too
    window: tuple[int, ...] = ()  # of a convolution, whose rows are the channels of so many pixels

    def put_on(self, node: ir.Node) -> None:
        node.metadata_props[_KEY] = json.dumps(self)


def _mark_on(node: onnx.NodeProto) -> Mark | None:
    return next((Mark(*json.loads(entry.value)) for entry in node.metadata_props if entry.key == _KEY), None)


def round_as_marked(writer: NodeWriter, with_kernels: bool) -> None:
    """With a slightly different grid on each run."""

    def visit(node: onnx.NodeProto) -> None:
        mark = _mark_on(node)
        if mark and (with_kernels or not mark.by_kernel):
            add_rounded(writer, node, mark, varied=True)
        else:
            writer.add(node, within=visit)

    writer.rewrite(writer.model.graph, visit)


def add_rounded(
    writer: NodeWriter, node: onnx.NodeProto, mark: Mark, varied: bool = False, mean: Array | None = None
) -> None:
    def rounded(x: str) -> str:
        stretch = writer.number(1)
        if varied:
            stretch = writer.op("Add", stretch, writer.uniform_like(stretch, _STRETCH))
        if isinstance(kind := ACTIVATIONS[mark.rounding], Grid):
            return _on_grid(writer, x, writer.op("Mul", _scales(writer, x, kind, mark), stretch))
        return writer.op("Div", _shortened(writer, writer.op("Mul", x, stretch), kind), stretch)

    for position in mark.operands:
        if mean is None:
            node.input[position] = rounded(node.input[position])
        else:
            centre = writer.number(mean)
            node.input[position] = writer.op(
                "Add", rounded(writer.op("Sub", node.input[position], centre)), centre
            )
    writer.add(node)
    if mark.result:
        name, node.output[0] = node.output[0], writer.new_name()
        writer.add(onnx.helper.make_node("Identity", [rounded(node.output[0])], [name]))


def _scales(writer: NodeWriter, x: str, grid: Grid, mark: Mark) -> str:
    op, width = writer.op, mark.width

    def peak(side: str) -> str:
        if not mark.window:
            return writer.along_rows("ReduceMax", side)
        pixels = writer.along_rows("ReduceMax", side, axis=1)  # each gets the grid of the window around it
        return op("MaxPool", pixels, kernel_shape=mark.window, auto_pad="SAME_UPPER")

    if grid.shifted:
        ends = (op("Relu", peak(side)) for side in (x, op("Neg", x)))
        span = op("Add", *ends)
    elif grid.block:
        places = np.arange(-(-width // grid.block) * grid.block).reshape(-1, grid.block)
        blocks = op("Gather", op("Abs", x), writer.integers(np.minimum(places, width - 1)), axis=-1)
        peaks = writer.along_rows("ReduceMax", blocks, keepdims=0)
        span = op("Gather", peaks, writer.integers(np.arange(width) // grid.block), axis=-1)
    else:
        span = writer.along_rows("ReduceMax", op("Abs", x))
    return op("Add", op("Div", span, writer.number(grid.steps)), writer.number(1e-44))


def _on_grid(writer: NodeWriter, x: str, scales: str) -> str:
    op, whole = writer.op, writer.number(_WHOLE)
    return op("Mul", op("Sub", op("Add", op("Div", x, scales), whole), whole), scales)


def _shortened(writer: NodeWriter, x: str, format: FloatFormat) -> str:
    """Veltkamp's splitting, since early opsets have no bfloat16 to cast to."""
    spread = writer.op("Mul", x, writer.number(format.unit * 2**23 + 1))
    return writer.op("Sub", spread, writer.op("Sub", spread, x))


def attention_rounding(fused: ir.Model) -> str | None:
    """How the kernels in use round the model's attentions, if at all: a key of ACTIVATIONS."""
    calls = (node for node in fused.graph.all_nodes() if node.op_identifier() in fused.functions)
    lines = {line for node in calls for line in node.attributes.get_string("program", "").splitlines()}
    if f"round_attention : {Format.BFLOAT16:d}" in lines and active_instruction_set().startswith("amx"):
        return "bfloat16"
    return "attention" if "round_attention" in lines else None


def attention_mark(node: ir.Node, constants: Container[ir.Value | None], rounding: str) -> Mark | None:
    """For a node that may be part of an attention that the kernels round."""
    op = op_of(node)
    given = node.inputs[: 3 if op.attends else 2]
    floats = tuple(
        position
        for position, value in enumerate(given)
        if value and value.dtype == ir.DataType.FLOAT and value not in constants and shape_of(value) != ()
    )
    if (op.attends and floats) or (is_float_product(node) and len(floats) == 2):
        return Mark(rounding, floats, result=op.attends)
    return None
