"""The faults that show once a rule's calls are written out: what can never match, be computed or fire."""

from collections.abc import Iterator
from dataclasses import replace

from patterns import ops
from patterns import pattern as p
from patterns.data import items
from patterns.diagnostics import Diagnostic, Span, suggestion
from patterns.enums import choices_of
from patterns.functions import ARITHMETIC, FUNCTIONS, MATH

KEEP_OPS = "write 'emit my.domain.Op(...) with body' to keep them"
_RESERVED_DOMAINS = ("ai.onnx.", "com.microsoft.", "fusematch.")  # whose ops run in place of a function


def rule_faults(rule: p.Rule) -> Iterator[Diagnostic]:
    subjects = [
        condition.subject for condition in rule.conditions if condition.subject and not condition.negated
    ]
    matched = {part for root in (*rule.roots, *subjects) for part in p.walk(root)}
    checker = _Checker({slot for part in matched for slot in p.slots_of(part)})
    inputs = (given for part in matched if isinstance(part, p.Op) for given in part.inputs if given)
    mistaken = {given: hint for given in inputs if (hint := math_hint(given))}
    yield from (Diagnostic(given.span, hint) for given, hint in mistaken.items())
    for part in matched:
        if isinstance(part, p.Computed) and part not in mistaken:
            yield from checker.data(part, "is computed with")
        elif isinstance(part, p.Items):
            yield from _item_faults(part)
    for condition in rule.conditions:
        if condition.within is None or condition.within in checker.bound:
            yield from checker.data(condition.test, "is tested")
        is_own_test = condition.within is None and condition.subject is None
        if is_own_test and isinstance(condition.test, p.Literal) and not condition.test.value:
            yield Diagnostic(condition.span, "this never holds, so the rule never matches", fatal=False)
    for replacement in rule.replacements:
        if rule.body_op:  # there `...` says what to write
            replacement = replace(rule.body_op, open_ended=False)
        if p.is_none(replacement) or isinstance(replacement, p.Anything):
            yield Diagnostic(replacement.span, "a root cannot be replaced by nothing")
        yield from checker.value(replacement, "emit" if rule.emit else "rewrite")
    yield from _root_faults(rule)
    yield from _body_faults(rule)
    yield from _idle_replacement(rule)
    written = (part for replacement in rule.replacements for part in p.read_by(replacement))
    for op in (part for part in (*matched, *written) if isinstance(part, p.Op) and not part.domain):
        yield from _enum_faults(op)


def _body_faults(rule: p.Rule) -> Iterator[Diagnostic]:
    if (emit := rule.emit) is None:
        return
    if not rule.with_body:
        if not rule.other_roots and any(p.final_thens(rule.pattern)):
            message = (
                f"this emit would delete the ops that 'then' adds; {KEEP_OPS}, or name them in the yield"
            )
            yield Diagnostic(emit.span, message, fatal=False, once_allowed=True)
    elif not emit.domain or f"{emit.domain}.".startswith(_RESERVED_DOMAINS):
        yield Diagnostic(
            emit.span, f"an op with a body needs a domain of your own, as in my.backend.{emit.op}"
        )
    elif rule.merged and (emit.inputs or not emit.open_ended):
        yield Diagnostic(emit.span, f"the inputs of merged groups are written {emit.domain}.{emit.op}(...)")


def _enum_faults(op: p.Op) -> Iterator[Diagnostic]:
    for name, value in op.settings.items():
        choices = choices_of(op.op, name)
        for literal in (part for part in p.walk(value) if isinstance(part, p.Literal)) if choices else ():
            for text in items(literal.value):
                if isinstance(text, str) and text not in choices:
                    hint = suggestion(text, choices) or f"; it takes {', '.join(choices)}"
                    yield Diagnostic(
                        literal.span, f"'{name}' of {op.op} cannot be '{text}'{hint}", fatal=False
                    )


def _idle_replacement(rule: p.Rule) -> Iterator[Diagnostic]:
    if not rule.replacements or rule.other_roots or rule.with_body:
        return
    [replacement], emit, root = rule.replacements, rule.emit, rule.pattern
    ops_matched = [part for part in p.walk(root) if isinstance(part, p.Op | p.Then)]
    if (
        emit
        and isinstance(root, p.Op)
        and ops_matched == [root]
        and (root.domain, root.op) == (emit.domain, emit.op)
    ):
        message = f"this emit can never fire: the match is one {emit.op} already; use 'rewrite' to change it"
        yield Diagnostic(replacement.span, message, fatal=False)
    elif rule.rewrites and not isinstance(root, p.Choice) and _repeats(replacement.span, root.span):
        yield Diagnostic(
            replacement.span, "this rewrite can never fire: it would change nothing", fatal=False
        )


def _repeats(one: Span, other: Span) -> bool:
    """Two calls of one def share its span, whatever their arguments."""
    return one != other and one.text == other.text


def _item_faults(items: p.Items) -> Iterator[Diagnostic]:
    if any(isinstance(item, p.Op | p.Then | p.Result) for item in items.items):
        yield Diagnostic(items.span, "a list holds only numbers, strings, names and dimensions")


