"""Hold a node of a standard op against its schema."""

from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import onnx

_UNBOUNDED = 2**31 - 1


@dataclass(frozen=True)
class Signature:
    inputs: range
    outputs: range
    required_inputs: tuple[tuple[int, str], ...]
    required_attributes: frozenset[str]
    attribute_types: dict[str, int]

    def fault(self, node: onnx.NodeProto, inputs: list[str], outputs: list[str]) -> str | None:
        if len(inputs) not in self.inputs:
            return f"has {len(inputs)} inputs, and the op takes {_spell(self.inputs)}"
        if len(outputs) not in self.outputs:
            return f"has {len(outputs)} outputs, and the op gives {_spell(self.outputs)}"
        for position, name in self.required_inputs:
            if not inputs[position]:
                return f"lacks its required input {name!r}"
        present = set()
        for attribute in node.attribute:
            name, kind = attribute.name, attribute.type
            present.add(name)
            if (wanted := self.attribute_types.get(name, kind)) != kind:
                spell = onnx.AttributeProto.AttributeType.Name
                return f"has attribute {name!r} of type {spell(kind)}, which must be {spell(wanted)}"
        if missing := self.required_attributes - present:
            return f"lacks its required attribute {min(missing)!r}"
        if node.op_type == "Constant" and len(present & self.attribute_types.keys()) != 1:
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
