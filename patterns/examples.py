"""A rule's examples, written out on first use: matching does not need them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from patterns.diagnostics import Diagnostic, RuleError
from patterns.pattern import Example


class Examples(Sequence[Example]):
    def __init__(self, expansions: Sequence[Callable[[], Example]]) -> None:
        self._expansions = expansions

    @cached_property
    def _written_out(self) -> tuple[list[Example], list[Diagnostic]]:
        examples, faults = [], []
        for expand in self._expansions:
            try:
                examples.append(expand())
            except RuleError as error:
                faults += error.diagnostics
        return examples, faults

    @property
    def faults(self) -> list[Diagnostic]:
        return self._written_out[1]

    def __len__(self) -> int:
        return len(self._written_out[0])

    def __getitem__(self, index: Any) -> Any:
        return self._written_out[0][index]
