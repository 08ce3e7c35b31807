"""Small models for the tests of loading, saving and verifying."""

import numpy as np
import onnx
from onnx import numpy_helper


def parse(text, opset=17, ir_version=8, imports="", **constants):
    """A model from ONNX's text syntax, with arrays as further initializers."""
    model = onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]> {text}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in constants.items())
    return model


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def linear(seed=0):
    text = "g (float[n, 32] x) => (float[n, 32] y) { h = MatMul(x, w)  y = Add(h, b) }"
    return parse(text, w=normal(32, 32, seed=seed), b=normal(32))


def saved(model, path, data=None):
    """With `data`, a copy of the model has all its tensors in that file."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    onnx.save(
        model, path, save_as_external_data=bool(data), location=data, size_threshold=0, convert_attribute=True
    )
    return path
