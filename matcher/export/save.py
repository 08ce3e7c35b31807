"""Write a model beside its destination, and publish it only once it has been accepted."""

import itertools
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from matcher.graph.region import DOMAIN
from matcher.load.escaping import escape_remarks
from matcher.load.external import SMALL_BYTES, came_with_external_data, replace_tensors
from matcher.load.faults import quoted, root_cause
from matcher.load.formats import read_binary
from matcher.load.limits import MAX_FILE_BYTES
from matcher.load.map_types import restore_map_types
from matcher.load.overwrite import external_data_of, models_that_need
from matcher.load.skeleton import MIN_WEIGHT_BYTES
from matcher.load.splice import Span, Splicer
from matcher.load.wire import header
from matcher.support.errors import InputError
from matcher.support.files import (
    atomic_write,
    check_writable,
    draft_folder,
    is_stream,
    publish,
    remove,
    reported,
    temporary_folder,
)
from matcher.support.progress import announce

__all__ = ["data_names", "needs_library", "staged_model", "temporary_model"]

MAX_INLINE_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the graph
_MAX_SCRATCH_INLINE_BYTES = 2**24  # onnxruntime holds embedded weights twice while it loads them
_LARGE_BYTES = 2**20
MAP_ALIGNMENT = 2**16  # the coarsest granularity of mmap, which is that of Windows
_LINE_ALIGNMENT = 64


@contextmanager
def staged_model(
    model: ir.Model, output: str | os.PathLike[str], follow_link: bool = True, made_from: Sequence[Path] = ()
) -> Iterator[Path]:
    """Yield the path of a loadable copy of `model`, which becomes `output` on a clean exit.

    External data goes to OUTPUT.data, or to OUTPUT.N.data while an earlier model needs that name.
    So the one rename of the model switches from the old pair of files to the new.
    Only those who can read all of `made_from` can read the result.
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
    target = Path(os.path.realpath(output)) if follow_link and not external else Path(output).absolute()
    with draft_folder(target, output) as folder:
        with reported(output):
            announce(f"Writing {target.name}")
            data_name = _free_data_name(target) if external else None
            _write(model, folder / target.name, data_name)
        del model  # so that the caller can free its weights while it checks the copy
        yield folder / target.name
        with reported(output):
            _publish(folder, target, data_name, made_from)


@contextmanager
def temporary_model(model: ir.Model) -> Iterator[Path]:
    """Yield the path of a loadable copy of `model`, and remove it afterwards."""
    with _scratch_model(model, external=_stored_bytes(model) > _MAX_SCRATCH_INLINE_BYTES) as path:
        yield path


@contextmanager
def _scratch_model(model: ir.Model, external: bool) -> Iterator[Path]:
    with temporary_folder() as folder:
        path = folder / "model.onnx"
        with reported(path):
            _write(model, path, "model.onnx.data" if external else None)
        yield path


def _stored_bytes(model: ir.Model) -> int:
    sizes = []

    def measure(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        sizes.append(tensor.nbytes if tensor.dtype != ir.DataType.STRING else 0)
        return tensor

    replace_tensors(model, measure, weights_only=True)
    return sum(sizes)


def _write(model: ir.Model, path: Path, data_name: str | None) -> None:
    """Either way, the weights pass through memory one at a time."""
    if data_name:
        _write_with_data(model, path, data_name)
    else:
        _write_single_file(model, path)


def _write_with_data(model: ir.Model, path: Path, data_name: str) -> None:
    with ExitStack() as stack:
        data: BinaryIO | None = None

        def append(tensor: ir.TensorProtocol) -> int:
            nonlocal data
            data = data or stack.enter_context(path.with_name(data_name).open("xb"))
            alignment = MAP_ALIGNMENT if tensor.nbytes >= _LARGE_BYTES else _LINE_ALIGNMENT
            data.write(bytes(-data.tell() % alignment))
            offset = data.tell()
            _write_tensor(tensor, data)
            return offset

        path.write_bytes(_skeleton(model, data_name, SMALL_BYTES, append))


@dataclass(frozen=True)
class _Weight:
    tensor: ir.TensorProtocol

    def __len__(self) -> int:
        return self.tensor.nbytes


def _write_single_file(model: ir.Model, path: Path) -> None:
    """Each weight is serialized as a reference, whose offset is its number, and then spliced in."""
    weights: list[_Weight] = []
    location = secrets.token_hex(16)

    def number(tensor: ir.TensorProtocol) -> int:
        weights.append(_Weight(tensor))
        return len(weights) - 1

    def embedded(span: Span) -> list[bytes | _Weight]:
        proto = onnx.TensorProto.FromString(skeleton[span.start : span.end])
        weight = weights[next(int(entry.value) for entry in proto.external_data if entry.key == "offset")]
        proto.ClearField("external_data")
        proto.ClearField("data_location")
        return [proto.SerializeToString(), header(proto.RAW_DATA_FIELD_NUMBER, len(weight)), weight]

    def refers(span: Span) -> bool:
        return skeleton.find(location.encode(), span.start, span.end) >= 0

    skeleton = _skeleton(model, location, MIN_WEIGHT_BYTES, number)
    pieces = Splicer(skeleton, embedded, wanted=refers).pieces()
    if sum(map(len, pieces)) > MAX_FILE_BYTES:
        raise OSError("the graph and its weights are past the 2 GiB limit of a protobuf file")
    with path.open("wb") as file:
        for piece in pieces:
            if isinstance(piece, _Weight):
                _write_tensor(piece.tensor, file)
            else:
                file.write(piece)


def _skeleton(
    model: ir.Model, location: str, at_least: int, place: Callable[[ir.TensorProtocol], int]
) -> bytes:
    """The model, with weights of some size as external data at the offsets that `place` gives them."""

    def reference(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype == ir.DataType.STRING or tensor.nbytes < at_least:
            return tensor
        return ir.ExternalTensor(
            location,
            place(tensor),
            tensor.nbytes,
            tensor.dtype,
            shape=ir.Shape(tensor.shape.numpy()),
            name=tensor.name or "",
            doc_string=tensor.doc_string,
            metadata_props=dict(tensor.metadata_props),
        )

    with _substituted(model, reference):
        proto = _to_proto(model)
    restore_map_types(model, proto.graph)
    return proto.SerializeToString()


def _to_proto(model: ir.Model, escaped: bool = False) -> onnx.ModelProto:
    try:
        return ir.serde.serialize_model(model)
    except ir.serde.SerdeError as error:
        cause = root_cause(error)
        if isinstance(cause, UnicodeDecodeError):
            if not escaped:  # other models are spared the time
                escape_remarks(model)
                return _to_proto(model, escaped=True)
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
        replace_tensors(model, substitute, weights_only=True)
        yield
    finally:
        originals = {id(new): old for old, new in pairs.values()}
        replace_tensors(model, lambda tensor: originals.get(id(tensor), tensor), weights_only=True)


def _write_tensor(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    if tensor.dtype.bitwidth < 8:
        written = file.write(tensor.tobytes())
    else:
        written = file.write(np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8).data)
    if written != tensor.nbytes:
        raise RuntimeError(f"tensor {tensor.name!r} does not have the size that it declares")


def _free_data_name(target: Path) -> str:
    stem = _data_stem(target)
    names = (f"{stem}.{number}.data" if number else f"{stem}.data" for number in itertools.count())
    return next(name for name in names if not os.path.lexists(target.with_name(name)))


def data_names(model: Path) -> str:
    """A pattern for the names that we give to a model's external data."""
    return re.escape(_data_stem(model)) + r"(\.\d+)?\.data"


