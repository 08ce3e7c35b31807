import io
import os
import random
import zipfile
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import helper, numpy_helper

from matcher.export.save import temporary_model
from matcher.graph.facts import is_constant
from matcher.graph.origin import origins_of
from matcher.load import limits, load
from matcher.load.deserialize import deserialize
from matcher.load.external import DataFiles
from matcher.load.skeleton import read_skeleton
from matcher.support.errors import InputError
from tests.io.models import cached, linear, normal, parse, saved, weights_everywhere
from tests.support import TRAPS, ZOO, assert_same, run_plain

XY = "g (float[2] x) => (float[2] y)"
LOCAL = '<domain: "local", opset_import: ["": 17, "local": 1]>'
BRANCHES = """g (float[2] x, bool c) => (float[2] y) {
    [first] y = If(c) <then_branch = t () => (float[2] a) { [inner] a = Neg(late) },
                       else_branch = e () => (float[2] b) { b = Abs(x) }>
    [second] late = Relu(x)
}"""


def refusal(model, **options):
    with pytest.raises(InputError) as caught:
        load(model, **options)
    message = str(caught.value)
    assert message.startswith("<ModelProto>: " if isinstance(model, onnx.ModelProto) else f"{model}: ")
    assert "\n" not in message
    return message


def test_nodes_keep_their_file_positions_when_sorted_and_bodies_are_numbered_last():
    source = load(parse(BRANCHES))
    assert source.nodes == [(0, "If", "first"), (1, "Relu", "second"), (2, "Neg", "inner"), (3, "Abs", "")]
    assert [origins_of(node)[0].order for node in source.model.graph.all_nodes()] == [1, 0, 2, 3]


def with_rare_fields():
    proto = weights_everywhere()
    graph = proto.graph
    graph.quantization_annotation.add(tensor_name="q").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="s"
    )
    graph.value_info.append(helper.make_tensor_value_info("a", 1, ["n", 64], "doc", ["DATA_BATCH", ""]))
    for holder in (proto, graph, graph.node[1], graph.value_info[0], graph.input[0], graph.initializer[0]):
        holder.doc_string = "remark"
        holder.metadata_props.add(key="key", value="value")
    proto.ir_version = 11
    proto.configuration.add(name="pair", num_devices=2)
    graph.node[1].device_configurations.add(configuration_id="pair").sharding_spec.add(
        tensor_name="w", device=[0, 1]
    )
    return proto


def test_a_model_is_read_as_onnx_ir_reads_it():
    paths = [*TRAPS.glob("*.onnx"), *sorted(ZOO.glob("*.onnx"))[::4]]
    for proto in (with_rare_fields(), *map(onnx.load, paths)):
        model, _ = deserialize(proto, DataFiles(None))
        assert ir.to_proto(model) == ir.to_proto(ir.from_proto(proto)), proto.graph.name


def test_a_callers_proto_is_never_changed():
    proto = linear()
    proto.ir_version = 3
    before = proto.SerializeToString()
    load(proto).model.graph.initializers["w"].name = "renamed"
    assert proto.SerializeToString() == before


def test_the_format_is_told_from_the_content(tmp_path):
    (tmp_path / "a.pbtxt").write_bytes(linear().SerializeToString())
    (tmp_path / "b.onnx").write_bytes((ZOO / "tf1_bert.pb").read_bytes())
    assert [node.op for node in load(tmp_path / "a.pbtxt").nodes] == ["MatMul", "Add"]
    assert "Placeholder" in {node.op for node in load(tmp_path / "b.onnx").nodes}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("format", ["onnxtxt", "textproto", "json"])
def test_a_model_as_text_is_read_whatever_its_name(format, encoding, tmp_path):
    text = onnx.serialization.registry.get(format).serialize_proto(linear()).decode()
    comment = "" if format == "json" else "# A product and a sum.\n"
    (tmp_path / "model").write_text(comment + text, encoding, newline="\r\n")
    feeds = {"x": normal(2, 32)}
    with temporary_model(load(tmp_path / "model").model) as written:
        assert_same(run_plain(written, feeds), run_plain(linear(), feeds))


