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


def weights_everywhere():
    """Large tensors as initializers and Constants, in the main graph, in a body and in a function."""
    text = """g (float[n, 64] x, bool c) => (float[n, 64] y) {
        k = Constant <value = float {0}> ()  a = MatMul(x, w)  b = MatMul(a, k)  d = local.F(b)
        s = Constant <value = float {0.5}> ()  e = DequantizeLinear(q, s)
        m = ReduceMean <keepdims = 0> (e)  f = Mul(d, m)
        y = If(c) <then_branch = t () => (float[n, 64] u) { u = MatMul(f, inner) },
                   else_branch = e () => (float[n, 64] v) { v = Neg(f) }>
    }
    <domain: "local", opset_import: ["": 21]>
    F (x) => (y) { k = Constant <value = float {0}> ()  y = MatMul(x, k) }"""
    model = parse(text, opset=21, ir_version=10, imports=', "local": 1', w=normal(64, 64))
    packed = np.random.default_rng(0).bytes(2**13 + 1)
    model.graph.initializer.add(name="q", data_type=onnx.TensorProto.INT4, dims=[2**14 + 2], raw_data=packed)
    for seed, holder in enumerate((model.graph, model.functions[0]), 1):
        holder.node[0].attribute[0].t.CopyFrom(numpy_helper.from_array(normal(64, 64, seed=seed), "k"))
    then_branch = model.graph.node[-1].attribute[0].g
    then_branch.initializer.append(numpy_helper.from_array(normal(64, 64, seed=3), "inner"))
    return model


def cached(folder, hub, shared=()):
    """Move a folder's files into Hugging Face's layout, some into its shared store. Returns the snapshot."""
    snapshot, blobs = hub / "models--a--b/snapshots/main", hub / "models--a--b/blobs"
    snapshot.mkdir(parents=True)
    blobs.mkdir()
    for number, file in enumerate(sorted(folder.iterdir())):
        digest = f"{number:02x}" * 32
        (snapshot / file.name).symlink_to(f"../../blobs/{digest}")
        if file.name in shared:
            (hub / "blobs" / digest[:2]).mkdir(parents=True)
            (blobs / digest).symlink_to(f"../../blobs/{digest[:2]}/{digest}")
        file.rename((snapshot / file.name).resolve())
    return snapshot
