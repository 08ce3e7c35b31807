"""Ops as Markdown, from the schemas of ONNX and of onnxruntime."""

import inspect
from typing import Any

import onnx

from matcher.graph.operands import schema_of
from matcher.ops import defaults
from matcher.rewrite.contrib import contrib_schema
from patterns import ops
from patterns.enums import choices_of

_NEWEST = onnx.defs.onnx_opset_version()
_MAX_DOC = 600  # characters


def schema_named(name: str) -> Any:
    domain, _, op = name.removeprefix("ai.onnx.").rpartition(".")
    return contrib_schema(domain, op) if domain else schema_of(op, _NEWEST)


def attributes_of(name: str) -> dict[str, str]:
    """Each with its kind. Those of a standard op are the ones that any opset has."""
    if signature := ops.signature(name.removeprefix("ai.onnx.")):
        return signature.attributes
    schema = schema_named(name)
    return {key: formal.type.name for key, formal in schema.attributes.items()} if schema else {}


def signature_text(name: str) -> str:
    marks = {"Optional": "?", "Variadic": "..."}
    inputs = [formal.name + marks.get(formal.option.name, "") for formal in schema_named(name).inputs]
    named = (f"{attribute}=" for attribute in schema_named(name).attributes)
    return f"{name}({', '.join([*inputs, *named])})"


def _summary(text: str | None) -> str:
    text = " ".join(inspect.cleandoc(text or "").split("\n\n")[0].split())
    return text if len(text) <= _MAX_DOC else text[:_MAX_DOC].rpartition(" ")[0] + " ..."


def attribute_text(name: str, attribute: str) -> str:
    schema, facts = schema_named(name), [attributes_of(name)[attribute].lower()]
    formal = schema.attributes.get(attribute) or next((i for i in schema.inputs if i.name == attribute), None)
    if (default := defaults(name, _NEWEST).get(attribute)) is not None:
        facts.append(f"default {default:.6g}" if isinstance(default, float) else f"default {default!r}")
    facts += ["required"] * bool(getattr(formal, "required", False))
    if choices := choices_of(name, attribute):
        facts.append(f"one of {', '.join(choices)}")
    return f"`{attribute}` ({'; '.join(facts)}) {_summary(formal and formal.description)}".strip()


def op_text(name: str) -> str:
    schema = schema_named(name)
    lines = [f"```\n{signature_text(name)}\n```", _summary(schema.doc)]
    for title, formals in (("Inputs", schema.inputs), ("Results", schema.outputs)):
        rows = [f"- `{formal.name}` {_summary(formal.description)}".strip() for formal in formals]
        lines += [f"**{title}**", "\n".join(rows)] if rows else []
    if rows := [f"- {attribute_text(name, attribute)}" for attribute in sorted(attributes_of(name))]:
        lines += ["**Attributes**", "\n".join(rows)]
    return "\n\n".join(filter(None, lines))
