"""Rules and models that are in no file."""

import re

import onnx
import onnx_ir as ir
import pytest
from onnx_ir.passes.common import CheckerPass

import matcher
from tests.io.models import linear, normal, parse, saved
from tests.support import ROOT, assert_same, run_plain

FEEDS = {"x": normal(2, 32)}


def test_rules_in_a_string_can_call_the_shipped_ones_and_stand_beside_them():
    proto = parse("g (float[4] x) => (float[4] y) { s = Sigmoid(x)  m = Mul(x, s)  y = Neg(m) }")
    text = matcher.RuleText("rule negated(x) {\r\n  yield -silu(x)\r\n}")
    assert matcher.match(proto, text).counts == {"negated": 1}
    assert matcher.match(proto, ["shipped:", text]).counts.items() >= {"negated": 1, "silu": 1}.items()


def test_a_fault_in_a_string_is_given_with_its_name_and_place():
    with pytest.raises(matcher.RuleError, match=r"mine:2:9: error"):
        matcher.match(linear(), matcher.RuleText("rule r(x) {\n  yield Rleu(x) }", "mine"))


def test_a_proto_gives_a_verified_proto_and_stays_as_it_was():
    fused, report = matcher.fuse_model(proto := linear())
    assert (proto, report.verification.status) == (linear(), "agreed")
    assert [node.domain for node in fused.graph.node] == ["fusematch"]
    assert_same(run_plain(fused, FEEDS, matcher.library_path()), run_plain(proto, FEEDS))


def test_a_wrong_result_raises_without_naming_a_file():
    wrong = matcher.RuleText("rule wrong(x, w, b) { yield x @ w + b  emit Sub(x, b) }")
    with pytest.raises(matcher.VerificationError, match=r"^Differs") as caught:
        matcher.fuse_model(linear(), wrong)
    assert ".onnx" not in str(caught.value)


def test_the_pass_fits_a_pipeline_reads_external_data_and_comes_to_rest(tmp_path):
    model = ir.load(saved(linear(), tmp_path / "m.onnx", "weights"))
    fusing = matcher.FusePass(verify=False)
    result = ir.passes.Sequential(fusing, CheckerPass())(model)
    assert result.modified and fusing.report.counts["linear"] == 1
    assert [node.op_type for node in model.graph] == ["MatMul", "Add"]
    assert isinstance(model.graph.initializers["w"].const_value, ir.ExternalTensor)
    assert not fusing(result.model).modified
    (tmp_path / "weights").unlink()
    ir.save(result.model, tmp_path / "out.onnx")
    assert [node.domain for node in onnx.load(tmp_path / "out.onnx").graph.node] == ["fusematch"]
    assert_same(run_plain(tmp_path / "out.onnx", FEEDS), run_plain(linear(), FEEDS))


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(linear(), "model.onnx")
    page = (ROOT / "docs/python-api.md").read_text("utf-8")
    exec(re.search(r"## In memory\n+```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["report"].counts["shifted"] == 0 and names["fused"].functions
