"""The rule language: `load_files` gives rules and the faults found in them."""

from patterns.diagnostics import Diagnostic, RuleError
from patterns.loader import Loaded, load_files
from patterns.pattern import Rule

__all__ = ["Diagnostic", "Loaded", "Rule", "RuleError", "load_files"]
