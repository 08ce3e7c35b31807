"""Checked formulas to patterns: resolve names, write out calls and compute constants."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from patterns import ops, syntax
from patterns import pattern as p
from patterns.builtins import CONSTANTS
from patterns.diagnostics import Diagnostic, RuleError, Span
from patterns.evaluation import UnprovenError, evaluate
from patterns.functions import ARITHMETIC, OF_VALUES
from patterns.limits import MAX_DEPTH, MAX_PATTERN_SIZE
from patterns.op_checks import member_calls
from patterns.scope import Scope
from patterns.uses import uses_of


def unnamed(pattern: p.Pattern) -> p.Pattern:
    while isinstance(pattern, p.Named):
        pattern = pattern.inner
    return pattern


def fault_at(span: Span, message: str) -> RuleError:
    return RuleError([Diagnostic(span, message)])


@dataclass
class Frame:
    scope: Scope
    dimensions: dict[str, p.Slot]
    parameters: tuple[p.Pattern, ...] = ()
    values: dict[str, p.Pattern] = field(default_factory=dict)
    nodes: dict[syntax.Expression, tuple[p.Op, p.Slot]] = field(default_factory=dict)  # with several results


class Expander:
    def __init__(self, span: Span) -> None:
        self._span = span
        self._extents: dict[p.Pattern, tuple[int, int]] = {}
        self.conditions: list[p.Condition] = []  # of the calls so far
        self.calls: dict[p.Pattern, tuple[p.Pattern, ...]] = {}
        self._listed: dict[p.Pattern, Sequence[p.Pattern]] = {}  # a literal does not show its items
        self._open_formulas = 0
        self._size = 0

    def enter(self, definition: syntax.Definition, scope: Scope, given: Mapping[str, p.Pattern]) -> Frame:
        frame = Frame(scope, {name: p.Slot(name) for name in definition.dimensions})
        uses = uses_of(definition)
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

    def _open_argument(self, parameter: syntax.Binding, frame: Frame) -> p.Pattern:
        anything = p.Anything(parameter.span)
        if parameter.value is None:
            return anything
        default = self.formula(parameter.value, frame)
        if not isinstance(default, p.Literal):
            raise fault_at(default.span, "a default must be a constant")
        return p.Optional(parameter.span, p.Slot(parameter.name.text), anything, default)

    def _named(self, binding: syntax.Binding, value: p.Pattern, frame: Frame, shared: bool) -> p.Pattern:
        if isinstance(value, p.Optional):
            return replace(value, present=self._named(binding, value.present, frame, shared))
        # A name that adds no condition disappears, so that sums and products regroup across it.
        adds_nothing = not (binding.guards or shared or isinstance(value, p.Anything))
        if adds_nothing or isinstance(value, p.Literal | p.Computed):
            return value
        guards = tuple(_guard(guard, frame) for guard in binding.guards)
        return p.Named(binding.span, p.Slot(binding.name.text), value, guards, shared)

    def formula(self, formula: syntax.Expression, frame: Frame) -> p.Pattern:
        self._size += 1
        self._open_formulas += 1
        self._limit(self._open_formulas, self._size)
        pattern = self._formula(formula, frame)
        self._limit(*self._extent(pattern))
        self._open_formulas -= 1
        return pattern

    def _limit(self, depth: int, size: int) -> None:
        if size > MAX_PATTERN_SIZE:
            raise fault_at(self._span, f"with its calls written out, this has over {MAX_PATTERN_SIZE} parts")
        if depth > MAX_DEPTH:
            raise fault_at(self._span, f"with its calls written out, this is nested over {MAX_DEPTH} deep")

    def _extent(self, pattern: p.Pattern) -> tuple[int, int]:
        """Depth and size as a tree, in which a value that keeps its name is one part."""
        if pattern not in self._extents:
            inner = [self._extent(part) for part in self._listed.get(pattern) or p.operands(pattern)]
            size = 0 if isinstance(pattern, p.Named) else sum(size for _, size in inner)
            self._extents[pattern] = 1 + max((depth for depth, _ in inner), default=0), 1 + size
        return self._extents[pattern]

    def condition(self, where: syntax.Where, frame: Frame, within: p.Slot | None = None) -> p.Condition:
        subject = self.formula(where.subject, frame) if where.subject else None
        return p.Condition(where.span, self.formula(where.test, frame), subject, within, where.negated)

    def _formula(self, formula: syntax.Expression, frame: Frame) -> p.Pattern:
        span = formula.span
        if isinstance(formula, syntax.Constant):
            return p.Literal(span, formula.value)
        if isinstance(formula, syntax.Name):
            return _lookup(formula, frame)
        if isinstance(formula, syntax.Call):
            return self._op_or_class(formula, frame) if formula.is_op else self._call(formula, frame)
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

    def _result(self, result: syntax.Result, frame: Frame) -> p.Result:
        if result.source not in frame.nodes:
            if not isinstance(op := unnamed(self.formula(result.source, frame)), p.Op):
                raise fault_at(result.source.span, "only an op has several results")
            frame.nodes[result.source] = op, p.Slot(op.op)
        op, node = frame.nodes[result.source]
        return p.Result(result.span, op, result.index, result.count, node)

    def _op_or_class(self, call: syntax.Call, frame: Frame) -> p.Pattern:
        given = {part: self.formula(part, frame) for part in syntax.children(call)}
        if not frame.scope.is_class(call.callee):
            return self._op(call, given)
        members = (replace(self._op(each, given), verbatim=True) for each in member_calls(call, frame.scope))
        return p.Choice(call.span, tuple(members))

    def _op(self, call: syntax.Call, given: Mapping[syntax.Expression, p.Pattern]) -> p.Op:
        domain, _, name = call.callee.text.rpartition(".")
        domain = "" if domain == "ai.onnx" else domain
        signature = None if domain else ops.signature(name)
        settings = {
            ops.RENAMED.get((name, keyword.text), keyword.text): given[value]
            for keyword, value in call.keywords
        }
        inputs: list[p.Pattern | None] = []
        for position, argument in enumerate(call.arguments):
            operand = given[argument]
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
        rest = _slot_of(call.rest, given[call.rest]) if call.rest else None
        return p.Op(
            call.span, name, _op(call.span, name, inputs).inputs, settings, domain, call.open_ended, rest
        )

    def _call(self, call: syntax.Call, frame: Frame) -> p.Pattern:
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
                result = marked(result, within)
            self.calls.setdefault(result, inner.parameters)
            return result
        return _compute(call.span, name, arguments)


def marked(pattern: p.Pattern, slot: p.Slot) -> p.Pattern:
    """Binds `slot` wherever `pattern` matches, and leaves a final `then` free to grow."""
    if isinstance(pattern, p.Choice) and not pattern.same:
        return replace(pattern, options=tuple(marked(option, slot) for option in pattern.options))
    if isinstance(pattern, p.Then) and any(isinstance(part, p.Op) for part in p.walk(pattern.seed)):
        return replace(pattern, seed=marked(pattern.seed, slot))
    return p.Named(pattern.span, slot, pattern)


def _or_absent(pattern: p.Pattern) -> p.Optional:
    return p.Optional(pattern.span, p.Slot("_"), pattern, p.Literal(pattern.span, None))


def _slot_of(name: syntax.Name, pattern: p.Pattern) -> p.Slot:
    """That of the outermost caller, through which the others read it."""
    while isinstance(pattern, p.Named) and isinstance(pattern.inner, p.Named):
        pattern = pattern.inner
    if isinstance(pattern, p.Named) and isinstance(pattern.inner, p.Anything) and not pattern.guards:
        return pattern.slot
    raise fault_at(name.span, f"'...{name.text}' needs a parameter with no guard and no default")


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
            raise fault_at(operand.span, "a string can only be an attribute")
    return p.Op(span, name, tuple(inputs))


def _lookup(name: syntax.Name, frame: Frame) -> p.Pattern:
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


def _guard(guard: syntax.Guard, frame: Frame) -> p.Guard:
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
        raise fault_at(span, f"this constant cannot be computed: {error}") from None
