"""Read a model that is invalid by the letter of ONNX as onnxruntime reads it, since users have such files.

Every node keeps its position, so that listings still count the file's own.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike

from matcher.load.escaping import escape_all
from matcher.load.faults import ModelFaultError, quoted
from matcher.load.signatures import signature_of
from matcher.load.structure import domain_of, subgraphs
from matcher.load.tensors import TensorChecker
from patterns.ops import OLDEST_OPSET

_Body = onnx.GraphProto | onnx.FunctionProto
_Unit = onnx.ModelProto | onnx.FunctionProto  # what imports opsets
_Attribute = onnx.AttributeProto

# onnxruntime takes its newest. These are known to the oldest release that we support.
_OPSETS_WHEN_UNSTATED = {"": 25, "ai.onnx.ml": 5}
_MAX_REDEFINED_BYTES = 127  # of two larger constants with one name, onnxruntime may keep either
_LITERAL_TYPES: dict[int, DTypeLike] = {
    **dict.fromkeys([_Attribute.FLOAT, _Attribute.FLOATS], np.float32),
    **dict.fromkeys([_Attribute.INT, _Attribute.INTS], np.int64),
    **dict.fromkeys([_Attribute.STRING, _Attribute.STRINGS], object),
}


def repair(model: onnx.ModelProto, tensors: TensorChecker) -> None:
    """Faults that onnxruntime refuses too are left for the checks to name."""
    escape_all(model)
    _drop_uncalled_functions(model)
    units: list[_Unit] = [model, *model.functions]
    for unit in units:
        _import_used_domains(unit, model)
        _raise_old_opset(unit, model)
        bodies = list(_bodies(unit))
        nodes = [node for body in bodies for node in body.node]
        graphs = [body for body in bodies if isinstance(body, onnx.GraphProto)]
        declared = {value.name for graph in graphs for value in (*graph.input, *graph.output)}
        read = declared.union(*(node.input for node in nodes))
        taken = read.union(*(node.output for node in nodes))
        unused_names = (name for serial in itertools.count() if (name := f"redefined_{serial}") not in taken)
        for node in filter(_is_constant, nodes):
            _simplify_constant(node)
        for graph in graphs:
            _drop_initializers(graph, [not t.name or t.name not in read for t in graph.initializer])
            tensors.make_dense(graph, "")
        for body in bodies:
            _keep_last_definitions(body, unused_names, tensors)


def _bodies(unit: _Unit) -> Iterator[_Body]:
    bodies: list[_Body] = [unit.graph if isinstance(unit, onnx.ModelProto) else unit]
    for body in bodies:  # grows as bodies are found
        yield body
        bodies += (inner for node in body.node for each in node.attribute for inner in subgraphs(each))


def _nodes(unit: _Unit) -> Iterator[onnx.NodeProto]:
    return (node for body in _bodies(unit) for node in body.node)


def _drop_uncalled_functions(model: onnx.ModelProto) -> None:
    uncalled = defaultdict(list)
    for position, function in enumerate(model.functions):
        uncalled[domain_of(function.domain), function.name, function.overload].append(position)
    units: list[_Unit] = [model]
    for unit in units:  # grows as calls are found
        for node in _nodes(unit):
            called = uncalled.pop((domain_of(node.domain), node.op_type, node.overload), ())
            units += (model.functions[position] for position in called)
    for position in sorted(itertools.chain(*uncalled.values()), reverse=True):
        del model.functions[position]


def _import_used_domains(unit: _Unit, model: onnx.ModelProto) -> None:
    if not model.opset_import:
        return
    for domain in sorted({domain_of(node.domain) for node in _nodes(unit)}):
        if _opset(model, domain) is None:
            version = _opset(unit, domain) or _OPSETS_WHEN_UNSTATED.get(domain, 1)
            model.opset_import.add(domain=domain, version=version)


def _opset(unit: _Unit, domain: str) -> int | None:
    return {domain_of(entry.domain): entry.version for entry in unit.opset_import}.get(domain)


def _raise_old_opset(unit: _Unit, model: onnx.ModelProto) -> None:
    """onnxruntime runs those ops of older opsets that have not changed since."""
    if not 0 < (old := _opset(unit, "") or 0) < OLDEST_OPSET:
        return
    for op_type in sorted({node.op_type for node in _nodes(unit) if not domain_of(node.domain)}):
        if (signature := signature_of("", op_type, OLDEST_OPSET)) and signature.since > old:
            raise ModelFaultError(
                f"opset {old} is older than {OLDEST_OPSET}, and {op_type} has changed since; "
                "upgrade the model with onnx.version_converter"
            )
    for entry in unit.opset_import:
        if not domain_of(entry.domain):
            entry.version = max(OLDEST_OPSET, _opset(model, "") or 0)  # a function follows its model


def _is_constant(node: onnx.NodeProto) -> bool:
    is_whole = len(node.output) == 1 and bool(node.attribute)
    return node.op_type == "Constant" and not domain_of(node.domain) and is_whole


def _simplify_constant(node: onnx.NodeProto) -> None:
    """onnxruntime reads the first attribute, whatever its name and the opset, and nothing else."""
    del node.input[:], node.attribute[1:]
    attribute = node.attribute[0]
    if attribute.ref_attr_name:
        return
    if dtype := _LITERAL_TYPES.get(attribute.type):
        array = np.array(onnx.helper.get_attribute_value(attribute), dtype)
        attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(array)))
    attribute.name = "sparse_value" if attribute.type == _Attribute.SPARSE_TENSOR else "value"


def _keep_last_definitions(body: _Body, unused_names: Iterator[str], tensors: TensorChecker) -> None:
    """onnxruntime turns Constant nodes into initializers, and a later one replaces an earlier one."""
    constants = [node for node in body.node if _is_constant(node) and node.attribute[0].HasField("t")]
    last: dict[str, onnx.TensorProto] = {}

    def is_replaced(name: str, tensor: onnx.TensorProto) -> bool:
        if name not in last:
            last[name] = tensor
            return False
        kept, other = tensors.read(last[name]), tensors.read(tensor)
        if (_is_large(kept) or _is_large(other)) and not _are_equal(kept, other):
            raise ModelFaultError(f"constant {quoted(name)} is defined twice, with different values")
        return True

    for node in reversed(constants):
        if is_replaced(node.output[0], node.attribute[0].t):
            node.output[0] = next(unused_names)
    if isinstance(body, onnx.GraphProto):
        _drop_initializers(body, [is_replaced(t.name, t) for t in reversed(body.initializer)][::-1])
        inputs = {value.name for value in body.input}
        for node in constants:
            if node.output[0] in inputs:  # it is that input's default
                body.initializer.append(node.attribute[0].t)
                body.initializer[-1].name, node.output[0] = node.output[0], next(unused_names)


def _is_large(tensor: ir.TensorProtocol) -> bool:
    return tensor.dtype != ir.DataType.STRING and tensor.nbytes > _MAX_REDEFINED_BYTES


def _are_equal(first: ir.TensorProtocol, second: ir.TensorProtocol) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape) and first.tobytes() == second.tobytes()


def _drop_initializers(graph: onnx.GraphProto, dropped: list[bool]) -> None:
    for position in reversed(range(len(dropped))):
        if dropped[position]:
            del graph.initializer[position]
