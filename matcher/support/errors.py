"""The failures that users are meant to see."""

from patterns.errors import FusematchError

__all__ = ["FusematchError", "InputError", "VerificationError"]


class InputError(FusematchError, ValueError):
    """Input that cannot be used. The message names the file, the place and the cause."""


class VerificationError(FusematchError, RuntimeError):
    """A fused model that does not give the original's results."""
