"""Results go to stdout or a file; everything else goes to stderr."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matcher.support.files import atomic_write, is_stdout
from matcher.support.printable import printable_lines
from matcher.support.progress import listening
from matcher.support.system import closed_pipe_named


def say(*lines: str) -> None:
    with suppress(BrokenPipeError), closed_pipe_named():
        for line in lines:
            print(printable_lines(line), file=sys.stderr)


def deliver(text: str, output: Path | None = None) -> None:
    """Always UTF-8 with "\\n", so that a report is the same bytes everywhere."""
    data = text.encode(errors="backslashreplace")
    if output is not None and not is_stdout(output):
        with atomic_write(output) as file:
            file.write(data)
        return
    try:
        with closed_pipe_named():
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has seen enough. The command goes on, so that its exit status stays true.
        discard_stdout()


def discard_stdout() -> None:
    """For a closed pipe, which Python would otherwise flush once more on exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress() -> Iterator[None]:
    """On a terminal, show the current stage and the time spent."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("Starting", total=None)
        with listening(lambda stage: display.update(task, description=stage)):
            yield
