"""Open TensorFlow 1's loops, and settle the conditionals whose outcome is known."""

from collections import defaultdict

from matcher.load.tensorflow.nodes import IDENTITIES, MERGES, SWITCHES, Node, Ref, literal, source

_BACK_EDGES = ("NextIteration", "RefNextIteration")


def open_loops(nodes: list[Node]) -> None:
    """Move each back edge from its Merge to the loop's exits: no cycle is left, and the body is read."""
    carried: dict[Node, list[Ref]] = {}
    for node in nodes:
        if node.op in MERGES and (back := [ref for ref in node.inputs if ref.node.op in _BACK_EDGES]):
            carried[node] = back
            node.inputs = [ref for ref in node.inputs if ref not in back]
            node.defect = "a loop"
    by_condition: dict[Node, list[Ref]] = defaultdict(list)
    for node in nodes:
        if _is_switch(node):
            by_condition[node.inputs[1].node] += carried.get(node.inputs[0].node, [])
    for node in nodes:
        if node.op in ("Exit", "RefExit") and node.inputs and _is_switch(switch := node.inputs[0].node):
            node.inputs += by_condition[switch.inputs[1].node]


def settle_conditionals(ordered: list[Node], use_defaults: bool) -> None:
    """A conditional goes if its condition is constant, or if its branches give the same value."""
    untaken: set[Ref] = set()
    dead: set[Node] = set()

    def is_dead(ref: Ref) -> bool:
        return ref.node in dead or ref in untaken

    for node in ordered:
        if node.op in MERGES:
            alive = [ref for ref in node.inputs if not is_dead(ref)]
            if not alive:
                dead.add(node)
            elif (
                len(sources := {source(ref, IDENTITIES | SWITCHES) for ref in alive}) == 1 and not node.defect
            ):
                node.forward(*(alive if len(alive) == 1 else sources))
        elif dead.intersection(node.controls) or any(map(is_dead, node.inputs)):
            dead.add(node)
        elif _is_switch(node) and (taken := _outcome(node.inputs[1], use_defaults)) is not None:
            untaken.add(Ref(node, int(not taken)))
            node.forward(node.inputs[0], node.inputs[0])
        elif node.op == "_Choose" and node.inputs:
            _settle_if(node, use_defaults)


def _settle_if(node: Node, use_defaults: bool) -> None:
    condition, *results = node.inputs
    then, otherwise = results[: len(results) // 2], results[len(results) // 2 :]
    if (taken := _outcome(condition, use_defaults)) is not None:
        node.forward(*(then if taken else otherwise))
        if len(node.controls) >= 2:  # the last two stand for the effects of the branches
            del node.controls[-1 if taken else -2]
    elif (same := [source(ref) for ref in then]) == [source(ref) for ref in otherwise]:
        node.forward(*same)


def _is_switch(node: Node) -> bool:
    return node.op in SWITCHES and len(node.inputs) == 2 and not node.defect


def _outcome(condition: Ref, use_defaults: bool) -> bool | None:
    through = IDENTITIES | {"Squeeze", "PlaceholderWithDefault"} if use_defaults else IDENTITIES | {"Squeeze"}
    value = literal(source(condition, through))
    return None if value is None or value.size != 1 or value.dtype != bool else bool(value.item())
