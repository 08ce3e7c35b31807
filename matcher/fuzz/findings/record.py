"""An outcome as plain data: what `--format json` prints, and what the text is made from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from matcher.fuzz.findings.saved import replay_command, save
from matcher.fuzz.search import Outcome
from matcher.support.errors import InputError
from patterns.loader import PathLike


@dataclass
class Record:
    rule: str
    place: str
    status: str
    cases: int
    checked: dict[str, int]
    reason: str = ""  # what is wrong, or what stood in the way
    formula: str = ""
    details: list[str] = field(default_factory=list)
    saved: str | None = None
    replay: str | None = None
    assumed: list[str] = field(default_factory=list)  # by its proof
    withheld: dict[str, int] = field(default_factory=dict)  # the cases that the engine left alone, by reason


def record_of(outcome: Outcome, folder: Path | None = None, rule_paths: Sequence[PathLike] = ()) -> Record:
    """With a `folder`, a failing case is saved there."""
    rule, violation = outcome.rule, outcome.violation
    record = Record(rule.name, str(rule.head), outcome.status, outcome.cases, dict(outcome.checked))
    record.withheld = dict(outcome.withheld.most_common())
    if violation is None:
        record.reason, record.assumed = outcome.untested, (outcome.passed and outcome.assumed) or []
        return record
    record.reason, record.formula = violation.headline, violation.trial.formula
    record.details = list(violation.details)
    if folder is not None:
        try:
            path = save(rule, violation.trial, folder)
            record.saved, record.replay = str(path), replay_command(path, rule_paths)
        except InputError as error:  # the failure matters more
            record.details.append(f"not saved: {error}")
    return record
