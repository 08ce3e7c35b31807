"""What a lower precision costs: how far each output lies from the original's, from end to end."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from matcher.graph.facts import Array
from matcher.verify.distance import MASKING, paired
from matcher.verify.inputs.roles import InputSpec, vocabulary_of

_CHUNK = 2**18  # elements
_MIN_ROW = 8  # elements that are not zero. A shorter row is held against the typical one
_MIN_VOCABULARY = 2**12  # of a model that takes no tokens
_MAX_LISTED = 4


@dataclass
class Loss:
    """Of one output, over all samples."""

    is_logits: bool = False
    is_cache: bool = False
    is_scores: bool = False  # a row for each sample, as of classes
    change: str = ""  # of its length, or to NaN: then no figure describes it
    max_absolute: float = 0.0
    _largest: float = 0.0
    _rows: list[Array] = field(default_factory=list)  # sums of squared errors and elements, and the count
    _divergence: float = 0.0
    worst_divergence: float = 0.0  # of a row
    _changed: int = 0
    _spreads: Array = field(default_factory=lambda: np.zeros(2))  # of the errors and elements within rows
    _choices: int = 0

    def add(self, actual: Any, expected: Any) -> None:
        if (pairs := paired(actual, expected)) is None:
            self.change = "holds another number of tensors"
        for got, want in pairs or ():
            if got.shape != want.shape:
                self.change = f"changes its length, from {list(want.shape)} to {list(got.shape)}"
            elif want.dtype.kind == "f" or (want.dtype.kind in "iu" and want.itemsize <= 2):
                width = max(1, want.shape[-1]) if want.ndim else 1
                got, want, rows = got.reshape(-1, width), want.reshape(-1, width), max(1, _CHUNK // width)
                for start in range(0, len(want), rows):
                    self._add_rows(got[start : start + rows], want[start : start + rows])
            else:
                self.add_choices(got != want)

    def add_choices(self, changed: Array) -> None:
        self._changed += int(changed.sum())
        self._choices += changed.size

    def _add_rows(self, got: Array, want: Array) -> None:
        with np.errstate(all="ignore"):
            counted = np.abs(want) < MASKING
            if (counted & ~np.isfinite(got)).any():
                self.change = "has NaN or infinity where the original has numbers"
                return
            if self.is_logits and np.isfinite(want.max(1)).all():
                self._add_logits(got.astype(np.float32), want.astype(np.float32))
            want = np.where(counted, want, 0).astype(np.float64)
            errors = np.where(counted, got - want, 0)
        self.max_absolute = max(self.max_absolute, errors.max(), -errors.min())
        self._largest = max(self._largest, want.max(), -want.min())
        sums = [np.einsum("ij,ij->i", rows, rows) for rows in (errors, want)]
        if self.is_scores:
            self._spreads += [rows.var(1).sum() * rows.shape[1] for rows in (errors, want)]
        self._rows.append(np.stack([*sums, np.count_nonzero(want, 1)], 1))

    def _add_logits(self, got: Array, want: Array) -> None:
        shifted = [np.maximum(rows - rows.max(1, keepdims=True), -MASKING) for rows in (want, got)]
        weights = [np.exp(rows) for rows in shifted]
        totals = [rows.sum(1, np.float64) for rows in weights]
        gaps = (weights[0] * (shifted[0] - shifted[1])).sum(1, np.float64) / totals[0]
        divergences = gaps + np.log(totals[1] / totals[0])
        self._divergence += float(divergences.sum())
        self.worst_divergence = max(self.worst_divergence, divergences.max())
        self.add_choices(got.argmax(1) != want.argmax(1))

    @property
    def is_numbers(self) -> bool:
        return bool(self._rows)

    @property
    def max_relative(self) -> float:
        return _share(self.max_absolute, self._largest)

    @property
    def share(self) -> float:
        """The RMS error as a share of the output. Of integers and strings, the share that changes."""
        if self.change or not self._rows:
            return math.inf if self.change else self.changed
        error, size, _ = np.concatenate(self._rows).sum(0)
        return math.sqrt(_share(error, size))

    @property
    def worst_row(self) -> float:
        """The same for the worst row along the last axis, since one ruined token hides in a mean."""
        errors, sizes, counts = np.concatenate(self._rows or [np.zeros((1, 3))]).T
        if not (live := counts > 0).any():
            return 0.0
        sizes = np.where(counts < _MIN_ROW, np.maximum(sizes, 4 * sizes[live].mean()), sizes)
        return math.sqrt((errors / sizes).max())

    @property
    def centred_share(self) -> float:
        """For scores that are mostly an offset, which a softmax ignores: the error beside the rest."""
        size = sum(rows[:, 1].sum() for rows in self._rows)
        return math.sqrt(self._spreads[0] / self._spreads[1]) if 0 < self._spreads[1] < size / 4 else 0.0

    @property
    def changed(self) -> float:
        return _share(self._changed, self._choices)

    @property
    def divergence(self) -> float:
        """Of logits: the mean KL divergence of their probabilities, in nats."""
        return max(0.0, _share(self._divergence, self._choices))

    def __str__(self) -> str:
        if self.change:
            return self.change
        if not self._rows:
            return f"changes in {percent(self.changed)} of its elements"
        if math.isinf(self.share):
            return f"is up to {self.max_absolute:.2g} where the original is zero"
        text = f"is {percent(self.share)} off"
        if self.is_logits:
            top = f"its likeliest token changes in {percent(self.changed)} of the rows"
            return f"{text}, with a KL divergence of {self.divergence:.2g}, and {top}"
        if self.centred_share:
            text += f", or {percent(self.centred_share)} without the offset that its rows share"
        return text + (
            f" ({percent(self.worst_row)} in its worst row)" if self.worst_row > self.share else ""
        )


def new_losses(specs: Sequence[InputSpec], outputs: Mapping[str, Any]) -> dict[str, Loss]:
    """An output counts as logits if it has a number for each token of a vocabulary."""
    tokens = vocabulary_of(specs)

    def is_logits(array: Any) -> bool:
        if not isinstance(array, np.ndarray) or array.dtype.kind != "f" or array.ndim not in (2, 3):
            return False
        return bool(array.shape[-1] == tokens if tokens else array.shape[-1] >= _MIN_VOCABULARY)

    def new_loss(name: str, shape: tuple[int, ...]) -> Loss:
        is_scores = len(shape) == 2 and shape[1] >= _MIN_ROW
        return Loss(name in logits, is_cache=bool(logits) and len(shape) > 3, is_scores=is_scores)

    logits = {name for name, array in outputs.items() if is_logits(array)}
    return {name: new_loss(name, getattr(array, "shape", ())) for name, array in outputs.items()}


def in_words(losses: Mapping[str, Loss]) -> str:
    """Of many outputs, such as a decoder's caches: the first, and the worst."""
    names = list(losses)
    if len(names) <= _MAX_LISTED:
        return "; ".join(f"{name!r} {losses[name]}" for name in names)
    worst = max(names[1:], key=lambda name: losses[name].share)
    others = f"of the other {len(names) - 1} outputs, the worst is {worst!r}, which {losses[worst]}"
    return f"{names[0]!r} {losses[names[0]]}; {others}"


def percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.995 else f"{share:.0%}"


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.inf if part else 0.0
