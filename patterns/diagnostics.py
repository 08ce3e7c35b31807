"""Places in rule files, and faults that point at them."""

import difflib
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field

from patterns.errors import FusematchError

_CONTEXT = 100  # characters shown on each side of a fault in a very long line


@dataclass(frozen=True, order=True)
class Span:
    """Characters `start` to `end` of a file's text."""

    file: str
    start: int
    end: int
    source: str = field(compare=False, repr=False)

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.rfind("\n", 0, self.start)

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    def excerpt(self) -> str:
        """The first line of the span, with carets under it."""
        before = self.source[self.start - self.column + 1 : self.start][-_CONTEXT:]
        rest = self.source[self.start : self.start + _CONTEXT].partition("\n")[0]
        before, marked, after = (
            _printable(part)
            for part in (before, rest[: self.end - self.start], rest[self.end - self.start :])
        )
        return f"  {before}{marked}{after}\n  {' ' * _width(before)}{'^' * max(1, _width(marked))}"


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text.replace("\t", "    "))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


@dataclass(frozen=True, order=True)
class Diagnostic:
    """A fault. One that is not `fatal` fails `match check`, but the rules still load."""

    span: Span
    message: str
    fatal: bool = True
    once_allowed: bool = False  # an error that is not fatal, since an earlier release took such rules

    def __str__(self) -> str:
        head = f"{self.span}: {'error' if self.fatal or self.once_allowed else 'warning'}: {self.message}"
        return f"{head}\n{self.span.excerpt()}"


class RuleError(FusematchError, ValueError):
    """Rules that cannot be used. `diagnostics` is empty when a file could not be read at all."""

    def __init__(self, faults: str | Iterable[Diagnostic]) -> None:
        self.diagnostics = [] if isinstance(faults, str) else sorted(set(faults))
        super().__init__(faults if isinstance(faults, str) else "\n".join(map(str, self.diagnostics)))


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A clause that proposes the nearest known name, or nothing."""
    names = sorted(set(known) - {name})
    by_case = {candidate.lower(): candidate for candidate in names}
    nearest = difflib.get_close_matches(name.lower(), by_case, n=1, cutoff=cutoff)
    return f"; did you mean '{by_case[nearest[0]]}'?" if nearest else ""