def test_a_fault_in_a_text_model_is_given_with_its_line(tmp_path):
    (tmp_path / "m.onnxtxt").write_text(f'<ir_version: 8, opset_import: ["": 17]>\n{XY} {{\n y = Neg(x \n}}')
    assert "line 4, column 1: Expected character )" in refusal(tmp_path / "m.onnxtxt")


def test_embedded_weights_stay_in_the_file_and_onnxruntime_can_read_them_there(tmp_path):
    path = saved(weights_everywhere(), tmp_path / "m.onnx")
    skeleton = read_skeleton(path, path.name)
    assert len(skeleton) < 2000
    (tmp_path / "skeleton.onnx").write_bytes(skeleton)
    feeds = {"x": normal(2, 64), "c": np.array(True)}
    assert_same(run_plain(tmp_path / "skeleton.onnx", feeds), run_plain(path, feeds))


def test_a_weight_that_is_stored_as_a_list_is_mapped_too(tmp_path):
    proto = parse("g (float[64, 64] x) => (float[64, 64] y) { y = Add(x, w) }")
    proto.graph.initializer.append(helper.make_tensor("w", 1, [64, 64], normal(64, 64).ravel().tolist()))
    path = saved(proto, tmp_path / "m.onnx")
    assert len(read_skeleton(path)) < 1000
    np.testing.assert_array_equal(
        load(path).model.graph.initializers["w"].const_value.numpy(), normal(64, 64)
    )


def test_damage_around_embedded_weights_is_read_as_protobuf_reads_it(tmp_path):
    whole, generator, path = weights_everywhere().SerializeToString(), random.Random(0), tmp_path / "m.onnx"
    skeleton = read_skeleton(saved(weights_everywhere(), path), path.name)
    places = [
        at
        for at in range(len(whole) - 3)
        if whole[at : at + 3] in skeleton or whole[max(at - 6, 0) : at] in skeleton
    ]
    loaded = 0
    for _ in range(300):
        content = bytearray(whole)
        content[generator.choice(places)] = generator.randrange(256)
        path.write_bytes(content)
        with suppress(InputError):
            with (
                temporary_model(load(path).model) as mapped,
                temporary_model(load(onnx.load(path)).model) as parsed,
            ):
                assert mapped.read_bytes() == parsed.read_bytes()
            loaded += 1
    assert 10 < loaded < 290


def test_the_long_name_of_the_default_domain_is_the_default_domain():
    proto = linear()
    proto.opset_import[0].domain = proto.graph.node[0].domain = "ai.onnx"
    model = load(proto).model
    assert model.opset_imports == {"": 17}
    assert model.graph[0].domain == ""


@pytest.mark.parametrize(("version", "constant"), [(3, True), (4, False)])
def test_an_initializer_listed_as_an_input_is_constant_only_before_ir_version_4(version, constant):
    text = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    model = load(parse(text, opset=8, ir_version=version, w=normal(2))).model
    assert is_constant(model.graph.initializers["w"]) == constant
    assert model.ir_version == 4


def test_a_single_output_name_is_not_read_as_its_letters():
    assert "no value named 'hh'" in refusal(linear(), outputs="hh")


def test_outputs_are_picked_by_name_and_get_their_types():
    model = load(linear(), outputs=["h"]).model
    assert [(value.name, value.dtype) for value in model.graph.outputs] == [("h", ir.DataType.FLOAT)]
    onnx.checker.check_model(ir.to_proto(model), full_check=True)
    assert "no value named 'hh'; did you mean 'h'?" in refusal(linear(), outputs=["hh"])


@pytest.mark.parametrize("option", [{"signature": "serve"}, {"inference": True}, {"partial": True}])
def test_tensorflow_options_are_refused_on_onnx(option):
    assert f"--{next(iter(option))} applies to TensorFlow" in refusal(linear(), **option)


def test_unknown_ops_pass():
    proto = parse(
        XY + " { a = acme.Thing(x, x, x)  y = SimplifiedLayerNormalization(a) }", imports=', "acme": 1'
    )
    assert len(load(proto).nodes) == 2


