"""What the lowering of one group has made so far, and how an op's lowering reads its node."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array, is_constant, shape_of, small_constant
from matcher.graph.operands import NotConstantError, named_input, setting
from matcher.graph.products import Format, Ports, Product, keeps_float32
from matcher.lower.body import Body
from matcher.lower.packing import PackedPart, UnsignedZero
from matcher.lower.program import Instruction, ProgramBuilder, bits_of
from matcher.ops import convolves_codes, defaults, name_of, product_of

FLOAT, BOOL = ir.DataType.FLOAT, ir.DataType.BOOL
INTEGERS = frozenset(ir.DataType[f"{sign}INT{bits}"] for sign in ("", "U") for bits in (8, 16, 32, 64))
COMPUTED_TYPES = frozenset({FLOAT, ir.DataType.FLOAT16, BOOL})  # within a group, all are float32
CODE_TYPES = frozenset({ir.DataType.UINT8, ir.DataType.INT8})
INPUT_TYPES = INTEGERS | COMPUTED_TYPES
LOWEST = float(np.finfo(np.float32).min)
_SMALL_TENSOR = 4096  # elements; up to here, calling an op costs more than its work
_MAX_RANK = 64  # as in the library


Derived: TypeAlias = PackedPart | UnsignedZero  # an input that fusing makes of the file's constants


class UnsupportedError(Exception):
    """A group that no kernel runs. The message is for users."""


def type_name(value: ir.Value) -> str:
    names = {None: "unknown", FLOAT: "float32", ir.DataType.DOUBLE: "float64"}
    return names.get(value.dtype) or str(value.dtype).lower()


def rank_of(value: ir.Value | None) -> int | None:
    shape = None if value is None else shape_of(value)
    return None if shape is None else len(shape)


def is_small(value: ir.Value | None) -> bool:
    shape = None if value is None else shape_of(value)
    return shape is not None and isinstance(size := math.prod(shape), int) and size <= _SMALL_TENSOR


def scalar_constant(value: ir.Value | None) -> Array | None:
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return small_constant(value)


class Grid(NamedTuple):
    """A tensor's elements are `(code - zero) * scale`, for codes from 0 to 255."""

    scale: Instruction
    zero: Instruction


class Codes(NamedTuple):
    """A tensor's elements are `(codes - zero) * scale`, in the codes' own type."""

    codes: Instruction
    scale: Instruction
    zero: Instruction
    is_signed: bool


@dataclass(frozen=True)
class Rotation:
    """The tables broadcast against the heads, and have a column for each pair or for each element."""

    cos: Instruction
    sin: Instruction
    width: int  # how many leading elements of a head turn; 0 for all, however many they are
    interleaved: bool = False
    by_pairs: bool = True


class Context:
    def __init__(self, body: Body, opset: int, precision: Format) -> None:
        self.parameters = set(body.parameters)  # whose contents differ between layers
        self.computed = {value for node in body.region.nodes for value in node.outputs}
        self.opset = opset
        self.region = body.region
        self.convolves_codes = any(map(convolves_codes, body.region.nodes))
        self.precision = precision  # of the file's float32 weights
        self.program = ProgramBuilder()
        self.lowered: dict[ir.Value, Instruction] = {}
        self.inputs: dict[ir.Value | Derived, Instruction] = {}
        self.in_bfloat16: dict[ir.Node, PackedPart] = {}  # the products that round, with their weights
        self.restored: dict[ir.Value, PackedPart] = {}  # the constants that the function makes of parts
        self.grids: dict[Instruction, Grid] = {}
        self.codes: dict[Instruction, Codes] = {}  # by the floats that they stand for
        # For the codes of a quantization: what they stand for, and by which scale and zero point.
        self.rounded: dict[Instruction, tuple[Instruction, ir.Value, ir.Value | None]] = {}
        self.strided_rows = False
        self.read_weights = False
        self.heads: dict[tuple[Instruction, int], Instruction] = {}  # by their flat form and their count
        self.rotations: dict[Instruction, tuple[Instruction, Rotation]] = {}  # what was turned, and how
        self.presents: dict[Instruction, Instruction] = {}  # the line that gives a grown cache as an output

    def only_leaves(self, value: ir.Value) -> bool:
        return value in self.region.outputs and not any(
            node in self.region.nodes for node in value.consumers()
        )

    def input(self, source: ir.Value | Derived) -> Instruction:
        if isinstance(source, ir.Value) and source.dtype not in INPUT_TYPES:
            raise UnsupportedError(f"the kernels take float32, and an input is {type_name(source)}")
        return self.inputs.setdefault(source, Instruction("input", (), (int(source.dtype or 0),)))


