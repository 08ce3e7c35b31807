"""Error feedback (GPTQ): the weights still to come make up for the errors of those before."""

import numpy as np

from matcher.graph.facts import Array
from matcher.ops.rounding import MAX_SHIFT, Quantized, nonzero
from matcher.quantize.schemes import as_float16, nearest_codes, suits_float16

_BITS = 4
_DAMPING = 0.05  # of the mean diagonal
_COLUMNS = 2048  # that are worked on at a time, and stay in cache
_SPANS = np.array([[6.6], [7], [7.3], [7.6], [7.9], [8.2], [8.6], [9.1]], np.float32)  # of a block's largest


def with_feedback(columns: Array, block: int, moments: Array) -> Quantized:
    """int4 of [N, K]. `moments` is the sum of `x.T @ x` over the inputs, of which the loudest go first."""
    (n, k), loudness = columns.shape, moments.diagonal()
    blocks = [start + np.argsort(-loudness[start : start + block]) for start in range(0, k, block)]
    blocks.sort(key=lambda places: -loudness[places[0]])
    order = np.concatenate(blocks)
    factor, costs = _factored(moments, order)
    codes, scales = np.zeros((n, len(blocks) * block), np.int8), np.empty((n, len(blocks)), np.float32)
    for start in range(0, n, _COLUMNS):
        part, first = slice(start, start + _COLUMNS), 0
        rows = columns[part].T[order]
        errors, in_halves = np.empty(rows.shape, np.float32), suits_float16(np.abs(rows).max(0) / 8)
        for places in blocks:
            own = slice(first, first := first + len(places))
            carried = factor[own, : own.start] @ errors[: own.start]
            errors[own], steps = _best_rounding(rows[own], carried, factor[own, own], costs[own], in_halves)
            codes[part, places] = np.rint((rows[own] - errors[own]) / nonzero(steps)).T
            scales[part, places[0] // block] = steps
    return Quantized(codes, scales, k)


def balanced(columns: Array, steps: Array, means: Array, variances: Array) -> Quantized:
    """A convolution's weight in int8, so that each tap's errors cancel on the mean of its input channels.

    After a Relu those means are large, and the offset that they leave is the same in every pixel. So no pool
    averages it out, and it is most of the loss.
    """
    exact = np.ascontiguousarray((columns / nonzero(steps)).reshape(-1, len(means)).T, np.float32)
    variances = variances + _DAMPING * (variances + means**2).mean() + 1e-30
    pulls = means**2 / variances
    codes, offsets, later = np.empty(exact.shape, np.int8), np.zeros(exact.shape[1], np.float32), pulls.sum()
    for k in np.argsort(-pulls):
        share, later = means[k] / variances[k] / (1 + later), later - pulls[k]
        shifts = np.clip(offsets * np.float32(share), -MAX_SHIFT, MAX_SHIFT)
        codes[k] = nearest = nearest_codes(exact[k] - shifts, 8)
        offsets += (nearest - exact[k]) * np.float32(means[k])
    return Quantized(np.ascontiguousarray(codes.T).reshape(columns.shape), steps, columns.shape[1])


def _factored(moments: Array, order: Array) -> tuple[Array, Array]:
    """U.T and D, where the damped moments in this order are `U @ D @ U.T`. That needs no inverse."""
    damped = moments[np.ix_(order[::-1], order[::-1])].astype(np.float64)
    damped[np.diag_indices_from(damped)] += _DAMPING * damped.diagonal().mean() + 1e-30
    upper = np.linalg.cholesky(damped)[::-1, ::-1]
    costs = np.square(upper.diagonal() / upper.diagonal().max(), dtype=np.float32)
    return np.ascontiguousarray((upper / upper.diagonal()).T, np.float32), costs


def _best_rounding(
    rows: Array, carried: Array, factor: Array, costs: Array, in_halves: bool
) -> tuple[Array, Array]:
    """Round one block with each of several scales. Returns each column's errors and scale under its best."""
    targets = rows + carried
    low, high = targets.min(0), targets.max(0)
    steps = -np.where(-low > high, low, high) / _SPANS  # the negative side has one more code
    steps = as_float16(steps) if in_halves else steps
    inverses, unit = 1 / nonzero(steps), 1 / nonzero(steps[0])
    errors, totals = np.empty((len(rows), *steps.shape), np.float32), np.zeros_like(steps)
    for k, target in enumerate(targets):
        wanted = np.einsum("i,ijk->jk", factor[k, :k], errors[:k]) + target  # too small for BLAS's threads
        chosen = nearest_codes(wanted * inverses, _BITS) * steps
        np.subtract(rows[k], chosen, out=errors[k])
        totals += costs[k] * np.square((wanted - chosen) * unit)
    best, columns = totals.argmin(0), np.arange(rows.shape[1])
    return errors[:, best, columns], steps[best, columns]