def test_sparse_constants_become_dense():
    proto = parse("g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(normal(2), "w"), numpy_helper.from_array(np.array([1, 3]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    feeds = {"x": normal(4)}
    assert_same(run_plain(ir.to_proto(load(proto).model), feeds), run_plain(proto, feeds))


def test_a_long_chain_in_reverse_order_needs_no_recursion():
    count = 5000
    proto = parse("g (float[2] v0) => (float[2] y) { }")
    proto.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count)))
    proto.graph.output[0].name = f"v{count}"
    assert [origins_of(node)[0].order for node in load(proto).model.graph] == list(reversed(range(count)))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "weights")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (linear().SerializeToString()[:2000], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12ab\nsize 5\n", "Git LFS pointer"),
        (zipped(), "zip archive"),
        (b"Dear reader, this is prose.\n", "not an ONNX or TensorFlow model"),
    ],
    ids=["empty", "cut", "lfs", "zip", "prose"],
)
def test_a_file_that_is_no_model_is_refused(content, cause, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    assert cause in refusal(tmp_path / "m.onnx").removeprefix(str(tmp_path))


def test_what_is_not_a_file_is_refused(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.onnx")
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    saved(linear(), tmp_path / "model.onnx")
    assert "did you mean" in refusal(tmp_path)


def test_a_file_past_the_protobuf_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    assert "2 GiB limit" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("a = Add(x, y)  y = Neg(a)", "cycle: node 0 (Add)"),
        ("y = Add(x, y)", "cycle"),
        ("y = Add(x, ghost)", "reads 'ghost', which nothing defines"),
        ("y = Neg(x)  y = Abs(x)", "node 1 (Abs) defines 'y' again"),
        ("x = Neg(y)", "defines 'x' again"),
        ("z = Neg(x)", "output 'y' is not defined"),
        ("y = Add(x)", "has 1 inputs, and the op takes 2"),
        ('y = Add(x, "")', "lacks its required input 'B'"),
        ("y, z = Neg(x)", "has 2 outputs"),
        ("y = Cast(x)", "required attribute 'to'"),
        ("y = Softmax <axis = [1]> (x)", "'axis' of type INTS, which must be INT"),
        ("y = Constant()", "exactly one value"),
    ],
)
def test_a_malformed_graph_is_refused(body, cause):
    assert cause in refusal(parse(f"{XY} {{ {body} }}"))


def test_faults_inside_a_body_are_found():
    assert "in node 0 (If 'first') reads 'ghost'" in refusal(
        parse(BRANCHES.replace("Neg(late)", "Neg(ghost)"))
    )
    assert "cycle" in refusal(parse(BRANCHES.replace("Relu(x)", "Relu(y)")))


@pytest.mark.parametrize(
    ("versions", "cause"),
    [
        ({"opset": 999}, "unknown opset 999"),
        ({"opset": 6}, "older than 7, and Add has changed"),
        ({"ir_version": 99}, "IR version 99"),
    ],
)
def test_an_unknown_version_is_refused(versions, cause):
    assert cause in refusal(parse(XY + " { y = Add(x, x) }", **versions))


def test_a_model_with_no_opset_is_refused():
    proto = linear()
    proto.ClearField("opset_import")
    assert "imports no opset" in refusal(proto)


def calling(bodies):
    functions = "".join(f"{LOCAL} f{index} (x) => (y) {{ {body} }}" for index, body in enumerate(bodies))
    return parse(f"{XY} {{ y = local.f0(x) }} {functions}", imports=', "local": 1')


def test_functions_must_expand_to_something_finite_and_small():
    assert "is recursive" in refusal(calling(["y = local.f1(x)", "y = local.f0(x)"]))
    doubling = [f"a = local.f{i}(x)  y = local.f{i}(a)" for i in range(1, 40)]
    assert "expand to more nodes" in refusal(calling([*doubling, "y = Neg(x)"]))
    deep = [f"y = local.f{i}(x)" for i in range(1, limits.MAX_CALL_DEPTH + 1)]
    assert "nested past the limit" in refusal(calling([*deep, "y = Neg(x)"]))
    assert len(load(calling([*deep[:-1], "y = Neg(x)"])).model.functions) == limits.MAX_CALL_DEPTH


