"""What generated inputs cannot vouch for, read from the graph and from the weights themselves."""

from collections.abc import Callable, Iterator
from enum import Enum, auto

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array, is_constant, shape_of
from matcher.graph.nesting import bodies_of
from matcher.graph.products import size_of
from matcher.ops import Response, name_of, op_of, product_of
from matcher.quantize.weights import Reader, Weight

_ROWS = 64
_MAX_STEPS = 256  # of a walk from one product
_MAX_SPREAD = 1e6  # between the sizes of two features
_UNREAD_SIZE = 1e3  # of a feature whose weights are all zero, such as an identifier
_COMMON_OFFSET = 30  # of all features, in their standard deviations
_MIN_BIAS = 2  # that may be there to cancel a mean


class _Origin(Enum):
    RAW = auto()  # a float input, with no norm, lookup or product on the way
    STATISTIC = auto()  # a sum over one


class Caution:
    def __init__(self, model: ir.Model) -> None:
        inputs = (
            v for v in model.graph.inputs if v.dtype and (v.dtype.is_floating_point() or v.dtype.is_integer())
        )
        self._origins = dict.fromkeys(inputs, _Origin.RAW)
        for node in model.graph.all_nodes():
            if origin := self._origin_of(node):
                carried = (value for body in bodies_of(node) for value in body.inputs)
                self._origins |= dict.fromkeys([*node.outputs, *carried], origin)
        self._before_steps: set[ir.Value | None] = set()
        for node in reversed(list(model.graph.all_nodes())):
            op = op_of(node)
            if op.response is Response.STEP or (
                not op.reads_shape and not self._before_steps.isdisjoint(node.outputs)
            ):
                self._before_steps.update(
                    value
                    for value in node.inputs
                    if value and value.dtype and value.dtype.is_floating_point()
                )
        self._upsampled: set[ir.Value | None] = set()
        for node in model.graph.all_nodes():
            if op_of(node).upsamples or not self._upsampled.isdisjoint(node.inputs):
                self._upsampled.update(node.outputs)
        upsampling = (product_of(node) for node in model.graph.all_nodes() if op_of(node).upsamples)
        self.is_voice = any(each and len(shape_of(each.right.value) or ()) == 3 for each in upsampling)

    def makes_sound(self, reader: Reader, vouched: bool) -> bool:
        """A vocoder's convolution. Made-up inputs give a voice only noise, so then all of its own."""
        in_vocoder = reader.node.outputs[0] in self._upsampled
        return len(reader.order) == 3 and (in_vocoder or (self.is_voice and not vouched))

    def sets_durations(self, reader: Reader) -> bool:
        """A convolution, or any product in a voice, whose result is later rounded to whole numbers."""
        return bool(self.is_voice or reader.convolution) and reader.node.outputs[0] in self._before_steps

    def _origin_of(self, node: ir.Node) -> _Origin | None:
        op = op_of(node)
        operands = node.inputs[:1] if op.looks_up else node.inputs
        origins = {self._origins.get(value) for value in operands if value}
        if op.multiplies or op.response in (Response.NORMALIZES, Response.SATURATES) or op.reads_shape:
            return None
        if _Origin.RAW not in origins:
            return _Origin.STATISTIC if _Origin.STATISTIC in origins else None
        if _Origin.STATISTIC in origins and name_of(node) in ("Div", "Mul"):
            return None  # a norm that is spelled out
        return _Origin.STATISTIC if op.reduces else _Origin.RAW

    def is_raw(self, reader: Reader) -> bool:
        return reader.activations in self._origins

    def makes_angles(self, reader: Reader) -> bool:
        """Not so where a Sin is only part of an activation function."""
        ends = list(_ends(reader.node, _carries_errors))
        angles = [node is not None and op_of(node).response is Response.ANGLE for node in ends]
        return any(angles) and (self.is_raw(reader) or all(angles))


def decides(reader: Reader) -> bool:
    """Its result reaches a TopK or an ArgMax with no other product on the way."""

    def passes(node: ir.Node) -> bool:
        return _is_pointwise(node) or op_of(node).response in (Response.SATURATES, Response.NORMALIZES)

    return _reaches(reader.node, passes, Response.CHOICE)


