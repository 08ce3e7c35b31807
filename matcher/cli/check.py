"""`match check`."""


def command() -> None:
    raise NotImplementedError
