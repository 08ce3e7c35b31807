"""External data is read from the model's own folder, wherever in the model it is used."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

import matcher
from matcher.load.external import tensors_in
from tests.io.models import normal, parse
from tests.support import assert_same, run_plain

FEEDS = {"x": normal(2, 32)}
PLACES = ["constant", "default", "branch", "sparse"]


def model_with_weight_in(place, seed):
    bodies = {
        "constant": "w = Constant <value = float {0}> ()",
        "default": "w = Constant <value: tensor = @weight> ()",
        "branch": """go = Constant <value = bool {1}> ()  w = If(go) <
            then_branch = t () => (float[32, 32] u) { u = Neg(k) },
            else_branch = e () => (float[32, 32] v) { v = Abs(k) }>""",
        "sparse": "w = Identity(given)",
    }
    model = parse(
        f"""g (float[n, 32] x) => (float[n, 32] y) {{
            h = local.F(x, s)  p = Add(h, b)  y = Dropout(p, ratio, training) }}
        <domain: "local", opset_import: ["": 18]> F (a, given) => (r) {{ {bodies[place]}
            r = MatMul(a, w) }}""",
        opset=18,
        ir_version=10,
        imports=', "local": 1',
        b=normal(32),
        ratio=np.array(0.5, np.float32),
        training=np.array(False),
    )
    parts = numpy_helper.from_array(normal(512, seed=seed), "s"), numpy_helper.from_array(np.arange(512))
    if place == "sparse":
        model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [32, 32]))
    else:
        model.graph.initializer.append(numpy_helper.from_array(normal(1), "s"))
    function, weight = model.functions[0], numpy_helper.from_array(normal(32, 32, seed=seed), "k")
    if place == "default":
        function.attribute_proto.append(onnx.helper.make_attribute("weight", weight))
    elif place == "branch":
        for attribute in function.node[1].attribute:
            attribute.g.initializer.append(weight)
    elif place == "constant":
        function.node[0].attribute[0].t.CopyFrom(weight)
    return model


def save(model, folder, at_least=0):
    folder.mkdir()
    with (folder / "data").open("wb") as file:
        for tensor in tensors_in(model):
            if len(data := tensor.raw_data) > at_least:
                onnx.external_data_helper.set_external_data(tensor, "data", file.tell(), len(data))
                tensor.ClearField("raw_data")
                file.write(data)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


@pytest.mark.parametrize(
    ("place", "read"), [*((place, Path) for place in PLACES), *((place, ir.load) for place in PLACES[:3])]
)
def test_another_models_data_in_the_working_folder_is_not_read(place, read, tmp_path, monkeypatch):
    path = save(model_with_weight_in(place, 1), tmp_path / "wanted")
    monkeypatch.chdir(save(model_with_weight_in(place, 2), tmp_path / "other").parent)
    assert matcher.fuse(read(path), "fused.onnx").verification.status == "agreed"
    assert_same(run_plain("fused.onnx", FEEDS), run_plain(model_with_weight_in(place, 1), FEEDS))


@pytest.mark.parametrize("read", [ir.load, onnx.load])
def test_data_whose_folder_the_loader_forgot_is_refused(read, tmp_path, monkeypatch):
    path = save(model_with_weight_in("default", 1), tmp_path / "wanted", at_least=1000)
    monkeypatch.chdir(save(model_with_weight_in("default", 2), tmp_path / "other", at_least=1000).parent)
    with pytest.raises(matcher.InputError, match="whose folder is not known; pass the model's path"):
        matcher.match(read(path))
