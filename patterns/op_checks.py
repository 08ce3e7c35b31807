"""Check a call of an ONNX op against its schema."""

from collections.abc import Iterator
from dataclasses import replace

from patterns import ops, syntax
from patterns.diagnostics import Diagnostic, suggestion
from patterns.scope import Scope

_KINDS = {
    "INT": "a whole number",
    "FLOAT": "a number",
    "STRING": "a string",
    "INTS": "a list of whole numbers",
    "FLOATS": "a list of numbers",
    "STRINGS": "a list of strings",
}


def op_faults(call: syntax.Call) -> Iterator[Diagnostic]:
    op = call.callee.text.removeprefix("ai.onnx.")
    if "." in op:  # another domain, whose schemas are not at hand
        return
    if (signature := ops.signature(op)) is None:
        yield Diagnostic(call.callee.span, f"unknown op '{op}'{suggestion(op, ops.op_names())}")
        return
    if signature.has_body:
        yield Diagnostic(call.callee.span, f"{op} cannot be in a rule; rules apply inside its body")
        return
    by_position = {signature.setting_at(position) for position in range(len(call.arguments))}
    for name, value in call.keywords:
        if name.text not in signature.attributes:
            hint = suggestion(name.text, signature.attributes)
            known = hint or f"; it has {', '.join(sorted(signature.attributes)) or 'none'}"
            yield Diagnostic(name.span, f"{op} has no attribute '{name.text}'{known}")
        elif name.text in by_position:
            yield Diagnostic(name.span, f"'{name.text}' is already given by position")
        elif not _fits(value, kind := signature.attributes[name.text]):
            yield Diagnostic(value.span, f"'{name.text}' of {op} takes {_KINDS[kind]}")
    yield from _arity_faults(call, signature)


def member_calls(call: syntax.Call, scope: Scope) -> list[syntax.Call]:
    """The call of a class, for each of its ops that can take the arguments."""
    calls = (replace(call, callee=replace(call.callee, text=op)) for op in sorted(scope.ops_of(call.callee)))
    return [
        each for each in calls if each.callee.text in scope.vocabulary.unlisted or not any(op_faults(each))
    ]


def _arity_faults(call: syntax.Call, signature: ops.Signature) -> Iterator[Diagnostic]:
    op, given = call.callee.text, len(call.arguments)
    named = {name.text for name, _ in call.keywords}
    least, most = signature.min_inputs, signature.max_inputs
    lacking = any(signature.setting_at(position) not in named for position in range(given, least))
    spreads = [part for part in call.arguments if isinstance(part, syntax.Spread)]
    if spreads and not signature.is_variadic:
        yield Diagnostic(spreads[0].span, f"{op} has a fixed number of inputs, so it takes no '*'")
    if call.rest:  # it may hold the inputs that are settings
        lacking = any(signature.setting_at(position) is None for position in range(given, least))
    if given > most or (lacking and not call.open_ended):
        wanted = least if least == most else f"at least {least}" if most > 99 else f"{least} to {most}"
        inputs = f"{wanted} input{'' if most == 1 else 's'} ({', '.join(signature.inputs)})"
        yield Diagnostic(call.span, f"{op} takes {inputs}, but has {given} here")
    if not call.open_ended and not call.rest:
        for name in sorted(signature.required - named):
            yield Diagnostic(call.span, f"{op} needs the attribute '{name}'; {name}=_ accepts any value")


def _fits(value: syntax.Expression, kind: str) -> bool:
    if kind not in _KINDS:
        return True
    match value:
        case syntax.Alternatives():
            return all(_fits(option, kind) for option in value.options)
        case syntax.Arithmetic(op="Neg"):
            return _fits(value.operands[0], kind)
        case syntax.Items():
            return kind.endswith("S") and all(_fits(item, kind[:-1]) for item in value.items)
        case syntax.Constant(value=str()):
            return kind == "STRING"
        case syntax.Constant(value=int() | float() as number):
            return kind == "FLOAT" or (kind == "INT" and float(number).is_integer())
    return True
