"""Einsum equations, which mean the same with other letters."""

from string import ascii_letters


def _canonical(equation: str) -> str:
    operands, arrow, result = equation.replace(" ", "").partition("->")
    letters = [letter for letter in dict.fromkeys(operands) if letter in ascii_letters]
    if not arrow:
        once = sorted(letter for letter in letters if operands.count(letter) == 1)
        result = "..." * ("..." in operands) + "".join(once)
    return f"{operands}->{result}".translate(str.maketrans(dict(zip(letters, ascii_letters, strict=False))))


class Equation(str):
    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and _canonical(self) == _canonical(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(_canonical(self))
