"""A product with a stack of weights, as of experts, becomes one for each: only matrices have formats."""

import math
from collections.abc import Callable
from functools import partial

import onnx_ir as ir

from matcher.graph.builder import Builder, add_initializer
from matcher.graph.facts import is_constant, shape_of
from matcher.graph.origin import origins_of, set_origins, stand_in_for
from matcher.graph.products import sizes_of
from matcher.normalize import opset_of
from matcher.normalize.inference import infer
from matcher.ops import name_of

_MIN_ELEMENTS = 2**12  # of one matrix


def unstack_experts(model: ir.Model, is_kept: Callable[[ir.Node], bool]) -> None:
    matrices: dict[ir.Value, list[ir.Value]] = {}
    for node in [node for node in model.graph.all_nodes() if name_of(node) == "MatMul" and not is_kept(node)]:
        x, stack = node.inputs
        sizes = sizes_of(stack) or ()
        if not x or not stack or len(sizes) < 3 or stack.dtype != ir.DataType.FLOAT or is_constant(x):
            continue
        is_one_axis = math.prod(sizes[:-3]) == 1
        if is_one_axis and sizes[-2] * sizes[-1] >= _MIN_ELEMENTS and len(shape_of(x) or ()) >= 2:
            if stack not in matrices:
                matrices[stack] = [_matrix(model.graph, stack, index) for index in range(sizes[-3])]
            _split(node, x, matrices[stack], len(sizes), opset_of(model))


def _matrix(graph: ir.Graph, stack: ir.Value, index: int) -> ir.Value:
    tensor = stack.const_value
    assert tensor is not None
    lazy = ir.LazyTensor(partial(_entry, tensor, index), tensor.dtype, ir.Shape(tensor.shape.numpy()[-2:]))
    return add_initializer(graph, lazy, f"{stack.name}_{index}")


def _entry(stack: ir.TensorProtocol, index: int) -> ir.TensorProtocol:
    return ir.Tensor(stack.numpy().reshape(stack.shape.numpy()[-3:])[index])


def _split(node: ir.Node, x: ir.Value, matrices: list[ir.Value], rank: int, opset: int) -> None:
    assert node.graph is not None
    builder, shape = Builder(node.graph, opset), shape_of(x) or ()
    if len(shape) < rank:
        x = builder.op("Unsqueeze", [x], {"axes": list(range(rank - len(shape)))})
    axis, own = max(rank, len(shape)) - 3, shape[-3] if len(shape) > 2 else 1
    if own not in (1, len(matrices)):
        x = builder.op("Expand", [x, builder.constant([len(matrices), 1, 1])])
    results = []
    for index, matrix in enumerate(matrices):
        bounds = {"starts": [index], "ends": [index + 1], "axes": [axis]}
        results.append(builder.op("MatMul", [x if own == 1 else builder.op("Slice", [x], bounds), matrix]))
        builder.nodes[-1].name = node.name and f"{node.name}_{index}"
    old, new = node.outputs[0], builder.op("Concat", results, {"axis": axis})
    node.graph.insert_before(node, builder.nodes)
    for made in builder.nodes:
        set_origins(made, *origins_of(node))
        infer(made, opset)
    stand_in_for(new, old)
    new.name, new.type, new.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    node.graph.remove(node, safe=True)
