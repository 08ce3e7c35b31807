"""Checked syntax to patterns: resolve names, write out calls and compute constants."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from patterns import ops, syntax
from patterns import pattern as p
from patterns.builtins import CONSTANTS, FUNCTIONS, OPERATORS
from patterns.diagnostics import Diagnostic, RuleError, Span
from patterns.limits import MAX_DEPTH, MAX_PATTERN_SIZE
from patterns.scope import Scope


def expand(definition: syntax.Definition, scope: Scope, with_exceptions: bool = True) -> p.Rule:
    """Raises RuleError for the faults that show only now, such as a division by zero."""
    expander = _Expander(definition.name.span)
    frame = expander.enter(definition, scope, {})
    pattern = expander.formula(definition.results[0], frame)
    if bare := _bare_result(pattern):
        raise _fault(bare.span, f"'{definition.name.text}' can match without any op")
    emit = expander.op(definition.emits[0], frame) if definition.emits else None
    exceptions = [
        expand(other, scope.home_of(other), with_exceptions=False)
        for name in (definition.except_in if with_exceptions else ())
        for other in scope.candidates(name)[:1]
        if isinstance(other, syntax.Definition)
    ]
    return p.Rule(
        definition.name.text,
        definition.name.span,
        definition.span,
        pattern,
        definition.priority,
        definition.as_written,
        tuple(exceptions),
        emit,
        tuple(_example(example, definition, scope) for example in definition.examples),
    )


def _fault(span: Span, message: str) -> RuleError:
    return RuleError([Diagnostic(span, message)])


def _example(example: syntax.Example, rule: syntax.Definition, scope: Scope) -> p.Example:
    """An example sees the rule's names, except those that its `with` declares anew."""
    own = {parameter.name.text for parameter in example.parameters}
    kept = [replace(parameter, value=None) for parameter in rule.parameters if parameter.name.text not in own]
    lets = tuple(let for let in rule.lets if let.name.text not in own)
    definition = replace(
        rule, parameters=(*kept, *example.parameters), lets=lets, results=(example.formula,), emits=()
    )
    expander = _Expander(example.span)
    frame = expander.enter(definition, scope, {})
    return p.Example(example.span, example.matches, expander.formula(example.formula, frame))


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


def _uses(definition: syntax.Definition) -> Counter[str]:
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
    results = [*definition.results, *definition.emits]
    inside: dict[str, Counter[str]] = {}
    once = sum((count(result, {}) for result in results), Counter[str]())
    for let in definition.lets:
        assert let.value is not None
        inside[let.name.text] = count(let.value, inside)
        once += count(let.value, {})
    return once & sum((count(result, inside) for result in results), Counter[str]())


@dataclass
class _Frame:
    scope: Scope
    dimensions: dict[str, p.Slot]
    values: dict[str, p.Pattern] = field(default_factory=dict)


