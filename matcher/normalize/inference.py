"""Give each value its element type and its proven shape.

Only the main graph's inputs, which onnxruntime checks, and the ops' rows prove a length. What a file
declares for other values goes stale when people edit its inputs, and onnx's inference is not always what
onnxruntime does. Where nothing else is known, these give the rank, and a hint for each length.
"""

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import HAS_TRANSPOSE, TRACKED_TYPES, measure_constant, set_shape, shape_of
from matcher.graph.nesting import bodies_of
from matcher.normalize.contents import track_elements
from matcher.normalize.onnx_inference import ask_onnx
from matcher.ops import FAILURES, Op, op_of
from matcher.ops.row import ShapeRule, Sketch, TypeRule
from matcher.ops.shapes import known_shape, optional_input


def declare_inputs(graph: ir.Graph, is_body: bool = False) -> None:
    named: dict[str, Dim] = {}
    for value in graph.inputs:
        if is_body:  # what a loop carries may change its shape, and nothing checks that
            _record_hints(value, _declared(value))
        else:
            _record(value, _declared(value))
        for declared, size in zip(value.shape or (), shape_of(value) or (), strict=False):
            name = declared.value if isinstance(declared, ir.SymbolicDim) else None
            if name and name != "?" and (atom := dims.as_atom(size)):
                atom.label, atom.declared = name, named.setdefault(name, size)
    for value in graph.initializers.values():
        if value.const_value is not None and not value.is_graph_input():
            measure_constant(value)


def infer(node: ir.Node, opset: int, op: Op | None = None) -> None:
    """`op` is the node's row, for a caller that has it at hand."""
    op, outputs = op or op_of(node), node.outputs
    if not outputs:
        return
    if "transB" in node.attributes.data:
        _note_transposed_weight(node)
    if outputs[0].const_value is not None:
        measure_constant(outputs[0])
    elif op.shape and len(outputs) <= 1 + len(op.more_results):
        _apply(node, opset, op, outputs[0], op.shape, op.dtype)
        if len(outputs) > 1:
            for output, (shape, dtype) in zip(outputs[1:], op.more_results, strict=False):
                _apply(node, opset, op, output, shape, dtype)
        if outputs[0].dtype in TRACKED_TYPES:
            track_elements(node, opset, op)
    elif op.shapes:
        _infer_parts(node, opset, op)
    elif not node.domain and (bodies := bodies_of(node)):
        _infer_from_bodies(node, bodies)
    else:
        _infer_without_rule(node, opset, op)


def _note_transposed_weight(product: ir.Node) -> None:
    """Noted here, so that no group has to go through all readers of its weight."""
    if product.attributes["transB"].value and (weight := optional_input(product, 1)) is not None:
        HAS_TRANSPOSE.set(weight, True)


def _apply(node: ir.Node, opset: int, op: Op, result: ir.Value, shape: ShapeRule, dtype: TypeRule) -> None:
    try:
        _give_type(node, op, result, dtype)
        sketch = shape(node, opset)
    except FAILURES:
        sketch = None
    if sketch is None and node.domain:
        _record_hints(result, _declared(result))
    else:
        _record(result, sketch)


def _give_type(node: ir.Node, op: Op, result: ir.Value, rule: TypeRule) -> None:
    if op.typed_alike:
        alike = node.inputs[op.typed_alike]
        for value in alike:
            if value is not None and value.type is None:  # this is how the result of an unknown op gets one
                value.type = next((other.type for other in alike if other and other.type), None)
    if result.type is not None:
        return
    if type(rule) is int:
        result.type = None if (source := node.inputs[rule]) is None else source.type
    elif (dtype := rule(node) if callable(rule) else ir.DataType(rule)) is not None:
        result.type = ir.TensorType(dtype)


def _infer_parts(node: ir.Node, opset: int, op: Op) -> None:
    assert op.shapes
    try:
        sketches = op.shapes(node, opset)
    except FAILURES:
        sketches = [None] * len(node.outputs)
    for output, sketch in zip(node.outputs, sketches, strict=True):
        _give_type(node, op, output, op.dtype)
        _record(output, sketch)
    if node.outputs[0].dtype in TRACKED_TYPES:
        track_elements(node, opset, op)


