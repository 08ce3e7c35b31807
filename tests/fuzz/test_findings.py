"""Faults that the fuzzer has found, and those that are seeded to measure it."""

import numpy as np
import pytest

import matcher
from benchmarks.seeded_faults import FAULTS, seeded_text
from matcher.fuzz.graphs.build import apply
from matcher.fuzz.graphs.formula import FLOAT, leaf, literal
from matcher.fuzz.graphs.write import Style, to_model
from tests.support import ROOT, run_plain


@pytest.mark.parametrize(("shape", "groups"), [((1, 1), 1), ((1, 1, 1), 0)])
def test_a_foreign_op_is_not_emitted_where_a_literal_adds_axes(tmp_path, shape, groups):
    (rules := tmp_path / "r.fuse").write_text("rule r(x) { yield Relu(x) * 2 emit com.example.Twice(x) }")
    x = leaf("x", "input", np.ones((2, 3)), FLOAT)
    model, _ = to_model([apply("Mul", apply("Relu", x), literal(np.full(shape, 2), FLOAT))], Style(18))
    assert len(matcher.match(model, [rules]).groups) == groups


def test_an_emitted_clip_gets_bounds_without_axes(tmp_path):
    (rules := tmp_path / "r.fuse").write_text("rule r(x, low: const) { yield Max(x, low) emit Clip(x, low) }")
    x = leaf("x", "input", [[-2, 2]], FLOAT)
    model, feeds = to_model([apply("Max", x, literal([[1]], FLOAT))], Style(18))
    report = matcher.fuse(model, tmp_path / "fused.onnx", [rules], verify=False)
    assert report.groups[0].kernel == "emit: Clip"
    assert run_plain(tmp_path / "fused.onnx", feeds)["t"].tolist() == [[1, 2]]


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.what)
def test_each_seeded_fault_still_has_its_place_in_the_source(fault):
    text = (ROOT / fault.file).read_text(encoding="utf-8")
    assert seeded_text(text, fault) != text
