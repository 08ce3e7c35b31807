"""The rules that a command works with: the user's, or the shipped ones."""

import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from matcher.ops import CLASSES, OPS
from matcher.support.errors import InputError
from patterns import Loaded, Rule, RuleText, load_files
from patterns.diagnostics import suggestion
from patterns.loader import PathLike
from patterns.ops import Vocabulary, signature

RulePaths = Iterable[PathLike | RuleText] | PathLike | RuleText | None
_SHIPPED = "shipped:"
VOCABULARY = Vocabulary(CLASSES, frozenset(name for name in OPS if "." not in name and not signature(name)))


@cache
def shipped_folder() -> Path:
    """Beside the package in a checkout, so that edits count; inside it in a wheel."""
    package = Path(__file__).parents[1]
    in_checkout = (package.parent / "pyproject.toml").is_file() and (package.parent / "rules").is_dir()
    return (package.parent if in_checkout else package) / "rules"


def is_shipped(rule: Rule) -> bool:
    return _is_in_shipped_folder(os.path.abspath(rule.span.file))


@cache
def _is_in_shipped_folder(file: str) -> bool:
    return Path(file).resolve().is_relative_to(shipped_folder().resolve())


def read_rules(paths: RulePaths) -> Loaded:
    """The sound rules and all faults. Any file can call the shipped rules."""
    return load_files(rule_paths(paths), [shipped_folder()], VOCABULARY)


def rule_paths(paths: RulePaths) -> list[PathLike | RuleText]:
    paths = _SHIPPED if paths is None else paths
    return [*map(_located, [paths] if isinstance(paths, str | os.PathLike | RuleText) else paths)]


def _located(path: PathLike | RuleText) -> PathLike | RuleText:
    """`shipped:` names the shipped folder, wherever it is installed."""
    if isinstance(path, RuleText):
        return path
    text = os.fspath(path)
    return shipped_folder() / text.removeprefix(_SHIPPED) if text.startswith(_SHIPPED) else path


def load_rules(paths: RulePaths) -> tuple[Rule, ...]:
    return read_rules(paths).usable()


def rule_named(name: str, rules: Sequence[Rule]) -> Rule:
    by_name = {rule.name: rule for rule in rules}
    if name not in by_name:
        hint = suggestion(name, by_name) or f"; there are {', '.join(list(by_name)[:20])}"
        raise InputError(f"no rule is named '{name}'{hint}")
    return by_name[name]
