"""The parts of the benchmarks and of the demo that need no large model."""

import subprocess
import sys

import matcher
from benchmarks import synthetic
from benchmarks.engines import ENGINES
from benchmarks.report import Result, markdown
from matcher.load import load
from tests.support import ROOT


def test_the_table_compares_with_the_faster_onnxruntime_and_marks_misses():
    results = [
        Result("a", True, {"ort": 8, "optimizer": 4, "openvino": 3, "ours": 2}, limit_ms=1),
        Result("b", True, {"ort": 8, "openvino": 6, "ours": 1}, {"openvino": 0.5}, ["openvino"]),
    ]
    text = markdown(results, [engine for engine in ENGINES if not engine.bfloat16], peak=100)
    assert "| 2.00 (50%) | 2.00x | 1.50x |" in text
    assert "| b | 8.00 | fails | 6.00 † | 1.00 | 8.00x | 6.00x |" in text
    assert "| **4.00x** | **3.00x** |" in text


def test_synthetic_models_and_rules_hold_what_they_claim(tmp_path):
    model = synthetic.blocks(tmp_path / "m.onnx", 3, width=16, external=True)
    assert len(load(model).nodes) == 3 * synthetic.NODES_PER_BLOCK
    counts = matcher.match(model, rules=[ROOT / "rules", synthetic.rules(tmp_path / "r.fuse", 20)]).counts
    assert [counts[rule] for rule in ("layer_norm", "gelu_erf", "bias_residual")] == [3, 3, 3]


def test_the_demo_transformer_fuses_and_agrees(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/tiny_transformer.py", tmp_path / "m.onnx"], check=True)
    report = matcher.fuse(tmp_path / "m.onnx", tmp_path / "fused.onnx")
    assert [report.counts[rule] for rule in ("layer_norm", "gelu_erf", "attention")] == [9, 4, 4]
    assert report.verification.status == "agreed"
