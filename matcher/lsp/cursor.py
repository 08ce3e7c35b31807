"""What stands at a place in a rule file. It reads tokens, since a text that is being typed seldom parses."""

import re
from dataclasses import dataclass

_TOKEN = re.compile(r"""#.*|"[^"\n]*"?|'[^'\n]*'?|[^\W\d]\w*(?:\.\w*)*|\.\.\.|[\w.]+|[=!<>]=|\S""")
_ITEM_WORDS = ("rule", "def", "class")
_CLOSING = {")": "(", "]": "["}


@dataclass(frozen=True)
class Cursor:
    word: str  # the name, string or comment that the place touches, or nothing
    start: int
    before: tuple[str, ...]  # the tokens of its rule, def or class that precede the word
    after: str  # the token that follows it
    item: range  # of the characters of that rule, def or class

    @property
    def end(self) -> int:
        return self.start + len(self.word)

    @property
    def previous(self) -> str:
        return self.before[-1] if self.before else ""

    def _open_brackets(self) -> list[int]:
        opened: list[int] = []
        for position, token in enumerate(self.before):
            if token in ("(", "["):
                opened.append(position)
            elif token in _CLOSING and opened:
                opened.pop()
        return opened

    @property
    def callee(self) -> str | None:
        """Of the innermost call that is open. A rule's own parameters are no call."""
        for position in reversed(self._open_brackets()):
            if self.before[position] == "(" and position > 2 and is_name(name := self.before[position - 1]):
                return name
        return None

    @property
    def starts_an_argument(self) -> bool:
        opened = self._open_brackets()
        return self.previous in ("(", ",") and bool(opened) and self.before[opened[-1]] == "("

    @property
    def keyword(self) -> str | None:
        """The name of the argument whose value this is."""
        for position in reversed(range(1, len(self.before))):
            if self.before[position] == "=":
                return self.before[position - 1]
            if self.before[position] != "|" and not is_string(self.before[position]):
                break
        return None

    @property
    def is_in_a_guard(self) -> bool:
        opened = self._open_brackets()
        if opened and self.before[opened[-1]] == "[":
            return False
        others = (token for token in reversed(self.before) if token != "|" and not is_name(token))
        return next(others, "") == ":"

    @property
    def is_a_step(self) -> bool:
        """Whether an op or a class is named here, and not called."""
        if self.before[:1] == ("class",):
            return True
        tokens = [token for token in self.before if token != "every"]
        while tokens[-1:] == ["|"]:
            del tokens[-2:]
        return tokens[-1:] == ["then"] or tokens[-2:] == ["then", "("]


def is_name(token: str) -> bool:
    return token.replace(".", "").isidentifier()


def is_string(token: str) -> bool:
    return token[:1] in ('"', "'")


def cursor_at(text: str, offset: int) -> Cursor:
    tokens = list(_TOKEN.finditer(text))
    touched = (t for t in tokens if t.start() <= offset <= t.end() and (is_name(t[0]) or t[0][0] in "#\"'"))
    word, start = next(((token[0], token.start()) for token in touched), ("", offset))
    tokens = [token for token in tokens if token[0][0] != "#"]
    heads = [
        token.start()
        for token, name, bracket in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if token[0] in _ITEM_WORDS and is_name(name[0]) and bracket[0] in ("(", "=")
    ]
    first = max((head for head in heads if head <= start), default=0)
    last = min((head for head in heads if head > start), default=len(text))
    before = tuple(token[0] for token in tokens if first <= token.start() < start)
    after = next((token[0] for token in tokens if token.start() >= start + len(word)), "")
    return Cursor(word, start, before, after, range(first, last))
