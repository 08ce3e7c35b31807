"""`match lsp`."""

import os
import sys
from typing import Annotated

import typer

from matcher.support.system import take_stdin


def command(
    stdio: Annotated[bool, typer.Option("--stdio", help="The only transport; some editors pass it.")] = True,
) -> None:
    """Serve rule files to an editor: diagnostics, formatting, completion, hover and definitions."""
    from matcher.lsp import language_server

    # The server closes its stream when it ends, and `main` still flushes stdout.
    language_server().start_io(take_stdin(), os.fdopen(os.dup(sys.stdout.fileno()), "wb"))
