"""Put new nodes in the place of a match: for `~`, `emit` and `rewrite`."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.graph import dims
from matcher.graph.builder import Builder, BuildError
from matcher.graph.facts import set_shape, shape_of
from matcher.graph.fields import Field
from matcher.graph.nesting import discard
from matcher.graph.origin import stand_in_for
from matcher.graph.readers import is_read
from matcher.normalize import opset_of
from matcher.rewrite import safety
from matcher.rewrite.constants import fold_weights, release_inputs
from matcher.rewrite.instantiate import Instantiator
from matcher.rewrite.spelling import drop_unread_results
from patterns import Diagnostic, RuleError
from patterns import pattern as p
from patterns.rule_checks import KEEP_OPS

_REPLACED_BY = Field[ir.Value | None]("replaced_by", None)
_BECOMES_OUTPUT = Field("becomes_output", False)


def why_not_emitted(match: Match, nodes: Collection[ir.Node], opset: int) -> str | None:
    """Try the emit on a scratch graph."""
    emit = match.rule.emit
    assert emit is not None
    if len(nodes) == 1 and (match.root_node.domain, match.root_node.op_type) == (emit.domain, emit.op):
        return f"it is one {emit.op} already"
    builder, old = Builder(ir.Graph([], [], nodes=[]), opset), _results_of(match, nodes)
    try:
        new = build(match, match.rule.replacements, old, builder)
        safety.check_no_cycle(old, [*new, *safety.inputs_of(builder.nodes)], nodes.__contains__)
    except BuildError as error:
        return str(error)
    finally:
        abandon(builder)
    return None


def why_it_loses_ops(match: Match, nodes: Collection[ir.Node]) -> str | None:
    """For a rule with `then` and an `emit` that has no body, which `match check` reports."""
    if match.rule.with_body or all(then.is_one_op for then in match.growth):
        return None
    grown = sorted({node.op_type for node in nodes if node not in match.core and node not in match.slack})
    return f"its emit would delete the {', '.join(grown)} that 'then' adds; {KEEP_OPS}" if grown else None


def emit_op(match: Match, nodes: list[ir.Node], model: ir.Model) -> None:
    """Nodes of the group that something else still reads stay."""
    if reason := why_it_loses_ops(match, nodes):
        raise RuleError([Diagnostic(match.rule.head, reason)])
    graph = nodes[0].graph
    assert graph is not None
    builder, old = Builder(graph, opset_of(model)), _results_of(match, nodes)
    new = build(match, match.rule.replacements, old, builder)
    with suppress(BuildError):  # what cannot be folded is computed at run time
        new = fold_weights(builder, new)
    last = next(node for node in reversed(nodes) if any(value.producer() is node for value in old))
    in_order = not any(
        reader not in nodes for value in old if value.producer() is not last for reader in value.consumers()
    )
    swap(old, new, builder, last)
    import_domains(builder.nodes, model)
    _prune(nodes)
    drop_unread_results(builder.nodes, builder.opset)
    if not in_order:
        graph.sort()


def respell(match: Match, nodes: list[ir.Node], opset: int) -> list[ir.Node]:
    """Write later spellings of `~` as the first, and return the group's nodes after that."""
    graph = nodes[0].graph
    assert graph is not None
    nodes = list(nodes)
    # Outermost first: it reads the inner values by their bindings, which are then replaced in turn.
    for old, first in reversed(match.respellings):
        # In half precision two spellings round too differently, and onnxruntime lacks many ops in float64.
        if (producer := old.producer()) not in nodes or producer is None or old.dtype != ir.DataType.FLOAT:
            continue
        builder = Builder(graph, opset)
        try:
            new = build_replacement(match, first, old, builder)
        except BuildError:
            abandon(builder)
            continue
        at = nodes.index(producer) + 1
        nodes[at:at] = builder.nodes
        swap([old], [new], builder, producer)
    return _prune(nodes)


def _results_of(match: Match, nodes: Collection[ir.Node]) -> Sequence[ir.Value]:
    """The roots, or the end of the chain that grew from the only one."""
    if match.other_roots:
        return match.roots
    value = match.root
    while later := [node for node in value.consumers() if node in nodes]:
        value = later[-1].outputs[0]
    return [value]


