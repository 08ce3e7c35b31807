"""An elementwise op is one row and one line of kernel. Atanh stands for a new one."""

from dataclasses import replace

import numpy as np
import pytest

import matcher
from matcher.fuzz.properties.reference import evaluate
from matcher.graph.facts import shape_of
from matcher.load import load
from matcher.normalize import normalize
from matcher.ops import OPS
from tests.graphs import assert_fuses_faithfully, model
from tests.support import ROOT

RULE = "rule r(x) { yield Tanh(Atanh(Sigmoid(x))) }"
PROTO = model("s = Sigmoid(x) a = Atanh(s) y = Tanh(a)", "float[b,4] x")
FEEDS = {"x": np.linspace(-1, 1, 8, dtype=np.float32).reshape(2, 4)}


def test_only_its_row_and_its_kernel_name_it():
    sources = (path for folder in ("matcher", "patterns") for path in (ROOT / folder).rglob("*.*"))
    lines = [
        path.name
        for path in sources
        if path.suffix in (".py", ".def") and "tensorflow" not in path.parts
        for line in path.read_text(encoding="utf-8").splitlines()
        if "atanh" in line.lower()
    ]
    assert sorted(lines) == ["elementwise.def", "elementwise.py"]


@pytest.mark.parametrize("has_row", [True, False])
def test_the_row_gives_it_a_class_a_shape_and_a_kernel(has_row, monkeypatch, tmp_path):
    if not has_row:
        monkeypatch.delitem(OPS, "Atanh")
    (rules := tmp_path / "r.fuse").write_text(
        RULE if not has_row else "rule r(x) { yield Sigmoid(x) then Elementwise+ }"
    )
    [group] = matcher.match(PROTO, rules).groups
    normalize(graph_model := load(PROTO).model)
    proven = shape_of(graph_model.graph.outputs[0]) == shape_of(graph_model.graph.inputs[0])
    assert len(group.nodes) == 3 and proven == has_row == (group.kernel == "native")
    assert_fuses_faithfully(PROTO, FEEDS, RULE)


def test_the_fuzzer_computes_it_by_the_row(monkeypatch):
    monkeypatch.setitem(OPS, "Atanh", replace(OPS["Atanh"], reference=np.zeros_like))
    assert not evaluate(PROTO, FEEDS)[0].value.any()
