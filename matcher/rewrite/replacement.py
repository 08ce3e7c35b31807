"""The two ways in which a rule changes the ops of its group: `~` and `emit`."""

from collections.abc import Collection, Iterable

import onnx
import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.operands import scalar_of
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import shape_of
from matcher.graph.nesting import discard
from matcher.graph.operands import schema_of
from matcher.normalize import opset_of
from matcher.normalize.dce import is_read
from matcher.rewrite.instantiate import Instantiator
from patterns import ops
from patterns import pattern as p


def why_not_emitted(match: Match, nodes: Collection[ir.Node], opset: int) -> str | None:
    """Try the emit on a scratch graph."""
    emit = match.rule.emit
    assert emit is not None
    if len(nodes) == 1 and (match.root_node.domain, match.root_node.op_type) == (emit.domain, emit.op):
        return f"it is one {emit.op} already"
    builder = Builder(ir.Graph([], [], nodes=[]), opset)
    try:
        _build(match, emit, _result_of(match, nodes), builder)
    except BuildError as error:
        return str(error)
    finally:
        _detach(builder.nodes)
    return None


def emit_op(match: Match, nodes: list[ir.Node], model: ir.Model) -> None:
    """Nodes of the group that something else still reads stay."""
    emit = match.rule.emit
    assert emit is not None and nodes[0].graph is not None
    builder, old = Builder(nodes[0].graph, opset_of(model)), _result_of(match, nodes)
    new = _build(match, emit, old, builder)
    if emit.domain:
        model.opset_imports.setdefault(emit.domain, 1)
    _swap(old, new, builder)
    _prune(nodes)


def respell(match: Match, nodes: list[ir.Node], opset: int) -> list[ir.Node]:
    """Write later spellings of `~` as the first, and return the group's nodes after that."""
    graph = nodes[0].graph
    assert graph is not None
    nodes = list(nodes)
    # Outermost first: it reads the inner values by their bindings, which are then replaced in turn.
    for old, first in reversed(match.respellings):
        # In half precision two spellings round too differently, and onnxruntime lacks many ops in float64.
        if old.producer() not in nodes or old.dtype != ir.DataType.FLOAT:
            continue
        builder = Builder(graph, opset)
        try:
            new = _build(match, first, old, builder)
        except BuildError:
            _detach(builder.nodes)
            continue
        at = nodes.index(old.producer()) + 1  # type: ignore[arg-type]
        nodes[at:at] = builder.nodes
        _swap(old, new, builder)
    return _prune(nodes)


def _result_of(match: Match, nodes: Collection[ir.Node]) -> ir.Value:
    """The root, or the end of the chain that grew from it."""
    value = match.root
    while later := [node for node in value.consumers() if node in nodes]:
        value = later[-1].outputs[0]
    return value


def _build(match: Match, pattern: p.Pattern, old: ir.Value, builder: Builder) -> ir.Value:
    if not match.exact:
        raise BuildError("an Einsum stands for '@' here, in another layout")
    bindings = {slot: _current(bound) for slot, bound in match.bindings.items() if bound is not old}
    new = Instantiator(builder, bindings, old.dtype).value(pattern)
    if not builder.nodes or new.producer() is not builder.nodes[-1]:
        new = builder.op("Identity", [new])
    elif builder.nodes[-1].domain:
        _check_no_axes_lost(match, builder.nodes)
    else:
        for node in builder.nodes:
            _check_types(node, builder.opset)
        before, after = shape_of(old), shape_of(new)
        if new.dtype not in (None, old.dtype) or (
            before is not None and after is not None and _differ(before, after)
        ):
            raise BuildError(
                f"{builder.nodes[-1].op_type} would give another type or shape than the matched nodes"
            )
    return new


def _check_no_axes_lost(match: Match, new: list[ir.Node]) -> None:
    """Another domain's op has no shape to compare. But a literal of shape [1, 1, 1] can add axes."""
    kept = {value for node in new for value in node.inputs}
    for node in match.core:
        if node.op_type not in ops.CLASSES["Elementwise"]:
            continue
        ranks = {value: len(shape_of(value) or ()) for value in node.inputs if value is not None}
        literals = [value for value in ranks if value not in kept and scalar_of(value) is not None]
        others = max((rank for value, rank in ranks.items() if value not in literals), default=0)
        if any(ranks[value] > others for value in literals):
            raise BuildError(f"a constant of {node.op_type} adds axes, which {new[-1].op_type} would not")


def _differ(before: tuple[object, ...], after: tuple[object, ...]) -> bool:
    pairs = zip(before, after, strict=False)
    return len(before) != len(after) or any(
        a != b and isinstance(a, int) and isinstance(b, int) for a, b in pairs
    )


def _check_types(node: ir.Node, opset: int) -> None:
    if node.domain or (schema := schema_of(node.op_type, opset)) is None:
        return
    chosen: dict[str, ir.DataType] = {}
    for formal, value in zip(schema.inputs, node.inputs, strict=False):
        if value is not None and value.dtype is not None:
            name = f"tensor({onnx.TensorProto.DataType.Name(value.dtype).lower()})"
            if name not in formal.types or chosen.setdefault(formal.type_str, value.dtype) != value.dtype:
                raise BuildError(f"{node.op_type} cannot take a {name} as its {formal.name} here")


def _current(bound: object) -> object:
    """A neighbouring group's result may have been replaced since the match was made."""
    while isinstance(bound, ir.Value) and "replaced_by" in bound.meta:
        bound = bound.meta["replaced_by"]
    return bound


def _swap(old: ir.Value, new: ir.Value, builder: Builder) -> None:
    producer = old.producer()
    assert producer is not None
    name, old.name = old.name, f"{old.name}_replaced"
    new.name, new.type, new.shape, new.doc_string = name, old.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    new.meta["shape"] = shape_of(old)
    builder.graph.insert_after(producer, builder.nodes)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    old.meta["replaced_by"] = new


def _prune(nodes: list[ir.Node]) -> list[ir.Node]:
    for node in reversed(nodes):
        if not any(map(is_read, node.outputs)):
            discard(node)
    return [node for node in nodes if node.graph is not None]


def _detach(nodes: Iterable[ir.Node]) -> None:
    for node in nodes:
        for position in range(len(node.inputs)):
            node.replace_input_with(position, None)
