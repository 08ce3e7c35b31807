"""The formats that a weight may take, from the fastest to float32, with the error of each by itself."""

from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property

import numpy as np

from matcher.graph.facts import Array
from matcher.ops import keeps_float_windows
from matcher.ops.rounding import BLOCK, FLOATS, MAX_SHIFT, Quantized
from matcher.quantize.feedback import balanced, with_feedback
from matcher.quantize.schemes import Scheme
from matcher.quantize.simulation import Rounded
from matcher.quantize.weights import Weight
from matcher.verify.unfaithful import is_rounding_of

_BOUNDED, _CHANNELS = Scheme(8, 0, "row", 1, bounded=True), Scheme(8, 0, "row", 1.3)
_BLOCKS, _FINE = Scheme(8, BLOCK, "blocks", 1.6), Scheme(8, BLOCK, "fine", 2.2)
_NIBBLES, _BFLOAT16 = Scheme(4, BLOCK, "blocks", 0.9), Scheme(16, 0, "bfloat16", 2)
# A convolution's weight alone.
_WEIGHT_ALONE, _FLOAT16 = Scheme(8, 0, "", 3), Scheme(16, 0, "", 3.5)
FLOAT32_COST = 4
_WORTH_CENTRING = 0.7
_SAMPLED_COLUMNS, _SAMPLED_ROWS = 128, 64


class Why(Enum):
    """For a weight to be wider than its precision's first format."""

    BUDGET = "to meet the budget"
    CHEAP = "because that saves much error for few bytes"
    HARSH = "because its raw inputs may differ widely in scale, or have a large mean"
    ANGLES = "because it makes angles, as of positions or timesteps"
    CHOICE = "because it decides a TopK or an ArgMax"
    DURATIONS = "because it leads to whole numbers, such as the durations of sounds"
    SOUND = "because it makes a waveform, whose quiet bands would drown in its errors"
    LOGARITHM = "because it feeds a Log"
    COLUMNS = "because its small columns would be lost"
    NOT_FINITE = "because it holds NaN or infinity"


