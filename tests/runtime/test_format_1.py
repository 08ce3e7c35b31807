"""Fused models that an earlier release wrote still give the results that they gave then."""

import onnx
import pytest

from matcher.runtime.session import instruction_sets, library_path
from tests.support import ROOT, arrays_beside, assert_same, run_plain

SAMPLES = sorted((ROOT / "tests/data/format_1").glob("*.onnx"))


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_a_sample_gives_its_stored_results_on_each_instruction_set(path, monkeypatch):
    model = onnx.load(path)
    plain = [function for function in model.functions if not function.name.startswith("Fused")]
    del model.functions[:]  # so that only the library can run the native nodes
    model.functions.extend(plain)
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        assert_same(run_plain(model, arrays_beside(path), library_path()), arrays_beside(path, "expected"))


def test_the_samples_hold_every_instruction_of_their_version():
    nodes = [node for path in SAMPLES for node in onnx.load(path).graph.node]
    programs = [attribute.s for node in nodes for attribute in node.attribute if attribute.name == "program"]
    assert len({line.split()[0] for program in programs for line in program.splitlines()}) == 83
