"""Find fusion rules in ONNX and TensorFlow graphs, and run the groups as native kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from matcher.support.errors import FusematchError, InputError, VerificationError

if TYPE_CHECKING:
    from matcher.api import check, fuse, fuse_folder, fuse_model, match
    from matcher.ir_pass import FusePass
    from matcher.report.groups import Group, Report
    from matcher.runtime.session import library_path, session, session_options
    from matcher.verify.verdict import Verification, verify
    from patterns import Diagnostic, RuleError, RuleText

__version__ = "0.1.0"
__all__ = [
    "Diagnostic",
    "FusePass",
    "FusematchError",
    "Group",
    "InputError",
    "Report",
    "RuleError",
    "RuleText",
    "Verification",
    "VerificationError",
    "check",
    "fuse",
    "fuse_folder",
    "fuse_model",
    "library_path",
    "match",
    "session",
    "session_options",
    "verify",
]

# Imported on first use, so that `match --help` does not wait for onnx.
_HOMES = {
    "matcher.api": ("check", "fuse", "fuse_folder", "fuse_model", "match"),
    "matcher.ir_pass": ("FusePass",),
    "matcher.report.groups": ("Group", "Report"),
    "matcher.runtime.session": ("library_path", "session", "session_options"),
    "matcher.verify.verdict": ("Verification", "verify"),
    "patterns": ("Diagnostic", "RuleError", "RuleText"),
}
# A package's first import binds its name here, where it would hide the function `verify`.
import_module("matcher.verify")
del globals()["verify"]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'matcher' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