def feeds_a_logarithm(reader: Reader) -> bool:
    """As a filter bank does, or the Fourier transform before one. A Log magnifies the quiet bands' errors."""

    def passes(node: ir.Node) -> bool:
        return _carries_errors(node) or _is_filter_bank(node)

    return _reaches(reader.node, passes, Response.LOGARITHM)


def is_output(reader: Reader) -> bool:
    """Nothing mixes its columns, so each counts by itself."""
    return None in _ends(reader.node, lambda node: op_of(node).moves or _with_constants(node))


def _with_constants(node: ir.Node) -> bool:
    return op_of(node).elementwise and sum(bool(v and not is_constant(v)) for v in node.inputs) == 1


def _is_filter_bank(node: ir.Node) -> bool:
    product = product_of(node)
    constants = (side.value for side in (product.left, product.right)) if product else ()
    tensors = [value.const_value for value in constants if value.const_value is not None]
    return any(
        tensor.dtype == ir.DataType.FLOAT and tensor.numpy().min(initial=0) > -1e-6 for tensor in tensors
    )


def _is_pointwise(node: ir.Node) -> bool:
    op = op_of(node)
    return op.elementwise or op.moves or op.reduces or name_of(node) == "CumSum"


def _carries_errors(node: ir.Node) -> bool:
    return _is_pointwise(node) and op_of(node).response is None


def _reaches(start: ir.Node, passes: Callable[[ir.Node], bool], response: Response) -> bool:
    def goes_on(node: ir.Node) -> bool:
        return op_of(node).response is not response and passes(node)

    return any(node and op_of(node).response is response for node in _ends(start, goes_on))


def _ends(start: ir.Node, passes: Callable[[ir.Node], bool]) -> Iterator[ir.Node | None]:
    """The first nodes after `start` that do not pass its result on. None stands for an output."""
    nodes, seen = [start], {start}
    for node in nodes:  # grows
        for value in node.outputs:
            yield from [None] * value.is_graph_output()
            for reader in value.consumers():
                if reader not in seen and not op_of(reader).reads_shape:
                    seen.add(reader)
                    if not passes(reader):
                        yield reader
                    elif len(nodes) < _MAX_STEPS:
                        nodes.append(reader)


def harsh_inputs(weight: Weight, columns: Array, chosen: slice) -> Iterator[tuple[Array, Array | float]]:
    """Raw features that the weight was plausibly trained for, each with the bias that is added to the result.

    `columns` are the weight's `chosen` ones.
    """
    x = np.random.default_rng(0).standard_normal((_ROWS, columns.shape[1]))
    sizes = np.sqrt(np.square(columns, dtype=np.float64).mean(0))
    if not sizes.any():
        return
    # Small rows meet large features.
    x /= np.where(sizes > 0, np.maximum(sizes, sizes.max() / _MAX_SPREAD), sizes.max() / _UNREAD_SIZE)
    # Either the results or the features were of unit size, so take whichever gives the larger.
    x /= min(np.sqrt(np.square(x @ columns.T).mean()), np.sqrt(np.square(x).mean(0)).min())
    yield x, 0.0
    yield x + _COMMON_OFFSET * np.median(np.abs(x)), 0.0  # which columns that add up to 0 would cancel
    for reader in weight.products:
        bias = _bias_after(reader.node, weight.shape[0])[chosen]
        if np.sqrt(np.square(bias).mean()) > _MIN_BIAS:  # a large bias cancels a large mean
            units = np.sqrt(np.square(x).mean(0))
            yield x + np.linalg.lstsq(columns * units, -bias, rcond=0.02)[0] * units, bias


def _bias_after(node: ir.Node, width: int) -> Array:
    """The product's own, and the constants that are added or taken off next."""
    product, bias = product_of(node), np.zeros(width)
    terms = [(product.bias, product.beta)] if product else []
    for follower in node.outputs[0].consumers():
        if sign := {"Add": 1, "Sub": -1}.get(name_of(follower)):
            terms += ((value, sign) for value in follower.inputs)
        elif name_of(follower) == "BatchNormalization":
            terms.append((follower.inputs[3], -1))
    for value, factor in terms:
        if value and value.const_value is not None and size_of(value) in (1, width):
            bias += factor * value.const_value.numpy().ravel()
    return np.nan_to_num(bias, posinf=0, neginf=0)
