"""One formula that a rule describes, with its type, shape and opset, and what the conditions say of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

from onnx import TensorProto

from matcher.fuzz.graphs.build import substitute
from matcher.fuzz.graphs.formula import DOUBLE, FLOAT, HALF, INT64, Apply, DiscardError, Leaf, Value
from matcher.fuzz.graphs.write import opsets_for
from matcher.fuzz.instances.arguments import CAST_TYPES
from matcher.fuzz.instances.bindings import Bindings, Request
from matcher.fuzz.instances.generate import Generator, are_twins
from matcher.fuzz.values.tensors import Values
from matcher.graph.operands import schema_of
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES
from patterns.diagnostics import Span
from patterns.evaluation import UnprovenError, holds
from patterns.functions import OF_VALUES

_ATTEMPTS = 3
_NAMED_NUMBERS = 4
_LARGEST_NAMED_SIZE = 600


@dataclass(frozen=True)
class Instance:
    roots: tuple[Value, ...]
    bound: Bindings
    opset: int
    verdicts: tuple[bool | None, ...]  # of each condition; None where only the engine can tell
    values: Values

    @property
    def doubts(self) -> int:
        """How far it is from satisfying all conditions."""
        return sum({False: 2, None: 1, True: 0}[verdict] for verdict in self.verdicts)


def parts_of(patterns: Iterable[p.Pattern]) -> list[p.Pattern]:
    return list(dict.fromkeys(part for pattern in patterns for part in p.read_by(pattern)))


@lru_cache(maxsize=256)
def _named_numbers(rule: p.Rule) -> tuple[float, ...]:
    """Those in its conditions. Small whole ones, which are mostly axes, come last."""
    parts = parts_of(condition.test for condition in rule.conditions)
    parts += parts_of(part for part in parts_of(rule.replacements) if isinstance(part, p.Computed))
    literals = (part.value for part in parts if isinstance(part, p.Literal))
    numbers = (item for data in literals for item in (data if isinstance(data, tuple) else [data]))
    distinct = dict.fromkeys(number for number in numbers if isinstance(number, int | float))
    return tuple(sorted(distinct, key=lambda number: number in (-2, -1, 1, 2, 3)))[:_NAMED_NUMBERS]


@lru_cache(maxsize=256)
def _tested_places(rule: p.Rule) -> frozenset[Span]:
    """Those of the names that a condition computes with."""

    def operands(part: p.Pattern) -> tuple[p.Pattern, ...]:
        return () if isinstance(part, p.Computed) and part.function in OF_VALUES else p.operands(part)

    return frozenset(part.span for where in rule.conditions for part in p.walk(where.test, operands))


@lru_cache(maxsize=256)
def _element_types(rule: p.Rule) -> tuple[int, ...]:
    parts = parts_of(rule.roots)
    guards = (guard for part in parts if isinstance(part, p.Named) for guard in part.guards)
    named = {ELEMENT_TYPES[word] for guard in guards for word in guard.words if word in ELEMENT_TYPES}
    usual = (*[FLOAT] * 14, HALF, DOUBLE, *sorted(named - {TensorProto.BOOL}) * 4)
    if not rule.replacements:
        return usual
    if any(isinstance(root, p.Op) and root.op == "Cast" for root in rule.roots):
        return CAST_TYPES
    return (*usual, INT64, TensorProto.INT32)


def _shape(choices: Choices, named: Sequence[float]) -> Shape:
    rank = choices.vary(
        "rank", (2, 2, 3, 3, 4, 4, 1, 5, 0) if choices.typical else (1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 0)
    )
    shape = [choices.size(outer=axis < rank - 1) for axis in range(rank)]
    shape[:-2] = [min(size, 3) for size in shape[:-2]]
    sizes = [int(n) + step for n in named if 2 < n < _LARGEST_NAMED_SIZE for step in (0, 1, -1)]
    match (
        choices.vary("sizes", (*["any"] * 12, *["equal"] * 4, "a one", "a one", "empty", *sizes))
        if rank
        else "any"
    ):
        case "equal":  # a wrong axis or broadcast goes unnoticed by shapes only where sizes are equal
            shape = [min(shape[-1], 5 if rank > 2 else 70) for _ in shape]
        case "a one":
            shape[choices.below(rank)] = 1
        case "empty" if rank > 1:
            shape[0] = 0
        case int(size):
            shape[-1 - choices.below(rank)] = size
    return tuple(shape)


def draw_instance(rule: p.Rule, choices: Choices, opset: int | None = None) -> Instance:
    """On either side of the rule's conditions. Raises DiscardError."""
    faults, before = [], len(choices.trace)
    for _ in range(_ATTEMPTS):
        with choices.at("result"):
            want = Request(choices.vary("type", _element_types(rule)), _shape(choices, _named_numbers(rule)))
        try:
            return instance_of(rule, choices, want, opset)
        except DiscardError as fault:
            choices.undo(before)
            faults.append(fault)
    raise faults[0]


def instance_of(
    rule: p.Rule, choices: Choices, want: Request, opset: int | None = None, must_run: bool = True
) -> Instance:
    """Raises DiscardError."""
    generator = Generator(
        choices, Values(choices, _named_numbers(rule), _tested_places(rule)), rule.conditions, opset
    )
    generator.must_run = must_run
    generator.may_idle = _last_ops(rule.roots) if rule.rewrites else ()
    roots = tuple(generator.value(root, want) for root in rule.roots)
    if any(isinstance(root, Leaf) for root in roots):
        raise DiscardError("no op is left")
    if any(are_twins(*pair) for pair in combinations(roots, 2)):
        raise DiscardError("its roots are one value")
    bound = generator.bound
    with choices.at("result"):
        opset = choices.vary("opset", _opsets(rule, opsets_for(roots, opset)))
    facts = {**bound.facts(roots), p.OPSET: opset} if rule.conditions else {}
    verdicts = tuple(_verdict(condition, facts) for condition in rule.conditions)

    def unrequired(old: Value, new: Value) -> Value:
        return replace(new, required=False) if old in generator.described and isinstance(new, Apply) else new

    roots = substitute(roots, unrequired) if generator.described else roots
    return Instance(roots, bound, opset, verdicts, generator.values)


def _last_ops(patterns: Iterable[p.Pattern]) -> list[p.Pattern]:
    return [
        op
        for pattern in patterns
        for op in (_last_ops(p.children(pattern)) if isinstance(pattern, p.Named | p.Choice) else [pattern])
    ]


def _opsets(rule: p.Rule, possible: list[int]) -> list[int]:
    """Mostly those that have the replacement's ops."""
    wanted = {part.op for part in parts_of(rule.replacements) if isinstance(part, p.Op) and not part.domain}
    able = [opset for opset in possible if all(schema_of(op, opset) for op in wanted)]
    return able * 3 + [opset for opset in possible if opset not in able][: 1 if able else None]


def _verdict(condition: p.Condition, facts: dict[p.Slot, object]) -> bool | None:
    try:
        return holds(condition, facts)
    except UnprovenError:
        return None
