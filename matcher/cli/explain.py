"""`match explain`."""

from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say


def command(
    rule: Annotated[str, typer.Argument(metavar="RULE", help="The rule's name.")],
    model: o.Model,
    rules: o.Rules = None,
    at: Annotated[
        str | None, typer.Option("--at", metavar="NODE", help="Only around this node: name or order.")
    ] = None,
    outputs: o.Outputs = None,
    signature: o.Signature = None,
    inference: o.Inference = False,
    partial: o.Partial = False,
) -> None:
    """Show where a rule nearly matches, and why a match is no native group."""
    from matcher.api import analyse_model
    from matcher.report.explain import explanation, find_node
    from matcher.support.rulebook import load_rules, rule_named

    rule_named(rule, load_rules(rules or None))  # before the model is read
    with progress():
        analysis = analyse_model(
            model, rules or None, **o.load_options(outputs, signature, inference, partial)
        )
        text = explanation(
            analysis, rule_named(rule, analysis.rules), find_node(analysis, at) if at else None
        )
    deliver(text)
    say(*analysis.source.notes)
