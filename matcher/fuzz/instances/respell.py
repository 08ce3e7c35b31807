"""Other spellings of a formula, all of which the language promises to match."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

from matcher.fuzz.graphs.build import apply, substitute
from matcher.fuzz.graphs.formula import (
    DOUBLE,
    FLOAT,
    FLOATS,
    Apply,
    DiscardError,
    Leaf,
    Value,
    in_order,
    is_constant,
    leaf,
    literal,
    number_of,
    operands_of,
)
from matcher.ops import op_named
from matcher.ops.sampling.choices import Choices

_Item = tuple[Value, int]  # the sign is a minus in a sum and a reciprocal in a product
_SUMS: dict[str, tuple[int, ...]] = {"Add": (1, 1), "Sub": (1, -1)}
_PRODUCTS = {"Mul": (1, 1), "Div": (1, -1), "Reciprocal": (-1,)}


def respell(roots: Sequence[Value], choices: Choices, as_written: bool) -> tuple[Value, ...]:
    """A rule that is `as written` only lets operands trade places."""
    speller = _Speller(
        choices, Counter([*roots, *(given for v in in_order(roots) for given in operands_of(v))])
    )

    def change(old: Value, value: Value) -> Value:
        if not isinstance(value, Apply) or value.domain or not choices.one_in(2):
            new = value
        elif as_written or value.dtype not in FLOATS or not value.required:
            new = speller.commuted(value)
        else:
            try:
                new = speller.respelled(value)
            except DiscardError:  # such as two constants side by side, which would be folded
                new = value
        if isinstance(old, Apply) and isinstance(new, Apply) and new is not value:
            new = replace(new, name=old.name, sealed=new.sealed or old.sealed, required=old.required)
        speller.readers[new] = speller.readers[old]
        return new

    return substitute(roots, change)


class _Speller:
    def __init__(self, choices: Choices, readers: Counter[Value]) -> None:
        self._choices, self.readers = choices, readers

    def commuted(self, value: Apply) -> Value:
        return replace(value, inputs=value.inputs[::-1]) if op_named(value.op).commutative else value

    def respelled(self, value: Apply) -> Value:
        operands = operands_of(value)
        if value.op == "Add" and (gemm := self._gemm(value)) and self._choices.one_in(2):
            return gemm
        if value.op in _SUMS:
            return self._joined(self._items(value, _SUMS), is_sum=True)
        if value.op in _PRODUCTS:
            return self._joined(self._powers(self._items(value, _PRODUCTS)), is_sum=False)
        if value.op == "Sqrt":
            return apply("Pow", operands[0], literal(0.5, value.dtype))
        if value.op == "Pow" and (power := number_of(operands[1])) in (2, 3, -0.5):
            base = operands[0]
            self.readers[base] += 1
            if power == -0.5:
                return apply("Reciprocal", apply("Sqrt", base))
            square = apply("Mul", base, base)
            return square if power == 2 else apply("Mul", square, base)
        if value.op == "MatMul" and all(len(operand.shape) == 2 for operand in operands):
            left, right = operands
            if isinstance(right, Leaf) and is_constant(right) and self.readers[right] == 1:
                return apply("Gemm", left, leaf(right.name, right.role, right.data.T, right.dtype), transB=1)
            return apply("Gemm", left, right)
        return self.commuted(value)

    def _gemm(self, total: Apply) -> Apply | None:
        """A product of matrices and what is added to it, as one node."""
        for product, bias in permutations(operands_of(total)):
            if (
                not isinstance(product, Apply)
                or product.sealed
                or product.domain
                or self.readers[product] > 1
            ):
                continue
            matrices = [len(operand.shape) for operand in operands_of(product)] == [2, 2]
            if product.op == "MatMul" and matrices and product.shape == total.shape:
                return apply("Gemm", *product.inputs, bias)
        return None

    def _items(self, value: Apply, signs: dict[str, tuple[int, ...]]) -> list[_Item]:
        items: list[_Item] = []
        for operand, sign in zip(operands_of(value), signs[value.op], strict=True):
            opens = (
                isinstance(operand, Apply) and operand.op in signs and not (operand.sealed or operand.domain)
            )
            if isinstance(operand, Apply) and opens and self.readers[operand] <= 1:
                items += [(inner, sign * flip) for inner, flip in self._items(operand, signs)]
            else:
                items.append((operand, sign))
        return items

    def _powers(self, items: list[_Item]) -> list[_Item]:
        """`x * x` as `x ** 2`, `/ c` as `* (1 / c)`, and `/ Sqrt(x)` as `* x ** -0.5`."""
        result: list[_Item] = []
        for (value, sign), count in Counter(items).items():
            number, dtype = number_of(value), value.dtype
            is_root = isinstance(value, Apply) and value.op == "Sqrt" and not value.sealed
            if count > 1 and not is_constant(value) and self._choices.one_in(2):
                result.append((apply("Pow", value, literal(count, dtype)), sign))
            elif number and 1e-6 < abs(number) < 1e6 and dtype in (FLOAT, DOUBLE) and self._choices.one_in(2):
                result += [(literal(1 / number, dtype), -sign)] * count
            elif is_root and sign < 0 and count == 1 and self._choices.one_in(2):
                result.append((apply("Pow", operands_of(value)[0], literal(-0.5, dtype)), 1))
            else:
                result += [(value, sign)] * count
        return result

    def _joined(self, items: list[_Item], is_sum: bool) -> Value:
        items = self._choices.shuffled(items)
        plus, minus, inverse = ("Add", "Sub", "Neg") if is_sum else ("Mul", "Div", "Reciprocal")
        unusual = self._choices.one_in(4)  # once only: the engine allows a few spare nodes, not any number
        while len(items) > 1:
            at = self._choices.below(len(items) - 1)
            (left, sign), (right, other) = items[at : at + 2]
            if sign == other:
                joined = apply("Sum" if is_sum and unusual else plus, left, right)
            else:
                left, right = (left, right) if sign > 0 else (right, left)
                joined = apply(plus, left, apply(inverse, right)) if unusual else apply(minus, left, right)
                sign = 1
            items[at : at + 2], unusual = [(joined, sign)], False
        return items[0][0] if items[0][1] > 0 else apply(inverse, items[0][0])
