"""Any model that can be loaded, as an ONNX file that onnxruntime can open in whole or in part."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Unpack

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from matcher.export.save import temporary_model
from matcher.load import LoadOptions, Model, load
from matcher.load.external import embed_small_tensors, tensors_in
from matcher.load.skeleton import OWN_FILE, read_skeleton
from matcher.normalize import annotate, opset_of
from matcher.runtime.isolated import IsolatedSession, Limits
from matcher.runtime.ways import Opening, Way
from matcher.support.errors import InputError
from matcher.verify.inputs.roles import InputSpec, describe_inputs

_LARGE_BYTES = 2**24
_BASE_SECONDS, _BYTES_PER_SECOND = 60, 1e7
_BASE_MEMORY = 2**31


class Runnable:
    """Weights stay in their files, which onnxruntime maps. Parsing them would take twice their size."""

    def __init__(self, path: Path, label: str, imported: bool = False) -> None:
        self.path, self.label = path.absolute(), label
        self.imported = imported  # from TensorFlow
        self.skeleton = onnx.ModelProto.FromString(read_skeleton(path))
        self.metadata = {entry.key: entry.value for entry in self.skeleton.metadata_props}
        embed_small_tensors(self.skeleton, path)
        files = self._locate_data()
        self._size = sum(file.stat().st_size for file in {path.resolve(), *files})

    def _locate_data(self) -> set[Path]:
        """onnxruntime follows no link out of the data's folder, so the skeleton gets the real names."""
        entries = [e for tensor in tensors_in(self.skeleton) for e in tensor.external_data]
        entries = [entry for entry in entries if entry.key == "location"]
        files = {
            name: (self.path if name == OWN_FILE else self.path.parent / name).resolve()
            for name in {entry.value for entry in entries}
        }
        self._folder = Path(os.path.commonpath([file.parent for file in files.values()])) if files else None
        for entry in entries:
            entry.value = os.path.relpath(files[entry.value], self._folder)
        return set(files.values())

    @cached_property
    def model(self) -> ir.Model:
        return load(self.path).model

    @cached_property
    def annotated(self) -> ir.Graph:
        """With the types and shapes that our own inference finds."""
        annotate(self.model.graph, opset_of(self.model))
        return self.model.graph

    @cached_property
    def inputs(self) -> tuple[InputSpec, ...]:
        return describe_inputs(self.model)

    @property
    def outputs(self) -> list[str]:
        return [value.name for value in self.skeleton.graph.output]

    @property
    def is_large(self) -> bool:
        return self._size > _LARGE_BYTES

    @property
    def limits(self) -> Limits:
        """For a run on values that we made up."""
        return Limits(_BASE_SECONDS + self._size / _BYTES_PER_SECOND, _BASE_MEMORY + 2 * self._size)

    def opening(
        self, way: Way, piece: onnx.ModelProto | None = None, threads: int | None = None, frugal: bool = True
    ) -> Opening:
        """`piece` is made from parts of the skeleton."""
        model = (piece or self.skeleton).SerializeToString()
        return Opening(model, way, self._folder, threads, frugal and self.is_large)

    def open(
        self, way: Way, limited: bool = False, threads: int | None = None, frugal: bool = True
    ) -> IsolatedSession:
        return IsolatedSession(self.opening(way, None, threads, frugal), self.limits if limited else None)

    def open_piece(self, piece: onnx.ModelProto, way: Way, limited: bool = False) -> IsolatedSession:
        opening = self.opening(way, piece, None if self.is_large else 1)
        return IsolatedSession(opening, self.limits if limited else None)


@contextmanager
def runnable(model: Model, **options: Unpack[LoadOptions]) -> Iterator[Runnable]:
    """An ONNX file is run as it is. Anything else is run as imported, without normalization."""
    source = load(model, **options)
    if source.missing:
        raise InputError(f"{source.label}: cannot be run without {', '.join(source.missing)}")
    with ExitStack() as stack:
        if (path := source.file) and _is_utf8(path) and _stays_on_its_drive(path):
            result = Runnable(path, source.label)
            result.model = source.model
        else:
            RemoveUnusedNodesPass()(source.model)
            path = stack.enter_context(temporary_model(source.model))
            result = Runnable(path, source.label, imported=source.imported)
        del source
        yield result


def _stays_on_its_drive(path: Path) -> bool:
    """If a link does not, no one folder holds both its embedded weights and the data beside it."""
    return path.resolve().drive == path.parent.resolve().drive


def _is_utf8(path: Path) -> bool:
    """onnxruntime takes no other name."""
    return all(
        name == name.encode(errors="replace").decode() for name in (str(path.absolute()), str(path.resolve()))
    )