def _data_stem(target: Path) -> str:
    """onnx takes any `..` in a location for a way out of the folder, and a location is UTF-8."""
    return re.sub(r"\.+", ".", target.name.encode(errors="replace").decode()).rstrip(".")


def _publish(folder: Path, target: Path, data_name: str | None, made_from: Sequence[Path]) -> None:
    staged = folder / target.name
    superseded = _superseded_data(target)
    if data_name and (folder / data_name).exists():
        data = target.with_name(data_name)
        if os.path.lexists(data):
            raise OSError(f"another program has just written {data_name}")
        try:
            publish(folder / data_name, data, target, made_from)
            publish(staged, target, made_from=made_from)
        finally:
            if staged.exists():  # the earlier model still stands, and nothing uses the new data
                remove(data)
    else:
        publish(staged, target, made_from=made_from)
    for file in superseded:
        if not any(models_that_need(file)):
            with suppress(OSError):
                remove(file)


def _superseded_data(model: Path) -> list[Path]:
    """What we wrote for an earlier fused model of this name. An original's weights may have a backup."""
    files = [file for file in external_data_of(model) if file.parent == model.parent]
    named = [file for file in files if re.fullmatch(data_names(model), file.name)]
    return named if named and needs_library(model) else []


def needs_library(model: Path) -> bool:
    proto = read_binary(model)
    return proto is not None and any(entry.domain == DOMAIN for entry in proto.opset_import)
