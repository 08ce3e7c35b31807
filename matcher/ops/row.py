"""The columns of the op table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import onnx_ir as ir

from matcher.graph.dims import Dim
from matcher.graph.facts import set_shape, shape_of
from matcher.graph.products import Ports
from matcher.ops.sampling.operands import Sampler

Sketch = Sequence[Dim | None] | None  # None for an unknown length, or for an unknown rank
ShapeRule = Callable[[ir.Node, int], Sketch]  # of a node and its opset
# The type of the input at a position, a fixed type, or one that the node's settings give.
TypeRule = int | ir.DataType | Callable[[ir.Node], ir.DataType | None]


class Rounding(Enum):
    """How far an implementation may lie from the reference."""

    EXACT = auto()
    NEAREST = auto()  # the true result, rounded once
    RELATIVE = auto()  # a few units in the last place
    ABSOLUTE = auto()  # the same, but of 1 where the result is smaller
    GATED = auto()  # the first operand times `Op.gate`, which is ABSOLUTE
    SUMMED = auto()  # it depends on the order of a sum or product


@dataclass(frozen=True)
class OnCodes:
    """An op that dequantizes its operands, applies the op `name`, and quantizes the result."""

    name: str
    operands: slice  # of its inputs. A scale and a zero point follow each
    result: int  # the position of its scale, which its zero point follows

    def twin_of(self, node: ir.Node) -> ir.Node:
        """That op on floats, in no graph."""
        floats = ir.TensorType(ir.DataType.FLOAT)
        inputs = [ir.Value(type=floats) for _ in node.inputs[self.operands]]
        attributes = [given for name, given in node.attributes.items() if name != "channels_last"]
        twin = ir.Node("", self.name, inputs, attributes, outputs=[ir.Value(type=floats)])
        for own, codes in zip(
            (*inputs, *twin.outputs), (*node.inputs[self.operands], *node.outputs), strict=False
        ):
            set_shape(own, shape_of(codes) if codes else None)
        return twin


class Blocked(Enum):
    """onnxruntime keeps images in a blocked layout. A custom op in between costs two reorderings."""

    WANTED = auto()
    KEPT = auto()  # if the op's operands have it


class Response(Enum):
    """What an op makes of a small error in its operand, if it does not just pass that on."""

    CHOICE = auto()  # another index
    STEP = auto()  # another whole number
    ANGLE = auto()  # the error counts against a turn, however large the operand is
    LOGARITHM = auto()  # it counts against each element, however small
    SATURATES = auto()  # small elements stop mattering
    NORMALIZES = auto()  # the result has a scale of its own


class Conversion(Enum):
    QUANTIZE = auto()  # floats, a scale and a zero point give codes
    DYNAMIC = auto()  # floats give codes, a scale and a zero point
    DEQUANTIZE = auto()


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    """What is known of an op beyond its ONNX schema."""

    name: str = ""  # as rules write it: "Add", "com.microsoft.Gelu"
    classes: tuple[str, ...] = ()  # those that rules can name. They say nothing about shapes.

    # Results.
    shape: ShapeRule | None = None
    dtype: TypeRule = 0
    more_results: tuple[tuple[ShapeRule, TypeRule], ...] = ()
    shapes: Callable[[ir.Node, int], list[Sketch]] | None = None  # for any number of results of one type
    trusts_onnx: bool = False  # lacking a rule, onnx's inference proves lengths; otherwise it only hints
    typed_alike: slice | None = None  # the inputs that have one type

    # Settings. `defaults` stands in for a schema where ONNX has none.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # None for a required attribute
    flattens_before: int = 0  # below this opset, `axis` means all axes from it on
    axes_of_result: bool = False  # `axis` or `axes` count the result's axes, not the first input's

    # Traits.
    elementwise: bool = False  # each element depends on the operands at its own place, after broadcasting
    reduces: bool = False  # it has `axes` and `keepdims`
    moves: bool = False  # it copies elements of its first input (Concat: of all) and computes none
    keeps_order: bool = False  # if the shape is unchanged, so is the value
    views: bool = False  # of a weight, its result is a weight that is read only when the model is written
    repeats: bool = False  # its result holds its input several times
    picks: bool = False  # its result is a part of its first input
    fills: bool = False  # its result may be far larger than its operands
    casts: bool = False
    reads_shape: bool = False  # of its input, and not the elements
    windowed: bool = False  # it has `kernel_shape`, `strides` and `pads`
    ignores_sizes: bool = False  # no default of a setting, and no other reading of it, depends on them
    kept_apart: Callable[[ir.Node, int, int], dict[int, int]] | None = None  # see axes.py
    random: bool = False  # never folded, never merged
    quantizes: bool = False  # it converts to or from a stored format, and is never folded
    conversion: Conversion | None = None  # if that is all it does
    product: Ports | None = None  # if it is a product
    on_codes: OnCodes | None = None
    attends: bool = False  # it holds the two products of an attention
    projection: Ports | None = None  # if its first step is a quantized product
    upsamples: bool = False  # its strides spread its input, and do not skip it
    looks_up: bool = False  # its second operand picks entries of its first
    response: Response | None = None

    # What onnxruntime does for nothing.
    folds: frozenset[str] = frozenset()  # the later ops that it does as part of this one,
    activations: frozenset[str] = frozenset()  # and those of which one may come last
    clamps: bool = False  # it does this op as part of a QuantizeLinear after it
    blocked: Blocked | None = None

    # Algebra.
    commutative: bool = False
    associative: bool = False  # up to rounding
    multilinear: bool = False  # each element is a sum of products of the operands' elements, with no minus
    mirror: str = ""  # the op that gives the same with the two operands swapped

    # Meaning. The reference takes inputs by position, None for an absent one, and attributes by name.
    reference: Callable[..., Any] | None = None
    rounding: Rounding = Rounding.EXACT
    gate: Callable[..., Any] | None = None
    on_lengths: Callable[..., Dim | None] | None = None  # the same on symbolic integers; None if unsure
    sampler: Sampler = field(default_factory=Sampler)  # how the fuzzer generates its operands

    # The kernel instruction that is this op. An elementwise one takes the inputs and then the attributes
    # in `parameters`. An associative one is applied from the left to any number of inputs.
    opcode: str = ""
    parameters: tuple[str, ...] = ()

    @property
    def multiplies(self) -> bool:
        """Whether it is a matrix product or a convolution, or holds one."""
        return self.product is not None or self.attends