@dataclass(frozen=True)
class Site:
    """One node that is being lowered. Calling it makes an instruction."""

    context: Context
    node: ir.Node

    def __call__(self, op: str, *operands: Instruction | float, numbers: Iterable[int] = ()) -> Instruction:
        return self.context.program.make(op, *operands, numbers=numbers)

    @property
    def opset(self) -> int:
        return self.context.opset

    def unsupported(self, detail: str) -> UnsupportedError:
        return UnsupportedError(f"no kernel for {self.node.op_type} {detail}")

    def check_operands(self) -> None:
        for value in filter(None, (*self.node.inputs, *self.node.outputs)):
            if value.type is not None and not isinstance(value.type, ir.TensorType):
                raise self.unsupported("on what is not a tensor")
            if (rank_of(value) or 0) > _MAX_RANK:
                raise self.unsupported(f"on more than {_MAX_RANK} axes")

    def product(self, ports: Ports | None = None) -> Product:
        if (product := product_of(self.node, ports)) is None:
            raise self.unsupported("with an input missing")
        return product

    @property
    def precision(self) -> Format:
        return Format.FLOAT32 if keeps_float32(self.node) else self.context.precision

    def value(self, which: int | str) -> ir.Value | None:
        if isinstance(which, str):
            return named_input(self.node, which, self.opset)
        return self.node.inputs[which] if which < len(self.node.inputs) else None

    def operand(
        self, which: int | str | ir.Value | None, any_type: bool = False, against: int = 0
    ) -> Instruction:
        """An input. A constant of one element loses its axes if it meets a tensor of rank `against`."""
        value = self.value(which) if isinstance(which, int | str) else which
        if value is None:
            raise self.unsupported("with an input missing")
        if not any_type and value.dtype not in COMPUTED_TYPES:
            raise self.unsupported(f"on {type_name(value)}")
        if value in self.context.lowered:
            return self.context.lowered[value]
        if value in self.context.computed:  # only a product can take it
            maker = value.producer()
            raise self.unsupported(f"on this result of {maker and maker.op_type}")
        array = None if value in self.context.parameters else scalar_constant(value)
        if value.dtype in INPUT_TYPES and array is not None:
            return self.context.program.constant(array.item(), array.ndim if array.ndim > against else 0)
        return self.context.input(value)

    @property
    def x(self) -> Instruction:
        return self.operand(0)

    def operands(self) -> list[Instruction]:
        """All inputs of an op that broadcasts them."""
        ranks = [rank_of(value) or 0 for value in self.node.inputs if scalar_constant(value) is None]
        return [self.operand(i, against=max(ranks, default=0)) for i in range(len(self.node.inputs))]

    def plus(self, x: Instruction, position: int) -> Instruction:
        """With an optional input added."""
        return x if self.value(position) is None else self("add", x, self.operand(position))

    def scaled(self, x: Instruction, scale: float) -> Instruction:
        return x if scale == 1 else self("mul", x, scale)

    def setting(self, name: str, default: Any = None) -> Any:
        """`default` is for what neither the op's schema nor its row gives one."""
        default = defaults(name_of(self.node), self.opset).get(name, default)
        try:
            return setting(self.node, name, self.opset, default)
        except NotConstantError:
            raise self.unsupported(f"whose '{name}' is computed at run time") from None

    def shape_operand(self, position: int) -> Instruction:
        value = self.value(position)
        if value is None or value in self.context.computed or value.dtype != ir.DataType.INT64:
            raise self.unsupported("whose shape is computed inside the group")
        if is_constant(value) and (array := small_constant(value)) is not None:
            return self("integers", numbers=array.ravel().tolist())
        return self.context.input(value)

    def along(
        self,
        op: str,
        x: Instruction,
        axes: Sequence[int] = (-1,),
        *,
        onwards: bool = False,
        keepdims: bool = True,
        parameter: float = 0,
    ) -> Instruction:
        """A row op. With `onwards`, the one axis stands for all from it to the last."""
        return self(op, x, numbers=[bits_of(parameter), keepdims, onwards, *axes])

    def gives(self, *positions: int) -> bool:
        """Whether these results leave the group, and nothing inside it reads them."""
        results = [value for position, value in enumerate(self.node.outputs) if position in positions]
        return len(results) == len(positions) and all(map(self.context.only_leaves, results))

    def wants(self, output: int) -> bool:
        outputs = self.node.outputs
        return output < len(outputs) and bool(outputs[output].uses() or outputs[output].is_graph_output())


# Gives an op's outputs.
Lowering: TypeAlias = Callable[[Site], Instruction | Sequence[Instruction]]
