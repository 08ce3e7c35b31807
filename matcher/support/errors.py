"""The failures that users are meant to see."""


class InputError(ValueError):
    """Input that cannot be used. The message names the file, the place and the cause."""


class VerificationError(RuntimeError):
    """A fused model that does not give the original's results."""
