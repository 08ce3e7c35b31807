"""Where to look for a further root of a rule: downstream of what the earlier roots have bound."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any

import onnx_ir as ir

from matcher.engine.search.operands import is_fixed
from matcher.engine.search.terms import virtual_term
from matcher.graph.readers import uses_of
from patterns import pattern as p

MAX_NODES = 1024  # that are tried as one root
_SPARE_DEPTH = 4  # for regrouped sums and products
_DEPTH_OF_THEN = 16


@lru_cache(maxsize=4096)
def _depth(pattern: p.Pattern) -> int:
    own = _DEPTH_OF_THEN if isinstance(pattern, p.Then) else isinstance(pattern, p.Op)
    return own + max(map(_depth, p.children(pattern)), default=0)


def radius_of(pattern: p.Pattern) -> int:
    """How many nodes may lie between an input of a match and its root."""
    return _depth(pattern) + _SPARE_DEPTH


@lru_cache(maxsize=256)
def _slots(pattern: p.Pattern) -> list[p.Slot]:
    return [part.slot for part in p.walk(pattern) if isinstance(part, p.Named | p.Result)]


def _values_in(bound: Any) -> list[ir.Value]:
    if isinstance(bound, ir.Node):
        return list(bound.outputs)
    if not isinstance(bound, ir.Value):
        return []
    term = virtual_term(bound)
    return [value for given in term.inputs for value in _values_in(given)] if term else [bound]


def candidates(pattern: p.Pattern, bindings: Mapping[p.Slot, Any], graph: ir.Graph) -> Iterator[ir.Value]:
    """Nearest first. The shared values are among them, since a root may lie inside another."""
    shared = [value for slot in _slots(pattern) for value in _values_in(bindings.get(slot))]
    # A constant such as 0 may have readers all over the model.
    level = list(dict.fromkeys([value for value in shared if not is_fixed(value)] or shared))
    seen: set[ir.Node] = set()
    for _ in range(radius_of(pattern)):
        yield from (value for value in level if (node := value.producer()) and node.graph is graph)
        readers = (node for value in level for node, _ in uses_of(value))
        fresh = (node for node in readers if node not in seen and node.graph is graph)
        nodes = dict.fromkeys(islice(fresh, MAX_NODES - len(seen)))
        seen.update(nodes)
        level = [value for node in nodes for value in node.outputs]
