"""What a conversion is given, and how it enters the table."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.load.tensorflow.builder import Builder, UnsupportedError
from matcher.load.tensorflow.limits import MAX_OUTPUTS
from matcher.load.tensorflow.nodes import IDENTITIES, Node, Ref
from matcher.load.tensorflow.sizes import Sizes, SizeTracker, as_integers
from matcher.load.tensorflow.tensors import StaticShape, element_type, numeric_type, type_name
from matcher.support.errors import InputError

INT64 = ir.DataType.INT64
END = 2**63 - 1  # of a slice that takes the rest

Operand: TypeAlias = ir.Value | Array | list[int] | None  # a list is an int64 vector
Element: TypeAlias = int | ir.Value  # of an int64 vector; a value has the shape [1]


class Scope:
    """What has been converted so far."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[Ref, ir.Value] = {}
        self.handles: set[Ref] = set()  # of resource variables; their value is the variable's
        self.guessed: set[ir.Value] = set()  # whose type is not certain
        self.tracker = SizeTracker(lambda ref: builder.shapes.get(self.values[ref]))
        self._readers: dict[Node, list[Node | None]] = defaultdict(list)

    def note_readers(self, nodes: Iterable[Node], outputs: Iterable[Ref]) -> None:
        made: dict[Ref, Ref] = {}  # in one sweep, since chains of copies may be long
        for node in nodes:
            if (node.op in IDENTITIES or node.op == "IdentityN") and not node.defect:
                made |= {Ref(node, port): made.get(ref, ref) for port, ref in enumerate(node.inputs)}
            else:
                for ref in node.inputs:
                    self._readers[made.get(ref, ref).node].append(node)
        for ref in outputs:
            self._readers[made.get(ref, ref).node].append(None)

    def readers_of(self, node: Node) -> list[Node | None]:
        """Past copies, and converted or not. None stands for an output of the model."""
        return self._readers[node]


class Op:
    """One TensorFlow node under conversion. `op[i]` is its input i."""

    def __init__(self, scope: Scope, node: Node) -> None:
        self.scope = scope
        self.node = node
        self.inputs = [scope.values[ref] for ref in node.inputs]

    def __getitem__(self, position: int) -> ir.Value:
        return self.inputs[position]

    def adopt_declared_type(self, positions: slice) -> None:
        """These inputs have the node's type, which settles that of an opaque op's result."""
        declared = self.node.attributes.get("T") or self.node.attributes.get("Tparams")
        if declared is not None and (dtype := element_type(declared.type)) is not None:
            for value in self.inputs[positions]:
                if value.dtype is None or value in self.scope.guessed:
                    value.dtype = dtype

    def emit(self, op_type: str, *inputs: Operand, **settings: Any) -> ir.Value:
        return self.emit_many(op_type, 1, *inputs, **settings)[0]

    def emit_many(self, op_type: str, count: int, *inputs: Operand, **settings: Any) -> list[ir.Value]:
        if not 0 < count <= MAX_OUTPUTS:
            raise InputError(f"it cannot have {count} outputs")
        values = [None if operand is None else self.value(operand) for operand in inputs]
        return self.scope.builder.standard(self.node, op_type, values, count, settings)

    def value(self, operand: ir.Value | Array | list[int]) -> ir.Value:
        if isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, list):
            operand = np.array([max(-END - 1, min(END, item)) for item in operand], np.int64)
        return self.scope.builder.constant(f"{self.node.name}:constant", operand)

    def dtype(self, value: ir.Value) -> ir.DataType:
        if value.dtype is None or value.dtype == ir.DataType.STRING:
            raise UnsupportedError("on a value that is not known to be numeric")
        return value.dtype

    def type_setting(self, name: str, default: ir.DataType | None = None) -> ir.DataType:
        if default is not None and name not in self.node.attributes:
            return default
        if (dtype := numeric_type(number := self.node.need(name, "type"))) is None:
            raise UnsupportedError(f"of type {type_name(number)}")
        return dtype

    def number(self, number: float, like: ir.Value) -> Array:
        with np.errstate(all="ignore"):
            return np.array(number).astype(self.dtype(like).numpy())

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        return value if value.dtype == dtype else self.emit("Cast", value, to=int(dtype))

    def shape(self, value: ir.Value) -> StaticShape | None:
        return self.scope.builder.shapes.get(value)

    def rank(self, value: ir.Value) -> int:
        if (shape := self.shape(value)) is None:
            raise UnsupportedError("on a value of unknown rank")
        return len(shape)

    def sized(self, value: ir.Value, sizes: Sizes | None) -> ir.Value:
        """Record a shape that ONNX's inference cannot see."""
        if sizes is not None:
            static = tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)
            self.scope.builder.refine(value, static)
        return value

    def sizes(self, position: int) -> Sizes | None:
        return self.scope.tracker.sizes(self.node.inputs[position])

    def integers(self, position: int) -> list[int]:
        """An input that ONNX needs as a constant."""
        if (integers := as_integers(self.sizes(position))) is None:
            raise UnsupportedError(f"input {position % len(self.inputs)} is computed at run time")
        return integers

    def integer(self, position: int) -> int:
        if len(integers := self.integers(position)) != 1:
            raise InputError(f"its input {position % len(self.inputs)} must be one number")
        return integers[0]

    def vector(self, position: int) -> ir.Value:
        """An input of sizes or axes as an int64 vector, and as a constant where it is one."""
        if (integers := as_integers(self.sizes(position))) is not None:
            return self.value(integers)
        value = self.cast(self[position], INT64)
        return self.emit("Unsqueeze", value, [0]) if self.shape(value) == () else value

    def elements(self, position: int) -> list[Element]:
        if (sizes := self.sizes(position)) is None:
            raise UnsupportedError(f"input {position} has an unknown length")
        whole = self.vector(position)
        return [
            size
            if isinstance(size, int)
            else whole
            if len(sizes) == 1
            else self.emit("Gather", whole, [index])
            for index, size in enumerate(sizes)
        ]

    def joined(self, elements: Sequence[Element]) -> ir.Value:
        if len(integers := [item for item in elements if isinstance(item, int)]) == len(elements):
            return self.value(integers)
        parts = [self.value([item]) if isinstance(item, int) else item for item in elements]
        return parts[0] if len(parts) == 1 else self.emit("Concat", *parts, axis=0)

    def transposed(self, value: ir.Value, order: Sequence[int]) -> ir.Value:
        if sorted(order) != list(range(len(order))) or len(self.shape(value) or order) != len(order):
            raise InputError(f"{list(order)} is not an order of its input's axes")
        if list(order) == sorted(order):
            return value
        result = self.emit("Transpose", value, perm=list(order))
        return self.sized(result, (None,) * len(order))


Convert: TypeAlias = Callable[[Op], ir.Value | Sequence[ir.Value]]
_C = TypeVar("_C", bound=Convert)


class Conversion(NamedTuple):
    convert: Convert
    arity: int  # the least number of inputs
    typed: slice  # the inputs whose type is the attribute T


CONVERSIONS: dict[str, Conversion] = {}
FIRST, ALL = slice(1), slice(None)


def converts(*op_types: str, arity: int = 1, typed: slice = FIRST) -> Callable[[_C], _C]:
    """Enter a function in the table. It returns the node's outputs, or raises UnsupportedError."""

    def enter(convert: _C) -> _C:
        CONVERSIONS.update(dict.fromkeys(op_types, Conversion(convert, arity, typed)))
        return convert

    return enter
