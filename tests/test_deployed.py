"""The forms that people deploy: quantized, float16, onnxruntime's own ops, and decoders with a cache."""

import numpy as np
import pytest

import matcher
from tests.support import ROOT, arrays_beside, manifest, run_plain

DEPLOYED = ROOT / "tests/data/deployed"
MODELS = manifest(DEPLOYED)


@pytest.mark.parametrize("name", MODELS)
def test_a_deployed_form_fuses_is_verified_and_gives_its_results(name, tmp_path):
    fused, feeds = tmp_path / name, arrays_beside(DEPLOYED / name)
    assert matcher.fuse(DEPLOYED / name, fused).verification.status == "agreed"
    expected = arrays_beside(DEPLOYED / name, "expected")
    with_library = dict(zip(expected, matcher.session(fused).run(list(expected), feeds), strict=True))
    for actual in (with_library, run_plain(fused, feeds)):
        for output, wanted in expected.items():
            allowed = MODELS[name]["tolerance"] * float(np.abs(wanted).max())
            np.testing.assert_allclose(actual[output], wanted, rtol=0, atol=allowed, strict=True)
