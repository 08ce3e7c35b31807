"""Tensors that stay in their file."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from matcher.support.errors import InputError
from matcher.support.system import view_of


class DataFile(NamedTuple):
    path: Path  # absolute, with no symbolic link left
    status: os.stat_result  # when the model was read

    def view(self, offset: int, size: int) -> memoryview:
        """Mapped only while the view is in use. Kept maps would add up to the whole model."""
        if not size:
            return memoryview(b"")
        try:
            with self.path.open("rb") as file:
                if _version(os.fstat(file.fileno())) != _version(self.status):
                    raise InputError(f"{self.path}: the file has changed since the model was read")
                return view_of(file, offset, size)
        except OSError as error:
            raise InputError(f"{self.path}: can no longer be read: {error.strerror}") from None


def mapped_tensor(like: ir.TensorProtocol, file: DataFile, offset: int) -> ir.TensorProtocol:
    dtype, shape = like.dtype, like.shape

    def read() -> ir.TensorProtocol:
        view = file.view(offset, like.nbytes)
        if dtype.bitwidth < 8:  # onnx_ir unpacks these
            proto = onnx.TensorProto(data_type=dtype, dims=shape.numpy(), raw_data=bytes(view))
            return ir.serde.TensorProtoTensor(proto)
        return ir.Tensor(np.frombuffer(view, dtype.numpy()).reshape(shape.numpy()), dtype)

    return ir.LazyTensor(
        read,
        dtype,
        ir.Shape(shape.numpy(), frozen=True),
        cache=False,
        name=like.name,
        doc_string=like.doc_string,
        metadata_props=dict(like.metadata_props),
    )


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
