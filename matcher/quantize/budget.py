"""How much a lower precision may cost from end to end."""

import math
from dataclasses import dataclass
from typing import ClassVar

from matcher.quantize.simulation import Trial
from matcher.support.errors import InputError

# An output's RMS error as a share of it, in a shallow and in a deep model, and a KL divergence.
DEFAULTS = {"bfloat16": (0.02, 0.02, 0.002), "int8": (0.04, 0.1, 0.004), "int4": (0.25, 0.25, 0.25)}
_DECODER = 0.3  # of the typical error in int8. Choosing tokens shows errors that pooling averages out
_VOICE = 0.015  # the ear hears errors in quiet bands, which a waveform's RMS hardly shows
_SHALLOW = 6  # products in a row. Beyond that, even harmless errors add up, with the root of their number
_CHOICES = 0.4  # of the RMS budget: the share of a TopK's or an ArgMax's choices that may change
_WORST_TOKEN = 40  # times the budget for the mean divergence
_WORST_ROW, _WORST_OF_MANY = 2, 4  # times the budget, or times the whole output's error if that is more


@dataclass(frozen=True)
class Budget:
    rms: float
    typical: float  # for the products' own errors. Real inputs may show what made-up ones average out
    divergence: float
    # The user's own counts every output as it is. The default judges a decoder's caches only through its
    # logits, and counts a flipped decision by itself.
    is_strict: bool
    RUINED: ClassVar[float] = 1e4  # the excess of a result that has another length, or NaN

    @classmethod
    def of(
        cls, precision: str, max_error: float | None, depth: int, is_voice: bool, decodes: bool
    ) -> "Budget":
        least, most, divergence = DEFAULTS[precision]
        rms = min(least * math.sqrt(max(1, depth / _SHALLOW)), most)
        if max_error is None:
            rms = min(rms, _VOICE) if is_voice else rms
            return cls(rms, least * (_DECODER if decodes and precision == "int8" else 1), divergence, False)
        return cls(max_error, max_error, divergence * (max_error / least) ** 2, True)

    def excess(self, trial: Trial, whole: Trial) -> float:
        """The worst share of the budget that a trial uses, squared, so that independent errors add up.

        `whole` has all weights rounded. In a deep model, some row is always several times worse than most.
        """
        outputs = {name: loss for name, loss in trial.outputs.items() if self.is_strict or not loss.is_cache}
        shares = [0.0]
        for loss in (*outputs.values(), *trial.decisions.values()):
            shares.append(loss.share / (self.rms if loss.is_numbers else _CHOICES * self.rms))
        for name, loss in outputs.items():
            if loss.is_logits:
                divergence = max(loss.divergence, loss.worst_divergence / _WORST_TOKEN)
                shares.append(math.sqrt(divergence / self.divergence))
            else:
                shares.append(loss.centred_share / self.typical)
                usual = min(whole.outputs[name].share, self.rms)
                shares.append(loss.worst_row / max(_WORST_ROW * self.rms, _WORST_OF_MANY * usual))
        return min(max(shares) ** 2, self.RUINED)


def check_max_error(max_error: float | None) -> None:
    if max_error is not None and not 0 < max_error < math.inf:
        raise InputError(f"max_error is {max_error}, but it must be a share above zero, such as 0.02")
