"""Link a GraphDef's nodes, and inline its function calls."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from matcher.graph.origin import Origin
from matcher.load.tensorflow.limits import MAX_CALL_DEPTH, MAX_NODES, MAX_OUTPUTS
from matcher.load.tensorflow.messages import Message
from matcher.load.tensorflow.nodes import IFS, Node, Ref, blaming
from matcher.support.errors import InputError

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_LAST_WITH_AMBIGUOUS_SCALARS = 21  # until this version, a placeholder of unknown shape was written as []
_PORT = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)

# Inside a function, an output is `node:argument:index`. These ops have several output arguments.
_BATCH_NORM = ("y", "batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2", "reserve_space_3")
_OUTPUT_ARGUMENTS = {
    **dict.fromkeys(["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"], _BATCH_NORM),
    **dict.fromkeys(["Switch", "RefSwitch"], ("output_false", "output_true")),
    **dict.fromkeys(["Merge", "RefMerge"], ("output", "value_index")),
    "TopKV2": ("values", "indices"),
}


@dataclass
class FlatGraph:
    main: dict[str, Node]  # in the file's order
    bodies: list[list[Node]] = field(default_factory=list)  # one for each inlined call
    read: set[Node] = field(default_factory=set)  # main nodes that another names as an input
    notes: list[str] = field(default_factory=list)

    def nodes(self) -> list[Node]:
        return [*self.main.values(), *(node for body in self.bodies for node in body)]


def split_port(name: str) -> tuple[str, int]:
    found = _PORT.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 0)


def flatten(graph: Message, partial: bool) -> FlatGraph:
    if not graph.node:
        raise InputError("the graph has no nodes")
    library = _Library(graph.library)
    if library.inlined_size(graph.node, ())[0] > MAX_NODES:
        raise InputError(f"with its calls inlined, the graph is over the limit of {MAX_NODES:,} nodes")
    flat = FlatGraph(_make_nodes(graph.node, "", {}))

    def find(name: str) -> Ref | None:
        name, port = split_port(name)
        return Ref(flat.main[name], port) if name in flat.main else None

    _link(graph.node, flat.main, find, partial)
    flat.read = {before for node in flat.main.values() for before in node.predecessors()}
    if orphans := sum(bool(node.defect) for node in flat.main.values()):
        flat.notes.append(f"{orphans} nodes read dropped nodes, and are opaque")
    version_is_lost = partial and not graph.HasField("versions")  # it comes last in the file
    if graph.versions.producer <= _LAST_WITH_AMBIGUOUS_SCALARS and not version_is_lost:
        _forget_scalar_shapes(flat.main.values())
    pending = flat.nodes()
    for node in pending:  # which grows
        with blaming(node):
            bodies = library.inline(node)
        flat.bodies += bodies
        pending += [inner for body in bodies for inner in body]
    return flat


def _forget_scalar_shapes(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if node.op == "Placeholder" and "shape" in node.attributes and not node.attributes["shape"].shape.dim:
            node.attributes = {name: value for name, value in node.attributes.items() if name != "shape"}


def _make_nodes(protos: Iterable[Message], prefix: str, bound: Mapping[str, Message]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for position, proto in enumerate(protos):
        if not proto.name or not proto.op:
            raise InputError(f"node {position} has no {'op' if proto.name else 'name'}")
        if proto.name in nodes:
            raise InputError(f"two nodes are named {proto.name!r}")
        attributes = proto.attr
        if prefix:  # a function's attribute may stand for one of the call's
            attributes = {
                key: bound[value.placeholder] if _is_bound(value, bound) else value
                for key, value in attributes.items()
            }
        origin = Origin(position, proto.op, proto.name)
        nodes[proto.name] = Node(prefix + proto.name, proto.op, origin, attributes)
    return nodes


def _is_bound(attribute: Message, bound: Mapping[str, Message]) -> bool:
    """Functions passed as attributes stay unbound: calls of them would escape the check for recursion."""
    return attribute.placeholder in bound and not bound[attribute.placeholder].HasField("func")


def _link(
    protos: Iterable[Message], nodes: dict[str, Node], find: Callable[[str], Ref | None], partial: bool
) -> None:
    for proto in protos:
        node = nodes[proto.name]
        for name in proto.input:
            if (ref := find(name.removeprefix("^"))) is None:
                if not partial:
                    raise InputError(f"node {node.name!r} reads {name!r}, which is not in the graph")
                if not name.startswith("^"):
                    node.defect = "an input was dropped"
            elif name.startswith("^"):
                node.controls.append(ref.node)
            else:
                node.inputs.append(ref)


class _Library:
    def __init__(self, library: Message) -> None:
        self._functions = {function.signature.name: function for function in library.function}
        self._sizes: dict[str, tuple[int, int]] = {}

    def _callees(self, op: str, attributes: Mapping[str, Message]) -> list[tuple[str, Mapping[str, Message]]]:
        """The functions that a node runs, each with its attributes; none if one is not in the file."""
        if op in self._functions:
            return [(op, attributes)]
        keys = ["f"] if op in _CALLS else ["then_branch", "else_branch"] if op in IFS else []
        if not all(key in attributes and attributes[key].func.name in self._functions for key in keys):
            return []
        return [(attributes[key].func.name, attributes[key].func.attr) for key in keys]

    def inlined_size(self, protos: Iterable[Message], callers: tuple[str, ...]) -> tuple[int, int]:
        """The number of nodes and the depth of calls, found before any is made."""
        size = depth = 0
        for proto in protos:
            size += 1
            for name, _ in self._callees(proto.op, proto.attr):
                if name in callers:
                    raise InputError(f"function {name!r} calls itself, which is not supported")
                if name not in self._sizes and len(callers) < MAX_CALL_DEPTH:
                    self._sizes[name] = self.inlined_size(self._functions[name].node_def, (*callers, name))
                inner_size, inner_depth = self._sizes.get(name, (0, MAX_CALL_DEPTH))
                size, depth = size + inner_size, max(depth, inner_depth + 1)
        if depth > MAX_CALL_DEPTH:
            raise InputError(f"function calls nest deeper than the limit of {MAX_CALL_DEPTH}")
        return size, depth

    def inline(self, call: Node) -> list[list[Node]]:
        """A call comes to forward its function's results; an If, to choose between two sets of them."""
        callees = [] if call.defect else self._callees(call.op, call.attributes)
        if not callees:
            return []
        is_if = len(callees) == 2
        if is_if and not call.inputs:
            raise InputError("it has no condition")
        bodies, results = [], []
        for name, bound in callees:
            prefix = f"{call.name}/{name}/" if is_if else f"{call.name}/"
            body, returned, effects = self._instantiate(name, prefix, call.inputs[is_if:], bound)
            bodies.append(body)
            results.append(returned)
            call.controls.append(Node(prefix, "NoOp", call.origin, {}, controls=effects))
        if not is_if:
            call.forward(*results[0])
        elif len(results[0]) == len(results[1]):
            call.op, call.inputs = "_Choose", [call.inputs[0], *results[0], *results[1]]
        else:
            raise InputError("its branches have different numbers of results")
        return bodies

    def _instantiate(
        self, name: str, prefix: str, inputs: list[Ref], bound: Mapping[str, Message]
    ) -> tuple[list[Node], list[Ref], list[Node]]:
        function = self._functions[name]
        formals = [argument.name for argument in function.signature.input_arg]
        if len(formals) != len(inputs):
            raise InputError(f"function {name!r} takes {len(formals)} inputs, not {len(inputs)}")
        arguments = dict(zip(formals, inputs, strict=True))
        nodes = _make_nodes(function.node_def, prefix, bound)
        seen: dict[Node, list[str]] = {}

        def find(text: str) -> Ref | None:
            text, index = split_port(text)
            producer, _, argument = text.partition(":")
            if not argument and producer in arguments:
                return arguments[producer]
            if (node := nodes.get(producer)) is None:
                return None
            return Ref(node, self._first_port(node, argument, seen) + index if argument else index)

        _link(function.node_def, nodes, find, partial=False)
        results = []
        for output in function.signature.output_arg:
            if (result := find(function.ret.get(output.name, ""))) is None:
                raise InputError(f"function {name!r} does not make its result {output.name!r}")
            results.append(result)
        effects = [nodes[effect] for effect in sorted(function.control_ret.values()) if effect in nodes]
        return list(nodes.values()), results, effects

    def _first_port(self, node: Node, argument: str, seen: dict[Node, list[str]]) -> int:
        known: Iterable[str] = _OUTPUT_ARGUMENTS.get(node.op, ())
        if node.op in self._functions:
            known = [output.name for output in self._functions[node.op].signature.output_arg]
        if argument in (names := list(known)):
            return names.index(argument)
        # Any other op that we convert has one argument. For the rest it is enough to keep them apart,
        # though we then cannot tell which of several recorded shapes is whose.
        if argument not in (names := seen.setdefault(node, [])):
            names.append(argument)
            if argument not in ("output", "components") and len(node.listed("_output_shapes", "shape")) > 1:
                node.attributes = {k: v for k, v in node.attributes.items() if k != "_output_shapes"}
        return names.index(argument) * MAX_OUTPUTS
