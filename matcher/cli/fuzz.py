"""`match fuzz`."""

import json
import os
import secrets
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, say
from matcher.support.printable import printable_lines

_FAILURES = Path("fuzz-failures")


class Format(StrEnum):
    text = "text"
    json = "json"


def command(
    rules: o.Rules = None,
    rule: Annotated[
        list[str] | None, typer.Option("--rule", metavar="NAME", help="Only this rule. Repeatable.")
    ] = None,
    examples: Annotated[int, typer.Option("--examples", min=1, help="Cases for each rule.")] = 100,
    seed: Annotated[int | None, typer.Option("--seed", help="Repeat a run. Default: a new seed.")] = None,
    save: Annotated[Path, typer.Option("--save", help="The folder for failing cases.")] = _FAILURES,
    shrink: Annotated[bool, typer.Option(help="Look for the smallest failing case.")] = True,
    replay: Annotated[Path | None, typer.Option("--replay", help="Try only this saved .onnx case.")] = None,
    opset: Annotated[int | None, typer.Option("--opset", help="Write every case in this opset.")] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option("--trust", metavar="DOMAIN", help="Your back end has this domain's ops. Repeatable."),
    ] = None,
    format: Annotated[Format, typer.Option("--format")] = Format.text,
    jobs: Annotated[
        int | None, typer.Option("--jobs", min=1, help="Rules at a time. Default: one for each core.")
    ] = None,
) -> None:
    """Test rules on graphs that are generated from their own text.

    Exit status: 0 if all pass, 1 if one is unsound, 2 for unusable input, 3 if one could not be tested.
    """
    from matcher.engine.rulebook import load_rules, rule_named
    from matcher.fuzz.findings import saved, text
    from matcher.fuzz.findings.record import Record, record_of
    from matcher.fuzz.jobs import Job, in_workers
    from matcher.fuzz.search import Status, check_opset
    from matcher.runtime.session import active_instruction_set

    loaded = load_rules(rules or None)
    chosen = [rule_named(name, loaded) for name in dict.fromkeys(rule)] if rule else loaded
    active_instruction_set()  # a missing library is unusable input, not a fault of the first rule
    check_opset(opset)
    seed = secrets.randbelow(10**6) if seed is None else seed
    job = Job([*map(str, rules or ())], examples, seed, shrink, opset, trust or (), str(save))

    def found() -> Generator[Record, None, None]:
        if replay is not None:
            yield record_of(saved.replay(replay, loaded))
        elif (count := min(jobs or os.cpu_count() or 1, len(chosen))) > 1:
            yield from in_workers(job, chosen, count)
        else:
            for position, each in enumerate(chosen, 1):
                with _bar(f"{each.name} ({position}/{len(chosen)})", examples) as advance:
                    record = job.run(each, advance)
                yield record

    records, width = [], 0 if replay else max(len(each.name) for each in chosen)
    with closing(found()) as stream:
        for record in stream:
            records.append(record)
            if format == Format.text:
                lines = filter(None, [text.outcome_line(record, width), text.explanation(record)])
                deliver("".join(f"{printable_lines(line)}\n" for line in lines))
    if format == Format.json:
        deliver(
            json.dumps({"seed": seed, "examples": examples, "rules": [*map(asdict, records)]}, indent=2)
            + "\n"
        )
    if replay is None:
        say(
            f"{text.totals(records)}, with --seed {seed} --examples {examples}"
            + f" --opset {opset}" * bool(opset)
        )
    elif not records[0].cases:
        say("The rule no longer joins the saved spellings by '~'. Fuzz it anew.")
    statuses = {record.status for record in records}
    raise typer.Exit(1 if Status.failed in statuses else 3 if Status.untested in statuses else 0)


@contextmanager
def _bar(label: str, total: int) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    with Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True) as display:
        task = display.add_task(label, total=total)
        yield lambda: display.advance(task)
