"""Write each attribute that is on or off as 1 or 0: onnxruntime's ops differ on other numbers."""

import onnx_ir as ir

from matcher.ops import Op

_ON_IF_ONE = frozenset(
    {"keepdims", "noop_with_empty_axes", "allowzero", "is_causal", "interleaved", "ceil_mode"}
    | {"unidirectional", "do_rotary", "rotary_interleaved"}
)
_ON_UNLESS_ZERO = frozenset({"transA", "transB", "transBatchA", "transBatchB", "count_include_pad", "upper"})
_SWITCHES = _ON_IF_ONE | _ON_UNLESS_ZERO


def settle_switches(node: ir.Node, op: Op) -> None:
    attributes = node.attributes.data
    for name in _SWITCHES.intersection(attributes) if op.name and attributes else ():
        if attributes[name].type == ir.AttributeType.INT and attributes[name].value not in (0, 1):
            attributes[name] = ir.AttrInt64(name, int(name in _ON_UNLESS_ZERO))
