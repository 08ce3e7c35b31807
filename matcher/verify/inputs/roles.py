"""What each input of a model is for, read from the ops that it reaches and never from its name."""

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.ops import name_of, op_of, product_of

# Ops whose results hold their operands' elements: those of the first operand, or of any.
_MOVES_FIRST = frozenset(
    {"Cast", "CastLike", "Clip", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Pad"}
    | {"Reshape", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
    | {"Identity", "DequantizeLinear"}
)
_MOVES_ANY = frozenset({"Concat", "Max", "Min"})
_TESTS = frozenset(
    {"And", "CumSum", "Equal", "Greater", "Less", "NonZero", "Not", "Or", "ReduceSum", "Where"}
)
_MASKING_FACTOR = 1e3  # only a mask is multiplied by this much
_WINDOWED = frozenset({"Conv", "ConvInteger", "QLinearConv", "FusedConv", "STFT", "Resize", "AveragePool"})
_IMAGE_SIDES, _MAP_SIDES = (224, 96), (32, 16)  # for pictures, and for what has more channels than one
_MAX_COLOURS = 3
_MAX_STEPS = 10_000  # of a walk from one input


class Role(enum.Enum):
    NUMBERS = enum.auto()
    INDICES = enum.auto()
    MASK = enum.auto()
    POSITIONS = enum.auto()
    LENGTH = enum.auto()  # of the cached and the new positions together
    LAST_POSITION = enum.auto()
    CACHE = enum.auto()  # a decoder's past keys or values
    SIGNAL = enum.auto()  # an image or a sound
    CONDITION = enum.auto()  # one vector beside a text, such as a speaker's embedding
    DIVISOR = enum.auto()  # such as a speed or a temperature


# Operands of attention ops, by position.
_OPERAND_ROLES = {
    "Attention": {4: Role.CACHE, 5: Role.CACHE},
    "com.microsoft.Attention": {3: Role.MASK, 4: Role.CACHE},
    "com.microsoft.QAttention": {5: Role.MASK, 8: Role.CACHE},
    "com.microsoft.MultiHeadAttention": {4: Role.MASK, 6: Role.CACHE, 7: Role.CACHE},
    "com.microsoft.GroupQueryAttention": {
        3: Role.CACHE,
        4: Role.CACHE,
        5: Role.LAST_POSITION,
        6: Role.LENGTH,
        9: Role.POSITIONS,
    },
    "com.microsoft.EmbedLayerNormalization": {7: Role.MASK, 8: Role.POSITIONS},
}


@dataclass(frozen=True)
class InputSpec:
    name: str
    dtype: ir.DataType | None  # None for what is not a tensor
    shape: tuple[int | str | None, ...] | None  # as declared
    optional: bool = False  # it has a default, or an optional type
    role: Role = Role.NUMBERS
    bound: int = 0  # indices stay below it
    implied: tuple[tuple[int, int], ...] = ()  # (axis, size) that a weight demands
    extents: tuple[int, ...] = ()  # likely sizes for a signal's other axes, the likeliest first
    has_default: bool = False

    def __str__(self) -> str:
        kind = "not a tensor" if self.dtype is None else type_name(self.dtype)
        dims = ", ".join("?" if dim is None else str(dim) for dim in self.shape or ())
        return f"{self.name!r} ({kind}{'' if self.shape is None else f'[{dims}]'})"


def type_name(dtype: ir.DataType) -> str:
    return "string" if dtype == ir.DataType.STRING else dtype.numpy().name


def vocabulary_of(specs: Sequence[InputSpec]) -> int:
    """How many tokens the model knows. 0 if it takes none."""
    return max((spec.bound for spec in specs), default=0)


def describe_inputs(model: ir.Model) -> tuple[InputSpec, ...]:
    specs = [_describe(value, model) for value in model.graph.inputs]
    has_text = any(spec.role == Role.INDICES for spec in specs)
    return tuple(
        replace(spec, role=Role.CONDITION) if has_text and _is_vector(spec) else spec for spec in specs
    )


def _is_vector(spec: InputSpec) -> bool:
    is_float = spec.dtype is not None and spec.dtype.is_floating_point()
    shape = spec.shape or ()
    return is_float and spec.role == Role.NUMBERS and len(shape) == 2 and isinstance(shape[1], int)


def _describe(value: ir.Value, model: ir.Model) -> InputSpec:
    name, declared = value.name or "", value.type
    optional = value.const_value is not None or isinstance(declared, ir.OptionalType)
    if isinstance(declared, ir.OptionalType):
        declared = declared.elem_type
    if not isinstance(declared, ir.TensorType) or declared.dtype == ir.DataType.UNDEFINED:
        return InputSpec(name, None, None, optional, has_default=optional)
    shape = None if value.shape is None else tuple(map(_declared_dim, value.shape))
    if optional:
        return InputSpec(name, declared.dtype, shape, optional, has_default=value.const_value is not None)

    readers = list(_readers(value, model, _moves))
    bounds = [bound for use in readers if (bound := _table_size(*use))]
    role = Role.INDICES if bounds else _named_role(value, readers) or _role(declared.dtype, readers)
    implied = dict(filter(None, (_implied_dim(*use) for use in _readers(value, model, _keeps_shape))))
    extents: tuple[int, ...] = ()
    if role == Role.NUMBERS and (window := _first_window(value, model)):
        role, extents = Role.SIGNAL, _extents(window, model.graph, len(shape or ()))
    bound = min(bounds, default=0)
    return InputSpec(name, declared.dtype, shape, False, role, bound, tuple(implied.items()), extents)


def _declared_dim(dim: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(dim, int):
        return dim if dim >= 0 else None
    return dim.value if dim.value not in ("", "?", "None", "-1") else None


def _readers(
    start: ir.Value, model: ir.Model, passes: Callable[[ir.Node, int], bool]
) -> Iterator[tuple[ir.Node, int]]:
    """Each (node, operand position) that reads `start`, or the result of such a one that `passes`."""
    values, seen = [start], {start}
    for value in values:
        for node, position in value.uses():
            if function := model.functions.get(node.op_identifier()):
                onward = list(function.inputs[position : position + 1])
            else:
                yield node, position
                onward = list(node.outputs) if passes(node, position) else []
            if len(values) < _MAX_STEPS:
                values += (result for result in onward if result not in seen)
                seen.update(onward)


def _keeps_shape(node: ir.Node, position: int) -> bool:
    return position == 0 and node.op_type in ("Cast", "Identity", "QuantizeLinear", "DequantizeLinear")


def _moves(node: ir.Node, position: int) -> bool:
    """Its result holds the operand's elements, moved about or shifted."""
    if node.op_type in ("Add", "Sub") and len(node.inputs) == 2:
        other = node.inputs[1 - position]
        return _scalar(other) is not None or (other is not None and _selects(other.producer()))
    if node.op_type == "Mul":
        return _selects(node)
    if node.op_type == "Where":
        return position > 0
    return node.op_type in _MOVES_ANY or (node.op_type in _MOVES_FIRST and position == 0)


def _selects(node: ir.Node | None) -> bool:
    """A product with a condition, which is how some converters spell each half of a Where."""
    if node is None or node.op_type != "Mul":
        return False
    casts = (factor for factor in node.predecessors() if factor.op_type == "Cast")
    return any(test.op_type in ("Less", "Not") for cast in casts for test in cast.predecessors())


def _named_role(value: ir.Value, readers: list[tuple[ir.Node, int]]) -> Role | None:
    """One that an op's definition gives its operand."""
    assert value.dtype is not None
    rank, is_float = len(value.shape or ()), value.dtype.is_floating_point()
    for node, position in readers:
        if role := _OPERAND_ROLES.get(name_of(node), {}).get(position):
            return Role.LENGTH if role == Role.MASK and rank == 1 else role
        if is_float and rank > 2 and position == 0 and _appends_to(node):
            return Role.CACHE
        if is_float and rank < 2 and node.op_type == "Div" and position == 1:
            return Role.DIVISOR
    return None


def _appends_to(node: ir.Node) -> bool:
    """A Concat that puts computed values behind an input, along an axis that is open."""
    if node.op_type != "Concat" or len(node.inputs) != 2 or (new := node.inputs[1]) is None:
        return False
    axis = node.attributes.get_int("axis", 0)
    return bool(axis and new.producer()) and _tensor(new) is None and _dim(node.inputs[0], axis) is None


def _role(dtype: ir.DataType, readers: list[tuple[ir.Node, int]]) -> Role:
    if dtype == ir.DataType.BOOL:
        return Role.MASK
    ops = {node.op_type for node, _ in readers}
    products = [(node, position) for node, position in readers if node.op_type in ("Mul", "MatMul", "Einsum")]
    factors = (_scalar(node.inputs[position - 1]) for node, position in products)
    casts = [node.attributes.get_int("to") for node, _ in readers if node.op_type == "Cast"]
    if ir.DataType.BOOL in casts or any((factor or 0) <= -_MASKING_FACTOR for factor in factors):
        return Role.MASK
    if not dtype.is_integer() or dtype.bitwidth < 32:  # narrow integers are pixels or samples
        return Role.NUMBERS
    if "RotaryEmbedding" in ops or any(_becomes_an_angle(node) for node, _ in products):
        return Role.POSITIONS
    return Role.MASK if casts or ops & _TESTS else Role.NUMBERS


def _becomes_an_angle(product: ir.Node) -> bool:
    nodes = set(product.successors())
    for _ in range(3):
        nodes |= {after for node in nodes if _moves(node, 0) for after in node.successors()}
    return any(node.op_type in ("Sin", "Cos") for node in nodes)


def _table_size(node: ir.Node, position: int) -> int | None:
    """How many entries there are, if this operand picks among the entries of a table."""
    if node.op_type == "OneHot" and position == 0 and len(node.inputs) > 1:
        return int(_scalar(node.inputs[1]) or 2)
    if node.op_type == "EmbedLayerNormalization" and position < 2 < len(node.inputs) - position:
        return _dim(node.inputs[position + 2], 0)
    if node.op_type in ("Gather", "GatherElements", "GatherBlockQuantized") and position == 1:
        return _dim(node.inputs[0], node.attributes.get_int("axis", 0)) or 2
    return None


def _channels_read(node: ir.Node) -> int | None:
    """By one group of a convolution, in floats or quantized."""
    op = op_of(node)
    product = product_of(node) if op.product and op.windowed and not op.upsamples else None
    return _dim(product.right.value, 1) if product else None


def _implied_dim(node: ir.Node, position: int) -> tuple[int, int] | None:
    if position == 0 and (size := _channels_read(node)):
        return 1, size * node.attributes.get_int("group", 1)
    if position == 0 and node.op_type == "MatMul" and (size := _dim(node.inputs[1], -2)):
        return -1, size
    if node.op_type in ("Add", "Mul", "LayerNormalization") and len(node.inputs) > 1:
        size = _dim(node.inputs[1 if position == 0 else 0], -1)
        return (-1, size) if size and size > 1 else None
    return None


def _first_window(value: ir.Value, model: ir.Model) -> ir.Node | None:
    """The op that slides over this input, once that has been normalized, padded or quantized."""

    def prepares(node: ir.Node, position: int) -> bool:
        if op_of(node).elementwise or node.op_type.endswith(("Normalization", "QuantizeLinear")):
            return True
        return _moves(node, position)

    windows = (node for node, at in _readers(value, model, prepares) if at == 0 and node.op_type in _WINDOWED)
    return next(windows, None)


def _extents(window: ir.Node, graph: ir.Graph, rank: int) -> tuple[int, ...]:
    """Patches or frames get one row each of the first constant table that is added to them."""
    stride, planar = 1, rank > 3
    if window.op_type == "STFT":
        stride = int(_scalar(window.inputs[1]) or 1)
    for node in graph:
        if node.op_type in _WINDOWED:
            stride *= max(node.attributes.get_ints("strides", ()), default=1)
        elif node.op_type == "Add" and _tensor(node.inputs[1]) is not None:
            rows = _dim(node.inputs[1], -2) or 1
            if rows > 1:
                return (stride * math.isqrt(rows),) if planar else (stride * rows,)
    if not planar:
        return (12 * stride, 20 * stride)  # enough sound for some frames
    channels = _channels_read(window)
    return _IMAGE_SIDES if rank == 4 and (channels or 1) <= _MAX_COLOURS else _MAP_SIDES


def _tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The constant behind a value, whether an initializer or a Constant node."""
    for _ in range(8):
        if value is None or value.const_value is not None:
            return value.const_value if value else None
        node = value.producer()
        if node is None or node.domain or any(attribute.is_ref() for attribute in node.attributes.values()):
            return None
        if node.op_type == "Constant":
            return ir.convenience.get_const_tensor(value)
        value = node.inputs[0] if node.op_type in ("Identity", "Cast", "DequantizeLinear") else None
    return None


def _dim(value: ir.Value | None, axis: int) -> int | None:
    tensor = _tensor(value)
    shape = tensor.shape if tensor is not None else value.shape if value else None
    dim = shape.dims[axis] if shape is not None and -len(shape.dims) <= axis < len(shape.dims) else None
    return dim if isinstance(dim, int) else None


def _scalar(value: ir.Value | None) -> float | None:
    tensor = _tensor(value)
    if tensor is None or tensor.size != 1 or tensor.dtype == ir.DataType.STRING:
        return None
    array: Array = tensor.numpy()
    return float(np.real(array).item())
