"""`match fmt`."""

from pathlib import Path
from typing import Annotated

import typer

from matcher.cli.options import with_wildcards
from matcher.cli.terminal import say
from matcher.support.errors import InputError
from matcher.support.files import atomic_write


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="PATH...", callback=with_wildcards, help="Rule files, or folders of *.fuse files."
        ),
    ],
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing, and exit with 1 if a file would change.")
    ] = False,
) -> None:
    """Give rule files the standard layout, keeping their comments."""
    from patterns import RuleError
    from patterns.loader import rule_files

    changed = unchanged = failed = 0
    for path in rule_files(paths):
        try:
            if (data := _reformatted(path)) is None:
                unchanged += 1
                continue
            if not check:
                with atomic_write(path) as file:
                    file.write(data)
            changed += 1
            say(f"{'Would reformat' if check else 'Reformatted'} {path}")
        except (RuleError, InputError) as error:
            failed += 1
            say(str(error))
    counts = {"to reformat" if check else "reformatted": changed, "unchanged": unchanged, "failed": failed}
    say(", ".join(f"{n} file{'s' * (n != 1)} {what}" for what, n in counts.items() if n) + ".")
    raise typer.Exit(2 if failed else int(check and changed > 0))


def _reformatted(path: Path) -> bytes | None:
    from patterns.formatter import format_text
    from patterns.loader import read_text
    from patterns.text import encode_like

    if path.exists() and not path.is_file():
        raise InputError(f"{path}: only a regular file can be formatted")
    text = read_text(path)
    if (formatted := format_text(text, str(path))) == text:
        return None
    try:
        return encode_like(formatted, path.read_bytes())
    except UnicodeError:
        # Its encoding is only a guess, and a wrong one would damage the comments.
        raise InputError(f"{path}: cannot be reformatted; save it as UTF-8 first") from None
