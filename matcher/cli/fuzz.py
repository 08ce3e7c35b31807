"""`match fuzz`."""


def command() -> None:
    raise NotImplementedError
