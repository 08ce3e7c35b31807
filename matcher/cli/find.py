"""`match MODEL`."""

from enum import StrEnum
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say
from matcher.support.files import is_stdout


class Format(StrEnum):
    groups = "groups"
    summary = "summary"
    json = "json"
    yaml = "yaml"
    html = "html"


@o.loads_a_model
def command(
    model: o.Model,
    rules: o.Rules = None,
    format: Annotated[Format, typer.Option("--format")] = Format.groups,
    output: o.Output = None,
    *,
    options: o.LoadOptions,
) -> None:
    """Print the groups of a model. This is the default command."""
    from matcher.api import match
    from matcher.load.overwrite import check_output
    from matcher.report import text

    check_output(output, model, rules=rules or None)
    with progress():
        if format == Format.html:
            from matcher.engine.rulebook import load_rules
            from matcher.load import load
            from matcher.report.html import html_report

            loaded = load_rules(rules or None)
            report, result = html_report(load(model, **options), loaded)
        else:
            report = match(model, rules or None, **options)
            writers = {Format.groups: text.listing, Format.summary: text.summary}
            result = (
                writers[format](report) if format in writers else text.serialize(text.as_data(report), format)
            )
    deliver(result, output)
    say(*report.notes)
    if format != Format.summary or not is_stdout(output or "-"):
        say(text.headline(report))