class _Expander:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._extents: dict[p.Pattern, tuple[int, int]] = {}
        self._operands: dict[p.Pattern, Sequence[p.Pattern]] = {}  # of constants, which have no children
        self._open_formulas = 0
        self._size = 0

    def enter(self, definition: syntax.Definition, scope: Scope, given: Mapping[str, p.Pattern]) -> _Frame:
        frame = _Frame(scope, {name: p.Slot(name) for name in definition.dimensions})
        uses = _uses(definition)
        for parameter in definition.parameters:
            name = parameter.name.text
            argument = given.get(name)
            if argument is None or isinstance(argument, p.Anything):
                argument = self._open_argument(parameter, frame)
            frame.values[name] = self._named(parameter, argument, frame, uses[name] > 1)
        for let in definition.lets:
            assert let.value is not None
            value = self.formula(let.value, frame)
            frame.values[let.name.text] = self._named(let, value, frame, uses[let.name.text] > 1)
        return frame

    def _open_argument(self, parameter: syntax.Binding, frame: _Frame) -> p.Pattern:
        anything = p.Anything(parameter.span)
        if parameter.value is None:
            return anything
        default = self.formula(parameter.value, frame)
        if not isinstance(default, p.Literal):
            raise _fault(default.span, "a default must be a constant")
        return p.Optional(parameter.span, p.Slot(parameter.name.text), anything, default)

    def _named(self, binding: syntax.Binding, value: p.Pattern, frame: _Frame, shared: bool) -> p.Pattern:
        if isinstance(value, p.Optional):
            return replace(value, present=self._named(binding, value.present, frame, shared))
        # A name that adds no condition disappears, so that sums and products regroup across it.
        adds_nothing = not (binding.guards or shared or isinstance(value, p.Anything))
        if adds_nothing or isinstance(value, p.Literal | p.Computed):
            return value
        guards = tuple(_guard(guard, frame) for guard in binding.guards)
        return p.Named(binding.span, p.Slot(binding.name.text), value, guards, shared)

    def formula(self, formula: syntax.Expression, frame: _Frame) -> p.Pattern:
        self._size += 1
        self._open_formulas += 1
        self._limit(self._open_formulas, self._size)
        pattern = self._formula(formula, frame)
        self._limit(*self._extent(pattern))
        self._open_formulas -= 1
        return pattern

    def _limit(self, depth: int, size: int) -> None:
        if size > MAX_PATTERN_SIZE:
            raise _fault(self._span, f"with its calls written out, this has over {MAX_PATTERN_SIZE} parts")
        if depth > MAX_DEPTH:
            raise _fault(self._span, f"with its calls written out, this is nested over {MAX_DEPTH} deep")

    def _extent(self, pattern: p.Pattern) -> tuple[int, int]:
        """Depth and size as a tree, in which a value that keeps its name is one part."""
        if pattern not in self._extents:
            inner = [self._extent(part) for part in self._operands.get(pattern) or p.children(pattern)]
            size = 0 if isinstance(pattern, p.Named) else sum(size for _, size in inner)
            self._extents[pattern] = 1 + max((depth for depth, _ in inner), default=0), 1 + size
        return self._extents[pattern]

    def _constant(
        self, span: Span, function: Callable[..., Any], parts: Sequence[p.Pattern], numeric: bool = False
    ) -> p.Pattern:
        self._operands[constant := _compute(span, function, parts, numeric)] = parts
        return constant

    def _formula(self, formula: syntax.Expression, frame: _Frame) -> p.Pattern:
        span = formula.span
        if isinstance(formula, syntax.Constant):
            return p.Literal(span, formula.value)
        if isinstance(formula, syntax.Name):
            return _lookup(formula, frame)
        if isinstance(formula, syntax.Call):
            return self.op(formula, frame) if formula.is_op else self._call(formula, frame)
        parts = tuple([self.formula(child, frame) for child in syntax.children(formula)])
        if isinstance(formula, syntax.Alternatives):
            return p.Choice(span, parts, formula.same)
        if isinstance(formula, syntax.Then):
            return _then(formula, parts[0], frame.scope)
        if isinstance(formula, syntax.Items):
            if not _all_constant(parts):
                raise _fault(span, "a list holds only numbers, strings and dimensions")
            return self._constant(span, lambda *items: items, parts)
        if formula.op in OPERATORS and _all_constant(parts):
            return self._constant(span, OPERATORS[formula.op], parts, numeric=True)
        return _op(span, formula.op, parts)

    def op(self, call: syntax.Call, frame: _Frame) -> p.Op:
        domain, _, name = call.callee.text.rpartition(".")
        domain = "" if domain == "ai.onnx" else domain
        signature = None if domain else ops.signature(name)
        settings = {keyword.text: self.formula(value, frame) for keyword, value in call.keywords}
        inputs: list[p.Pattern | None] = []
        for position, argument in enumerate(call.arguments):
            operand = self.formula(argument, frame)
            if setting := signature and signature.setting_at(position):
                settings[setting] = operand
            inputs.append(None if setting else operand)
        while inputs and inputs[-1] is None:
            inputs.pop()
        return replace(
            _op(call.span, name, inputs), settings=settings, domain=domain, open_ended=call.open_ended
        )

    def _call(self, call: syntax.Call, frame: _Frame) -> p.Pattern:
        arguments = [self.formula(argument, frame) for argument in call.arguments]
        name = call.callee.text
        for callee in frame.scope.candidates(call.callee)[:1]:
            assert isinstance(callee, syntax.Definition)
            given = {
                param.name.text: value for param, value in zip(callee.parameters, arguments, strict=False)
            }
            given |= {keyword.text: self.formula(value, frame) for keyword, value in call.keywords}
            return self.formula(callee.results[0], self.enter(callee, frame.scope.home_of(callee), given))
        if not _all_constant(arguments):
            raise _fault(call.span, f"{name} takes a number; did you mean the op '{name.capitalize()}'?")
        return self._constant(call.span, FUNCTIONS[name], arguments, numeric=True)


