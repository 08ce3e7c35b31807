"""Things that published files do. tests/data/cases/README.md says when one passes."""

import pytest

import matcher
from tests.support import ROOT, arrays_beside, assert_same, manifest, run_plain

CASES = ROOT / "tests/data/cases"
NO_INPUTS_CAN_BE_GENERATED = {"search_op_written_broken.onnx"}


def kinds_in(report):
    return {"gelu" if rule.startswith("gelu_") else rule for rule, count in report.counts.items() if count}


def results_of(model, feeds):
    session = matcher.session(model, 1)
    with_library = dict(
        zip([each.name for each in session.get_outputs()], session.run(None, feeds), strict=True)
    )
    return with_library, run_plain(model, feeds)


@pytest.mark.parametrize("name", manifest(CASES))
def test_a_case_is_fused_verified_and_right_with_the_library_and_without(name, tmp_path):
    entry, expected = manifest(CASES)[name], arrays_beside(CASES / name, "expected")
    report = matcher.fuse(CASES / name, tmp_path / name)  # which loads it in a child process first
    allowed = {"agreed", "unverified"} if name in NO_INPUTS_CAN_BE_GENERATED else {"agreed"}
    assert report.verification.status in allowed, report.verification.summary
    for results in results_of(tmp_path / name, arrays_beside(CASES / name)):
        assert_same({output: results[output] for output in expected}, expected)
    assert kinds_in(report) >= set(entry["kinds"])
    assert not kinds_in(report) & set(entry["not_kinds"])


def test_initializers_that_are_inputs_too_get_a_note_and_match_when_called_constant(tmp_path):
    path = CASES / "initializers_listed_as_inputs.onnx"
    report = matcher.match(path)
    assert not kinds_in(report) & {"layer_norm", "gelu"}
    assert ["--constant-initializers" in note for note in report.notes] == [True]

    report = matcher.fuse(path, tmp_path / "out.onnx", constant_initializers=True)
    assert kinds_in(report) >= {"layer_norm", "gelu"} and not report.notes
    session = matcher.session(tmp_path / "out.onnx", 1)
    assert session.get_overridable_initializers() == []
    assert_same(run_plain(tmp_path / "out.onnx", arrays_beside(path)), arrays_beside(path, "expected"))


@pytest.mark.parametrize(
    ("name", "kind"),
    [("group_norm_as_instance_norm.onnx", "layer_norm"), ("rms_by_reduce_l2.onnx", "rms_norm")],
)
def test_a_norm_that_the_manifest_only_describes_is_fused(name, kind):
    assert kind in kinds_in(matcher.match(CASES / name))
