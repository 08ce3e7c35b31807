"""Architectures beyond the zoo, from both PyTorch exporters."""

from functools import cache

import pytest

import matcher
from tests.support import ROOT, arrays_beside, assert_same, manifest, run_plain

FOLDER = ROOT / "tests/data/architectures"
MANIFEST = manifest(FOLDER)

pytestmark = pytest.mark.parametrize("name", MANIFEST)


@cache
def report_on(name):
    return matcher.match(FOLDER / name)


def test_every_instance_is_counted(name):
    counts = report_on(name).counts
    found = {kind: counts.get(kind, 0) for kind in ("layer_norm", "rms_norm", "attention")}
    found["gelu"] = counts.get("gelu_erf", 0) + counts.get("gelu_tanh", 0)
    assert found == MANIFEST[name]["counts"]


def test_every_attention_runs_natively(name):
    kernels = [group.kernel for group in report_on(name).groups if "attention" in (group.rule or "")]
    assert kernels == ["native"] * MANIFEST[name]["counts"]["attention"]


def test_the_fused_model_agrees_with_and_without_the_library(name, tmp_path):
    original, fused = FOLDER / name, tmp_path / name
    matcher.fuse(original, fused, verify=False)
    feeds = arrays_beside(original)
    expected = run_plain(original, feeds)
    assert_same(run_plain(fused, feeds, matcher.library_path()), expected)
    assert_same(run_plain(fused, feeds), expected)
