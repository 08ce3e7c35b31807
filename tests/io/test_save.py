import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from matcher.export import save
from matcher.export.save import staged_model
from matcher.load import load
from matcher.support.errors import InputError
from tests.io.models import linear, normal, parse, saved, weights_everywhere
from tests.support import ROOT, assert_same, posix_only, require, run_plain

FEEDS = {"x": normal(2, 32)}


def publish(model, output):
    with staged_model(model, output):
        pass


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_an_output_of_maps_keeps_its_type(tmp_path):
    text = """g (float[n, 2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x) }"""
    proto = parse(text, imports=', "ai.onnx.ml": 1')
    publish(load(proto).model, tmp_path / "out.onnx")
    assert onnx.load(tmp_path / "out.onnx").graph.output == proto.graph.output


def test_the_staged_model_runs_before_the_output_exists(tmp_path):
    with staged_model(load(linear()).model, tmp_path / "out.onnx") as staged:
        assert_same(run_plain(staged, FEEDS), run_plain(linear(), FEEDS))
        assert not (tmp_path / "out.onnx").exists()
    assert list(contents(tmp_path)) == ["out.onnx"]


@pytest.mark.parametrize("name", ["out.onnx", "odd name..é.onnx"])
def test_a_model_that_came_with_external_data_gets_its_own(name, tmp_path):
    (tmp_path / "in").mkdir()
    publish(load(saved(linear(), tmp_path / "in/m.onnx", "weights")).model, tmp_path / name)
    shutil.rmtree(tmp_path / "in")
    assert sorted(contents(tmp_path)) == sorted([name, name.replace("..", ".") + ".data"])
    onnx.checker.check_model(tmp_path / name, full_check=True)
    assert_same(run_plain(tmp_path / name, FEEDS), run_plain(linear(), FEEDS))


def test_a_large_model_has_all_its_weights_outside_and_aligned(tmp_path, monkeypatch):
    monkeypatch.setattr(save, "MAX_INLINE_BYTES", 1000)
    proto = parse(
        """g (float[2, 32] x, bool c) => (float[2, 8200] y) {
            h = MatMul(x, first)
            y = If(c) <then_branch = t () => (float[2, 8200] a) { a = MatMul(h, w) },
                       else_branch = e () => (float[2, 8200] b) { b = MatMul(h, w) }>
        }""",
        first=normal(32, 33),
    )
    weights = [onnx.numpy_helper.from_array(normal(33, 8200, seed=seed), "w") for seed in (1, 2)]
    then_branch, else_branch = (attribute.g for attribute in proto.graph.node[1].attribute)
    then_branch.initializer.append(weights[0])
    else_branch.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weights[1]))
    model = load(proto).model
    transposed = ir.Tensor(normal(32, 33).T.copy().T)
    lazy = ir.LazyTensor(lambda: transposed, ir.DataType.FLOAT, ir.Shape([32, 33]))
    model.graph.initializers["first"].const_value = lazy

    publish(model, tmp_path / "out.onnx")
    assert model.graph.initializers["first"].const_value is lazy
    assert (tmp_path / "out.onnx").stat().st_size < 1500
    body = ir.load(tmp_path / "out.onnx").graph[1].attributes["then_branch"].value
    assert body.initializers["w"].const_value.offset % 2**16 == 0
    for flag in (True, False):
        feeds = FEEDS | {"c": np.array(flag)}
        assert_same(run_plain(tmp_path / "out.onnx", feeds), run_plain(proto, feeds))


@pytest.fixture
def earlier(tmp_path):
    return saved(linear(), tmp_path / "m.onnx", "m.onnx.data")


def marked_as_fused(path):
    model = load(path).model
    model.opset_imports["fusematch"] = 1
    return model


def test_only_data_that_was_written_for_a_fused_model_is_removed_with_it(earlier, tmp_path):
    for data in ("m.onnx.1.data", "m.onnx.2.data", "m.onnx.1.data"):
        publish(marked_as_fused(earlier), earlier)
        assert set(contents(tmp_path)) == {"m.onnx", "m.onnx.data", data}
        assert_same(run_plain(earlier, FEEDS), run_plain(linear(), FEEDS))


def test_data_that_a_copy_of_the_earlier_model_uses_is_kept_whatever_the_copy_is_called(earlier, tmp_path):
    publish(marked_as_fused(earlier), earlier)
    copy = shutil.copy(earlier, tmp_path / "backup")
    publish(load(linear(seed=1)).model, earlier)
    assert_same(run_plain(copy, FEEDS), run_plain(linear(), FEEDS))


def test_weights_are_spliced_into_a_single_file_wherever_they_lie(tmp_path):
    original = saved(weights_everywhere(), tmp_path / "m.onnx")
    publish(load(original).model, tmp_path / "out.onnx")
    written, wanted = onnx.load(tmp_path / "out.onnx"), ir.to_proto(ir.load(original))
    assert set(contents(tmp_path)) == {"m.onnx", "out.onnx"}
    assert written == wanted


def test_a_rejected_model_changes_nothing(earlier, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt), staged_model(load(earlier).model, earlier):
        raise KeyboardInterrupt
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", [0, 1])
def test_an_interruption_while_publishing_changes_nothing(renames, earlier, tmp_path, monkeypatch):
    before, allowed, replace = contents(tmp_path), [None] * renames, Path.replace

    def interrupted(source, target):
        if not allowed:
            raise KeyboardInterrupt
        allowed.pop()
        replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publish(load(earlier).model, earlier)
    assert contents(tmp_path) == before


@posix_only
def test_a_stream_gets_one_whole_file_or_a_refusal(earlier, capfdbinary, monkeypatch):
    publish(load(earlier).model, "/dev/stdout")
    written = onnx.ModelProto.FromString(capfdbinary.readouterr().out)
    assert_same(run_plain(written, FEEDS), run_plain(linear(), FEEDS))
    monkeypatch.setattr(save, "MAX_INLINE_BYTES", 1000)
    with pytest.raises(InputError, match="must go to a file"):
        publish(load(earlier).model, "/dev/stdout")


REPACK = """
import sys
import onnx_ir as ir
from benchmarks.machine import peak_bytes
from matcher.load import load
from matcher.load.external import replace_tensors
from matcher.export.save import staged_model

before = peak_bytes()
model = load(sys.argv[1]).model
replace_tensors(model, lambda t: ir.LazyTensor(lambda: ir.Tensor(t.numpy().T), t.dtype, t.shape, name=t.name))
with staged_model(model, sys.argv[1]):
    print(peak_bytes() - before)
"""


@pytest.mark.parametrize("data", ["weights", None], ids=["external", "embedded"])
@posix_only
def test_weights_pass_through_memory_one_at_a_time(data, tmp_path):
    require(Path("/proc/self/status").exists(), "peak memory is read from /proc")
    weights = {f"w{index}": normal(512, 512) for index in range(48)}
    text = f"g (float[512, 512] x) => (float[512, 512] y) {{ y = Sum(x, {', '.join(weights)}) }}"
    path = saved(parse(text, **weights), tmp_path / "m.onnx", data)
    grown = int(subprocess.check_output([sys.executable, "-c", REPACK, path], cwd=ROOT))
    assert grown < sum(weight.nbytes for weight in weights.values()) / 4
