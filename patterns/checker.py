"""Find the faults of a syntax tree: names, arity, guards and recursion."""

from collections import Counter
from collections.abc import Iterable, Iterator

from patterns import ops, syntax
from patterns.builtins import CONSTANTS, GUARD_WORDS
from patterns.diagnostics import Diagnostic, suggestion
from patterns.functions import FUNCTIONS, arity
from patterns.limits import MAX_INSTANCES
from patterns.op_checks import member_calls, op_faults
from patterns.op_parameters import instances, op_parameters
from patterns.rule_checks import KEEP_OPS
from patterns.scope import Item, Scope


def check(scope: Scope) -> tuple[list[Diagnostic], list[syntax.Definition]]:
    """All faults, and the definitions that neither have a fatal one nor rely on an item that has."""
    faults = scope.duplicates()
    needs: dict[Item, set[Item]] = {}
    broken: set[Item] = set()
    for file in scope.files:
        for item in file.items:
            checker = _Checker(scope)
            found = list(checker.item(item))
            faults += found
            needs[item] = checker.needs
            if checker.needs_unparsed or any(fault.fatal for fault in found):
                broken.add(item)
    sound = []
    for item in needs:
        reached = _reachable(item, needs)
        if item in reached:
            faults.append(Diagnostic(item.name.span, f"recursion: '{item.name.text}' refers to itself"))
            broken.add(item)
    for definition in scope.definitions():
        if definition not in broken and broken.isdisjoint(_reachable(definition, needs)):
            sound.append(definition)
    return faults, sound


def _reachable(start: Item, needs: dict[Item, set[Item]]) -> set[Item]:
    reached: set[Item] = set()
    pending = [start]
    while pending:
        fresh = needs.get(pending.pop(), set()) - reached
        reached |= fresh
        pending += fresh
    return reached


def _repeated(names: Iterable[syntax.Name], what: str) -> Iterator[Diagnostic]:
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.text] += 1
        if seen[name.text] > 1 and name.text != "_":
            yield Diagnostic(name.span, f"'{name.text}' is {what} twice")


