"""Choose the model's inputs and outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from matcher.load.tensorflow import messages
from matcher.load.tensorflow.flatten import FlatGraph, split_port
from matcher.load.tensorflow.limits import MAX_OUTPUTS
from matcher.load.tensorflow.messages import Message
from matcher.load.tensorflow.nodes import (
    SWITCHES,
    VARIABLES,
    Node,
    Ref,
    ancestors,
    blaming,
    changes_variable,
)
from matcher.support.errors import InputError

_SAVERS = ("Save", "SaveV2", "SaveSlices", "Restore", "RestoreV2", "RestoreSlice", "MergeV2Checkpoints")
_CHORES = (
    *("NoOp", "Assert", "PrintV2", "ControlTrigger", "Placeholder", "PlaceholderWithDefault", "Const"),
    *("MakeIterator", "IteratorToStringHandle", "VarIsInitializedOp", "IsVariableInitialized"),
    *("InitializeTableV2", "InitializeTableFromTextFileV2", "LookupTableImportV2"),
)


@dataclass
class Endpoints:
    outputs: dict[str, Ref]
    # A signature's; other placeholders keep their names.
    inputs: dict[str, Node] = field(default_factory=dict)


def choose_endpoints(
    flat: FlatGraph,
    ordered: list[Node],
    signatures: dict[str, Message],
    *,
    outputs: Sequence[str],
    signature: str | None,
    inference: bool,
) -> Endpoints:
    chosen = _pick_signature(signatures, signature, optional=bool(outputs))
    declared = {} if chosen is None else {key: chosen.outputs[key].name for key in sorted(chosen.outputs)}
    if outputs:
        found = {name.removesuffix(":0"): _find(flat, declared.get(name, name), declared) for name in outputs}
    elif chosen is not None:
        found = {key: _find_declared(flat, key, name) for key, name in declared.items()}
    else:
        found = _unread(flat, ordered, inference)
    if not found:
        raise InputError("found no outputs; name them with --outputs")
    endpoints = Endpoints(found)
    if chosen is not None:
        _feed(flat, ordered, chosen, endpoints)
    return endpoints


def _pick_signature(signatures: dict[str, Message], name: str | None, optional: bool) -> Message | None:
    choices = ", ".join(sorted(signatures))
    if name is not None:
        if name not in signatures:
            raise InputError(f"there is no signature {name!r}; the file has {choices or 'none'}")
        return signatures[name]
    if "serving_default" in signatures:
        return signatures["serving_default"]
    if len(signatures) > 1 and not optional:
        raise InputError(f"pick a signature with --signature: {choices}")
    return next(iter(signatures.values())) if len(signatures) == 1 else None


def _find(flat: FlatGraph, tensor: str, keys: dict[str, str]) -> Ref:
    name, port = split_port(tensor)
    if name in flat.main:
        return Ref(flat.main[name], port)
    inner = [node for node in flat.nodes() if name in (node.name, node.origin.name)]
    if len(inner) > 1:  # other signatures call the same functions
        roots = [_find_declared(flat, key, declared).node for key, declared in keys.items()]
        on_the_way = ancestors(roots, controls=False)
        inner = [node for node in inner if node in on_the_way] or inner
    if len(inner) == 1:
        return Ref(inner[0], port)
    if inner:
        raise InputError(f"output {tensor!r} is in {len(inner)} calls; use a full name, as {inner[0].name!r}")
    nearest = get_close_matches(name, [*keys, *list(flat.main)[-2000:]], n=1)
    raise InputError(
        f"there is no output {tensor!r}" + (f"; did you mean {nearest[0]!r}?" if nearest else "")
    )


def _find_declared(flat: FlatGraph, key: str, tensor: str) -> Ref:
    name, port = split_port(tensor)
    if name not in flat.main:
        cause = f"names {tensor!r}, which is not in the graph" if tensor else "is not a dense tensor"
        raise InputError(f"the signature's {key!r} {cause}")
    return Ref(flat.main[name], port)


def _feed(flat: FlatGraph, ordered: list[Node], signature: Message, endpoints: Endpoints) -> None:
    """A signature may feed any tensor, so a new placeholder takes the place of each."""
    fed: dict[Ref, Ref] = {}
    for key in sorted(signature.inputs):
        info = signature.inputs[key]
        if (ref := _find_declared(flat, key, info.name)) in fed:
            continue
        dtype, shape = messages.new("Attribute"), messages.new("Attribute")
        dtype.type = info.dtype
        shape.shape.CopyFrom(info.tensor_shape)
        attributes = {"dtype": dtype, "shape": shape} if info.HasField("tensor_shape") else {"dtype": dtype}
        if ref.node.op == "Placeholder":
            attributes |= dict(ref.node.attributes)
        endpoints.inputs[key] = Node(key, "Placeholder", ref.node.origin, attributes)
        fed[ref] = Ref(endpoints.inputs[key])
    for node in ordered:
        node.inputs = [fed.get(ref, ref) for ref in node.inputs]
    endpoints.outputs = {name: fed.get(ref, ref) for name, ref in endpoints.outputs.items()}
    ordered[:0] = endpoints.inputs.values()


def _unread(flat: FlatGraph, ordered: list[Node], inference: bool) -> dict[str, Ref]:
    """The nodes that nothing reads, short of those that only keep house."""
    saving = _downstream(ordered, lambda node: node.op in _SAVERS, controls=True)
    varying = _downstream(ordered, _brings_data, controls=False)
    training: set[Node] = set()
    if inference:
        training = _downstream(ordered, lambda node: "Summary" in node.op, controls=False)
        training |= {node for node in ordered if changes_variable(node)}

    def is_result(node: Node) -> bool:
        is_pivot = node.op == "Identity" and any(ref.node.op in SWITCHES for ref in node.inputs)
        return not (node.op in _CHORES or node in saving or node in training or is_pivot)

    results = [node for node in flat.main.values() if is_result(node)]
    unread = [node for node in results if node not in flat.read or changes_variable(node)]
    used = {ref.node for node in ordered if is_result(node) for ref in node.inputs}
    chosen = (
        [node for node in unread if node in varying]
        or [node for node in results if node in varying and node not in used]  # read by chores alone
        or [node for node in unread if not changes_variable(node)]
    )
    return {
        f"{node.name}:{port}" if port else node.name: Ref(node, port)
        for node in chosen
        for port in range(_output_count(node))
    }


def _brings_data(node: Node) -> bool:
    if node.op == "PlaceholderWithDefault" or node.defect:
        return True
    return not node.inputs and node.op not in VARIABLES and node.op not in ("Const", "NoOp", "IdentityN")


def _downstream(ordered: list[Node], starts: Callable[[Node], bool], *, controls: bool) -> set[Node]:
    found: set[Node] = set()
    for node in ordered:
        before = node.predecessors() if controls else (ref.node for ref in node.inputs)
        if starts(node) or not found.isdisjoint(before):
            found.add(node)
    return found


def _output_count(node: Node) -> int:
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    if node.op == "_Choose":
        return len(node.inputs) // 2
    if node.op == "TopKV2":
        return 2
    with blaming(node):
        count: int = node.get("num" if node.op == "Unpack" else "num_split", "i", 1)
    return min(count, MAX_OUTPUTS)