@dataclass(eq=False)
class Ladder:
    weight: Weight
    schemes: list[Scheme]  # float32 follows the last
    rung: int = 0
    why: Why | None = None
    rows: list[Array] = field(default_factory=list)  # some of its products' inputs, each of unit size
    has_feedback: bool = False
    mean: Array | None = None  # that is taken off its inputs before they are rounded
    channels: tuple[Array, Array] | None = None  # the means and variances of a convolution's input
    _stored: tuple[object, Quantized] | None = None
    _rounded: tuple[object, Array] | None = None

    @classmethod
    def of(cls, weight: Weight, precision: str, decodes: bool) -> "Ladder":
        """A decoder is bound by memory, where blocks cost hardly more than channels."""
        if precision == "bfloat16":
            return cls(weight, [_BFLOAT16])
        if convolutions := [product for reader in weight.readers if (product := reader.convolution)]:
            rounding = [] if any(map(keeps_float_windows, convolutions)) else [_BOUNDED, _CHANNELS]
            halves = [_FLOAT16] * _suits_float16(weight.columns())
            return cls(weight, [*rounding, _WEIGHT_ALONE, *halves])
        schemes = [_BLOCKS, _FINE] if weight.products else [_BLOCKS]
        if precision == "int4" and (weight.products or weight.is_vocabulary):
            schemes.insert(0, _NIBBLES)
        elif not (decodes or weight.lookups):
            schemes[:0] = [_BOUNDED, _CHANNELS]
        if weight.lookups and weight.shape[1] % BLOCK:  # a lookup cannot skip the padding of a block
            schemes = [replace(scheme, block=BLOCK // 2) for scheme in schemes]
        return cls(weight, schemes)

    @property
    def scheme(self) -> Scheme | None:
        return self.schemes[self.rung] if self.rung < len(self.schemes) else None

    def widen(self, rung: int, why: Why) -> None:
        if rung > self.rung:
            self.rung, self.why = min(rung, len(self.schemes)), why

    def widen_to_floats(self, why: Why) -> None:
        """To float16, if it has that rung. bfloat16 is hardly finer than int8."""
        self.widen(len(self.schemes) - (self.schemes[-1] == _FLOAT16), why)

    def see(self, rows: Array) -> None:
        """Keep rows from all over, and those with the greatest outliers. `rows` have unit size."""
        if self.weight.order:  # neighbouring pixels stand for a window
            k = self.weight.shape[1]
            rows = rows.ravel()[: rows.size // k * k].reshape(-1, k)
        if self.weight.is_matrix and rows.shape[1] == self.weight.shape[1] and len(rows):
            peaks = np.argsort(np.maximum(rows.max(1), -rows.min(1)))[-2:]
            self.rows.append(rows[np.union1d(np.arange(0, len(rows), -(-len(rows) // _SAMPLED_ROWS)), peaks)])

    def see_pixels(self, pixels: Array) -> None:
        """Of a convolution in one group, since other groups read other channels."""
        if self.weight.order and len(pixels) and pixels.shape[1] == self.weight.channels:
            self.channels = pixels.mean(0, np.float64), pixels.var(0, np.float64)

    def consider_centring(self, rows: Array) -> None:
        """A head's inputs may have a few huge, steady channels, which cost their blocks most digits."""
        if self.weight.is_vocabulary and not any(
            any(reader.node.inputs[2:]) for reader in self.weight.products
        ):
            mean, rounded = rows.mean(0), self.schemes[self.rung].rounded_activations
            plain, centred = (np.linalg.norm(rounded(x) - x) for x in (rows, rows - mean))
            self.mean = mean if centred < _WORTH_CENTRING * plain else None

    def without_rounded_activations(self) -> None:
        """For products that no sample reached: outliers there would go unseen."""
        blocks = (replace(scheme, activations="") for scheme in self.schemes if scheme.block)
        alone = [scheme for scheme in self.schemes if not scheme.activations]
        self.schemes = list({scheme.bits: scheme for scheme in blocks}.values()) or alone or self.schemes[-1:]

    @cached_property
    def importance(self) -> Array | None:
        """Of each of the K inputs. One that is quiet here may not be elsewhere."""
        if not self.rows:
            return None
        squares: Array = np.square(np.concatenate(self.rows)).mean(0)
        squares += np.median(squares) / 2 + 1e-6
        return squares

    @cached_property
    def sampled(self) -> slice:
        return slice(None, None, max(1, self.weight.shape[0] // _SAMPLED_COLUMNS))

    @cached_property
    def errors(self) -> list[float]:
        """Of each rung, on the rows that were seen, or else on normal ones."""
        normal = np.random.default_rng(0).standard_normal((_SAMPLED_ROWS, self.weight.shape[1]), np.float32)
        return self.errors_on(np.concatenate(self.rows or [normal]))

    def errors_on(self, x: Array, bias: Array | float = 0.0) -> list[float]:
        """The RMS error of a product's rows, each as a share of itself."""
        columns = np.array(self.weight.columns()[self.sampled])
        exact, errors = x @ columns.T.astype(np.float64), []
        for scheme in self.schemes:
            left = scheme.rounded_activations(x.astype(np.float32)) if self.weight.products else x
            rounded = left @ scheme.rounded(columns, self.importance).T.astype(np.float64)
            shares = np.square(rounded - exact).sum(1) / (np.square(exact + bias).sum(1) + 1e-300)
            errors.append(float(np.sqrt(shares.mean())))
        return [*errors, 0.0]

    def round_with_feedback(self, moments: Array) -> None:
        """Unless that takes the weight too far from the original to be told from a faulty one."""
        scheme, columns = self.schemes[self.rung], self.weight.columns()
        if is_rounding_of(
            fed_back := with_feedback(columns, scheme.block, moments), scheme.bits, columns, True
        ):
            self._stored, self.has_feedback = (scheme.of_weights, fed_back), True

    def quantized(self) -> Quantized:
        scheme = self.schemes[self.rung]
        if self._stored is None or self._stored[0] != scheme.of_weights:
            columns, self.has_feedback = self.weight.columns(), False
            self._stored = (
                scheme.of_weights,
                balanced(columns, scheme.channel_steps(columns, MAX_SHIFT), *self.channels)
                if self.channels
                else scheme.quantized(columns, self.importance),
            )
        return self._stored[1]

    def rounded(self) -> Rounded:
        scheme = self.schemes[self.rung]
        if self._rounded is None or self._rounded[0] != scheme:
            columns = scheme.rounded(self.weight.columns()) if scheme.floats else self.quantized().restored()
            laid_out = np.asarray(columns, order="C" if self.weight.readers[0].by_columns else "F")
            self._rounded = scheme, laid_out
        return Rounded(self._rounded[1], scheme.activations, self.mean)


def _suits_float16(columns: Array) -> bool:
    """No column overflows, or is so small that it would keep fewer than five bits."""
    largest, format = np.maximum(columns.max(1), -columns.min(1)), FLOATS["float16"]
    return bool(((largest == 0) | (largest > 32 * format.tiny) & (largest < format.huge)).all())