def math_hint(given: p.Pattern | None) -> str | None:
    """For `sqrt(x)` where `Sqrt(x)` was meant."""
    if isinstance(given, p.Computed) and given.function in MATH:
        operand = given.arguments[0]
        if isinstance(operand, p.Op) or (isinstance(operand, p.Named) and not operand.guards):
            return f"{given.function} takes a number; did you mean the op '{given.function.capitalize()}'?"
    return None


def _root_faults(rule: p.Rule) -> Iterator[Diagnostic]:
    """A later root is sought near what the earlier ones have bound."""
    known: set[p.Slot] = set()
    for root in rule.roots if rule.other_roots else ():
        slots = {part.slot for part in p.walk(root) if isinstance(part, p.Named | p.Result)}
        if root is not rule.pattern and known.isdisjoint(slots):
            yield Diagnostic(root.span, "this root shares no name with the roots before it")
        known |= slots


class _Checker:
    def __init__(self, bound: set[p.Slot]) -> None:
        self.bound = bound
        self._seen: set[tuple[p.Pattern, bool]] = set()

    def _is_new(self, pattern: p.Pattern, as_data: bool) -> bool:
        is_bound = isinstance(pattern, p.Named | p.Optional | p.Dimension) and pattern.slot in self.bound
        is_new = not is_bound and (pattern, as_data) not in self._seen
        self._seen.add((pattern, as_data))
        return is_new

    def data(self, pattern: p.Pattern, use: str) -> Iterator[Diagnostic]:
        if not self._is_new(pattern, as_data=True):
            return
        if unbound := _unbound(pattern, use):
            yield unbound
        elif isinstance(pattern, p.Op) and (pattern.domain or pattern.op not in ARITHMETIC):
            name = pattern.op.lower().removeprefix("reduce")
            hint = (
                f"did you mean '{name}'?"
                if name in FUNCTIONS
                else "give it a name, and use that in the yield"
            )
            yield Diagnostic(pattern.span, f"the op {pattern.op} cannot be computed here; {hint}")
        elif isinstance(pattern, p.Choice):
            yield Diagnostic(pattern.span, "alternatives cannot be computed; write 'or', or 'x in [a, b]'")
        elif isinstance(pattern, p.Anything | p.Then):
            yield Diagnostic(pattern.span, f"'{pattern.span.text}' has no value to compute with")
        elif not (isinstance(pattern, p.Computed) and pattern.function == "present"):
            for part in p.operands(pattern):
                yield from self.data(part, use)

    def value(self, pattern: p.Pattern, word: str) -> Iterator[Diagnostic]:
        use = "is emitted" if word == "emit" else "is in the rewrite"
        if not self._is_new(pattern, as_data=False) or isinstance(pattern, p.Optional):
            return
        if unbound := _unbound(pattern, use):
            yield unbound
        elif isinstance(pattern, p.Computed) and pattern.function == "If":
            yield from self.data(pattern.arguments[0], use)
            for option in pattern.arguments[1:]:
                yield from self.value(option, word)
        elif isinstance(pattern, p.Computed | p.Items):
            yield from self.data(pattern, use)
        elif reason := _why_never_built(pattern, self.bound):
            yield Diagnostic(pattern.span, f"this {word} can never fire: {reason}", fatal=word == "rewrite")
        else:
            parts = pattern.options[:1] if isinstance(pattern, p.Choice) else p.children(pattern)
            for part in parts:
                yield from self.value(part, word)


def _unbound(pattern: p.Pattern, use: str) -> Diagnostic | None:
    if isinstance(pattern, p.Dimension) or (
        isinstance(pattern, p.Named) and isinstance(pattern.inner, p.Anything)
    ):
        message = f"'{pattern.slot.name}' {use}, but the yield never binds it"
        return Diagnostic(pattern.span, message, fatal=isinstance(pattern, p.Named))
    return None


def _why_never_built(pattern: p.Pattern, bound: set[p.Slot]) -> str | None:
    if isinstance(pattern, p.Then):
        return "'then' does not say which ops to write"
    if not isinstance(pattern, p.Op):
        return None
    if pattern.open_ended:
        return "'...' does not say what to write; bind the attributes with '...rest'"
    if pattern.rest and pattern.rest not in bound:
        return f"no op of the yield ends in '...{pattern.rest.name}'"
    signature = None if pattern.domain else ops.signature(pattern.op)
    for name, value in pattern.settings.items():
        guards = value.guards if isinstance(value, p.Named) else ()
        varies = guards and all("computed" in guard.words for guard in guards)
        if varies and not (signature and name in signature.inputs):
            return f"the attribute '{name}' needs a constant, but its guard says 'computed'"
    for position, name in enumerate(signature.inputs[: signature.min_inputs] if signature else ()):
        given = pattern.settings.get(name) or next(iter(pattern.inputs[position:]), None)
        if isinstance(given, p.Anything) or (given is None and not pattern.rest):
            return f"{pattern.op} needs its input '{name}'"
    for name in sorted(signature.required if signature else ()):
        if isinstance(pattern.settings.get(name), p.Anything):
            return f"{pattern.op} needs a value for '{name}'"
    return None
