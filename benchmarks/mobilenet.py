"""MobileNetV2 with random weights and its norms folded in, as a network of depthwise convolutions."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Expansion, channels, blocks, and the first block's stride.
_STAGES = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def write_mobilenet(path: Path) -> None:
    random, nodes, constants = np.random.default_rng(0), list[onnx.NodeProto](), list[onnx.TensorProto]()

    def constant(array: object) -> str:
        constants.append(numpy_helper.from_array(np.array(array, np.float32), f"w{len(constants)}"))
        return constants[-1].name

    def op(name: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(name, inputs, [f"v{len(nodes)}"], **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def conv(x: str, before: int, after: int, size: int = 1, stride: int = 1, groups: int = 1) -> str:
        weight = (
            random.standard_normal((after, before // groups, size, size)) / size / (before / groups) ** 0.5
        )
        bias = constant(random.standard_normal(after) / 10)
        return op("Conv", x, constant(weight), bias, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)

    def relu6(x: str) -> str:
        return op("Clip", x, constant(0), constant(6))

    x, channels = relu6(conv("pixel_values", 3, 32, 3, 2)), 32
    for expansion, width, blocks, stride in _STAGES:
        for block in range(blocks):
            hidden = channels * expansion
            y = relu6(conv(x, channels, hidden)) if expansion > 1 else x
            y = conv(relu6(conv(y, hidden, hidden, 3, 1 if block else stride, hidden)), hidden, width)
            x, channels = op("Add", x, y) if block else y, width
    features = op("Flatten", op("GlobalAveragePool", relu6(conv(x, channels, 1280))))
    logits = op("Gemm", features, constant(random.standard_normal((1280, 1000)) / 36))
    pixels = helper.make_tensor_value_info("pixel_values", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])
    result = helper.make_tensor_value_info(logits, onnx.TensorProto.FLOAT, ["batch", 1000])
    graph = helper.make_graph(nodes, "mobilenet", [pixels], [result], constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
