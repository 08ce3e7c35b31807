"""Find a model's external data without reading it, and only within the model's folder."""

import os
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.load.faults import quoted

_CAME_WITH_EXTERNAL_DATA = "external_data"


class _File(NamedTuple):
    folder: Path
    location: Path  # within the folder, with no symbolic link left
    size: int


class _ForgetfulTensor(ir.ExternalTensor):
    """Maps its file only while an array is in use. Kept maps would add up to the whole model."""

    def _once(self) -> ir.ExternalTensor:
        place = (self.location, self.offset, self.length)
        return ir.ExternalTensor(*place, self.dtype, shape=self.shape, name=self.name, base_dir=self.base_dir)

    def numpy(self) -> Array:
        return self._once().numpy()

    def tobytes(self) -> bytes:
        return self._once().tobytes()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)


class DataFiles:
    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._folder = model.parent if model else Path()
        self._found: dict[str, _File] = {}

    def fault(self, tensor: onnx.TensorProto, size: int) -> str | None:
        """Why the tensor's `size` bytes cannot be had, if they cannot."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        if not location or not isinstance(location, str) or "\0" in location:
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
        if offset + size > file.size:
            return (
                f"ends at byte {offset + size:,} of external data {quoted(location)}, "
                f"which is cut short at {file.size:,}"
            )
        return None

    def _find(self, location: str) -> _File | str:
        if os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",):
            return "lies outside the model's folder"
        real = Path(os.path.realpath(self._folder / location))
        # In a download cache, the model and its data are both links into one folder of blobs.
        folders = [self._folder.resolve(), *([self._model.resolve().parent] if self._model else [])]
        folder = next((folder for folder in folders if real.is_relative_to(folder)), None)
        if folder is None:
            return "is a link to somewhere outside the model's folder"
        try:
            status = real.stat()
        except FileNotFoundError:
            return "is missing" if self._model else "is missing; pass the model's path, not a ModelProto"
        except OSError as error:
            return f"cannot be read: {error.strerror}"
        if not stat.S_ISREG(status.st_mode) or not os.access(real, os.R_OK):
            return "is not a readable file"
        if status.st_nlink > 1:
            return "has several hard links, so onnx will not read it; use a copy"
        return _File(folder, real.relative_to(folder), status.st_size)

    def attach(self, model: ir.Model) -> None:
        """Point the model's external tensors at the files that were checked."""

        def attached(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            if not isinstance(tensor, ir.ExternalTensor):
                return tensor
            file = self._found[os.fspath(tensor.location)]
            return external_like(tensor, file.folder, str(file.location), tensor.offset or 0)

        if self._found:
            replace_tensors(model, attached)
            model.meta[_CAME_WITH_EXTERNAL_DATA] = True


def came_with_external_data(model: ir.Model) -> bool:
    return bool(model.meta.get(_CAME_WITH_EXTERNAL_DATA))


def external_like(tensor: ir.TensorProtocol, folder: Path, location: str, offset: int) -> ir.ExternalTensor:
    return _ForgetfulTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
        base_dir=folder,
    )


def replace_tensors(model: ir.Model, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Put every initializer and tensor attribute through `replace`, in bodies and functions too."""
    graphs = [model.graph, *(function.graph for function in model.functions.values())]

    def replaced(attributes: Iterable[ir.Attr]) -> dict[str, ir.Attr]:
        changed = {}
        for attribute in attributes:
            name, kind = attribute.name, attribute.type
            if attribute.value is None:
                continue
            if kind == ir.AttributeType.TENSOR:
                changed[name] = ir.AttrTensor(name, replace(attribute.value), attribute.doc_string)
            elif kind == ir.AttributeType.TENSORS:
                tensors = [replace(tensor) for tensor in attribute.value]
                changed[name] = ir.AttrTensors(name, tensors, attribute.doc_string)
            elif kind == ir.AttributeType.GRAPH:
                graphs.append(attribute.value)
            elif kind == ir.AttributeType.GRAPHS:
                graphs.extend(attribute.value)
        return changed

    for function in model.functions.values():
        function.attributes.update(replaced(function.attributes.values()))
    for graph in graphs:  # grows as bodies are found
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node in graph:
            if node.attributes:
                node.attributes.update(replaced(node.attributes.values()))
