"""`match MODEL`."""

from enum import StrEnum
from pathlib import Path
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
    leftovers = "leftovers"


def _flags(rules: list[Path], options: o.LoadOptions) -> tuple[str, ...]:
    """Those with which another command sees the same graph and groups."""
    flags = [f"--rules={path}" for path in rules]
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        value = ",".join(given) if isinstance(given, list) else given
        flags += [flag if value is True else f"{flag}={value}"] if value else []
    return tuple(flags)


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
    from matcher.api import analyse_model, match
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
        elif format in (Format.summary, Format.leftovers):
            from matcher.report.groups import report_of
            from matcher.report.leftovers import costliest_text, leftovers, leftovers_text

            analysis = analyse_model(model, rules or None, **options)
            report, left = report_of(analysis), leftovers(analysis, _flags(rules or [], options))
            result = (
                text.summary(report) + costliest_text(left)
                if format == Format.summary
                else leftovers_text(left)
            )
        else:
            report = match(model, rules or None, **options)
            result = (
                text.listing(report)
                if format == Format.groups
                else text.serialize(text.as_data(report), format)
            )
    deliver(result, output)
    say(*report.notes)
    if format != Format.summary or not is_stdout(output or "-"):
        say(text.headline(report))