def build_replacement(match: Match, pattern: p.Pattern, old: ir.Value, builder: Builder) -> ir.Value:
    """One value, which is the result of a new node."""
    [new] = build(match, [pattern], [old], builder)
    return new if new.producer() in builder.nodes else builder.op("Identity", [new])


def build(
    match: Match, patterns: Sequence[p.Pattern], old: Sequence[ir.Value], builder: Builder
) -> list[ir.Value]:
    """Add to `builder` what stands for `old`, and leave the graph's nodes alone. Raises BuildError."""
    if not match.exact:
        raise BuildError("an Einsum stands for '@' here, in another layout")
    is_replacement = patterns[0] in (*match.rule.replacements, match.rule.emit)
    instantiator = instantiator_of(match, builder, old, is_replacement)
    new = [instantiator.value(pattern, value.dtype) for pattern, value in zip(patterns, old, strict=True)]
    for node in builder.nodes[::-1]:  # those of an alternative that was given up
        if not any(value in new or value.uses() for value in node.outputs):
            builder.nodes.remove(node)
            release_inputs(node)
    for node in builder.nodes:
        safety.check_types(node, builder.opset)
    is_strict = match.rule.rewrites or not is_replacement  # the guards of a `~` may rest on declared sizes
    for before, after in zip(old, new, strict=True):
        safety.check_same_form(match, before, after, builder.nodes, strict=is_strict)
    return new


def instantiator_of(
    match: Match, builder: Builder, old: Sequence[ir.Value], is_replacement: bool
) -> Instantiator:
    bindings = {slot: _current(bound) for slot, bound in match.bindings.items()}
    return Instantiator(builder, bindings, (old or match.roots)[0].dtype, old, is_replacement)


def abandon(builder: Builder) -> None:
    for node in builder.nodes:
        release_inputs(node)


def import_domains(nodes: Sequence[ir.Node], model: ir.Model) -> None:
    for node in nodes:
        if node.domain:
            model.opset_imports.setdefault(node.domain, 1)


def _current(bound: object) -> object:
    """A neighbouring group's result may have been replaced since the match was made."""
    while isinstance(bound, ir.Value) and (successor := _REPLACED_BY.of(bound)):
        bound = successor
    return bound


def swap(old: Sequence[ir.Value], new: Sequence[ir.Value], builder: Builder, after: ir.Node) -> None:
    """Insert the builder's nodes. Only a replaced value passes its name on, as only its numbers are kept."""
    named: set[ir.Value] = set()
    for before, value in zip(old, new, strict=True):
        is_fresh = value.producer() in builder.nodes and value not in named
        if before.is_graph_output() and not is_fresh and not _can_be_renamed(value, builder.graph):
            value, is_fresh = builder.op("Identity", [value]), True
        if is_fresh or before.is_graph_output():
            _pass_on(before, value, is_fresh)
            named.add(value)
        _REPLACED_BY.set(before, value)
    if builder.nodes:
        builder.graph.insert_after(after, builder.nodes)
    for before in old:
        before.replace_all_uses_with(_REPLACED_BY.of(before) or before, replace_graph_outputs=True)


def _can_be_renamed(value: ir.Value, graph: ir.Graph) -> bool:
    producer = value.producer()
    is_taken = value.is_graph_output() or _BECOMES_OUTPUT.of(value)
    return producer is not None and producer.graph is graph and not is_taken


def _pass_on(old: ir.Value, new: ir.Value, is_fresh: bool) -> None:
    stand_in_for(new, old)
    name, old.name = old.name, f"{old.name}_replaced"
    new.name, new.type, new.shape, new.doc_string = name, old.type or new.type, old.shape, old.doc_string
    new.metadata_props.update(old.metadata_props)
    _BECOMES_OUTPUT.set(new, old.is_graph_output())
    if is_fresh and (shape := shape_of(old)) is not None:
        set_shape(new, shape)
        for axis, size in enumerate(shape):
            if (atom := dims.as_atom(size)) and atom.axis_of and atom.axis_of[0] is old:
                atom.axis_of = (new, axis)


def _prune(nodes: list[ir.Node]) -> list[ir.Node]:
    for node in reversed(nodes):
        if node.graph is not None and not any(map(is_read, node.outputs)):
            discard(node)
    return [node for node in nodes if node.graph is not None]
