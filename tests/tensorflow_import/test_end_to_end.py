"""TensorFlow graphs through the shipped rules, the kernels and the command."""

import json
import shutil
from types import SimpleNamespace

import onnx
import pytest

import matcher
from matcher.cli import main
from tests.support import ZOO, arrays_beside, assert_same, listing, manifest, run_plain
from tests.tensorflow_import.graphs import DATA

BLOCK = {"layer_norm": 2, "rms_norm": 0, "gelu": 1, "attention": 1}
MODELS = {
    **{ZOO / name: entry["counts"] for name, entry in manifest(ZOO).items() if not name.endswith(".onnx")},
    **{DATA / name: BLOCK for name in ("keras2_block", "keras3_block", "keras2_vit.pb")},
}
each_model = pytest.mark.parametrize("path", MODELS, ids=lambda path: path.name)


def kinds(counts):
    found = {kind: counts.get(kind, 0) for kind in BLOCK}
    return found | {"gelu": counts.get("gelu_erf", 0) + counts.get("gelu_tanh", 0)}


@pytest.fixture
def command(capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(returncode=end.value.code, stdout=out, stderr=err)

    return run


@each_model
def test_every_instance_is_found(path):
    assert kinds(matcher.match(path).counts) == MODELS[path]


@each_model
def test_the_fused_model_gives_tensorflows_outputs_with_and_without_our_kernels(path, tmp_path):
    fused = tmp_path / "fused.onnx"
    matcher.fuse(path, fused)
    onnx.checker.check_model(fused, full_check=True)
    assert not {"Softmax", "Erf", "ReduceMean"} & {node.op_type for node in onnx.load(fused).graph.node}
    for library in (None, matcher.library_path()):
        assert_same(run_plain(fused, arrays_beside(path), library), arrays_beside(path, "expected"))


def test_groups_list_tensorflows_nodes_and_run_natively(command):
    groups = json.loads(command(DATA / "keras2_block", "--format", "json").stdout)["groups"]
    ruled = [group for group in groups if group["rule"]]
    assert {"FusedBatchNormV3", "BiasAdd", "Softmax"} <= {node["op"] for g in ruled for node in g["nodes"]}
    assert {group["kernel"] for group in ruled} == {"native"}


@pytest.mark.parametrize(("version", "gelus"), [("v1", 3), ("v2", 2)])
def test_matching_goes_on_around_loops(version, gelus):
    assert matcher.match(DATA / f"control_{version}.pb").counts["gelu_tanh"] == gelus


def test_a_training_graph_has_its_norms_and_without_dropout_its_attention():
    graph = listing("t2t_transformer.pbtxt")
    assert matcher.match(graph).counts["layer_norm"] == 3
    counts = matcher.match(graph, inference=True).counts
    assert (counts["layer_norm"], counts["attention"]) == (3, 1)


def test_stops_works_on_a_training_graph(command):
    done = command("stops", listing("t2t_transformer.pbtxt"))
    assert done.returncode == 0 and done.stdout.startswith("Multiple output stops: ")


def test_fusing_a_training_graph_lists_its_missing_ops_and_weights(tmp_path):
    with pytest.raises(matcher.InputError, match=r"(?s)IteratorGetNext.*RandomUniform.*layer_norm_scale"):
        matcher.fuse(listing("t2t_transformer.pbtxt"), tmp_path / "fused.onnx")
    assert not list(tmp_path.iterdir())


def test_a_graph_cut_short_in_a_web_page_is_read_only_with_partial(command):
    page = listing("t2t_transformer.as-pasted.txt")
    refused = command(page)
    assert refused.returncode == 2
    assert all(part in refused.stderr for part in ("line 51754", "cut short", "--partial"))
    read = command(page, "--partial")
    assert read.returncode == 0 and "dropped lines 51749-51755" in read.stderr
    assert read.stdout.count("Order: ") == 1444


def test_a_corrupt_bundle_is_refused_by_name(command, tmp_path):
    model = shutil.copytree(ZOO / "keras_encoder_savedmodel", tmp_path / "model")
    shard = model / "variables/variables.data-00000-of-00001"
    shard.write_bytes(b"\0\0" + shard.read_bytes()[2:])
    done = command("fuse", model, "-o", tmp_path / "fused.onnx")
    assert done.returncode == 2 and shard.name in done.stderr and "checksum" in done.stderr
    assert not (tmp_path / "fused.onnx").exists()
