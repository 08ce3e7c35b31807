"""Find a model's external data without reading it, and only within the model's folder."""

import os
import stat
from collections.abc import Callable, Iterator, MutableMapping
from pathlib import Path

import onnx
import onnx_ir as ir

from matcher.graph.fields import Field
from matcher.load.faults import quoted
from matcher.load.mapped import DataFile, mapped_tensor
from matcher.load.skeleton import OWN_FILE, size_in_bytes

_CAME_WITH_EXTERNAL_DATA = Field("external_data", False)
SMALL_BYTES = 1024  # smaller tensors belong in the model, where shape inference can read them
_BLOBS = "blobs"
_Replace = Callable[[ir.TensorProtocol], ir.TensorProtocol]


class DataFiles:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._folder = model.parent if model else Path()
        self._found: dict[str, DataFile] = {}
        if model:
            self._found[OWN_FILE] = DataFile(model.resolve(), model.stat())
        self._used: set[str] = set()

    def fault(self, tensor: onnx.TensorProto, size: int) -> str | None:
        """Why the tensor's `size` bytes cannot be had, if they cannot."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if (
            not location
            or not isinstance(location, str)
            or ("\0" in location and location not in self._found)
        ):
            return "is external data with no usable location"
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        except ValueError:
            return "has an external offset or length that is not a number"
        if offset < 0 or length not in (0, size):
            return f"has external offset {offset} and length {length}, and its shape needs {size:,} bytes"
        file = self._found.get(location) or self._find(location)
        if isinstance(file, str):
            return f"is in external data {quoted(location)}, which {file}"
        self._found[location] = file
        self._used.add(location)
        if offset + size > file.status.st_size:
            return (
                f"ends at byte {offset + size:,} of external data {quoted(location)}, "
                f"which is cut short at {file.status.st_size:,}"
            )
        return None

    def _find(self, location: str) -> DataFile | str:
        if Path(location).anchor:  # first, since resolving \\host\share would log in there
            return "lies outside the model's folder"
        real = Path(os.path.realpath(self._folder / location))
        if not any(map(real.is_relative_to, self._allowed_folders())):
            is_link = (self._folder / location).is_symlink()
            return f"{'is a link to somewhere' if is_link else 'lies'} outside the model's folder"
        try:
            status = real.stat()
        except FileNotFoundError:
            return "is missing" if self._model else "is missing; pass the model's path, not a ModelProto"
        except OSError as error:
            return f"cannot be read: {error.strerror}"
        if not stat.S_ISREG(status.st_mode) or not os.access(real, os.R_OK):
            return "is not a readable file"
        return DataFile(real, status)

    def _allowed_folders(self) -> list[Path]:
        """A model from a stranger must not copy other files of the user's into the output."""
        if self._model is None:
            return [self._folder.resolve()]
        return [self._folder.resolve(), self._model.resolve().parent, *cache_folders(self._model)]

    def attach(self, model: ir.Model) -> None:
        """Point the model's external tensors at the files that were checked."""
        if self._used:
            replace_tensors(model, self.attached)
            _CAME_WITH_EXTERNAL_DATA.set(model, self._used != {OWN_FILE})

    def attached(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        return mapped_tensor(tensor, self._found[os.fspath(tensor.location)], tensor.offset or 0)


def cache_folders(model: Path) -> list[Path]:
    """In Hugging Face's cache, files link into CACHE/REPO/blobs, and those may link into CACHE/blobs."""
    if model.is_symlink() and (linked := (model.parent / model.readlink()).parent.resolve()).name == _BLOBS:
        return [linked, linked.parent.parent / _BLOBS]
    return []


def came_with_external_data(model: ir.Model) -> bool:
    return _CAME_WITH_EXTERNAL_DATA.of(model)


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """In bodies, functions and the defaults of their attributes too."""
    holders: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    for holder in holders:  # grows as bodies are found
        attributes = [attribute for node in holder.node for attribute in node.attribute]
        sparse: list[onnx.SparseTensorProto] = []
        if isinstance(holder, onnx.GraphProto):
            yield from holder.initializer
            sparse += holder.sparse_initializer
        else:
            attributes += holder.attribute_proto
        for attribute in attributes:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
            holders += [attribute.g] if attribute.HasField("g") else attribute.graphs
            sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
        yield from (part for tensor in sparse for part in (tensor.values, tensor.indices))


def embed_small_tensors(model: onnx.ModelProto, path: Path) -> None:
    """Shapes, axes and flags are read from the graph, by code that does not know the model's folder."""
    files = DataFiles(path)
    for tensor in (tensor for tensor in tensors_in(model) if tensor.data_location == tensor.EXTERNAL):
        size = size_in_bytes(tensor.data_type, tensor.dims)
        if size is not None and size < SMALL_BYTES and not files.fault(tensor, size):
            tensor.raw_data = files.attached(ir.serde.deserialize_tensor(tensor)).tobytes()
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")


def replace_tensors(model: ir.Model, replace: _Replace, weights_only: bool = False) -> None:
    """Put every initializer and tensor attribute through `replace`, in bodies and functions too.

    With `weights_only`, the only attributes are those of Constant nodes.
    """
    graphs = [model.graph, *(function.graph for function in model.functions.values())]

    def replace_in(attributes: MutableMapping[str, ir.Attr], with_tensors: bool) -> None:
        for name, attribute in list(attributes.items()):
            if attribute.type == ir.AttributeType.GRAPH and not attribute.is_ref():
                graphs.append(attribute.value)
            elif attribute.type == ir.AttributeType.GRAPHS and not attribute.is_ref():
                graphs.extend(attribute.value)
            elif with_tensors:
                attributes[name] = attribute_with(attribute, replace)

    for function in model.functions.values():
        replace_in(function.attributes, not weights_only)
    for graph in graphs:  # grows as bodies are found
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node in graph:
            if node.attributes:
                replace_in(node.attributes, not weights_only or node.op_type == "Constant")


def attribute_with(attribute: ir.Attr, replace: _Replace) -> ir.Attr:
    """With its tensors, if it has any, put through `replace`."""
    if attribute.type == ir.AttributeType.TENSOR and attribute.value is not None:
        return ir.AttrTensor(attribute.name, replace(attribute.value), attribute.doc_string)
    if attribute.type == ir.AttributeType.TENSORS and attribute.value is not None:
        return ir.AttrTensors(attribute.name, [*map(replace, attribute.value)], attribute.doc_string)
    return attribute
