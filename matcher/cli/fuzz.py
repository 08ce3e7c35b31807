"""`match fuzz`."""

import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from matcher.cli import options as o
from matcher.cli.terminal import deliver, say
from matcher.support.printable import printable_lines

_FAILURES = Path("fuzz-failures")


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
) -> None:
    """Test rules on graphs that are generated from their own text."""
    from matcher.engine.rulebook import load_rules, rule_named
    from matcher.fuzz import fuzz_rule
    from matcher.fuzz.findings import saved
    from matcher.fuzz.findings.text import failure_text, outcome_line
    from matcher.runtime.session import active_instruction_set

    loaded = load_rules(rules or None)
    chosen = [rule_named(name, loaded) for name in dict.fromkeys(rule)] if rule else loaded
    active_instruction_set()  # a missing library is unusable input, not a fault of the first rule
    if replay is not None:
        outcome = saved.replay(replay, loaded)
        _show(outcome_line(outcome), *([] if outcome.passed else [failure_text(outcome)]))
        if not outcome.cases:
            say("The rule no longer joins the saved spellings by '~'. Fuzz it anew.")
        raise typer.Exit(int(not outcome.passed))
    seed = secrets.randbelow(10**6) if seed is None else seed
    failed, width = 0, max(len(each.name) for each in chosen)
    for position, each in enumerate(chosen, 1):
        with _bar(f"{each.name} ({position}/{len(chosen)})", examples) as advance:
            outcome = fuzz_rule(each, examples, seed, shrink, advance, opset=opset, trust=trust or ())
        _show(outcome_line(outcome, width))
        if not outcome.passed:
            failed += 1
            _show(failure_text(outcome, save, rules or ()))
    options = f"--seed {seed} --examples {examples}" + (f" --opset {opset}" if opset else "")
    say(f"{len(chosen) - failed} passed, {failed} failed, with {options}")
    raise typer.Exit(int(failed > 0))


def _show(*texts: str) -> None:
    deliver("".join(f"{printable_lines(text)}\n" for text in texts))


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
