"""Matrix products."""

import onnx_ir as ir

# On a product's node, "row", "blocks" or "fine" lets the kernel round its input, and "attention" both.
ROUNDING_KEY = "fusematch.rounding"
NO_ROUNDING = "none"  # its weight and arithmetic stay in float32, whatever the precision


def keeps_float32(node: ir.Node) -> bool:
    return node.metadata_props.get(ROUNDING_KEY) == NO_ROUNDING
