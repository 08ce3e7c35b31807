"""Write a model beside its destination, and publish it only once it has been accepted."""

import itertools
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from matcher.load.external import came_with_external_data, external_like, replace_tensors
from matcher.load.faults import quoted, root_cause
from matcher.load.map_types import restore_map_types
from matcher.support.errors import InputError
from matcher.support.files import atomic_write, check_writable, draft_beside, is_stream, publish, reported
from matcher.support.progress import announce

__all__ = ["staged_model", "temporary_model"]

MAX_INLINE_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the graph
_SMALL_BYTES = 1024  # smaller tensors stay in the model, where shape inference can read them
_LARGE_BYTES = 2**20
_MAP_ALIGNMENT = 2**16  # the coarsest granularity of mmap, which is that of Windows
_LINE_ALIGNMENT = 64


@contextmanager
def staged_model(model: ir.Model, output: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a loadable copy of `model`, which becomes `output` on a clean exit.

    External data goes to OUTPUT.data, or to OUTPUT.N.data while an earlier model needs that name.
    So the one rename of the model switches from the old pair of files to the new.
    """
    check_writable(output)
    too_large = _stored_bytes(model) > MAX_INLINE_BYTES
    if is_stream(output):
        if too_large:
            raise InputError(f"{output}: a model this large needs external data, so it must go to a file")
        with _scratch_model(model, external=False) as staged:
            yield staged
            with staged.open("rb") as source, atomic_write(output) as stream:
                shutil.copyfileobj(source, stream)
        return

    external = too_large or came_with_external_data(model)
    # Data is looked for beside the name that a model is opened by, so then a link is not followed.
    target = Path(output).absolute() if external else Path(os.path.realpath(output))
    folder = draft_beside(target)
    try:
        with reported(output):
            announce(f"Writing {target.name}")
            folder.mkdir()
            data_name = _free_data_name(target) if external else None
            _write(model, folder / target.name, data_name)
        del model  # so that the caller can free its weights while it checks the copy
        yield folder / target.name
        with reported(output):
            _publish(folder, target, data_name)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def temporary_model(model: ir.Model) -> Iterator[Path]:
    """Yield the path of a loadable copy of `model`, and remove it afterwards."""
    with _scratch_model(model, external=_stored_bytes(model) > MAX_INLINE_BYTES) as path:
        yield path


@contextmanager
def _scratch_model(model: ir.Model, external: bool) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="fusematch-") as folder:
        path = Path(folder, "model.onnx")
        with reported(path):
            _write(model, path, "model.onnx.data" if external else None)
        yield path


def _stored_bytes(model: ir.Model) -> int:
    sizes = []

    def measure(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        sizes.append(tensor.nbytes if tensor.dtype != ir.DataType.STRING else 0)
        return tensor

    replace_tensors(model, measure)
    return sum(sizes)


def _write(model: ir.Model, path: Path, data_name: str | None) -> None:
    with ExitStack() as stack:
        data: BinaryIO | None = None

        def stored(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
            nonlocal data
            if data_name and tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _SMALL_BYTES:
                data = data or stack.enter_context(path.with_name(data_name).open("xb"))
                return external_like(tensor, path.parent, data_name, _append(tensor, data))
            if isinstance(tensor, ir.ExternalTensor):  # which would be written as a reference
                return ir.LazyTensor(lambda: tensor, tensor.dtype, tensor.shape, name=tensor.name)
            return tensor

        with _substituted(model, stored):
            proto = _to_proto(model)
    restore_map_types(model, proto.graph)
    path.write_bytes(proto.SerializeToString())


def _to_proto(model: ir.Model) -> onnx.ModelProto:
    try:
        return ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        cause = root_cause(error)
        if isinstance(cause, UnicodeDecodeError):  # protobuf reads such text, and will not write it
            raise OSError(f"the model holds text that is not UTF-8, {quoted(cause.object)}") from None
        if isinstance(cause, OSError | InputError):
            raise cause from None
        raise


@contextmanager
def _substituted(model: ir.Model, change: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> Iterator[None]:
    """Change each tensor for a while: the caller's model must not point into a staging folder."""
    pairs: dict[int, tuple[ir.TensorProtocol, ir.TensorProtocol]] = {}

    def substitute(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if id(tensor) not in pairs:
            pairs[id(tensor)] = (tensor, change(tensor))
        return pairs[id(tensor)][1]

    try:
        replace_tensors(model, substitute)
        yield
    finally:
        originals = {id(new): old for old, new in pairs.values()}
        replace_tensors(model, lambda tensor: originals.get(id(tensor), tensor))


def _append(tensor: ir.TensorProtocol, data: BinaryIO) -> int:
    """Write one tensor and keep nothing of it in memory. Returns its offset."""
    data.write(bytes(-data.tell() % (_MAP_ALIGNMENT if tensor.nbytes >= _LARGE_BYTES else _LINE_ALIGNMENT)))
    offset = data.tell()
    if isinstance(tensor, ir.ExternalTensor):
        tensor.tofile(data)
    elif tensor.dtype.bitwidth < 8:
        data.write(tensor.tobytes())
    else:
        data.write(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)
    if data.tell() - offset != tensor.nbytes:
        raise RuntimeError(f"tensor {tensor.name!r} does not have the size that it declares")
    return offset


def _free_data_name(target: Path) -> str:
    stem = _data_stem(target)
    names = (f"{stem}.{number}.data" if number else f"{stem}.data" for number in itertools.count())
    return next(name for name in names if not os.path.lexists(target.with_name(name)))


def _data_stem(target: Path) -> str:
    """onnx takes any `..` in a location for a way out of the folder, and a location is UTF-8."""
    return re.sub(r"\.+", ".", target.name.encode(errors="replace").decode()).rstrip(".")


def _publish(folder: Path, target: Path, data_name: str | None) -> None:
    staged = folder / target.name
    superseded = _data_used_only_by(target)
    if data_name and (folder / data_name).exists():
        data = target.with_name(data_name)
        if os.path.lexists(data):
            raise OSError(f"another program has just written {data_name}")
        try:
            publish(folder / data_name, data, permissions_of=target)
            publish(staged, target)
        finally:
            if staged.exists():  # the earlier model still stands, and nothing uses the new data
                data.unlink(missing_ok=True)
    else:
        publish(staged, target)
    for file in superseded:
        with suppress(OSError):
            file.unlink()


def _data_used_only_by(model: Path) -> list[Path]:
    """The data files that are named after `model` and that no model beside it mentions."""
    pattern = re.compile(re.escape(_data_stem(model)) + r"(\.\d+)?\.data")
    try:
        files = list(model.parent.iterdir())
        others = [file for file in files if file != model and ".onnx" in file.name and file.suffix != ".data"]
        return [
            file
            for file in files
            if pattern.fullmatch(file.name)
            and _mentions(model, file.name)
            and not any(_mentions(other, file.name) for other in others)
        ]
    except OSError:
        return []


def _mentions(model: Path, name: str) -> bool:
    if not model.is_file() or not 0 < model.stat().st_size < 2**31:
        return False
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(name.encode()) >= 0