class _Checker:
    """Checks one item, and notes the items that it relies on."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.classes = scope.vocabulary.classes
        self.needs: set[Item] = set()
        self.needs_unparsed = False

    def item(self, item: Item) -> Iterator[Diagnostic]:
        name = item.name
        if isinstance(item, syntax.Definition):
            if name.text[0].isupper():
                yield Diagnostic(name.span, "capitalised names are ops and classes; use lower case")
            yield from self._instances(item)
            return
        if not name.text[0].isupper() or name.text in self.classes or ops.signature(name.text):
            yield Diagnostic(name.span, "a class needs a capitalised name that no op or built-in class has")
        for member in item.members:
            yield from self._step(member)

    def _instances(self, definition: syntax.Definition) -> Iterator[Diagnostic]:
        named = op_parameters(definition)
        faults = [fault for names in named.values() for name in names for fault in self._step(name)]
        if named and (not definition.is_rule or any(len(each.formulas) > 1 for each in definition.yields)):
            faults.append(Diagnostic(definition.name.span, "only a rule with one root can take an op"))
        if len(written_out := [] if faults else instances(definition, self.scope)) > MAX_INSTANCES:
            faults.append(Diagnostic(definition.name.span, f"its ops combine in over {MAX_INSTANCES} ways"))
        yield from faults or (fault for instance in written_out for fault in self._definition(instance))

    def _definition(self, definition: syntax.Definition) -> Iterator[Diagnostic]:
        bindings = definition.parameters + definition.lets
        yield from _repeated((binding.name for binding in bindings), "defined")
        if len(definition.yields) != 1:
            span = definition.yields[1].formulas[0].span if definition.yields else definition.name.span
            hint = "; several roots are written 'yield a, b'" if definition.yields else ""
            yield Diagnostic(span, f"'{definition.name.text}' needs exactly one yield{hint}")
        known = definition.dimensions | {parameter.name.text for parameter in definition.parameters}
        for parameter in definition.parameters:
            yield from self._binding(parameter, set())
        for let in definition.lets:
            yield from self._binding(let, known)
            known.add(let.name.text)
        for formula in definition.matched + definition.reading:
            yield from self._formula(formula, known)
        yield from _unused(definition)
        yield from self._rule_parts(definition)

    def _rule_parts(self, definition: syntax.Definition) -> Iterator[Diagnostic]:
        replacing = [statement.formulas[0] for statement in definition.replacements]
        others = [formula for statement in definition.yields for formula in statement.formulas[1:]]
        if not definition.is_rule:
            for part in (*replacing, *definition.examples, *others):
                yield Diagnostic(part.span, "only a rule can have this, not a def")
        for part in replacing[1:]:
            yield Diagnostic(part.span, "a rule has one emit or one rewrite; write 'a, b' for several roots")
        if definition.as_written and replacing:
            word = definition.replacements[0].keyword
            message = f"an 'as written' rule cannot {word}: normalization may remove the values that it binds"
            yield Diagnostic(replacing[0].span, message)
        yield from self._replacement_faults(definition)
        if definition.as_written and definition.except_in:
            yield Diagnostic(definition.except_in[0].span, "an 'as written' rule cannot have 'except in'")
        for example in definition.examples:
            for parameter in example.parameters:
                yield from self._binding(parameter, set())
            for formula in example.formulas:
                yield from self._formula(formula, None)
        # A rule may give way to one that calls it, so this is not a need.
        for name in filter(None, (*definition.except_in, definition.counts_as)):
            rules = [item for item in self.scope.candidates(name) if getattr(item, "is_rule", False)]
            if not rules and name.text not in self.scope.unparsed:
                hint = suggestion(name.text, self.scope.names())
                yield Diagnostic(name.span, f"unknown rule '{name.text}'{hint}")

    def _replacement_faults(self, definition: syntax.Definition) -> Iterator[Diagnostic]:
        for statement in definition.replacements:
            first, *others = statement.formulas
            if statement.with_body and statement.keyword == "rewrite":
                yield Diagnostic(statement.span, "only an emit can have a body")
            elif statement.with_body and (others or not (isinstance(first, syntax.Call) and first.is_op)):
                yield Diagnostic(first.span, "'with body' follows one op, as in my.backend.Region(...)")
            elif definition.merged and not statement.with_body:
                yield Diagnostic(statement.span, f"this would delete the ops of merged groups; {KEEP_OPS}")
            for part in (part for formula in statement.formulas for part in syntax.walk(formula)):
                if isinstance(part, syntax.Call) and self.scope.is_class(part.callee):
                    hint = f"bind its op with a parameter, as in f: {part.callee.text}"
                    yield Diagnostic(part.span, f"a class does not say which op to write; {hint}")

    def _binding(self, binding: syntax.Binding, known: set[str]) -> Iterator[Diagnostic]:
        for guard in binding.guards:
            for word in guard.words:
                if word.text not in GUARD_WORDS:
                    hint = suggestion(word.text, GUARD_WORDS) or f"; there are {', '.join(GUARD_WORDS)}"
                    yield Diagnostic(word.span, f"unknown guard '{word.text}'{hint}")
            if len(guard.shapes) > 1 or any(shape.count("...") > 1 for shape in guard.shapes):
                yield Diagnostic(guard.span, "a guard has one shape, with at most one '...'")
        if binding.value:
            yield from self._formula(binding.value, known)

    def _formula(self, formula: syntax.Expression, known: set[str] | None) -> Iterator[Diagnostic]:
        """In an example, where `known` is None, a new name is a new input."""
        for part in syntax.walk(formula):
            if isinstance(part, syntax.Name) and known is not None:
                if part.text not in known and part.text not in CONSTANTS and part.text != "_":
                    hint = suggestion(part.text, known) or "; add it to the signature, or define it above"
                    yield Diagnostic(part.span, f"unbound name '{part.text}'{hint}")
            elif isinstance(part, syntax.Call):
                yield from _repeated((name for name, _ in part.keywords), "given")
                yield from self._op(part) if part.is_op else self._call(part)
            elif isinstance(part, syntax.Then):
                for step in part.steps:
                    yield from self._step(step)

    def _resolve(self, name: syntax.Name) -> list[Item]:
        found = self.scope.candidates(name)
        self.needs.update(found)
        self.needs_unparsed |= name.text in self.scope.unparsed
        return found

    def _step(self, name: syntax.Name) -> Iterator[Diagnostic]:
        found = self._resolve(name)
        if len(found) > 1:
            yield _ambiguous(name, found)
        elif signature := ops.signature(name.text):
            if signature.has_body:
                yield Diagnostic(name.span, f"{name.text} cannot be in a group; rules apply inside its body")
        elif not (found and isinstance(found[0], syntax.OpClass)) and name.text not in (
            self.classes.keys() | self.scope.unparsed
        ):
            classes = [known for known in self.scope.names() if known[0].isupper()]
            hint = suggestion(name.text, [*self.classes, *classes, *ops.op_names()])
            yield Diagnostic(name.span, f"unknown op or class '{name.text}'{hint}")

    def _op(self, call: syntax.Call) -> Iterator[Diagnostic]:
        name = call.callee
        if self.scope.is_class(name) or name.text in self.scope.unparsed:
            yield from self._step(name)
            if name.text not in self.scope.unparsed and not member_calls(call, self.scope):
                yield Diagnostic(call.span, f"no op of {name.text} takes these arguments; '...' accepts any")
        elif name.text not in self.scope.vocabulary.unlisted:
            yield from op_faults(call)

    def _call(self, call: syntax.Call) -> Iterator[Diagnostic]:
        name, found = call.callee, self._resolve(call.callee)
        for spread in (part for part in call.arguments if isinstance(part, syntax.Spread)):
            yield Diagnostic(spread.span, "'*' stands only among an op's inputs or in a list")
        if len(found) > 1:
            yield _ambiguous(name, found)
        elif found and isinstance(found[0], syntax.Definition):
            yield from _argument_faults(call, found[0])
        elif name.text in FUNCTIONS:
            least, most = arity(name.text)
            if not least <= len(call.arguments) <= most or call.keywords or call.open_ended or call.rest:
                count = least if least == most else f"at least {least}" if most > 9 else f"{least} to {most}"
                yield Diagnostic(call.span, f"{name.text} takes {count} argument{'s' * (most != 1)}")
        elif name.text not in self.scope.unparsed:
            hint = suggestion(name.text, [*self.scope.names(), *FUNCTIONS, *ops.op_names()])
            yield Diagnostic(name.span, f"unknown rule, def or function '{name.text}'{hint}")


def _ambiguous(name: syntax.Name, found: list[Item]) -> Diagnostic:
    places = " and ".join(str(item.name.span) for item in found[:2])
    return Diagnostic(name.span, f"'{name.text}' is ambiguous: it is defined at {places}")


def _argument_faults(call: syntax.Call, callee: syntax.Definition) -> Iterator[Diagnostic]:
    names = [parameter.name.text for parameter in callee.parameters]
    given = set(names[: len(call.arguments)])
    if call.rest:
        yield Diagnostic(call.rest.span, f"only an op takes '...{call.rest.text}'; pass it as an argument")
    if op_parameters(callee):
        yield Diagnostic(call.span, f"'{callee.name.text}' takes an op, so it cannot be called")
        return
    if any(len(statement.formulas) > 1 for statement in callee.yields):
        yield Diagnostic(call.span, f"'{callee.name.text}' has several roots, so it cannot be called")
    for keyword, _ in call.keywords:
        if keyword.text not in names:
            hint = suggestion(keyword.text, names)
            yield Diagnostic(keyword.span, f"'{callee.name.text}' has no parameter '{keyword.text}'{hint}")
        elif keyword.text in given:
            yield Diagnostic(keyword.span, f"'{keyword.text}' is already given by position")
    given |= {keyword.text for keyword, _ in call.keywords}
    lacking = [p.name.text for p in callee.parameters if p.name.text not in given and p.value is None]
    if len(call.arguments) > len(names) or (lacking and not call.open_ended):
        takes = f"{len(names)} argument{'' if len(names) == 1 else 's'} ({', '.join(names)})"
        hint = "; end with '...' to leave the others open" if lacking else ""
        count = len(call.arguments) + len(call.keywords)
        yield Diagnostic(call.span, f"'{callee.name.text}' takes {takes}, but has {count} here{hint}")


def _unused(definition: syntax.Definition) -> Iterator[Diagnostic]:
    def names_in(formulas: Iterable[syntax.Expression]) -> set[str]:
        parts = (part for formula in formulas for part in syntax.walk(formula))
        return {part.text for part in parts if isinstance(part, syntax.Name)}

    used = names_in(definition.matched + definition.reading)
    for let in reversed(definition.lets):
        if let.name.text in used and let.value:
            used |= names_in([let.value])
    for binding in definition.parameters + definition.lets:
        if (name := binding.name.text) not in used and name != "_" and definition.yields:
            yield Diagnostic(binding.name.span, f"unused name '{name}'", fatal=False)
