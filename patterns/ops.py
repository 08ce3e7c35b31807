"""What the language knows of ops: ONNX's schemas merged over opsets, and what its caller adds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

import onnx.defs

RENAMED = {("Pad", "value"): "constant_value"}  # attributes that became inputs under another name
# Inputs that are settings like their neighbours, though no opset has them as attributes.
_LATE_SETTINGS = {"Slice": {"steps": "INTS"}, "Pad": {"constant_value": "FLOAT", "axes": "INTS"}}

OLDEST_OPSET = 7  # before it, broadcasting meant something else


@dataclass(frozen=True, eq=False)
class Vocabulary:
    classes: Mapping[str, frozenset[str]] = field(default_factory=dict)  # for `then`
    unlisted: frozenset[str] = frozenset()  # ops of the default domain that ONNX has no schema for


@dataclass(frozen=True)
class Signature:
    """An op over all supported opsets."""

    inputs: tuple[str, ...]  # of the newest version
    min_inputs: int
    max_inputs: int
    attributes: dict[str, str]  # name -> "INT", "FLOATS", "STRING" and so on
    required: frozenset[str]

    @property
    def has_body(self) -> bool:
        return "GRAPH" in self.attributes.values()

    @property
    def is_variadic(self) -> bool:
        return self.max_inputs > len(self.inputs)

    def setting_at(self, position: int) -> str | None:
        """The name of an input that is an attribute in other opsets, such as `axes`."""
        name = self.inputs[position] if position < len(self.inputs) else None
        return name if name in self.attributes else None


@cache
def _versions() -> dict[str, list[onnx.defs.OpSchema]]:
    found: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.domain == "":
            earlier = found.get(schema.name, []) if schema.since_version > OLDEST_OPSET else []
            found[schema.name] = [*earlier, schema]
    return found


def op_names() -> list[str]:
    return list(_versions())


@cache
def signature(op: str) -> Signature | None:
    if not (versions := _versions().get(op)):
        return None
    newest = versions[-1]
    return Signature(
        inputs=tuple(formal.name for formal in newest.inputs),
        min_inputs=newest.min_input,
        max_inputs=max(version.max_input for version in versions),
        attributes={
            name: attribute.type.name  # type: ignore[attr-defined]  # onnx's stubs lack it
            for version in versions
            for name, attribute in version.attributes.items()
        }
        | _LATE_SETTINGS.get(op, {}),
        required=frozenset(name for name, attribute in newest.attributes.items() if attribute.required),
    )
