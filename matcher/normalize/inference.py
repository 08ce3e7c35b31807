"""Give each value its element type and its proven shape.

The shapes that a file declares for interior values go stale when people edit its inputs, so they
count only for ops that nothing else is known about.
"""

import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper, shape_inference

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.facts import is_constant, set_shape, shape_of, small_constant
from matcher.graph.nesting import bodies_of
from matcher.graph.operands import schema_of
from matcher.normalize.contents import track_contents
from matcher.ops import FAILURES, op_of
from matcher.ops.row import Sketch

_MAX_SETTING_ELEMENTS = 64


def declare_inputs(graph: ir.Graph) -> None:
    named: dict[str, Dim] = {}
    for value in graph.inputs:
        sketch: list[Dim | None] = list(_declared(value) or ())
        for axis, declared in enumerate(value.shape or ()):
            if isinstance(declared, ir.SymbolicDim) and declared.value and declared.value != "?":
                atom = dims.Atom(declared.value)
                atom.axis_of = (value, axis)
                sketch[axis] = dims.of_atom(atom)
                atom.declared = named.setdefault(declared.value, dims.of_atom(atom))
        _record(value, None if _declared(value) is None else sketch)
    for value in graph.initializers.values():
        if is_constant(value):
            _record_constant(value)


def infer(node: ir.Node, opset: int) -> None:
    if not node.outputs:
        return
    result, standard = node.outputs[0], not node.domain
    if result.const_value is not None:
        _record_constant(result)
    elif standard and node.op_type == "Identity" and (source := node.inputs[0]) is not None:
        if isinstance(source.type, ir.TensorType):
            _record(result, shape_of(source), source.dtype)
            track_contents(node, opset)
    elif (rule := op_of(node).shape) and len(node.outputs) == 1:
        try:
            sketch = rule(node, opset)
        except FAILURES:
            sketch = None
        _record(result, sketch, _element_type(node))
        track_contents(node, opset)
    elif standard and (bodies := bodies_of(node)):
        _infer_from_bodies(node, bodies)
    elif not (standard and _ask_onnx(node, opset)):
        for output in node.outputs:
            _record(output, _declared(output))


def _declared(value: ir.Value) -> Sketch:
    if value.shape is None or not isinstance(value.type, ir.TensorType):
        return None
    return [size if isinstance(size, int) and size >= 0 else None for size in value.shape]


def _record_constant(value: ir.Value) -> None:
    assert value.const_value is not None
    _record(value, value.const_value.shape.numpy(), value.const_value.dtype)


def _record(value: ir.Value, sketch: Sketch, dtype: ir.DataType | None = None) -> None:
    if dtype is not None and value.type is None:
        value.type = ir.TensorType(dtype)
    if sketch is None:
        set_shape(value, None)
        return
    shape: list[Dim] = []
    for axis, size in enumerate(sketch):
        if size is None or dims.is_unwieldy(size):
            atom = dims.Atom()
            atom.axis_of = (value, axis)
            size = dims.of_atom(atom)
        shape.append(size)
    set_shape(value, tuple(shape))


def _element_type(node: ir.Node) -> ir.DataType | None:
    op = op_of(node)
    if isinstance(op.dtype, ir.DataType):
        return op.dtype
    if callable(op.dtype):
        return op.dtype(node)
    alike = [value for value in node.inputs[op.typed_alike or slice(op.dtype, op.dtype + 1)] if value]
    dtype = next((value.dtype for value in alike if value.dtype is not None), None)
    for value in alike:
        # This is how the result of an unknown op gets a type.
        if value.type is None and dtype is not None:
            value.type = ir.TensorType(dtype)
    return dtype


def _infer_from_bodies(node: ir.Node, bodies: list[ir.Graph]) -> None:
    for position, output in enumerate(node.outputs):
        # Results line up with the last results of a body; a Loop's first is its condition.
        index = position - len(node.outputs)
        results = [body.outputs[index] for body in bodies if len(body.outputs) >= len(node.outputs)]
        dtype = next((result.dtype for result in results if isinstance(result.type, ir.TensorType)), None)
        shapes = [shape for result in results if (shape := shape_of(result)) is not None]
        if node.op_type == "If" and len(shapes) == 2 and len(shapes[0]) == len(shapes[1]):
            _record(output, [a if a == b else None for a, b in zip(*shapes, strict=True)], dtype)
        else:
            declared = _declared(output)
            _record(output, None if declared is None else [None] * len(declared), dtype)


def _ask_onnx(node: ir.Node, opset: int) -> bool:
    """onnx's own inference for one node. Symbolic dimensions pass through it by name."""
    if (schema := schema_of(node.op_type, opset)) is None:
        return False
    symbols: dict[Dim, str] = {}
    types, data = {}, {}
    for position, value in enumerate(node.inputs):
        if value is None:
            continue
        if value.type is None:
            return False
        types[f"in{position}"] = _type_proto(value, symbols)
        if (array := small_constant(value, _MAX_SETTING_ELEMENTS)) is not None:
            data[f"in{position}"] = numpy_helper.from_array(array)
    names = [f"out{position}" for position in range(len(node.outputs))]
    proto = helper.make_node(
        node.op_type, [f"in{i}" if value else "" for i, value in enumerate(node.inputs)], names
    )
    proto.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
    try:
        found = shape_inference.infer_node_outputs(
            schema, proto, types, data, opset_imports=[helper.make_opsetid("", opset)]
        )
    except (onnx.checker.ValidationError, shape_inference.InferenceError, RuntimeError, *FAILURES):
        return False
    by_name = {name: dim for dim, name in symbols.items()}
    for name, output in zip(names, node.outputs, strict=True):
        kind = found.get(name, onnx.TypeProto())
        if output.type is None and output.name != "":
            output.type = ir.serde.deserialize_type_proto_for_type(kind)
        shape = kind.tensor_type.shape.dim if kind.tensor_type.HasField("shape") else None
        sketch = [d.dim_value if d.HasField("dim_value") else by_name.get(d.dim_param) for d in shape or ()]
        _record(output, None if shape is None else sketch)
    return True


def _type_proto(value: ir.Value, symbols: dict[Dim, str]) -> onnx.TypeProto:
    assert value.type is not None
    if not isinstance(value.type, ir.TensorType) or (shape := shape_of(value)) is None:
        return ir.serde.serialize_type(value.type)
    sizes = [
        size if isinstance(size, int) else symbols.setdefault(size, f"s{len(symbols)}") for size in shape
    ]
    return helper.make_tensor_type_proto(int(value.type.dtype), sizes)
