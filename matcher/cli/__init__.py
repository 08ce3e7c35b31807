"""The `match` command. Commands import the library only when they run, so that help is quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

import matcher
from matcher.cli import bench, check, draft, explain, find, fmt, fuse, fuzz, lsp, plan, run, stops, verify
from matcher.cli.terminal import discard_stdout, say
from matcher.support.collector import collect_rarely
from matcher.support.signals import unwinding_on_termination
from matcher.support.system import closed_pipe_named

__all__ = ["main"]

app = typer.Typer(
    name="match",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS = {
    module.__name__.rpartition(".")[2]: module.command
    for module in (find, fuse, run, verify, bench, plan, stops, check, fuzz, explain, draft, fmt, lsp)
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)

_OWN_OPTIONS = {"-h", "--help", "--version", "--install-completion", "--show-completion"}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fusematch {matcher.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find fusion rules in ONNX and TensorFlow graphs, and run the groups as native kernels.

    \b
    match [--rules PATH]... MODEL [--format FORMAT] [-o FILE]
    match fuse MODEL -o OUT.onnx
    match fuse FOLDER -o FOLDER

    Exit status: 0 for success, 1 when a check finds a fault, 2 for unusable input.
    """


def _with_command(arguments: list[str]) -> list[str]:
    """`find` is the default, and `--rules` may come before a command."""
    position = 0
    while arguments[position:] and arguments[position].partition("=")[0] == "--rules":
        position += 1 if "=" in arguments[position] else 2
    if arguments[position:] and arguments[position] in _COMMANDS:
        return [arguments[position], *arguments[:position], *arguments[position + 1 :]]
    return arguments if not arguments or arguments[0] in _OWN_OPTIONS else ["find", *arguments]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:  # the process is ours
        collect_rarely()
        atexit.register(gc.freeze)  # or Python would search the graphs for garbage on its way out
    try:
        try:
            with unwinding_on_termination():
                app(_with_command(list(sys.argv[1:] if arguments is None else arguments)), prog_name="match")
        finally:
            with closed_pipe_named():
                sys.stdout.flush()
    except BrokenPipeError:
        discard_stdout()
        sys.exit(0)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if os.environ.get("FUSEMATCH_DEBUG"):
            raise
        say(_message(error))
        sys.exit(1 if isinstance(error, matcher.VerificationError) else 2)
    sys.exit(0)


def _message(error: Exception) -> str:
    if isinstance(error, matcher.RuleError) and error.diagnostics:
        return str(error)
    if isinstance(error, matcher.FusematchError | OSError):
        return f"match: {error}"
    if isinstance(error, MemoryError):
        return "match: out of memory"
    return f"match: internal error: {type(error).__name__}: {error} (FUSEMATCH_DEBUG=1 shows where)"
