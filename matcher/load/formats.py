"""Tell an ONNX file from everything else, and say what everything else is."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, Error

from matcher.load.external import replace_tensors, tensors_in
from matcher.load.faults import ModelFaultError, quoted, root_cause
from matcher.load.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_TEXT_BYTES
from matcher.load.skeleton import read_skeleton
from matcher.load.text import parse_text, text_format_of
from matcher.support.errors import InputError

IN_MEMORY = "<ModelProto>"

_HEAD_BYTES = 2**16  # comments may come before a text model
_LFS_POINTER = b"version https://git-lfs"
_IR_VERSION_TAG = b"\x08"  # the first field of a ModelProto
_OTHER_KINDS = [  # offset, magic bytes, what such a file is
    (0, b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint, a .keras file or an .npz"),
    (0, b"\x89HDF", "an HDF5 file, such as a Keras .h5 model"),
    (0, b"\x93NUMPY", "a NumPy array"),
    (0, b"\x1f\x8b", "a gzip archive"),
    (0, b"GGUF", "a GGUF file"),
    (0, b"\x89PNG", "an image"),
    (0, b"\xff\xd8\xff", "an image"),
    (0, b"\x7fELF", "a program"),
    (0, b"\x80\x02", "a Python pickle"),
    (0, b"\x80\x04", "a Python pickle"),
    (4, b"TFL3", "a TensorFlow Lite model"),
    (4, b"ORTM", "a model in onnxruntime's .ort format"),
    (5, b'\0\0\0{"', "a safetensors file, which holds weights and no graph"),
    (257, b"ustar", "a tar archive"),
]


class OnnxFile(NamedTuple):
    proto: onnx.ModelProto  # of a binary file, its skeleton
    is_text: bool


def read_onnx(path: Path, label: str) -> OnnxFile | None:
    """None if the file may still be a model of another format."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            return None
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{label}: not a regular file")
        if status.st_size == 0:
            raise InputError(f"{label}: the file is empty")
        head = _head(path)
        if head.startswith(_LFS_POINTER):
            raise InputError(f"{label}: a Git LFS pointer, not the model; fetch that with `git lfs pull`")
        if status.st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{label}: {status.st_size:,} bytes is past the 2 GiB limit of a protobuf file; "
                "a model this large keeps its weights as external data"
            )
        if kind := text_format_of(head):
            if status.st_size > MAX_TEXT_BYTES:
                raise InputError(f"{label}: past the limit of {MAX_TEXT_BYTES:,} bytes for a model as text")
            return OnnxFile(parse_text(path.read_bytes(), kind), is_text=True)
        proto = read_binary(path)
    except OSError as error:
        raise InputError(f"{label}: cannot be read: {error.strerror}") from None
    except ModelFaultError as fault:
        raise InputError(f"{label}: {fault}") from None
    return None if proto is None else OnnxFile(proto, is_text=False)


def read_binary(path: Path) -> onnx.ModelProto | None:
    try:
        proto = onnx.ModelProto.FromString(read_skeleton(path))
    except DecodeError:
        return None
    return proto if proto.HasField("graph") and proto.HasField("ir_version") else None


def starts_like_onnx(path: Path) -> bool:
    return (
        path.is_file() and path.stat().st_size <= MAX_FILE_BYTES and _head(path).startswith(_IR_VERSION_TAG)
    )


def private_copy(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx_ir writes through to the proto that it wraps, so a caller's is never handed to it."""
    if not model.HasField("graph"):
        raise InputError(f"{IN_MEMORY}: the model has no graph")
    _refuse_data_left_behind(model)
    copy = onnx.ModelProto()
    try:
        copy.CopyFrom(model)
    except Error as error:
        raise InputError(f"{IN_MEMORY}: cannot be copied: {error}") from None
    return copy


def _refuse_data_left_behind(model: onnx.ModelProto) -> None:
    """`onnx.load` passes over some tensors. The working folder may hold another model's data of that name."""
    if not any(tensor.data_location == tensor.EXTERNAL for tensor in model.graph.initializer):
        for tensor in (tensor for tensor in tensors_in(model) if tensor.data_location == tensor.EXTERNAL):
            entries = {entry.key: entry.value for entry in tensor.external_data}
            raise _without_folder(tensor.name, entries.get("location", ""))


def proto_of(model: ir.Model) -> onnx.ModelProto:
    """With its external data read in, since only the tensors know which folder that is in.

    `onnx_ir.load` tells that to the main graph's tensors alone. Any other would read the working folder.
    """
    folders = set()

    def note_folder(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor):
            folders.add(os.fspath(tensor.base_dir))
        return tensor

    def inline(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if not isinstance(tensor, ir.ExternalTensor):
            return tensor
        if not tensor.base_dir and len(folders) != 1:
            raise _without_folder(tensor.name, os.fspath(tensor.location))
        located = ir.ExternalTensor(
            tensor.location,
            tensor.offset,
            tensor.length,
            tensor.dtype,
            shape=tensor.shape,
            name=tensor.name or "",
            base_dir=tensor.base_dir or min(folders),
        )
        return ir.LazyTensor(lambda: located, tensor.dtype, tensor.shape, name=tensor.name)

    try:
        copy = model.clone()
        replace_tensors(ir.Model(copy.graph, ir_version=copy.ir_version), note_folder)
        replace_tensors(copy, inline)
        return ir.serde.serialize_model(copy)
    except InputError:
        raise
    except (RuntimeError, ValueError) as error:
        raise InputError(f"{IN_MEMORY}: cannot be serialized: {root_cause(error)}") from None


def _without_folder(name: str | None, location: str) -> InputError:
    return InputError(
        f"{IN_MEMORY}: tensor {quoted(name or '')} is in external data {quoted(location)}, "
        "whose folder is not known; pass the model's path"
    )


def why_not_a_model(path: Path) -> str:
    if path.is_dir():
        inside = min(
            (file.relative_to(path) for pattern in ("*.onnx", "onnx/*.onnx") for file in path.glob(pattern)),
            default=None,
        )
        hint = (
            f"; did you mean {path / inside}? Only `match fuse` and `fuse_folder` take a folder"
            if inside
            else ""
        )
        return f"a folder, and not a TensorFlow SavedModel{hint}"
    head = _head(path)
    for offset, magic, kind in _OTHER_KINDS:
        if head.startswith(magic, offset):
            return f"not an ONNX or TensorFlow model: it is {kind}"
    if head.startswith(_IR_VERSION_TAG):
        return (
            "starts like an ONNX model, but is cut short or damaged "
            f"(or nests bodies past the limit of {MAX_NESTING})"
        )
    if head.lstrip().lower().startswith((b"<!doctype", b"<html")):
        return "not an ONNX or TensorFlow model: it is a web page"
    return "not an ONNX or TensorFlow model"


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)
