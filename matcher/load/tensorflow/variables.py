"""Give variables their values, by reading the graph's own recipe for restoring them."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from matcher.load.tensorflow.bundle import Bundle, BundleError, index_of
from matcher.load.tensorflow.limits import MAX_SPLAT_BYTES
from matcher.load.tensorflow.nodes import (
    IDENTITIES,
    SWITCHES,
    VARIABLES,
    Node,
    Ref,
    ancestors,
    blaming,
    changes_variable,
    source,
)
from matcher.load.tensorflow.tensors import Constant, element_type, numeric_type, static_shape, type_name

_SAME_VARIABLE = IDENTITIES | SWITCHES | {"Enter", "RefEnter"}
_ASSIGNMENTS = ("Assign", "AssignVariableOp")
_STATEFUL_CALLS = ("While", "Case", "If", "StatefulPartitionedCall")


def mark_changed_variables(outputs: list[Node]) -> None:
    """A variable that changes while the outputs are computed is no constant."""
    for variable, _ in _changes(ancestors(outputs, controls=True)):
        variable.defect = "the graph may change it as it runs"


def assigned_values(main_op: Node | None) -> dict[Node, ir.TensorProtocol]:
    """The constants that a SavedModel's main op puts in variables. Any other change leaves them unknown."""
    steps = ancestors(filter(None, [main_op]), controls=True)
    is_conditional = any(node.op in SWITCHES or node.op == "_Choose" for node in steps)
    changes = list(_changes(steps))
    counts = Counter(variable for variable, _ in changes)
    values = {}
    for variable, change in changes:
        constant = None if is_conditional or counts[variable] > 1 else _assigned_constant(change)
        if constant is not None and constant.splat_bytes * len(changes) <= MAX_SPLAT_BYTES:
            values[variable] = constant.lazy()
        else:
            variable.defect = "the SavedModel's main op computes it"
    return values


def _changes(nodes: set[Node]) -> Iterator[tuple[Node, Node]]:
    """Each variable that one of `nodes` may change, with that node."""
    for node in nodes:
        if changes_variable(node):
            changed = node.inputs[:1]
        elif node.op in _STATEFUL_CALLS:  # whose bodies we have not seen
            with blaming(node):
                read_only = node.listed("_read_only_resource_inputs", "i")
            changed = [ref for position, ref in enumerate(node.inputs) if position not in read_only]
        else:
            continue
        for ref in changed:
            if (variable := source(ref, _SAME_VARIABLE).node).op in VARIABLES:
                yield variable, node


def _assigned_constant(change: Node) -> Constant | None:
    if change.op not in _ASSIGNMENTS or len(change.inputs) != 2:
        return None
    if (node := source(change.inputs[1]).node).op != "Const":
        return None
    with blaming(node):
        tensor = node.need("value", "tensor")
        return None if numeric_type(tensor.dtype) is None else Constant(tensor)


def stored_values(
    variables: list[Node], restore: Node | None, prefix: Path | None, required: bool
) -> dict[Node, ir.TensorProtocol]:
    """Only a SavedModel's bundle is `required`: a MetaGraph often travels without its checkpoint."""
    if restore is None or prefix is None:
        return {}
    keys = _keys(restore)
    wanted = [variable for variable in variables if variable in keys]
    if not wanted or not (required or index_of(prefix).exists()):
        return {}
    bundle = Bundle(prefix)
    values = {}
    for variable in wanted:
        values[variable] = tensor = bundle.tensor(keys[variable])
        with blaming(variable):
            dtype, shape = variable.need("dtype", "type"), variable.get("shape", "shape")
            declared = None if shape is None else static_shape(shape)
        if variable.op == "Variable" and not declared:  # this old op writes an unknown shape as []
            declared = None
        if tensor.dtype != element_type(dtype) or not _fits(tuple(tensor.shape.numpy()), declared):
            raise BundleError(
                f"{bundle.index}: variable {variable.name!r} is stored as {tensor.dtype.name} "
                f"{list(tensor.shape.numpy())}, "
                f"but the graph declares {type_name(dtype)} {list(declared or ())}"
            )
    return values


def _fits(sizes: tuple[int, ...], declared: tuple[int | None, ...] | None) -> bool:
    if declared is None:
        return True
    return len(sizes) == len(declared) and all(d in (s, None) for s, d in zip(sizes, declared, strict=True))


def _keys(restore: Node) -> dict[Node, bytes]:
    """Each variable that the restore op assigns straight from the bundle, and the key it reads."""
    keys = {}
    for node in ancestors([restore], controls=True):
        if node.op in _ASSIGNMENTS and len(node.inputs) == 2:
            variable, stored = (source(ref) for ref in node.inputs)
            if stored.node.op == "RestoreV2" and (key := _string(stored.node.inputs[1:2], stored.port)):
                keys[variable.node] = key
    return keys


def _string(refs: list[Ref], position: int) -> bytes | None:
    if not refs or (node := source(refs[0]).node).op != "Const":
        return None
    with blaming(node):
        strings = node.need("value", "tensor").string_val
    key: bytes | None = strings[position] if position < len(strings) else None
    return key
