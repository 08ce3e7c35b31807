"""The rule language: `load_files` gives rules and the faults found in them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from patterns.diagnostics import Diagnostic, RuleError
    from patterns.loader import Loaded, RuleText, load_files
    from patterns.pattern import Rule

__all__ = ["Diagnostic", "Loaded", "Rule", "RuleError", "RuleText", "load_files"]

# Imported on first use, so that `patterns.errors` does not wait for the parser.
_HOMES = {
    "Diagnostic": "diagnostics",
    "RuleError": "diagnostics",
    "Loaded": "loader",
    "RuleText": "loader",
    "load_files": "loader",
    "Rule": "pattern",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'patterns' has no attribute {name!r}")
    return getattr(import_module(f"patterns.{_HOMES[name]}"), name)
