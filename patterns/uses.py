"""Which names of a definition stand for one value in several places."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from patterns import syntax
from patterns.functions import FUNCTIONS


@lru_cache(maxsize=1024)
def uses_of(definition: syntax.Definition) -> Counter[str]:
    """At most how often one match can meet each name."""

    def count(formula: syntax.Expression, lets: Mapping[str, Counter[str]]) -> Counter[str]:
        if isinstance(formula, syntax.Name):
            return Counter([formula.text]) + lets.get(formula.text, Counter())
        either = isinstance(formula, syntax.Alternatives) and not formula.same
        total: Counter[str] = Counter()
        for child in syntax.children(formula):
            total = total | count(child, lets) if either else total + count(child, lets)
        return total

    # Two bounds: each let counted once although a `|` may skip it, or counted at each of its uses.
    results = definition.matched + definition.reading * 2  # what is read must keep its name
    inside: dict[str, Counter[str]] = {}
    once = sum((count(result, {}) for result in results), Counter[str]())
    for let in definition.lets:
        assert let.value is not None
        inside[let.name.text] = count(let.value, inside)
        once += count(let.value, {})
    each_use = sum((count(result, inside) for result in results), Counter[str]())
    return (once & each_use) + Counter(_computed_with(definition) * 2)


def _computed_with(definition: syntax.Definition) -> list[str]:
    """The names that a function or an operator may read."""
    formulas = [
        *definition.matched,
        *definition.reading,
        *(let.value for let in definition.lets if let.value),
    ]
    return [
        operand.text
        for formula in formulas
        for part in syntax.walk(formula)
        if isinstance(part, syntax.Operation)
        or (isinstance(part, syntax.Call) and part.callee.text in FUNCTIONS)
        for operand in syntax.children(part)
        if isinstance(operand, syntax.Name)
    ]
