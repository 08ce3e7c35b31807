"""Outcomes as text."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import indent

from matcher.fuzz.findings.saved import replay_command, save
from matcher.fuzz.search import Outcome
from matcher.support.errors import InputError
from patterns.loader import PathLike


def outcome_line(outcome: Outcome, width: int = 0) -> str:
    checked, misses = outcome.checked, outcome.checked["near misses"]
    how = "emitted" if outcome.rule.emit else "rewritten" if outcome.rule.rewrites else "native"
    parts = [
        f"{checked['instances']:,} matched",
        f"{checked['compared']:,} compared ({checked[how]:,} {how})",
        *([f"{checked['conditions false']:,} with a false 'where'"] if outcome.rule.conditions else []),
        *([f"{checked['no kernel']:,} without a kernel in onnxruntime"] if checked["no kernel"] else []),
        *([f"{checked['claims']:,} '~' checked"] if checked["claims"] else []),
        f"{misses:,} near miss{'es' * (misses != 1)} ({checked['near misses run']:,} compared)",
    ]
    cases = f"{outcome.cases:,} case{'s' * (outcome.cases != 1)}"
    return f"{'ok  ' if outcome.passed else 'FAIL'} {outcome.rule.name:{width}}  {cases}: {', '.join(parts)}"


def failure_text(outcome: Outcome, folder: Path | None = None, rule_paths: Sequence[PathLike] = ()) -> str:
    """With a `folder`, the case is saved there."""
    rule, violation = outcome.rule, outcome.violation
    head = f"{rule.head}: rule '{rule.name}': {violation.headline if violation else outcome.untested}"
    if violation is None:
        return head
    lines = [indent(violation.trial.formula, "  "), *violation.details]
    if folder is not None:
        try:
            path = save(rule, violation.trial, folder)
            lines.append(f"saved: {path} and {path.with_suffix('.npz')}")
            lines.append(f"replay: {replay_command(path, rule_paths)}")
        except InputError as error:  # the failure matters more
            lines.append(f"not saved: {error}")
    return "\n".join([head, indent("\n".join(lines), "  ")])
