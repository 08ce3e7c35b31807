"""Bounds on int8 weights under which x86 without VNNI multiplies bytes with no saturation.

Its instruction adds two neighbouring products in int16. Over a run of weights, the kernels keep two such
sums: one of the places 0 and 1 modulo 4, and one of the places 2 and 3. Activations reach 255.
"""

import numpy as np
import onnx_ir as ir

from matcher.graph.facts import Array
from matcher.graph.fields import Field

RUNS = (16, 4)  # the lengths that the kernels have, the fastest first
LIMIT = 128
_CHUNK = 64  # columns, so that a weight without a bound is hardly read
_BOUNDED_RUNS = Field[tuple[int, ...]]("bounded_runs", ())


def largest_sum(columns: Array, run: int) -> Array:
    """For each row of [N, K]: the most that the weights of one sign add up to in one of those sums."""
    padded = np.pad(columns, [(0, 0), (0, -columns.shape[1] % run)])
    sizes = []
    for part in (np.maximum(padded, 0), -np.minimum(padded, 0)):
        pairs = (part[:, 0::2] + part[:, 1::2]).reshape(len(part), -1, run // 4, 2)
        sizes.append(sum(pairs[:, :, step] for step in range(run // 4)).max((1, 2)))  # type: ignore[union-attr]
    largest: Array = np.maximum(*sizes)
    return largest


def bounded_runs(codes: ir.Value) -> tuple[int, ...]:
    """The longest bounded run, or 0, if the columns lie along the first axis, and if along the second."""
    if (
        codes.dtype != ir.DataType.INT8
        or codes.const_value is None
        or len(codes.const_value.shape) < 2
        or not codes.const_value.size
    ):
        return (0, 0)
    return _BOUNDED_RUNS.cached(codes, _longest_runs)


def _longest_runs(codes: ir.Value) -> tuple[int, ...]:
    assert codes.const_value is not None
    array = np.moveaxis(codes.const_value.numpy(), 1, -1)  # as a convolution's weight is packed
    array = array.reshape(len(array), -1)
    return _longest_run(array.T), _longest_run(array)


def _longest_run(columns: Array) -> int:
    def holds(run: int) -> bool:
        chunks = (columns[start : start + _CHUNK] for start in range(0, len(columns), _CHUNK))
        return all(largest_sum(chunk.astype(np.int16), run).max() <= LIMIT for chunk in chunks)

    return next(filter(holds, RUNS), 0) if columns.size else 0
