"""`--keep`: the nodes that a lower precision leaves alone, by their own names or those of their weights."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

import onnx_ir as ir

from matcher.graph.nesting import graphs_in
from matcher.graph.origin import Origin, Source, absorbed_by, origins_of
from matcher.support.errors import InputError
from matcher.verify.constants import Constants


def named_by(source: Source, globs: Sequence[str]) -> dict[str, set[Origin]]:
    """The file's nodes for each glob that fits something. `source` is as it was loaded."""
    if not globs:
        return {}
    nodes, constants = list(source.model.graph.all_nodes()), Constants(source.model)
    weights = [value for graph in graphs_in(source.model.graph) for value in graph.initializers.values()]
    weights += (value for node in nodes for value in node.outputs if value in constants)
    found = {}
    for glob in globs:
        fitting = [
            node for node in nodes if _fits(glob, node.name, *(each.name for each in origins_of(node)))
        ]
        values = [value for value in weights if _fits(glob, value.name)]
        if fitting or values:
            values += (value for node in fitting for value in node.outputs if value in constants)
            found[glob] = {
                origin for node in (*fitting, *_readers(values, constants)) for origin in origins_of(node)
            }
    return found


def refuse_unfit(globs: Sequence[str], fitting: Sequence[str], label: str) -> None:
    if (glob := next((glob for glob in globs if glob not in fitting), None)) is not None:
        raise InputError(f"{label}: --keep {glob!r} fits the name of no node and no weight")


def keeper(source: Source, globs: Sequence[str]) -> Callable[[ir.Node], bool]:
    """Tells a kept node, also once the model has been normalized."""
    named = named_by(source, globs)
    refuse_unfit(globs, list(named), source.label)
    kept = set[Origin]().union(*named.values())
    return lambda node: not kept.isdisjoint((*origins_of(node), *absorbed_by(node)))


def _fits(glob: str, *names: str | None) -> bool:
    return any(name and (name == glob or fnmatchcase(name, glob)) for name in names)


def _readers(values: list[ir.Value], constants: Constants) -> set[ir.Node]:
    """Also through the ops that transpose or slice a weight."""
    nodes: set[ir.Node] = set()
    for value in values:  # grows
        for node in {use.node for use in value.uses()} - nodes:
            nodes.add(node)
            values += (result for result in node.outputs if result in constants)
    return nodes