def _op(span: Span, name: str, inputs: Sequence[p.Pattern | None]) -> p.Op:
    for operand in inputs:
        if isinstance(operand, p.Literal) and isinstance(operand.value, str):
            raise _fault(operand.span, "a string can only be an attribute")
    return p.Op(span, name, tuple(inputs))


def _lookup(name: syntax.Name, frame: _Frame) -> p.Pattern:
    if name.text == "_":
        return p.Anything(name.span)
    if name.text in frame.values:
        return frame.values[name.text]
    if slot := frame.dimensions.get(name.text):
        return p.Computed(name.span, frozenset([slot]), lambda sizes: sizes[slot])
    if name.text in CONSTANTS:
        return p.Literal(name.span, CONSTANTS[name.text])
    # Only an example gets here: the name is a new input.
    return frame.values.setdefault(name.text, p.Named(name.span, p.Slot(name.text), p.Anything(name.span)))


def _guard(guard: syntax.Guard, frame: _Frame) -> p.Guard:
    words = frozenset(word.text for word in guard.words)
    if not guard.shapes:
        return p.Guard(guard.span, words, None)
    shape = (frame.dimensions.get(axis, axis) if isinstance(axis, str) else axis for axis in guard.shapes[0])
    return p.Guard(guard.span, words, tuple(shape))


def _then(then: syntax.Then, seed: p.Pattern, scope: Scope) -> p.Then:
    names = frozenset(op for step in then.steps for op in scope.ops_of(step))
    least = int(then.quantifier in ("", "+"))
    most = 1 if then.quantifier in ("", "?") else None
    return p.Then(then.span, seed, names, least, most, then.every, views_only=names >= ops.CLASSES["Layout"])


def _all_constant(parts: Sequence[p.Pattern]) -> bool:
    return all(isinstance(part, p.Literal | p.Computed) for part in parts)


def _compute(
    span: Span, function: Callable[..., Any], parts: Sequence[p.Pattern], numeric: bool
) -> p.Pattern:
    def evaluate(sizes: Mapping[p.Slot, int]) -> Any:
        values = [part.evaluate(sizes) if isinstance(part, p.Computed) else part.value for part in parts]  # type: ignore[attr-defined]
        if numeric and not all(isinstance(value, int | float) for value in values):
            raise ValueError("it needs numbers")
        result = function(*values)
        return float(result) if isinstance(result, int) and not -(2**63) <= result < 2**63 else result

    slots = frozenset(slot for part in parts if isinstance(part, p.Computed) for slot in part.dimensions)
    if slots:
        return p.Computed(span, slots, evaluate)
    try:
        return p.Literal(span, evaluate({}))
    except (ArithmeticError, ValueError) as error:
        raise _fault(span, f"this constant cannot be computed: {error}") from None
