"""`match fuse FOLDER -o FOLDER`."""

import json
import shutil
import stat
import sys
from pathlib import Path

import onnx
import pytest

import matcher
from matcher.cli import main
from tests.io.models import cached, linear, normal, parse, saved
from tests.support import assert_same, posix_only, run_plain

FEEDS = {"x": normal(2, 32)}
GENAI = {"model": {"decoder": {"filename": "model.onnx", "session_options": {"log_id": "é"}}}, "search": {}}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/onnx").mkdir(parents=True)
    saved(linear(), "in/onnx/model.onnx", "model.onnx_data")
    Path("in/tokenizer.json").write_text("{}")


def contents(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def is_fused(path):
    return [node.domain for node in onnx.load(path).graph.node] == ["fusematch"]


def test_every_model_is_fused_and_verified_and_the_rest_is_copied(capfd):
    saved(linear(1), "in/other.onnx")
    Path("in/.git").mkdir()
    Path("in/.git/HEAD").touch()
    before = contents("in")
    with pytest.raises(SystemExit) as exited:
        main(["fuse", "in", "-o", "out"])
    said = capfd.readouterr().err
    assert (exited.value.code, said.count("Agrees")) == (0, 2) and "onnx/model.onnx:\n" in said
    assert contents("in") == before
    assert set(contents("out")) == {"onnx/model.onnx", "onnx/model.onnx_data", "other.onnx", "tokenizer.json"}
    assert is_fused("out/onnx/model.onnx") and is_fused("out/other.onnx")
    assert_same(run_plain("out/other.onnx", FEEDS), run_plain(linear(1), FEEDS))


def test_a_snapshot_of_the_cache_becomes_ordinary_files_and_its_repository_gets_a_hint():
    Path("in/tokenizer.json").rename("in/onnx/tokenizer.json")
    snapshot = cached(Path("in/onnx"), Path("hub").absolute(), shared=["model.onnx_data", "tokenizer.json"])
    assert list(matcher.fuse_folder(snapshot, "out", verify=False)) == ["model.onnx"]
    assert contents("out")["tokenizer.json"] == b"{}" and not any(map(Path.is_symlink, Path("out").iterdir()))
    with pytest.raises(matcher.InputError, match=r"name a snapshot, such as .*snapshots/main"):
        matcher.fuse_folder(snapshot.parents[1], "other")


def test_a_link_to_a_file_elsewhere_stays_a_link():
    Path("private").write_text("secret")
    Path("in/notes").symlink_to("../private")
    Path("in/latest").symlink_to("onnx")
    matcher.fuse_folder("in", "out", verify=False)
    assert Path("out/notes").readlink() == Path("private").resolve()
    assert Path("out/latest").readlink() == Path("onnx")


def test_a_broken_model_leaves_nothing_and_can_be_passed_over_with_its_data():
    Path("in/z.onnx").write_bytes(linear().SerializeToString()[:2000])
    Path("in/onnx/twin.onnx").write_bytes(Path("in/onnx/model.onnx").read_bytes())
    with pytest.raises(matcher.InputError, match=r"in.z\.onnx: .*cut short"):
        matcher.fuse_folder("in", "out", only=["model.onnx", "z*"], verify=False)
    assert [path.name for path in Path().iterdir()] == ["in"]
    matcher.fuse_folder("in", "out", only=["model.onnx"], verify=False)
    assert is_fused("out/onnx/model.onnx") and contents("out")["z.onnx"] == contents("in")["z.onnx"]
    assert_same(run_plain("out/onnx/twin.onnx", FEEDS), run_plain(linear(), FEEDS))


def test_an_earlier_result_is_replaced_whole_or_not_at_all():
    matcher.fuse_folder("in", "out", verify=False)
    before = contents("out")
    Path("in/tokenizer.json").write_text("[]")
    wrong = matcher.RuleText("rule wrong(x, w, b) { yield x @ w + b  emit Sub(x, b) }")
    with pytest.raises(matcher.VerificationError, match=r"^in.onnx.model\.onnx: Differs.*written to out\.$"):
        matcher.fuse_folder("in", "out", wrong)
    assert contents("out") == before
    matcher.fuse_folder("in", "out", verify=False)
    assert contents("out") == before | {"tokenizer.json": b"[]"}
    assert sorted(path.name for path in Path().iterdir()) == ["in", "out"]


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("in", "overlaps"),
        ("in/fused", "overlaps"),
        (".", "overlaps"),
        ("-", "must be a folder"),
        ("mine/notes.txt", "must be a folder"),
        ("mine", "holds notes.txt, which would be lost"),
        ("no/such", "does not exist"),
    ],
)
def test_an_output_that_would_harm_something_is_refused(output, cause):
    Path("mine").mkdir()
    Path("mine/notes.txt").touch()
    before = sorted(Path().rglob("*"))
    with pytest.raises(matcher.InputError, match=cause):
        matcher.fuse_folder("in", output)
    assert sorted(Path().rglob("*")) == before


