"""Fit words and their comments into lines. Nothing here knows the grammar."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

LINE_WIDTH = 110
INDENT = 2


@dataclass
class Word:
    text: str
    spaced: bool = True  # from the word before it on its line
    above: list[str] = field(default_factory=list)  # comment lines, and "" for a blank line
    beside: str = ""  # a comment that ends its line


class Block:
    """Parts that share a line if they fit. If not, lines break before all parts, as needed, or never."""

    def __init__(
        self, parts: list[Word | Block], breaks: Literal["all", "needed", "never"], indent: int = INDENT
    ) -> None:
        self.parts, self.breaks, self.indent = parts, breaks, indent
        self.words: list[Word] = [word for part in parts for word in words_of(part)]


def words_of(part: Word | Block) -> list[Word]:
    return [part] if isinstance(part, Word) else part.words


def _width(part: Word | Block) -> int:
    """On one line, with the space before it. A comment inside makes it too wide for any."""
    words = words_of(part)
    if any(word.beside for word in words[:-1]) or any(any(word.above) for word in words[1:]):
        return 2 * LINE_WIDTH
    return sum(word.spaced + len(word.text) for word in words)


class Page:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._line = ""
        self._closed = False  # by a comment

    def text(self) -> str:
        self.new_line(0)
        return "".join(line + "\n" for line in self._lines)

    def fits(self, part: Word | Block, reserved: int = 0) -> bool:
        first = words_of(part)[0]
        unspaced = first.spaced and not self._line.strip()
        return len(self._line) + _width(part) - unspaced + reserved <= LINE_WIDTH

    def new_line(self, indent: int) -> None:
        if self._line.strip():
            self._lines.append(self._line)
        self._line, self._closed = " " * indent, False

    def comments(self, lines: list[str], indent: int) -> None:
        """Whole lines. Blank ones are never first, and never two in a row."""
        self.new_line(indent)
        for line in lines:
            if line or (self._lines and self._lines[-1]):
                self._lines.append(line and " " * indent + line)

    def write(self, part: Word | Block, indent: int, reserved: int = 0) -> None:
        """`indent` is for a break that a comment forces. `reserved` is the width that must follow."""
        first = words_of(part)[0]
        if any(first.above) or self._closed:
            self.comments([line for line in first.above if line], indent)
            first.above = []
        if isinstance(part, Word):
            self._line += " " * (part.spaced and bool(self._line.strip())) + part.text
            if part.beside:
                self._line, self._closed = f"{self._line}  {part.beside}", True
            return
        inner = len(self._line) - len(self._line.lstrip(" ")) + part.indent
        broken = not self.fits(part, reserved)
        for position, child in enumerate(part.parts):
            after = _reserved_after(part, position, reserved) if broken else 0
            may_break = broken and position and part.breaks != "never"
            if may_break and (part.breaks == "all" or not self.fits(child, after)):
                self.new_line(inner)
            self.write(child, inner, after)


def _reserved_after(block: Block, position: int, reserved: int) -> int:
    """The width between the end of a part and the next place where the line can break."""
    if block.breaks != "never":
        return reserved if position == len(block.parts) - 1 else 0
    width = 0
    for part in block.parts[position + 1 : position + 1 + LINE_WIDTH]:
        if isinstance(part, Block):
            return width
        width += _width(part)
    return width + reserved
