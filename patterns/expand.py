"""A checked definition to a rule."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from patterns import pattern as p
from patterns import syntax
from patterns.examples import Examples
from patterns.formulas import Expander, Frame, fault_at, marked, unnamed
from patterns.op_parameters import instances
from patterns.rule_checks import math_hint
from patterns.scope import Scope


def expand(definition: syntax.Definition, scope: Scope, with_exceptions: bool = True) -> p.Rule:
    """Raises RuleError for the faults that show only now, such as a division by zero."""
    expander, written_out = Expander(definition.name.span), instances(definition, scope)
    rules = [_rule(instance, scope, expander) for instance in written_out]
    exceptions = [
        expand(other, scope.home_of(other), with_exceptions=False)
        for name in (definition.except_in if with_exceptions else ())
        for other in scope.candidates(name)[:1]
        if isinstance(other, syntax.Definition)
    ]
    examples = [partial(_example, example, written_out[0], scope) for example in written_out[0].examples]
    rule = rules[0] if len(rules) == 1 else _any_of(rules)
    return replace(
        rule,
        except_in=tuple(exceptions),
        examples=Examples(examples),
        conditions=(*expander.conditions, *rule.conditions),
        calls={**rule.calls, **expander.calls},
    )


def _rule(definition: syntax.Definition, scope: Scope, expander: Expander) -> p.Rule:
    frame = expander.enter(definition, scope, {})
    roots = [expander.formula(formula, frame) for formula in definition.yields[0].formulas]
    for root in roots:
        if bare := _bare_result(root):
            raise fault_at(bare.span, math_hint(bare) or f"'{definition.name.text}' can match without any op")
    statement = next(iter(definition.replacements), None)
    replacements = _replacements(statement, len(roots), expander, frame) if statement else ()
    return p.Rule(
        definition.name.text,
        definition.name.span,
        definition.span,
        roots[0],
        definition.priority,
        definition.as_written,
        emit=_emitted(replacements[0]) if statement and statement.keyword == "emit" else None,
        other_roots=tuple(roots[1:]),
        conditions=tuple(expander.condition(where, frame) for where in definition.conditions),
        replacements=replacements,
        rewrites=statement is not None and statement.keyword == "rewrite",
        counts_as=definition.counts_as.text if definition.counts_as else None,
        merged=definition.merged,
        with_body=statement is not None and statement.with_body,
        tolerance=definition.tolerance,
        assumes_finite=definition.assumes_finite,
        parameters=(*filter(None, map(_parameter_slot, frame.parameters)), *frame.dimensions.values()),
        calls={roots[0]: frame.parameters},
    )


def _parameter_slot(parameter: p.Pattern) -> p.Slot | None:
    named = parameter.present if isinstance(parameter, p.Optional) else parameter
    return named.slot if isinstance(named, p.Named) else None


def _any_of(rules: Sequence[p.Rule]) -> p.Rule:
    """One rule that matches what each does, and then has that one's conditions and replacement."""
    first, slots = rules[0], [p.Slot(rule.name) for rule in rules]
    if first.emit and any(rule.emit and rule.emit.op != first.emit.op for rule in rules):
        raise fault_at(first.emit.span, "a rule emits one op, whichever it has matched; use 'rewrite'")

    def chosen(low: int, high: int) -> p.Pattern:
        if high - low == 1:
            return rules[low].replacements[0]
        span, middle = first.replacements[0].span, (low + high) // 2
        marks = (p.Named(span, slot, p.Anything(span)) for slot in slots[low:middle])
        test = p.Computed(span, "Or", tuple(p.Computed(span, "present", (mark,)) for mark in marks))
        return p.Computed(span, "If", (test, chosen(low, middle), chosen(middle, high)))

    pairs = list(zip(rules, slots, strict=True))
    return replace(
        first,
        pattern=p.Choice(first.pattern.span, tuple(marked(rule.pattern, slot) for rule, slot in pairs)),
        conditions=tuple(replace(each, within=slot) for rule, slot in pairs for each in rule.conditions),
        replacements=(chosen(0, len(rules)),) if first.replacements else (),
        parameters=tuple(slot for rule in rules for slot in rule.parameters),
        calls={},
    )


def _replacements(
    statement: syntax.Statement, roots: int, expander: Expander, frame: Frame
) -> tuple[p.Pattern, ...]:
    """One op may stand for its first results."""
    formulas = tuple(expander.formula(formula, frame) for formula in statement.formulas)
    if len(formulas) == roots:
        return formulas
    if len(formulas) > 1 or not isinstance(op := formulas[0], p.Op):
        message = (
            f"the yield has {roots} root{'s' * (roots > 1)}, but the {statement.keyword} {len(formulas)}"
        )
        raise fault_at(statement.span, message)
    node = p.Slot(op.op)
    return tuple(p.Result(op.span, op, index, roots, node) for index in range(roots))


def _emitted(replacement: p.Pattern) -> p.Op:
    part = unnamed(replacement)
    if isinstance(part, p.Computed) and part.function == "If":
        return _emitted(part.arguments[1])
    if isinstance(part, p.Op | p.Result):
        return part if isinstance(part, p.Op) else part.op
    raise fault_at(replacement.span, "emit needs an op; use 'rewrite' to replace a match by a value")


def _example(example: syntax.Example, rule: syntax.Definition, scope: Scope) -> p.Example:
    """An example sees the rule's names, except those that its `with` declares anew."""
    own = {parameter.name.text for parameter in example.parameters}
    kept = [replace(parameter, value=None) for parameter in rule.parameters if parameter.name.text not in own]
    lets = tuple(let for let in rule.lets if let.name.text not in own)
    yields = (syntax.Statement(example.span, "yield", example.formulas),)
    parameters = (*kept, *example.parameters)
    definition = replace(
        rule, parameters=parameters, lets=lets, yields=yields, conditions=(), replacements=()
    )
    expander = Expander(example.span)
    frame = expander.enter(definition, scope, {})
    first, *others = (expander.formula(formula, frame) for formula in example.formulas)
    return p.Example(example.span, example.matches, first, tuple(others), tuple(expander.conditions))


def _bare_result(pattern: p.Pattern) -> p.Pattern | None:
    """A part that makes the whole rule match a value and no node."""
    seen, pending = set(), [pattern]
    while pending:
        current = pending.pop()
        if current in seen or isinstance(current, p.Op) or (isinstance(current, p.Then) and current.least):
            continue
        seen.add(current)
        if not p.children(current):
            return current
        pending += p.children(current)
    return None
