"""The page's `match draft` commands. They name files without folders, since the page gets passed around."""

from dataclasses import replace
from pathlib import Path

from matcher.engine.rulebook import shipped_folder
from matcher.report.leftovers import Leftover, leftovers
from matcher.rewrite.analysis import Analysis
from matcher.support.system import command_line


def _bare(path: str) -> str:
    name = Path(path).name
    return f"./{name}" if name.startswith("-") else name


def _rule_flags(analysis: Analysis) -> tuple[str, ...]:
    def named(file: Path) -> str:
        if not file.is_relative_to(shipped_folder()):
            return _bare(str(file))
        inside = file.relative_to(shipped_folder())
        return "shipped:" + (inside.as_posix() if len(inside.parts) > 1 else "")

    files = sorted({named(Path(rule.span.file)) for rule in analysis.rules})
    return () if files == ["shipped:"] else tuple(part for file in files for part in ("--rules", file))


def draft_command(analysis: Analysis) -> str:
    """It lacks only the node."""
    return command_line(["match", "draft", _bare(analysis.source.label), *_rule_flags(analysis), "--at"])


def regions_left(analysis: Analysis) -> list[Leftover]:
    source = replace(analysis.source, label=_bare(analysis.source.label))
    return leftovers(replace(analysis, source=source), _rule_flags(analysis))