def test_a_genai_configuration_names_a_copy_of_the_library_and_keeps_the_rest():
    Path("in/onnx/genai_config.json").write_text(json.dumps(GENAI))
    matcher.fuse_folder("in", "out", verify=False)
    written = json.loads(Path("out/onnx/genai_config.json").read_bytes())
    options = written["model"]["decoder"]["session_options"]
    library = Path("out/onnx", options["custom_ops_library"])
    library = library.with_suffix(".dll") if sys.platform == "win32" else library  # as Windows reads the name
    assert library.read_bytes() == matcher.library_path().read_bytes()
    assert "DivMulFusion" in options["optimization.disable_specified_optimizers"]
    assert (options["log_id"], written["search"]) == ("é", {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"model": ', "line 1 column 11"),
        ("[]", "does not describe a model"),
        (json.dumps(GENAI).replace("log_id", "custom_ops_library"), "genai loads only one"),
    ],
)
def test_an_unusable_genai_configuration_is_named(text, cause):
    Path("in/onnx/genai_config.json").write_text(text)
    with pytest.raises(matcher.InputError, match=rf"genai_config\.json: .*{cause}"):
        matcher.fuse_folder("in", "out")


def modes(folder):
    paths = (Path(folder), *Path(folder).rglob("*"))
    return {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in paths}


@posix_only
def test_every_file_and_folder_keeps_its_name_and_permissions():
    Path("in/empty").mkdir(0o710)
    Path("in/serve.sh").touch(0o750)
    Path("in/onnx/genai_config.json").write_text(json.dumps(GENAI))
    for name, mode in {
        "": 0o750,
        "onnx": 0o700,
        "onnx/model.onnx": 0o640,
        "onnx/model.onnx_data": 0o400,
    }.items():
        Path("in", name).chmod(mode)
    Path("in/onnx/genai_config.json").chmod(0o600)
    for _ in range(2):
        matcher.fuse_folder("in", "out", verify=False)
        assert {name: mode for name, mode in modes("out").items() if "libfuse" not in name} == modes("in")


@pytest.mark.parametrize("names", [["weights/all.bin"] * 2, ["deep.onnx_data", "deep.onnx_data_1"]])
def test_data_in_a_subfolder_or_in_shards_keeps_its_names(names):
    text = "g (float[n, 32] x) => (float[n, 32] y) { h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, b) }"
    model = parse(text, a=normal(32, 32), b=normal(32, 32, seed=1))
    expected = run_plain(model, FEEDS)
    for tensor, name in zip(model.graph.initializer, names, strict=True):
        Path("in", name).parent.mkdir(exist_ok=True)
        onnx.external_data_helper.set_external_data(tensor, name)
    onnx.save(model, "in/deep.onnx")
    matcher.fuse_folder("in", "out", verify=False)
    assert set(contents("out")) == set(contents("in")) and all(contents("out")[name] for name in names)
    assert_same(run_plain("out/deep.onnx", FEEDS), expected)


@pytest.mark.parametrize("copy", ["model.onnx.orig", "a.onnx"])
def test_a_model_that_shares_the_data_still_reads_its_own_weights(copy):
    shutil.copy("in/onnx/model.onnx", Path("in/onnx", copy))
    matcher.fuse_folder("in", "out", verify=False)
    for name in ("model.onnx", copy):
        assert_same(run_plain(Path("out/onnx", name), FEEDS), run_plain(linear(), FEEDS))


def genai_options(filename, rules=None, **options):
    decoder = {"filename": filename, "session_options": options}
    Path("in/genai_config.json").write_text(json.dumps({"model": {"decoder": decoder}}))
    matcher.fuse_folder("in", "out", rules, verify=False)
    return json.loads(Path("out/genai_config.json").read_bytes())["model"]["decoder"]["session_options"]


@pytest.mark.parametrize("filename", ["current/model.onnx", "./onnx//model.onnx", "decoder.bin"])
def test_genai_gets_the_library_however_it_names_its_model(filename):
    Path("in/current").symlink_to("onnx")
    Path("in/decoder.bin").write_bytes(linear().SerializeToString())
    assert Path("out", genai_options(filename)["custom_ops_library"]).exists()
    assert matcher.session(Path("out", filename)).run(None, FEEDS)[0].shape == (2, 32)
    assert onnx.load(Path("out", filename), format="protobuf").graph.node[0].domain == "fusematch"


def test_a_genai_model_that_the_output_would_not_hold_is_refused():
    with pytest.raises(matcher.InputError, match="outside the folder"):
        genai_options(str(Path("in/onnx/model.onnx").absolute()))


def test_genais_own_disabled_optimizers_are_kept_beside_ours():
    key = "optimization.disable_specified_optimizers"
    names = genai_options("onnx/model.onnx", **{key: "ConstantSharing"})[key].split(";")
    assert {"ConstantSharing", "DivMulFusion"} <= set(names)


def test_a_genai_model_without_native_nodes_keeps_its_own_library_and_gets_none_of_ours():
    options = genai_options(
        "onnx/model.onnx", "shipped:policies/standard_ops.fuse", custom_ops_library="my.so"
    )
    assert options["custom_ops_library"] == "my.so" and not list(Path("out").glob("libfusematch*"))
