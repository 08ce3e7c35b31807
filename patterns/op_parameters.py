"""A parameter such as `f: Relu | Abs` stands for an op. Its rule is written out once for each."""

from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import islice, product
from typing import Any

from patterns import syntax
from patterns.limits import MAX_INSTANCES
from patterns.scope import Scope


def op_parameters(definition: syntax.Definition) -> dict[str, list[syntax.Name]]:
    """Each with the ops and classes that it names."""
    return {
        parameter.name.text: [guard.words[0] for guard in parameter.guards]
        for parameter in definition.parameters
        if parameter.guards
        and parameter.value is None
        and all(len(g.words) == 1 and not g.shapes and g.words[0].text[0].isupper() for g in parameter.guards)
    }


def instances(definition: syntax.Definition, scope: Scope) -> list[syntax.Definition]:
    """One more than MAX_INSTANCES if there are too many."""
    if not (named := op_parameters(definition)):
        return [definition]
    choices = [sorted({op for name in names for op in scope.ops_of(name)}) for names in named.values()]
    rest = replace(definition, parameters=tuple(p for p in definition.parameters if p.name.text not in named))
    chosen = islice(product(*choices), MAX_INSTANCES + 1)
    return [_with_ops(rest, dict(zip(named, ops, strict=True)), {}) for ops in chosen]


def _with_ops(part: Any, ops: Mapping[str, str], done: dict[syntax.Syntax, Any]) -> Any:
    """`done` keeps shared parts shared."""
    if isinstance(part, tuple):
        return tuple(_with_ops(item, ops, done) for item in part)
    if not isinstance(part, syntax.Syntax):
        return part
    if part not in done:
        changes = {field.name: _with_ops(getattr(part, field.name), ops, done) for field in fields(part)}
        if isinstance(part, syntax.Call) and part.callee.text in ops:
            changes["callee"] = replace(part.callee, text=ops[part.callee.text])
        done[part] = replace(part, **changes)
    return done[part]
