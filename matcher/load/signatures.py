"""Hold a node of a standard op against its schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import onnx

_UNBOUNDED = 2**31 - 1

Attributes = Sequence[tuple[str, int]]  # names and types


@dataclass(frozen=True)
class Signature:
    since: int  # the opset of the op's last change
    inputs: range
    outputs: range
    required_inputs: tuple[tuple[int, str], ...]
    required_attributes: frozenset[str]
    attribute_types: dict[str, int]

    def fault(self, op_type: str, inputs: Sequence[bool], outputs: int, attributes: Attributes) -> str | None:
        """`inputs` says which are given."""
        if len(inputs) not in self.inputs:
            return f"has {len(inputs)} inputs, and the op takes {_spell(self.inputs)}"
        if outputs not in self.outputs:
            return f"has {outputs} outputs, and the op gives {_spell(self.outputs)}"
        for position, name in self.required_inputs:
            if not inputs[position]:
                return f"lacks its required input {name!r}"
        for name, kind in attributes:
            if (wanted := self.attribute_types.get(name, kind)) != kind:
                spell = onnx.AttributeProto.AttributeType.Name
                return f"has attribute {name!r} of type {spell(kind)}, which must be {spell(wanted)}"
        present = {name for name, _ in attributes}
        if missing := self.required_attributes - present:
            return f"lacks its required attribute {min(missing)!r}"
        if op_type == "Constant" and len(present & self.attribute_types.keys()) != 1:
            return "must have exactly one value attribute"
        return None


@lru_cache(maxsize=4096)
def signature_of(domain: str, op_type: str, opset: int) -> Signature | None:
    """None for an op that ONNX does not define. onnxruntime has some even in the default domain."""
    if not 0 < opset <= _UNBOUNDED:
        return None
    try:
        schema = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        return None
    single = onnx.defs.OpSchema.FormalParameterOption.Single
    formals = enumerate(schema.inputs[: schema.min_input])
    return Signature(
        since=schema.since_version,
        inputs=range(schema.min_input, schema.max_input + 1),
        outputs=range(schema.min_output, schema.max_output + 1),
        required_inputs=tuple((index, formal.name) for index, formal in formals if formal.option == single),
        required_attributes=frozenset(name for name, spec in schema.attributes.items() if spec.required),
        attribute_types={name: int(cast(int, spec.type)) for name, spec in schema.attributes.items()},
    )


def _spell(counts: range) -> str:
    if len(counts) == 1:
        return str(counts[0])
    return f"at least {counts[0]}" if counts[-1] == _UNBOUNDED else f"{counts[0]} to {counts[-1]}"
