"""What the translations of rules for z3 share."""

import operator
from collections.abc import Callable
from typing import Any

import z3

_EFFORT = 5_000_000  # in z3's own steps, so that a verdict does not depend on the machine's speed
RING: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
}
ORDER: dict[str, Callable[..., Any]] = {
    "Equal": operator.eq, "NotEqual": operator.ne, "Less": operator.lt, "LessOrEqual": operator.le,
    "Greater": operator.gt, "GreaterOrEqual": operator.ge,
}  # fmt: skip


class UntranslatableError(Exception):
    pass


def require(condition: object) -> None:
    if not condition:
        raise UntranslatableError


def solver() -> Any:
    made = z3.Solver()
    made.set(rlimit=_EFFORT)
    return made
