"""TensorFlow graphs as ONNX models, without TensorFlow."""

from collections.abc import Sequence
from pathlib import Path

from matcher.graph.origin import Origin, Source
from matcher.load.tensorflow.bundle import BundleError
from matcher.load.tensorflow.control_flow import open_loops, settle_conditionals
from matcher.load.tensorflow.convert import Converter
from matcher.load.tensorflow.dropout import remove_dropout
from matcher.load.tensorflow.endpoints import choose_endpoints
from matcher.load.tensorflow.files import read_contents
from matcher.load.tensorflow.flatten import FlatGraph, flatten
from matcher.load.tensorflow.formats import format_of
from matcher.load.tensorflow.nodes import VARIABLES, Node, ancestors, in_order
from matcher.load.tensorflow.variables import assigned_values, mark_changed_variables, stored_values
from matcher.support.errors import InputError
from matcher.support.progress import announce

__all__ = ["load_tensorflow", "recognizes"]


def recognizes(path: Path) -> bool:
    """Whether this is a SavedModel, MetaGraph or GraphDef, sound or not."""
    return format_of(path) is not None


def load_tensorflow(
    path: Path,
    *,
    outputs: Sequence[str] = (),
    signature: str | None = None,
    inference: bool = False,
    partial: bool = False,
) -> Source:
    """The part of the graph that the outputs need, as standard ONNX ops and opaque `tensorflow` ones."""
    try:
        return _load(path, outputs, signature, inference, partial)
    except BundleError:
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _load(
    path: Path, outputs: Sequence[str], signature: str | None, inference: bool, partial: bool
) -> Source:
    if (form := format_of(path)) is None:
        raise InputError("not a TensorFlow GraphDef, MetaGraph or SavedModel")
    announce("Reading the TensorFlow graph")
    contents = read_contents(form, partial)
    flat = flatten(contents.graph, partial)
    notes = contents.notes + flat.notes
    open_loops(flat.nodes())
    ordered = in_order(flat.nodes())
    endpoints = choose_endpoints(
        flat, ordered, contents.signatures, outputs=outputs, signature=signature, inference=inference
    )
    results = [ref.node for ref in endpoints.outputs.values()]
    listed = _number(flat, ancestors(results, controls=False))
    if inference and (count := remove_dropout(in_order(results))):
        notes.append(f"removed {count} dropout{'s' * (count != 1)}")
    settle_conditionals(ordered, use_defaults=inference)
    mark_changed_variables(results)
    needed = ancestors(results, controls=False)
    assigned = assigned_values(flat.main.get(contents.main_op.removesuffix(":0")))
    variables = [node for node in ordered if node in needed and node.op in VARIABLES and not node.defect]
    weights = stored_values(
        [node for node in variables if node not in assigned],
        flat.main.get(contents.restore_op.removesuffix(":0")),
        contents.bundle,
        required=form.kind == "SavedModel",
    )
    weights |= {node: assigned[node] for node in variables if node in assigned}
    announce("Converting the TensorFlow graph")
    converter = Converter(weights)
    converter.convert([node for node in ordered if node in needed or node.op == "Placeholder"], endpoints)
    model, missing = converter.finish(endpoints, keep_unused_inputs=not outputs)
    return Source(model, str(path), listed, notes + converter.notes, missing, imported=True)


def _number(flat: FlatGraph, needed: set[Node]) -> list[Origin]:
    """The main graph's nodes, then those of each call on the way to the outputs."""
    listed = [node.origin for node in flat.main.values()]
    for body in flat.bodies:
        if not needed.isdisjoint(body):
            for node in body:
                node.origin = node.origin._replace(order=len(listed))
                listed.append(node.origin)
    return listed
