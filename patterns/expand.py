"""Checked syntax to patterns: resolve names, write out calls and compute constants."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from patterns import ops, syntax
from patterns import pattern as p
from patterns.builtins import CONSTANTS
from patterns.diagnostics import Diagnostic, RuleError, Span
from patterns.evaluation import UnprovenError, evaluate
from patterns.examples import Examples
from patterns.functions import ARITHMETIC, FUNCTIONS, OF_VALUES
from patterns.limits import MAX_DEPTH, MAX_PATTERN_SIZE
from patterns.op_parameters import instances
from patterns.rule_checks import math_hint
from patterns.scope import Scope


def expand(definition: syntax.Definition, scope: Scope, with_exceptions: bool = True) -> p.Rule:
    """Raises RuleError for the faults that show only now, such as a division by zero."""
    expander, written_out = _Expander(definition.name.span), instances(definition, scope)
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


def _rule(definition: syntax.Definition, scope: Scope, expander: "_Expander") -> p.Rule:
    frame = expander.enter(definition, scope, {})
    roots = [expander.formula(formula, frame) for formula in definition.yields[0].formulas]
    for root in roots:
        if bare := _bare_result(root):
            raise _fault(bare.span, math_hint(bare) or f"'{definition.name.text}' can match without any op")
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
        raise _fault(first.emit.span, "a rule emits one op, whichever it has matched; use 'rewrite'")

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
        pattern=p.Choice(first.pattern.span, tuple(_marked(rule.pattern, slot) for rule, slot in pairs)),
        conditions=tuple(replace(each, within=slot) for rule, slot in pairs for each in rule.conditions),
        replacements=(chosen(0, len(rules)),) if first.replacements else (),
        parameters=tuple(slot for rule in rules for slot in rule.parameters),
        calls={},
    )


def _replacements(
    statement: syntax.Statement, roots: int, expander: "_Expander", frame: "_Frame"
) -> tuple[p.Pattern, ...]:
    """One op may stand for its first results."""
    formulas = tuple(expander.formula(formula, frame) for formula in statement.formulas)
    if len(formulas) == roots:
        return formulas
    if len(formulas) > 1 or not isinstance(op := formulas[0], p.Op):
        message = (
            f"the yield has {roots} root{'s' * (roots > 1)}, but the {statement.keyword} {len(formulas)}"
        )
        raise _fault(statement.span, message)
    node = p.Slot(op.op)
    return tuple(p.Result(op.span, op, index, roots, node) for index in range(roots))


def _emitted(replacement: p.Pattern) -> p.Op:
    part = _unnamed(replacement)
    if isinstance(part, p.Computed) and part.function == "If":
        return _emitted(part.arguments[1])
    if isinstance(part, p.Op | p.Result):
        return part if isinstance(part, p.Op) else part.op
    raise _fault(replacement.span, "emit needs an op; use 'rewrite' to replace a match by a value")


def _unnamed(pattern: p.Pattern) -> p.Pattern:
    while isinstance(pattern, p.Named):
        pattern = pattern.inner
    return pattern


def _fault(span: Span, message: str) -> RuleError:
    return RuleError([Diagnostic(span, message)])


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
    expander = _Expander(example.span)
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


@lru_cache(maxsize=1024)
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


@dataclass
class _Frame:
    scope: Scope
    dimensions: dict[str, p.Slot]
    parameters: tuple[p.Pattern, ...] = ()
    values: dict[str, p.Pattern] = field(default_factory=dict)
    nodes: dict[syntax.Expression, tuple[p.Op, p.Slot]] = field(default_factory=dict)  # with several results


class _Expander:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._extents: dict[p.Pattern, tuple[int, int]] = {}
        self.conditions: list[p.Condition] = []  # of the calls so far
        self.calls: dict[p.Pattern, tuple[p.Pattern, ...]] = {}
        self._listed: dict[p.Pattern, Sequence[p.Pattern]] = {}  # a literal does not show its items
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
            frame.parameters += (frame.values[name],)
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
            inner = [self._extent(part) for part in self._listed.get(pattern) or p.operands(pattern)]
            size = 0 if isinstance(pattern, p.Named) else sum(size for _, size in inner)
            self._extents[pattern] = 1 + max((depth for depth, _ in inner), default=0), 1 + size
        return self._extents[pattern]

    def condition(self, where: syntax.Where, frame: _Frame, within: p.Slot | None = None) -> p.Condition:
        subject = self.formula(where.subject, frame) if where.subject else None
        return p.Condition(where.span, self.formula(where.test, frame), subject, within, where.negated)

    def _formula(self, formula: syntax.Expression, frame: _Frame) -> p.Pattern:
        span = formula.span
        if isinstance(formula, syntax.Constant):
            return p.Literal(span, formula.value)
        if isinstance(formula, syntax.Name):
            return _lookup(formula, frame)
        if isinstance(formula, syntax.Call):
            return self._op(formula, frame) if formula.is_op else self._call(formula, frame)
        if isinstance(formula, syntax.Result):
            return self._result(formula, frame)
        parts = tuple([self.formula(child, frame) for child in syntax.children(formula)])
        if isinstance(formula, syntax.Alternatives):
            return p.Choice(span, parts, formula.same)
        if isinstance(formula, syntax.Then):
            return _then(formula, parts[0], frame.scope)
        if isinstance(formula, syntax.Spread):
            return p.Spread(span, parts[0])
        if isinstance(formula, syntax.Items):
            self._listed[items := _items(span, parts)] = parts
            return items
        if isinstance(formula, syntax.Operation):
            return _compute(span, formula.function, parts)
        if formula.op in ARITHMETIC and all(map(_is_data, parts)):
            return _compute(span, formula.op, parts)
        return _op(span, formula.op, parts)

    def _result(self, result: syntax.Result, frame: _Frame) -> p.Result:
        if result.source not in frame.nodes:
            if not isinstance(op := _unnamed(self.formula(result.source, frame)), p.Op):
                raise _fault(result.source.span, "only an op has several results")
            frame.nodes[result.source] = op, p.Slot(op.op)
        op, node = frame.nodes[result.source]
        return p.Result(result.span, op, result.index, result.count, node)

    def _op(self, call: syntax.Call, frame: _Frame) -> p.Op:
        domain, _, name = call.callee.text.rpartition(".")
        domain = "" if domain == "ai.onnx" else domain
        signature = None if domain else ops.signature(name)
        settings = {
            ops.RENAMED.get((name, keyword.text), keyword.text): self.formula(value, frame)
            for keyword, value in call.keywords
        }
        inputs: list[p.Pattern | None] = []
        for position, argument in enumerate(call.arguments):
            operand = self.formula(argument, frame)
            if setting := signature and signature.setting_at(position):
                settings[setting] = operand
            elif isinstance(operand, p.Anything) and _only_holds_a_place(call, position, signature):
                operand = _or_absent(operand)
            inputs.append(None if setting or p.is_none(operand) else operand)
        while inputs and inputs[-1] is None:
            inputs.pop()
        for key, value in settings.items():
            # Where an opset takes it as an input, `a * b` may be a node of the graph.
            is_input = signature and key in signature.inputs
            settings[key] = _or_absent(value) if p.is_none(value) else value if is_input else _as_data(value)
        rest = _slot_of(call.rest, self.formula(call.rest, frame)) if call.rest else None
        return p.Op(
            call.span, name, _op(call.span, name, inputs).inputs, settings, domain, call.open_ended, rest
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
            inner = self.enter(callee, frame.scope.home_of(callee), given)
            result = self.formula(callee.yields[0].formulas[0], inner)
            if callee.conditions:
                within = p.Slot(name)
                self.conditions += [self.condition(where, inner, within) for where in callee.conditions]
                result = _marked(result, within)
            self.calls.setdefault(result, inner.parameters)
            return result
        return _compute(call.span, name, arguments)


def _marked(pattern: p.Pattern, slot: p.Slot) -> p.Pattern:
    """Binds `slot` wherever `pattern` matches, and leaves a final `then` free to grow."""
    if isinstance(pattern, p.Choice) and not pattern.same:
        return replace(pattern, options=tuple(_marked(option, slot) for option in pattern.options))
    if isinstance(pattern, p.Then) and any(isinstance(part, p.Op) for part in p.walk(pattern.seed)):
        return replace(pattern, seed=_marked(pattern.seed, slot))
    return p.Named(pattern.span, slot, pattern)


def _or_absent(pattern: p.Pattern) -> p.Optional:
    return p.Optional(pattern.span, p.Slot("_"), pattern, p.Literal(pattern.span, None))


def _slot_of(name: syntax.Name, pattern: p.Pattern) -> p.Slot:
    """That of the outermost caller, through which the others read it."""
    while isinstance(pattern, p.Named) and isinstance(pattern.inner, p.Named):
        pattern = pattern.inner
    if isinstance(pattern, p.Named) and isinstance(pattern.inner, p.Anything) and not pattern.guards:
        return pattern.slot
    raise _fault(name.span, f"'...{name.text}' needs a parameter with no guard and no default")


def _as_data(pattern: p.Pattern) -> p.Pattern:
    """An attribute or an item is no node, so arithmetic computes it."""
    if isinstance(pattern, p.Choice):
        return replace(pattern, options=tuple(map(_as_data, pattern.options)))
    if isinstance(pattern, p.Op) and not pattern.domain and pattern.op in ARITHMETIC:
        return p.Computed(pattern.span, pattern.op, p.children(pattern))
    return pattern


def _is_data(pattern: p.Pattern) -> bool:
    """An `if` may choose between values of the graph."""
    if isinstance(pattern, p.Computed) and pattern.function == "If":
        return all(map(_is_data, pattern.arguments[1:]))
    return isinstance(pattern, p.Literal | p.Computed | p.Items)


def _only_holds_a_place(call: syntax.Call, position: int, signature: ops.Signature | None) -> bool:
    """Whether an input is optional, and written only because a later one is."""
    is_optional = not signature or (position >= signature.min_inputs and not signature.is_variadic)
    return is_optional and position < len(call.arguments) - 1


def _items(span: Span, parts: Sequence[p.Pattern]) -> p.Pattern:
    if all(isinstance(part, p.Literal | p.Dimension) for part in parts):
        return _compute(span, "List", parts)
    items = p.Items(span, tuple(map(_as_data, parts)))
    # A list that binds nothing is a constant.
    binds = any(isinstance(part, p.Named | p.Anything | p.Choice | p.Op) for part in p.walk(items))
    return items if binds else _compute(span, "Join", [items])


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
        return p.Dimension(name.span, "Dimension", (), slot)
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
    layout = scope.vocabulary.classes.get("Layout", frozenset())
    least = int(then.quantifier in ("", "+"))
    most = 1 if then.quantifier in ("", "?") else None
    return p.Then(
        then.span, seed, names, least, most, then.every, views_only=bool(layout) and names >= layout
    )


def _compute(span: Span, function: str, parts: Sequence[p.Pattern]) -> p.Pattern:
    computed = p.Computed(span, function, tuple(parts))
    if function == "opset" or not all(isinstance(part, p.Literal) for part in parts):
        return computed
    try:
        return p.Literal(span, evaluate(computed, {}))
    except UnprovenError as error:
        if function in OF_VALUES:  # a caller may have given a literal for a value
            return computed
        raise _fault(span, f"this constant cannot be computed: {error}") from None