def nested(depth):
    body = "y = Neg(x)"
    for _ in range(depth):
        other = "else_branch = e () => (float[2] z) { z = Abs(x) }"
        body = f"y = If(c) <then_branch = t () => (float[2] y) {{ {body} }}, {other}>"
    return parse(f"g (float[2] x, bool c) => (float[2] y) {{ {body} }}")


def test_bodies_nest_up_to_the_limit():
    assert len(load(nested(limits.MAX_NESTING)).nodes) == 2 * limits.MAX_NESTING + 1
    assert "nested past the limit" in refusal(nested(limits.MAX_NESTING + 1))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2], "raw_data": b"1234"}, "holds 4 bytes, and float[2] needs 8"),
        ({"dims": [2], "float_data": [1, 2, 3]}, "holds 3 values"),
        ({"dims": [2**20, 2**20]}, "holds 0 values"),
        ({"dims": [-2], "raw_data": b""}, "impossible shape"),
        ({"data_type": 99}, "unknown element type 99"),
    ],
)
def test_a_tensor_that_does_not_fit_its_shape_is_refused(fields, cause):
    proto = parse(XY + " { y = Add(x, w) }")
    proto.graph.initializer.add(**{"name": "w", "data_type": onnx.TensorProto.FLOAT} | fields)
    assert cause in refusal(proto)


def test_damaged_files_either_load_or_are_refused(tmp_path):
    generator, path, refused = random.Random(0), tmp_path / "m.onnx", 0
    for name in ("ln_interior_captured_by_if", "function_named_like_standard_op"):
        for _ in range(300):
            content = bytearray((TRAPS / f"{name}.onnx").read_bytes())
            content[generator.randrange(len(content))] = generator.randrange(256)
            path.write_bytes(content)
            try:
                with temporary_model(load(path).model):
                    pass
            except InputError:
                refused += 1
    assert 100 < refused < 600


class TestExternalData:
    @pytest.fixture
    def model(self, tmp_path):
        (tmp_path / "model").mkdir()
        return saved(linear(), tmp_path / "model/m.onnx", "weights")

    def weight_of(self, path):
        return load(path).model.graph.initializers["w"].const_value

    def relocate(self, model, location):
        proto = onnx.load(model, load_external_data=False)
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = str(location)
        model.write_bytes(proto.SerializeToString())

    def test_it_is_read_when_it_is_needed_and_must_not_have_changed(self, model):
        weight = self.weight_of(model)
        np.testing.assert_array_equal(weight.numpy(), normal(32, 32))
        model.with_name("weights").write_bytes(bytes(5000))
        with pytest.raises(InputError, match="weights: the file has changed"):
            weight.numpy()

    def test_it_may_have_hard_links(self, model, tmp_path):
        os.link(model.with_name("weights"), tmp_path / "twin")
        np.testing.assert_array_equal(self.weight_of(model).numpy(), normal(32, 32))

    def test_it_must_be_there_in_full(self, model):
        os.truncate(model.with_name("weights"), 4100)
        assert "cut short at 4,100" in refusal(model)
        model.with_name("weights").unlink()
        assert "'weights', which is missing" in refusal(model)

    @pytest.mark.parametrize("way", ["relative", "absolute", "link"])
    def test_it_must_lie_in_the_models_folder(self, model, way, tmp_path):
        outside = model.with_name("weights").rename(tmp_path / "weights")
        if way == "link":
            model.with_name("weights").symlink_to(outside)
        else:
            self.relocate(model, outside if way == "absolute" else "../weights")
        assert "outside the model's folder" in refusal(model)

    @pytest.mark.parametrize("shared", [(), ("m.onnx",), ("weights",), ("m.onnx", "weights")])
    def test_hugging_faces_cache_works_whichever_blobs_are_shared(self, model, shared, tmp_path):
        snapshot = cached(model.parent, tmp_path / "hub", shared)
        np.testing.assert_array_equal(self.weight_of(snapshot / "m.onnx").numpy(), normal(32, 32))

    def test_a_blob_must_not_lead_out_of_the_cache(self, model, tmp_path):
        snapshot = cached(model.parent, tmp_path / "hub")
        blob = (snapshot / "weights").resolve()
        blob.symlink_to(blob.rename(tmp_path / "private"))
        assert "outside the model's folder" in refusal(snapshot / "m.onnx")
