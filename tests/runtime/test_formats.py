"""Fused models that an earlier release wrote still give the results that they gave then."""

import numpy as np
import onnx
import pytest

from matcher.runtime.session import instruction_sets, library_path
from tests.support import ON_ARM, ROOT, arrays_beside, assert_same, run_plain

SAMPLES = {version: sorted((ROOT / f"tests/data/format_{version}").glob("*.onnx")) for version in (1, 2, 3)}


def assert_alike(actual, expected):
    """Where computed values are rounded, a last bit can move one by a step."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert np.linalg.norm(actual[name] - wanted) < 5e-3 * np.linalg.norm(wanted.astype(np.float32))


@pytest.mark.parametrize(
    "path", [*SAMPLES[1], *SAMPLES[2], *SAMPLES[3]], ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_sample_gives_its_stored_results_on_each_instruction_set(path, monkeypatch):
    if path in SAMPLES[1] and "bert_eager_ts14_float16" in path.stem and ON_ARM:
        pytest.skip("it has no native node, and on Arm onnxruntime rounds each of its ops to float16")
    model = onnx.load(path)
    plain = [function for function in model.functions if not function.name.startswith("Fused")]
    del model.functions[:]  # so that only the library can run the native nodes
    model.functions.extend(plain)
    rounds = path not in SAMPLES[1] and (path.stem.startswith("rounded") or path.stem.endswith("float16"))
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        actual = run_plain(model, arrays_beside(path), library_path())
        (assert_alike if rounds else assert_same)(actual, arrays_beside(path, "expected"))


def instructions_of(version):
    nodes = [node for path in SAMPLES[version] for node in onnx.load(path).graph.node]
    programs = [attribute.s for node in nodes for attribute in node.attribute if attribute.name == "program"]
    return {line.split()[0].decode() for program in programs for line in program.splitlines()}


def test_the_samples_hold_every_instruction_of_their_version():
    assert len(instructions_of(1)) == 83
    added = {"requantize", "weight", "project", "take", "attend", "present", "round_attention"}
    assert instructions_of(2) - instructions_of(1) == added
    images = {"convolve", "pool", "overlap", "pad", "interpolate", "channels_first", "leaky_relu", "snake"}
    added = {"to_uint8", "to_int8", "dequantize", "skip_rows", *images}
    assert instructions_of(3) - instructions_of(2) - instructions_of(1) == added
