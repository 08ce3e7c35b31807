"""A ModelProto as a Source. Nothing is inlined or folded here."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from matcher.graph.origin import Origin, Source
from matcher.load.deserialize import deserialize
from matcher.load.external import DataFiles
from matcher.load.faults import ModelFaultError, quoted, root_cause
from matcher.load.map_types import MAP_TYPES, take_map_types
from matcher.load.repairs import repair
from matcher.load.structure import check_structure, subgraphs
from matcher.load.tensors import TensorChecker
from matcher.support.errors import InputError

_FIRST_IR_WITH_CONSTANT_INITIALIZERS = 4
_OPSET_WHEN_UNUSED = 13


def load_onnx(
    proto: onnx.ModelProto, label: str, path: Path | None, outputs: Sequence[str], constant_initializers: bool
) -> Source:
    """`proto` becomes part of the result, and may be changed."""
    files = DataFiles(path)
    try:
        in_order = _check(proto, TensorChecker(files))
        _modernize(proto)
        map_types = take_map_types(proto.graph)
        model, origins = _deserialize(proto, files)
        MAP_TYPES.set(model, map_types)
        if not in_order:
            model.graph.sort()
            for function in model.functions.values():
                function.sort()
        fed = [value for value in model.graph.inputs if not value.is_initializer()]
        defaults = len(model.graph.inputs) - len(fed)
        if defaults and constant_initializers:
            model.graph.inputs.clear()
            model.graph.inputs.extend(fed)
        if outputs:
            _pick_outputs(model, outputs)
    except ModelFaultError as fault:
        raise InputError(f"{label}: {fault}") from None
    is_unchanged = not outputs and not (defaults and constant_initializers)
    notes = [_defaults_note(label, defaults)] if defaults and not constant_initializers else []
    return Source(model, label, origins, notes, file=path if is_unchanged else None)


def _check(proto: onnx.ModelProto, tensors: TensorChecker) -> bool:
    try:
        return check_structure(proto, tensors)
    except ModelFaultError:  # valid models are spared the time
        repair(proto, tensors)
    return check_structure(proto, tensors)


def _defaults_note(label: str, count: int) -> str:
    listed = "1 initializer is" if count == 1 else f"{count:,} initializers are"
    return (
        f"{label}: {listed} also listed among the inputs, and so can be fed. A rule that needs a constant or "
        "a weight there does not match. If you never feed them, pass --constant-initializers."
    )


def _modernize(proto: onnx.ModelProto) -> None:
    for imports in (proto.opset_import, *(function.opset_import for function in proto.functions)):
        for entry in imports:
            if entry.domain == "ai.onnx":
                entry.domain = ""
    if all(entry.domain for entry in proto.opset_import):  # later stages count on a default opset
        used = (e.version for function in proto.functions for e in function.opset_import if not e.domain)
        proto.opset_import.add(domain="", version=max(used, default=_OPSET_WHEN_UNUSED))
    if proto.ir_version < _FIRST_IR_WITH_CONSTANT_INITIALIZERS:
        # Such files had to list every initializer as an input, and none of those can be fed.
        proto.ir_version = _FIRST_IR_WITH_CONSTANT_INITIALIZERS
        graphs = [proto.graph]
        for graph in graphs:
            constants = {tensor.name for tensor in graph.initializer}
            fed = [value for value in graph.input if value.name not in constants]
            graph.ClearField("input")
            graph.input.extend(fed)
            graphs += (body for node in graph.node for a in node.attribute for body in subgraphs(a))


def _deserialize(proto: onnx.ModelProto, files: DataFiles) -> tuple[ir.Model, list[Origin]]:
    try:
        return deserialize(proto, files)
    except (ir.serde.SerdeError, ValueError, TypeError, NotImplementedError) as error:
        raise ModelFaultError(f"not a usable ONNX model: {quoted(str(root_cause(error)))}") from None


def _pick_outputs(model: ir.Model, names: Sequence[str]) -> None:
    graph = model.graph
    made = (value for node in graph for value in node.outputs)
    values = {
        value.name: value for value in (*graph.inputs, *graph.initializers.values(), *made) if value.name
    }
    for name in names:
        if name not in values:
            nearest = difflib.get_close_matches(name, values, n=1)
            hint = f"; did you mean {quoted(nearest[0])}?" if nearest else ""
            raise ModelFaultError(f"the main graph has no value named {quoted(name)}{hint}")
    picked = [values[name] for name in dict.fromkeys(names)]
    if any(value.type is None or value.shape is None for value in picked):
        _infer_types(model, picked)
    graph.outputs.clear()
    graph.outputs.extend(picked)


def _infer_types(model: ir.Model, wanted: list[ir.Value]) -> None:
    """A graph output must declare its type, which an interior value need not."""
    from onnx_ir.passes.common import ShapeInferencePass

    scratch = model.clone()  # the pass rearranges initializers and annotates every value
    ShapeInferencePass(check_type=False, strict_mode=False)(scratch)
    inferred = {value.name: value for node in scratch.graph for value in node.outputs}
    for value in wanted:
        if (twin := inferred.get(value.name)) is not None:
            value.type, value.shape = twin.type, twin.shape
