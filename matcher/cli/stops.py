"""`match stops`."""

from enum import StrEnum
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, progress, say


class Format(StrEnum):
    text = "text"
    json = "json"
    yaml = "yaml"


@o.loads_a_model
def command(
    model: o.Model,
    format: Annotated[Format, typer.Option("--format")] = Format.text,
    output: o.Output = None,
    *,
    options: o.LoadOptions,
) -> None:
    """List the MatMul chains that end at a value with several consumers."""
    from matcher.load import load
    from matcher.load.overwrite import check_output
    from matcher.report.stops import find_stops, stops_data, stops_text
    from matcher.report.text import serialize

    check_output(output, model)
    with progress():
        source = load(model, **options)
        stops = find_stops(source)
    deliver(stops_text(stops) if format == Format.text else serialize(stops_data(stops), format), output)
    say(*source.notes)
