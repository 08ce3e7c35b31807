"""`match draft`."""

from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say


@o.loads_a_model
def command(
    model: o.Model,
    at: Annotated[str, typer.Option("--at", metavar="NODE", help="The node: its name or order.")],
    rules: o.Rules = None,
    size: Annotated[
        int, typer.Option(min=1, max=100, help="The most ops in the formula. A known rule counts as one.")
    ] = 16,
    after: Annotated[
        int | None, typer.Option(min=0, help="The most of those that follow the node. [default: half]")
    ] = None,
    ungrouped: Annotated[
        bool, typer.Option("--ungrouped", help="Take only nodes that no group holds.")
    ] = False,
    output: o.Output = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Print a rule that matches the region around a node, and how often it occurs."""
    from matcher.api import analyse_model
    from matcher.load.overwrite import check_output
    from matcher.report.draft import draft
    from matcher.report.draft.regions import Bounds
    from matcher.report.explain import find_node

    check_output(output, model, rules=rules or None)
    with progress():
        analysis = analyse_model(model, rules or None, **options)
        text = draft(analysis, find_node(analysis, at), Bounds(size, after), rules or None, ungrouped)
    deliver(text, output)
    say(*analysis.source.notes)
