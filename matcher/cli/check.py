"""`match check`."""

import typer

from matcher.cli import options as o
from matcher.cli.terminal import progress, say


def command(rules: o.Rules = None) -> None:
    """Report every fault of the rules, and run their `match` and `reject` examples."""
    from matcher.engine.rulebook import read_rules
    from matcher.fuzz.examples import all_faults

    with progress():
        loaded = read_rules(rules or None)
        faults = all_faults(loaded)
    counts = {
        "rule": len(loaded.rules),
        "example": sum(len(rule.examples) for rule in loaded.rules),
        "fault": len(faults),
    }
    say(*map(str, faults), ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items()))
    raise typer.Exit(int(bool(faults)))
