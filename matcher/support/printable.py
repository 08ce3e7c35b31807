"""Users' text, made safe to print."""


def printable(name: str) -> str:
    """A name from a model, on one line and with nothing that a terminal would act on."""
    if name.isprintable():
        return name
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in name)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
