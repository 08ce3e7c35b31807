"""`match explain`."""

from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say


@o.loads_a_model
def command(
    rule: Annotated[str, typer.Argument(metavar="RULE", help="The rule's name.")],
    model: o.Model,
    rules: o.Rules = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="NODE", help="Only around this node: name or order.")
    ] = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Show where a rule nearly matches, and why a match is no native group."""
    from matcher.api import analyse_model
    from matcher.engine.rulebook import load_rules, rule_named
    from matcher.report.explain import explanation, find_node

    rule_named(rule, load_rules(rules or None))  # before the model is read
    with progress():
        analysis = analyse_model(model, rules or None, **options)
        text = explanation(
            analysis, rule_named(rule, analysis.rules), find_node(analysis, at) if at else None
        )
    deliver(text)
    say(*analysis.source.notes)
