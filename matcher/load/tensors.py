"""Check that each stored tensor holds what its type and shape promise."""

import math

import numpy as np
import onnx
import onnx_ir as ir

from matcher.load.external import DataFiles
from matcher.load.faults import ModelFaultError, quoted
from matcher.load.limits import MAX_RANK, MAX_SPARSE_BYTES
from matcher.load.skeleton import size_in_bytes

_Type = onnx.TensorProto
_MAX_ELEMENTS = 2**56


class TensorChecker:
    """Also makes sparse constants dense, as onnxruntime does, because onnx_ir cannot hold them."""

    def __init__(self, files: DataFiles) -> None:
        self._files = files
        self._sparse_bytes = 0

    def check_initializers(self, graph: onnx.GraphProto, where: str) -> None:
        for tensor in graph.initializer:
            self._check(tensor, where)
        self.make_dense(graph, where)

    def make_dense(self, graph: onnx.GraphProto, where: str) -> None:
        if graph.sparse_initializer:
            graph.initializer.extend(self._dense(sparse, where) for sparse in graph.sparse_initializer)
            graph.ClearField("sparse_initializer")

    def check_attribute(self, attribute: onnx.AttributeProto, where: str) -> None:
        if attribute.ref_attr_name:
            return
        kind = attribute.type
        if kind == attribute.TENSOR:
            self._check(attribute.t, where)
        elif kind == attribute.TENSORS:
            for tensor in attribute.tensors:
                self._check(tensor, where)
        elif kind == attribute.SPARSE_TENSOR and attribute.name == "sparse_value":
            dense = self._dense(attribute.sparse_tensor, where)
            attribute.CopyFrom(onnx.helper.make_attribute("value", dense))
        elif kind == attribute.UNDEFINED:
            raise ModelFaultError(f"attribute {quoted(attribute.name)}{where} has no type")

    def read(self, tensor: onnx.TensorProto) -> ir.TensorProtocol:
        self._check(tensor, "")
        return self._files.attached(ir.serde.deserialize_tensor(tensor))

    def _array(self, tensor: onnx.TensorProto, where: str) -> np.ndarray:
        self._check(tensor, where)
        is_external = tensor.data_location == _Type.EXTERNAL
        return self.read(tensor).numpy() if is_external else onnx.numpy_helper.to_array(tensor)

    def _check(self, tensor: onnx.TensorProto, where: str) -> None:
        if fault := self.fault(tensor):
            name = f"tensor {quoted(tensor.name)}" if tensor.name else "the tensor"
            raise ModelFaultError(f"{name}{where} {fault}")

    def fault(self, tensor: onnx.TensorProto) -> str | None:
        kind, dims = tensor.data_type, tensor.dims[:]
        if not _is_shape(dims):
            return f"has an impossible shape, {dims[:8]}"
        count, size = math.prod(dims), size_in_bytes(kind, dims)
        if size is None and kind != _Type.STRING:
            return f"has the unknown element type {kind}"
        if tensor.data_location == _Type.EXTERNAL:
            return "holds strings as external data" if size is None else self._files.fault(tensor, size)
        if size is not None and tensor.HasField("raw_data"):
            found, wanted, unit = len(tensor.raw_data), size, "bytes"
        else:
            found, unit = len(getattr(tensor, onnx.helper.tensor_dtype_to_field(kind))), "values"
            wanted = 2 * count if kind in (_Type.COMPLEX64, _Type.COMPLEX128) else count
            if size is not None and ir.DataType(kind).bitwidth in (2, 4):  # several to a value
                wanted = size
        if found != wanted:
            return f"holds {found:,} {unit}, and {ir.DataType(kind).name.lower()}{dims} needs {wanted:,}"
        return None

    def _dense(self, sparse: onnx.SparseTensorProto, where: str) -> onnx.TensorProto:
        place = f"sparse tensor {quoted(sparse.values.name)}{where}"
        values, indices = (self._array(part, where) for part in (sparse.values, sparse.indices))
        dims = sparse.dims[:]
        self._sparse_bytes += abs(math.prod(dims)) * values.itemsize
        if self._sparse_bytes > MAX_SPARSE_BYTES:
            raise ModelFaultError(f"{place} is past the limit of {MAX_SPARSE_BYTES:,} bytes once dense")
        try:
            dense = np.full(dims, "" if values.dtype == object else 0, values.dtype)
            if indices.ndim == 2:
                dense[tuple(indices.T)] = values
            else:
                dense.reshape(-1)[indices] = values
        except (IndexError, ValueError):
            raise ModelFaultError(f"{place} has indices that do not fit its shape") from None
        return onnx.numpy_helper.from_array(dense, sparse.values.name)


def _is_shape(dims: list[int]) -> bool:
    return (
        len(dims) <= MAX_RANK and min(dims, default=0) >= 0 and math.prod(filter(None, dims)) < _MAX_ELEMENTS
    )
