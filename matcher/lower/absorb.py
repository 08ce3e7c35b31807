"""Move into a group the free nodes around it that cost its kernel nothing."""

from collections.abc import Callable, Container

import onnx_ir as ir

from matcher.graph.facts import is_constant
from matcher.graph.region import Region, escapes
from matcher.lower.integer_convolutions import rounds_a_bias
from matcher.lower.kernel import nodes_left_out
from matcher.lower.rematerialize import ends_a_unit
from matcher.ops import convolves_codes, op_of

_MAX_NODES = 64


def widened(region: Region, taken: Container[ir.Node], opset: int) -> Region:
    """`taken` holds the nodes of all groups."""
    return _with_final_quantizers(
        _with_integer_biases(_with_private_sizes(region, taken, opset), taken), taken
    )


def _with_integer_biases(region: Region, taken: Container[ir.Node]) -> Region:
    """A ConvInteger's bias counts in steps of its input. Outside the group, that would be quantized again."""
    if not any(node.op_type == "ConvInteger" for node in region.nodes):
        return region
    return _with_private(region, lambda node: node not in taken and rounds_a_bias(node))


def _with_final_quantizers(region: Region, taken: Container[ir.Node]) -> Region:
    """So that a convolution of codes gives codes, which are a quarter of the bytes."""
    if not any(map(convolves_codes, region.nodes)):
        return region
    readers = (node for value in region.outputs for node in value.consumers())
    added = [
        node
        for node in dict.fromkeys(readers)
        if ends_a_unit(node) and node not in taken and node not in region.nodes
        if node.graph is region.nodes[0].graph and all(map(is_constant, filter(None, node.inputs[1:])))
    ]
    return Region.of([*region.nodes, *added], region.label)


def _with_private_sizes(region: Region, taken: Container[ir.Node], opset: int) -> Region:
    """With the shape and mask arithmetic that only its function needs.

    Exporters size each layer's repeats and masks by that layer's own cache. The kernel reads the cache's
    length itself.
    """
    if not any((node := value.producer()) and node.op_type == "Concat" for value in region.outputs):
        return region  # it grows no cache
    wide = _with_private(region, lambda node: node not in taken and _is_arithmetic(node))
    if len(wide.nodes) == len(region.nodes):
        return region
    return _with_private(region, nodes_left_out(wide, opset).__contains__)


def _is_arithmetic(node: ir.Node) -> bool:
    op = op_of(node)
    return not node.domain and (op.elementwise or op.moves or op.reads_shape)


def _with_private(region: Region, may_join: Callable[[ir.Node], bool]) -> Region:
    """Adds the producers that nothing else reads, each before its readers."""
    added: list[ir.Node] = []
    inside, pending = set(region.nodes), list(region.inputs)
    while pending and len(added) < _MAX_NODES:
        node = pending.pop().producer()
        if node is None or node in inside or node.graph is not region.nodes[0].graph or not may_join(node):
            continue
        if not any(escapes(value, inside) for value in node.outputs):
            inside.add(node)
            added.append(node)
            pending += filter(None, node.inputs)
    return Region.of([*reversed(added), *region.nodes], region.label)
