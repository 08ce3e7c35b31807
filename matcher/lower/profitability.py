"""Groups that the kernels could run, but that are faster on onnxruntime's own."""

import onnx_ir as ir

from matcher.graph.region import Region
from matcher.lower.context import UnsupportedError, rank_of

# onnxruntime keeps images in a blocked layout through these ops. A custom op costs two reorderings.
_ON_IMAGES = frozenset({"Conv", "BatchNormalization", "MaxPool", "AveragePool", "GlobalAveragePool"})
_IN_ANY_LAYOUT = frozenset(
    {"Add", "Sum", "Mul", "Div", "Erf", "Gelu", "Relu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish"}
)


def require_worthwhile(region: Region) -> None:
    def is_image_op(node: ir.Node | None) -> bool:
        return (
            node is not None
            and not node.domain
            and node.op_type in _ON_IMAGES
            and rank_of(node.inputs[0]) == 4
        )

    if (
        all(node.op_type in _IN_ANY_LAYOUT for node in region.nodes)
        and any(is_image_op(value.producer()) for value in region.inputs)
        and any(is_image_op(use.node) for value in region.outputs for use in value.uses())
    ):
        raise UnsupportedError("between convolutions, onnxruntime's own kernels are faster")
