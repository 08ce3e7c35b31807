"""What the tests of lower precisions share."""

import numpy as np

import matcher
from tests.io.models import normal
from tests.support import run_plain


def weight(*shape, seed=0):
    """It keeps the size of its input."""
    return normal(*shape, seed=seed + 100) / np.float32(np.sqrt(shape[-2]))


def floats(values):
    return np.asarray(values, np.float32)


def error(actual, expected, axis=None):
    """With `axis`, of the worst row or column."""
    gaps, sizes = (np.square(each, dtype=np.float64).sum(axis) for each in (actual - expected, expected))
    return np.sqrt(np.max(gaps / sizes))


class Narrowed:
    def __init__(self, model, folder, precision="int8", **settings):
        self.model, self.path = model, folder / "fused.onnx"
        self.report = matcher.fuse(model, self.path, precision=precision, **settings)
        self.notes, self.verdict = " ".join(self.report.notes), self.report.verification
        self.share = self.path.stat().st_size / model.ByteSize()

    def error(self, axis=None, **feeds):
        expected = next(iter(run_plain(self.model, feeds).values()))
        return error(matcher.session(self.path, 1).run(None, feeds)[0], expected, axis)
