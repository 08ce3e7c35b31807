"""A key that is equal for groups that lower alike, so that a repeated layer is lowered once."""

from collections.abc import Hashable, Mapping

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph.dims import Dim
from matcher.graph.facts import FITS_FLOAT16, is_constant, shape_of, small_constant
from matcher.graph.products import ROUNDING_KEY
from matcher.graph.region import Region
from matcher.lower.body import operands_of
from matcher.lower.bounds import bounded_runs
from matcher.lower.formats import is_mid_range
from matcher.lower.packing import is_tied
from matcher.lower.slice_pushdown import Needs
from matcher.ops import op_of


def signature_of(region: Region, match: Match | None, slices: Mapping[ir.Node, Needs]) -> Hashable:
    """It holds all that lowering can see but the numbers in weights, and which unknown sizes are equal."""
    unknowns: dict[Dim, int] = {}

    def type_of(value: ir.Value) -> Hashable:
        shape = shape_of(value)
        sizes = shape and tuple(
            [size if type(size) is int else unknowns.setdefault(size, ~len(unknowns)) for size in shape]
        )
        return isinstance(value.type, ir.TensorType), value.dtype, sizes

    parts: list[Hashable] = []
    names: dict[ir.Value | None, Hashable] = {None: None}
    operands = set(operands_of(region))
    for value in region.inputs:
        if value not in operands:
            names[value] = (type_of(value), _contents(value))
        else:
            names[value] = len(parts)
            parts.append((type_of(value), _traits(value) if is_constant(value) else None))
    for node in region.nodes:
        attributes = tuple([(name, _setting(given)) for name, given in node.attributes.items()])
        reads = tuple([names[value] for value in node.inputs])
        parts.append((node.op_identifier(), attributes, reads, tuple(slices.get(node, {}).items())))
        if op_of(node).elementwise:  # the type of its result follows from the rest
            names[node.outputs[0]] = len(parts) - 1
            continue
        parts.append(node.metadata_props.get(ROUNDING_KEY))
        for value in node.outputs:
            names[value] = len(parts)
            parts.append((type_of(value), value.name == ""))
    parts += [names[value] for value in region.outputs]
    parts += [(names.get(step.value), step.first) for step in (match.respellings if match else ())]
    return tuple(parts)


def _traits(constant: ir.Value) -> Hashable:
    if constant.dtype == ir.DataType.INT64:
        return (_contents(constant),)
    return is_mid_range(constant), is_tied(constant), FITS_FLOAT16.of(constant), bounded_runs(constant)


def _contents(value: ir.Value) -> Hashable:
    array = small_constant(value)
    return None if array is None else array.tobytes()


def _setting(attribute: ir.Attr) -> Hashable:
    """Tensors and graphs are equal only to themselves."""
    data = attribute.value
    return data if isinstance(data, int | float | str | tuple) else id(data)
