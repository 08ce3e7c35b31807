"""Say what keeps a graph from running."""

from collections import defaultdict

from matcher.load.tensorflow.nodes import VARIABLES, Node, changes_variable


def describe_missing(opaque: list[tuple[Node, str]]) -> list[str]:
    """One entry for each kind of op and reason, then one for each weight."""
    ops: dict[tuple[str, str], list[Node]] = defaultdict(list)
    weights = []
    for node, reason in opaque:
        if node.op in VARIABLES:
            weights.append(f"weight {node.name} ({reason or 'a variable with no stored value'})")
        else:
            ops[node.origin.op, reason].append(node)
    described = []
    for (op, reason), (first, *others) in ops.items():
        place = f"at {first.name}" + (f" and {len(others)} more" if others else "")
        described.append(f"op {op} ({'; '.join(filter(None, [place, reason, _advice(first)]))})")
    return described + weights


def _advice(node: Node) -> str:
    if "Summary" in node.op or changes_variable(node):
        return "--inference drops it"
    return "--inference removes dropout" if "RandomUniform" in node.op else ""
