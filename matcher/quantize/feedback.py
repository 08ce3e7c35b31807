"""Rounding with error feedback (GPTQ): the weights still to come make up for the errors of those before."""

import numpy as np

from matcher.graph.facts import Array
from matcher.ops.rounding import Quantized, nonzero
from matcher.quantize.schemes import nearest_codes

_DAMPING = 0.05  # of the mean diagonal
_ROWS, _COLUMNS = 32, 4096  # that are worked on at a time, and stay in cache


def with_feedback(columns: Array, nearest: Quantized, bits: int, moments: Array) -> Quantized:
    """Other codes for the scales of `nearest`. `moments` is the sum of `x.T @ x` over the inputs."""
    order = np.argsort(-moments.diagonal(), kind="stable")
    factor = _unit_upper_factor(moments, order)
    codes = np.zeros_like(nearest.codes)
    for start in range(0, len(columns), _COLUMNS):
        part = slice(start, start + _COLUMNS)
        scales = np.ascontiguousarray(nearest.scales[part].T)
        blocks = order // (codes.shape[1] // len(scales))
        codes[part, order] = _rounded_in_turn(columns[part].T[order], scales[blocks], factor, bits).T
    return nearest._replace(codes=codes)


def _unit_upper_factor(moments: Array, order: Array) -> Array:
    """The transpose of U, where the damped moments in this order are `U @ D @ U.T`. That needs no inverse."""
    damped = moments[np.ix_(order[::-1], order[::-1])].astype(np.float64)
    damped[np.diag_indices_from(damped)] += _DAMPING * damped.diagonal().mean() + 1e-30
    upper = np.linalg.cholesky(damped)[::-1, ::-1]
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32)


def _rounded_in_turn(rows: Array, steps: Array, factor: Array, bits: int) -> Array:
    errors, codes = np.empty(rows.shape, np.float32), np.empty(rows.shape, np.int8)
    inverses = 1 / nonzero(steps)
    for first in range(0, len(rows), _ROWS):
        targets = rows[first : first + _ROWS] + factor[first : first + _ROWS, :first] @ errors[:first]
        for k, target in enumerate(targets, first):
            target += np.einsum("i,ij->j", factor[k, first:k], errors[first:k])  # too small for threads
            codes[k] = chosen = nearest_codes(target * inverses[k], bits)
            errors[k] = rows[k] - chosen * steps[k]
    return codes
