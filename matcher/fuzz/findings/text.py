"""Outcomes as text."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from textwrap import indent

from matcher.fuzz.findings.record import Record
from matcher.fuzz.search import Status

_WORDS: dict[str, str] = {Status.passed: "ok  ", Status.failed: "FAIL"}


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def outcome_line(record: Record, width: int = 0) -> str:
    checked = Counter(record.checked)
    how = next((word for word in ("emitted", "rewritten") if checked[word]), "native")
    parts = [
        (True, f"{checked['instances']:,} matched"),
        (
            True,
            f"{checked['compared']:,} compared" + f" ({checked[how]:,} {how})" * bool(checked["compared"]),
        ),
        (checked["conditions false"], f"{checked['conditions false']:,} with a false 'where'"),
        (checked["no kernel"], f"{checked['no kernel']:,} without a kernel in onnxruntime"),
        (checked["claims"], f"{checked['claims']:,} '~' checked"),
        *(
            (checked[name], f"{_counted(checked[name], noun)} ({checked[f'{name} run']:,} compared)")
            for name, noun in (("near misses", "near miss"), ("edge cases", "edge case"))
        ),
        (checked["swept"], f"{checked['swept']:,} swept"),
    ]
    head = (
        f"{_WORDS.get(record.status, record.status)} {record.rule:{width}}  {_counted(record.cases, 'case')}"
    )
    return f"{head}: {', '.join(text for is_shown, text in parts if is_shown)}"


def explanation(record: Record) -> str:
    """Of a failure, of a rule that was not tested, or of what a pass rests on. It may be empty."""
    if not record.reason:
        lines = ["for all values, assuming that"] * bool(record.assumed) + [f"- {x}" for x in record.assumed]
        lines += [f"withheld in {_counted(count, 'case')}: {why}" for why, count in record.withheld.items()]
        return indent("\n".join(lines), "  ")
    lines = [indent(record.formula, "  "), *record.details] if record.formula else []
    if record.saved:
        lines += [
            f"saved: {record.saved} and {Path(record.saved).with_suffix('.npz')}",
            f"replay: {record.replay}",
        ]
    head = f"{record.place}: rule '{record.rule}': {record.reason}"
    return "\n".join([head, *(indent(line, "  ") for line in lines)])


def totals(records: Sequence[Record]) -> str:
    counts = Counter(record.status for record in records)
    proved, untested = counts[Status.proved], counts[Status.untested]
    passed = f"{counts[Status.passed] + proved} passed" + f" ({proved} proved)" * bool(proved)
    return f"{passed}, {counts[Status.failed]} failed" + f", {untested} not tested" * bool(untested)
