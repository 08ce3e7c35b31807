"""One formula that a rule describes, with its type, shape and opset, and what the conditions say of it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

from onnx import TensorProto

from matcher.fuzz.graphs.build import substitute
from matcher.fuzz.graphs.formula import DOUBLE, FLOAT, HALF, INT64, Apply, DiscardError, Leaf, Value
from matcher.fuzz.graphs.schemas import newest_opset
from matcher.fuzz.graphs.write import opsets_for
from matcher.fuzz.instances.arguments import CAST_TYPES
from matcher.fuzz.instances.bindings import Bindings, Request
from matcher.fuzz.instances.conditions import clauses_in
from matcher.fuzz.instances.generate import Generator, are_twins
from matcher.fuzz.values.boundaries import Boundaries, boundaries_of, parts_of
from matcher.fuzz.values.tensors import Values, Witness
from matcher.graph.operands import schema_of
from matcher.ops.sampling.choices import Choices
from matcher.ops.sampling.site import Shape
from patterns import pattern as p
from patterns.builtins import ELEMENT_TYPES
from patterns.evaluation import UnprovenError, holds
from patterns.ops import OLDEST_OPSET

_ATTEMPTS = 3
_LARGEST_NAMED_SIZE = 600


@dataclass(frozen=True)
class Instance:
    roots: tuple[Value, ...]
    bound: Bindings
    opset: int
    verdicts: tuple[tuple[p.Pattern, bool | None], ...]  # of each clause; None where only the engine can tell
    values: Values

    @property
    def doubts(self) -> int:
        """How far it is from satisfying all conditions."""
        return sum({False: 2, None: 1, True: 0}[verdict] for _, verdict in self.verdicts)

    @property
    def failed(self) -> list[p.Pattern]:
        return [clause for clause, verdict in self.verdicts if verdict is False]


@lru_cache(maxsize=256)
def _element_types(rule: p.Rule) -> tuple[int, ...]:
    parts = parts_of(rule.roots)
    guards = (guard for part in parts if isinstance(part, p.Named) for guard in part.guards)
    named = {ELEMENT_TYPES[word] for guard in guards for word in guard.words if word in ELEMENT_TYPES}
    usual = (*[FLOAT] * 14, HALF, DOUBLE, *sorted(named - {TensorProto.BOOL}) * 4)
    if not is_replaced(rule):
        return usual
    if any(isinstance(root, p.Op) and root.op == "Cast" for root in rule.roots):
        return CAST_TYPES
    return (*usual, INT64, TensorProto.INT32)


def _shape(choices: Choices, boundaries: Boundaries) -> Shape:
    rank = choices.vary(
        "rank", (2, 2, 3, 3, 4, 4, 1, 5, 0) if choices.typical else (1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 0)
    )
    shape = [choices.size(outer=axis < rank - 1) for axis in range(rank)]
    shape[:-2] = [min(size, 3) for size in shape[:-2]]
    sizes = [int(n) + step for n in boundaries.tested if 2 < n < _LARGEST_NAMED_SIZE for step in (0, 1, -1)]
    match (
        choices.vary("sizes", (*["any"] * 12, *["equal"] * 4, "a one", "a one", "empty", *sizes))
        if rank
        else "any"
    ):
        case "equal":  # a wrong axis or broadcast goes unnoticed by shapes only where sizes are equal
            shape = [min(shape[-1], 5 if rank > 2 else 70) for _ in shape]
        case "a one":
            shape[choices.below(rank)] = 1
        case "empty" if rank > 1 and boundaries.may_be_empty:
            shape[0] = 0
        case int(size):
            shape[-1 - choices.below(rank)] = size
    return tuple(shape)


def draw_instance(rule: p.Rule, choices: Choices, opset: int | None = None) -> Instance:
    """On either side of the rule's conditions. Raises DiscardError."""
    faults, before = [], len(choices.trace)
    for _ in range(_ATTEMPTS):
        with choices.at("result"):
            dtype = choices.vary("type", _element_types(rule))
            want = Request(
                choices.edge("type", CAST_TYPES[1:]) or dtype, _shape(choices, boundaries_of(rule))
            )
        try:
            return instance_of(rule, choices, want, opset)
        except DiscardError as fault:
            choices.undo(before)
            faults.append(fault)
    raise faults[0]


def instance_of(
    rule: p.Rule,
    choices: Choices,
    want: Request,
    opset: int | None = None,
    must_run: bool = True,
    witness: Witness | None = None,
) -> Instance:
    """Raises DiscardError."""
    generator = Generator(
        choices, Values(choices, boundaries_of(rule), want.dtype, witness), rule.conditions, opset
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
        usual = choices.vary("opset", _opsets(rule, opsets_for(roots, opset)))
        opset = opset or choices.edge("opset", _turning_opsets(rule)) or usual
    facts = {**bound.facts(roots), p.OPSET: opset} if rule.conditions else {}
    verdicts = tuple(
        (clause, _verdict(replace(where, test=clause), facts))
        for where in rule.conditions
        for clause in clauses_in(where.test)
    )

    def unrequired(old: Value, new: Value) -> Value:
        return replace(new, required=False) if old in generator.described and isinstance(new, Apply) else new

    roots = substitute(roots, unrequired) if generator.described else roots
    return Instance(roots, bound, opset, verdicts, generator.values)


def is_replaced(rule: p.Rule) -> bool:
    """Whether other ops take the place of its matches. An op with a body runs the matched ones."""
    return bool(rule.replacements) and not rule.with_body


def example_as_rule(rule: p.Rule, example: p.Example) -> p.Rule:
    """One whose instances are those of the example."""
    return replace(
        rule, pattern=example.formula, other_roots=example.other_roots, conditions=example.conditions
    )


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


@lru_cache(maxsize=256)
def _turning_opsets(rule: p.Rule) -> list[int]:
    """The last opset of each version of the rule's ops, and those that it names."""
    parts = parts_of([*rule.roots, *rule.replacements])
    names = sorted({part.op for part in parts if isinstance(part, p.Op) and not part.domain})
    last = {
        tuple((found := schema_of(op, opset)) and found.since_version for op in names): opset
        for opset in range(OLDEST_OPSET, newest_opset() + 1)
    }
    named = [
        int(n) + step
        for n in boundaries_of(rule).tested
        if OLDEST_OPSET < n < newest_opset()
        for step in (0, -1)
    ]
    return list(dict.fromkeys([*sorted(last.values(), key=lambda opset: abs(opset - 12)), *named]))


def _verdict(condition: p.Condition, facts: dict[p.Slot, object]) -> bool | None:
    try:
        return holds(condition, facts)
    except UnprovenError:
        return None
