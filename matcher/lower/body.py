"""The ops that a group runs: its own nodes, or a copy with the changes of `~` and slice pushdown."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.terms import TERM, virtual_term
from matcher.graph.builder import Builder
from matcher.graph.facts import FITS_FLOAT16, HAS_TRANSPOSE, is_constant, set_shape, shape_of, small_constant
from matcher.graph.products import NO_ROUNDING, ROUNDING_KEY, keeps_float32
from matcher.graph.region import Region
from matcher.lower.packing import is_tied
from matcher.lower.slice_pushdown import Needs, slice_operands
from matcher.ops import multiplies_scales, op_of
from matcher.rewrite.replacement import respell

_MAX_LITERAL_INDICES = 32
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)


@dataclass(frozen=True, eq=False)
class Body:
    """Equal groups share one. Its parameters stand for a group's operands, in order."""

    region: Region
    parameters: tuple[ir.Value, ...]
    respelled: bool = False


def is_literal(value: ir.Value) -> bool:
    """A scalar, a shape or a list of axes: part of what a group does, and the same in each layer."""
    if value.const_value is None:
        return False
    return small_constant(value, _MAX_LITERAL_INDICES if value.dtype in _INDEX_TYPES else 1) is not None


def operands_of(region: Region) -> tuple[ir.Value, ...]:
    """Scales and zero points are no literals either: they differ in each layer."""
    quantizing = {node for node in region.nodes if op_of(node).quantizes or multiplies_scales(node)}
    plain = set(region.inputs)
    if quantizing:
        plain = {value for node in region.nodes if node not in quantizing for value in node.inputs if value}
    return tuple(value for value in region.inputs if value not in plain or not is_literal(value))


def body_of(region: Region, match: Match | None, slices: Mapping[ir.Node, Needs], opset: int) -> Body:
    sliced = {node.inputs[at] for node in region.nodes for at in slices.get(node, ())}
    if match is not None and not _can_respell(match, sliced):
        match = None
    if match is None and not sliced:
        return Body(region, operands_of(region))

    graph, copies = _copied(region)
    for node, copy in zip(region.nodes, list(graph), strict=True):
        if needs := slices.get(node):
            builder = Builder(graph, opset)
            slice_operands(copy, needs, builder)
            graph.insert_before(copy, builder.nodes)
            for cut in builder.nodes:  # to lowering, every value keeps the shape that it had
                _describe_like(cut.outputs[0], cut.inputs[0])
    written = list(graph)
    nodes = written if match is None else respell(_translated(match, copies), written, opset)
    if any(map(keeps_float32, set(written).difference(nodes))):
        for node in set(nodes).difference(written):
            node.metadata_props[ROUNDING_KEY] = NO_ROUNDING
    copied = replace(Region.of(nodes, region.label), outputs=tuple(graph.outputs))
    return Body(copied, tuple(copies[value] for value in operands_of(region)), match is not None)


def _can_respell(match: Match, sliced: set[ir.Value | None]) -> bool:
    """The first spelling would read all rows of an operand of which the group reads one."""
    return bool(match.respellings) and not any(
        isinstance(bound, ir.Value) and bound in sliced for bound in match.bindings.values()
    )


def _describe_like(value: ir.Value, model: ir.Value | None) -> ir.Value:
    assert model is not None
    value.type = model.type
    set_shape(value, shape_of(model))
    return value


def _copied(region: Region) -> tuple[ir.Graph, dict[ir.Value, ir.Value]]:
    copies = {
        value: _describe_like(ir.Value(name=value.name, const_value=value.const_value), value)
        for value in region.inputs
    }
    for value, copy in copies.items():
        HAS_TRANSPOSE.set(copy, is_tied(value))
        FITS_FLOAT16.set(copy, FITS_FLOAT16.of(value))
    fed = [copy for value, copy in copies.items() if not is_constant(value)]
    nodes = []
    for node in region.nodes:
        results = [_describe_like(ir.Value(name=value.name), value) for value in node.outputs]
        operands = [value and copies[value] for value in node.inputs]
        attributes = node.attributes.values()
        nodes.append(
            ir.Node(node.domain, node.op_type, operands, attributes, overload=node.overload, outputs=results)
        )
        nodes[-1].metadata_props.update(node.metadata_props)
        copies.update(zip(node.outputs, results, strict=True))
    return ir.Graph(fed, [copies[value] for value in region.outputs], nodes=nodes), copies


def _translated(match: Match, copies: Mapping[ir.Value, ir.Value]) -> Match:
    """The same match in the copy."""

    def in_copy(operand: Any) -> Any:
        if not isinstance(operand, ir.Value):
            return operand
        if (term := virtual_term(operand)) is None:
            return copies.get(operand, operand)
        virtual = _describe_like(ir.Value(), operand)
        TERM.set(virtual, replace(term, inputs=[in_copy(given) for given in term.inputs]))
        return virtual

    return replace(
        match,
        bindings={slot: in_copy(bound) for slot, bound in match.bindings.items()},
        respellings=tuple(step._replace(value=in_copy(step.value)) for step in match.respellings),
    )
