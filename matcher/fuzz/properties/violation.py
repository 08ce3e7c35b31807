"""What a trial shows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from matcher.fuzz.instances.cases import Trial


class ViolationError(AssertionError):
    def __init__(self, trial: Trial, headline: str, details: Iterable[str] = ()) -> None:
        super().__init__(headline)
        self.trial, self.headline, self.details = trial, headline, tuple(details)


@dataclass
class Checks:
    """Those that really ran, and what stood in the way of comparing results."""

    counts: Counter[str] = field(default_factory=Counter)
    obstacle: str = ""
    withheld: str = ""  # why the engine left a match as it was

    def add(self, *names: str) -> None:
        self.counts.update(names)
