"""The rules that a command works with: the user's, or the shipped ones."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import matcher
from matcher.errors import InputError
from patterns import Loaded, Rule, load_files
from patterns.diagnostics import suggestion

PathLike = str | os.PathLike[str]
RulePaths = Iterable[PathLike] | PathLike | None


@cache
def shipped_folder() -> Path:
    """Beside the package in a checkout, so that edits count; inside it in a wheel."""
    package = Path(matcher.__file__).parent
    in_checkout = (package.parent / "pyproject.toml").is_file() and (package.parent / "rules").is_dir()
    return (package.parent if in_checkout else package) / "rules"


def read_rules(paths: RulePaths) -> Loaded:
    """The sound rules and all faults. Any file can call the shipped rules."""
    given = (
        [paths]
        if isinstance(paths, str | os.PathLike)
        else [shipped_folder()]
        if paths is None
        else list(paths)
    )
    return load_files(given, library=[shipped_folder()])


def load_rules(paths: RulePaths) -> tuple[Rule, ...]:
    return read_rules(paths).usable()


def rule_named(name: str, rules: Sequence[Rule]) -> Rule:
    by_name = {rule.name: rule for rule in rules}
    if name not in by_name:
        hint = suggestion(name, by_name) or f"; there are {', '.join(list(by_name)[:20])}"
        raise InputError(f"no rule is named '{name}'{hint}")
    return by_name[name]
