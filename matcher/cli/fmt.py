"""`match fmt`."""


def command() -> None:
    raise NotImplementedError
