"""Fold the nodes of a replacement whose inputs are all constant, however large they are."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder, BuildError, add_initializer, pooled_constant
from matcher.graph.facts import MAX_READ_ELEMENTS, ORDINARY_TYPES, VIEW_DEPTH, Array, is_constant, shape_of
from matcher.graph.readers import is_read
from matcher.ops import FAILURES, attributes_of, evaluate, name_of, op_of

_TYPES = ORDINARY_TYPES | {ir.DataType.BFLOAT16}
_MAX_LAZY_DEPTH = 16
_MAX_HALF_ERROR = 2**-9  # four times that of float16 within its range
_FLOAT = int(ir.DataType.FLOAT)


def constant_of(graph: ir.Graph, array: Array) -> ir.Value:
    if array.size <= MAX_READ_ELEMENTS:
        return pooled_constant(graph, array)
    return add_initializer(graph, ir.Tensor(array), "folded")


def _size(value: ir.Value) -> float:
    shape = shape_of(value)
    sizes = [size for size in shape or () if isinstance(size, int)]
    return math.prod(sizes) if shape is not None and len(sizes) == len(shape) else math.inf


def is_small(node: ir.Node) -> bool:
    return all(_size(value) <= MAX_READ_ELEMENTS for value in (*node.inputs, *node.outputs) if value)


def folded(node: ir.Node, builder: Builder) -> list[ir.Value] | None:
    """Constants for the node's results, or None if it has to stay. Raises BuildError if it cannot run."""
    op, operands = op_of(node), [value for value in node.inputs if value is not None]
    if op.reference is None or op.random or op.quantizes or not all(map(is_constant, operands)):
        return None
    if any(value.dtype not in _TYPES for value in (*operands, *node.outputs)):
        return None
    if op.fills and not is_small(node):  # better made at run time
        return None
    compute = _computation(node, builder.opset)
    depth = 1 + max(map(VIEW_DEPTH.of, operands), default=0)
    known = all(_size(result) < math.inf for result in node.outputs)
    if op.moves and known and not is_small(node) and op.name != "Gather" and depth <= _MAX_LAZY_DEPTH:
        return [_view(builder.graph, result, compute, depth) for result in node.outputs]
    try:
        return [constant_of(builder.graph, array) for array in compute()]
    except (*FAILURES, MemoryError, OSError) as error:
        raise BuildError(f"{op.name} of its constants cannot be computed: {error}") from None


def _computation(node: ir.Node, opset: int) -> Callable[[], list[Array]]:
    """It outlives the node."""
    name, attributes, moves = name_of(node), attributes_of(node), op_of(node).moves
    tensors = [value.const_value if value else None for value in node.inputs]
    types = [result.dtype.numpy() for result in node.outputs if result.dtype]

    def compute() -> list[Array]:
        arrays = [None if tensor is None else tensor.numpy() for tensor in tensors]
        found = evaluate(name, arrays, attributes, opset, len(types))
        # A result of a move may be a view of a mapped file, which is about to be closed.
        copy = True if moves else None
        results = [
            np.array(array, dtype, order="C", copy=copy) for array, dtype in zip(found, types, strict=True)
        ]
        if not moves and not all(map(_is_finite, results)) and all(map(_is_finite, arrays)):
            raise OverflowError("the result is not finite")
        if not moves and results[0].dtype == np.float16 and results[0].size:
            wide = [a.astype(np.float32) if a is not None and a.dtype == np.float16 else a for a in arrays]
            exact = evaluate(name, wide, attributes | ({"to": _FLOAT} if "to" in attributes else {}), opset)[
                0
            ]
            _check_digits(exact)
        return results

    return compute


def _check_digits(exact: Array) -> None:
    """Each element counts, even among larger ones: an input may be large just where it meets that one."""
    if (np.abs(exact - exact.astype(np.float16)) > _MAX_HALF_ERROR * np.abs(exact)).any():
        raise ArithmeticError("the result is too small for float16")


def _is_finite(array: Array | None) -> bool:
    return array is None or bool(np.isfinite(array).all())


def _view(graph: ir.Graph, result: ir.Value, compute: Callable[[], list[Array]], depth: int) -> ir.Value:
    """Moved elements are read only when the model is written."""
    index, shape = (
        result.index() or 0,
        ir.Shape([size for size in shape_of(result) or () if isinstance(size, int)]),
    )
    assert result.dtype is not None
    tensor = ir.LazyTensor(lambda: ir.Tensor(compute()[index]), result.dtype, shape, cache=False)
    view = add_initializer(graph, tensor, "folded")
    VIEW_DEPTH.set(view, depth)
    return view


def fold_weights(builder: Builder, results: list[ir.Value]) -> list[ir.Value]:
    """Fold what was left because it is large, and return the results after that."""
    for node in list(builder.nodes):
        if (constants := folded(node, builder)) is None:
            continue
        for old, new in zip(node.outputs, constants, strict=True):
            old.replace_all_uses_with(new)
            results = [new if result is old else result for result in results]
        builder.nodes.remove(node)
        release_inputs(node)
    return results


def release_inputs(node: ir.Node) -> None:
    """Detach a node that is in no graph. A large constant that only it read goes too."""
    for position, value in enumerate(node.inputs):
        node.replace_input_with(position, None)
        if value is not None and _size(value) > MAX_READ_ELEMENTS:
            drop_if_unread(value)


def drop_if_unread(value: ir.Value) -> None:
    is_needed = is_read(value) or value.is_graph_input()
    if value.is_initializer() and value.graph is not None and value.name and not is_needed:
        del value.graph.initializers[value.name]