def _infer_without_rule(node: ir.Node, opset: int, op: Op) -> None:
    found = None if node.domain else ask_onnx(node, opset)
    for position, output in enumerate(node.outputs):
        kind, sketch = found[position] if found else (None, _declared(output))
        if output.type is None and output.name != "":
            output.type = kind
        (_record if found and op.trusts_onnx else _record_hints)(output, sketch)


def _infer_from_bodies(node: ir.Node, bodies: list[ir.Graph]) -> None:
    for position, output in enumerate(node.outputs):
        # Results line up with the last results of a body; a Loop's first is its condition.
        index = position - len(node.outputs)
        results = [body.outputs[index] for body in bodies if len(body.outputs) >= len(node.outputs)]
        if output.type is None and node.op_type != "SequenceMap":
            output.type = next((r.type for r in results if isinstance(r.type, ir.TensorType)), None)
        shapes = [shape for result in results if (shape := shape_of(result)) is not None]
        if node.op_type == "If" and len(shapes) == 2:
            pairs = zip(*shapes, strict=False)
            same_rank = len(shapes[0]) == len(shapes[1])
            _record(output, [a if a == b else None for a, b in pairs] if same_rank else None)
        else:
            declared = _declared(output)
            _record(output, None if declared is None else [None] * len(declared))


def _declared(value: ir.Value) -> Sketch:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    return [size if isinstance(size, int) and size >= 0 else None for size in value.shape]


def _record(value: ir.Value, sketch: Sketch) -> None:
    """A tuple is a shape that some value has already, or a part of one."""
    if sketch is not None and type(sketch) is not tuple:
        sketch = tuple(
            [
                _length_of(value, axis) if size is None or dims.is_unwieldy(size) else size
                for axis, size in enumerate(sketch)
            ]
        )
    set_shape(value, sketch)


def _length_of(value: ir.Value, axis: int) -> Dim:
    """A value that is inferred again keeps its unknowns, so that what follows from them still holds."""
    for size in (shape_of(value) or ())[axis : axis + 1]:
        if (atom := dims.as_atom(size)) and atom.axis_of == (value, axis):
            return size
    atom = dims.Atom()
    atom.axis_of = (value, axis)
    return dims.of_atom(atom)


def _record_hints(value: ir.Value, hints: Sketch) -> None:
    _record(value, None if hints is None else [None] * len(hints))
    for hint, size in zip(hints or (), shape_of(value) or (), strict=True):
        if hint is not None and (atom := dims.as_atom(size)):
            atom.declared = dims.as_declared(hint)


def forget_unproven_lengths(value: ir.Value) -> None:
    """onnxruntime folds on the lengths that a file declares, so a stale one must not reach the fused file."""
    if value.shape is None or value.is_graph_output() or not isinstance(value.type, ir.TensorType):
        return
    declared, proven = value.shape.dims, shape_of(value)
    if declared == proven:
        return
    if proven is None or len(proven) != len(declared):
        value.shape = None
    elif any(isinstance(size, int) and size != known for size, known in zip(declared, proven, strict=True)):
        pairs = zip(declared, proven, strict=True)
        value.shape = ir.Shape(
            [None if isinstance(size, int) and size != known else size for size, known in pairs]
        )


def forget_unproven_inputs(node: ir.Node, body: ir.Graph) -> None:
    """The same for a body's inputs. A length stays if a Loop starts with it, and each turn keeps it."""
    if node.domain:  # search ops read their settings from these shapes
        return
    is_loop = node.op_type == "Loop"
    for position, value in enumerate(body.inputs):
        if value.shape is None or not isinstance(value.type, ir.TensorType) or (is_loop and position < 2):
            continue
        is_carried = is_loop and position <= len(body.outputs)
        first = known_shape(optional_input(node, position)) if is_carried else None
        later = shape_of(body.outputs[position - 1]) if is_carried else None
        sizes = list(value.shape)
        for axis, (size, own) in enumerate(zip(sizes, shape_of(value) or (), strict=False)):
            stays = (
                first
                and later
                and first[axis : axis + 1] == (size,)
                and later[axis : axis + 1] in ((size,), (own,))
            )
            sizes[axis] = size if stays or not isinstance(size, int) else ir.SymbolicDim(None)
        value.shape = ir.Shape(sizes)
