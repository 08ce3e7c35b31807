"""The base of every failure that users are meant to see, here because `matcher` builds on `patterns`."""


class FusematchError(Exception):
    """Catches InputError, RuleError and VerificationError. The message is written for the user."""
