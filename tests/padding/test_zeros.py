"""`skip_padding` gives zeros in the padded rows of the outputs, and the original's real rows."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import quantize_dynamic

import matcher
from tests.padding.models import Transformer, drawn_mask, feeds_for
from tests.padding.test_dead_rows import SIZES, Pair, original, right_padded, skipping_nodes


def check_zeros(pair, feeds, real, atol=2e-4):
    names = [value.name for value in pair.before.get_outputs()]
    expected = dict(zip(names, pair.before.run(names, feeds), strict=True))
    for name, array in expected.items():
        if name == "states":
            array[~real] = 0
        elif name.startswith("present"):
            array[:, :, -real.shape[1] :].swapaxes(1, 2)[~real] = 0
    for session in (pair.after, original(pair.fused)):
        for name, actual in zip(names, session.run(names, feeds), strict=True):
            np.testing.assert_allclose(actual, expected[name], atol=atol)
            assert not actual[expected[name] == 0].any()


def real_rows(mask):
    return (mask != 0) | ~mask.any(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "settings",
    [{}, {"attention": "relative"}, {"attention": "causal"}, {"head": "states+first+mean"}, {"flat": True}],
    ids=str,
)
def test_padded_rows_are_zeros_with_the_library_and_without(settings, tmp_path):
    pair = Pair(tmp_path, Transformer(**{"head": "states", **settings}), skip_padding=True)
    assert len(skipping_nodes(pair.fused)) >= 8
    random = np.random.default_rng(4)
    for size in SIZES * 2:
        mask = drawn_mask(random, *size)
        check_zeros(pair, feeds_for(pair.transformer, mask, random), real_rows(mask))


@pytest.mark.parametrize("past", [0, 5])
def test_a_decoders_left_padded_prompts_get_zeros_in_their_caches_too(past, tmp_path):
    pair = Pair(tmp_path, Transformer("states", "cached"), skip_padding=True)
    assert len(skipping_nodes(pair.fused)) >= 6
    random = np.random.default_rng(5)
    for tokens in (30, 1):
        mask = (np.arange(past + tokens)[::-1] < np.array([[40], [3], [17], [1]])).astype(np.float32)
        check_zeros(pair, feeds_for(pair.transformer, mask, random, past), real_rows(mask[:, past:]))


def test_scales_of_whole_tensors_stay_as_they_are_and_the_rows_are_still_zeros(tmp_path):
    pair = Pair(tmp_path, Transformer("states"), lambda path: quantize_dynamic(path, path), skip_padding=True)
    feeds = right_padded(pair.transformer)
    assert not skipping_nodes(pair.fused)
    check_zeros(pair, feeds, real_rows(feeds["mask"]), atol=0.15)


@pytest.mark.parametrize("inline", [False, True])
def test_a_decoder_verifies_on_left_padded_prompts(inline, tmp_path):
    transformer = Transformer("states", "cached")
    mask = (np.arange(12)[::-1] < np.array([[12], [3], [0]])).astype(np.float32)
    inputs = feeds_for(transformer, mask, np.random.default_rng(6))
    pair = Pair(tmp_path, transformer, skip_padding=True, inline=inline, inputs=inputs, verify=True)
    assert pair.report.verification.status == "agreed"


def test_an_inlined_model_has_the_zeros_too(tmp_path):
    pair = Pair(tmp_path, Transformer("states"), skip_padding=True, inline=True)
    feeds = right_padded(pair.transformer)
    check_zeros(pair, feeds, real_rows(feeds["mask"]))


@pytest.mark.parametrize(
    ("head", "fill", "hints"), [("states", -1e4, True), ("first", -1e4, False), ("states", -10.0, False)]
)
def test_fusing_tells_when_the_option_would_help(head, fill, hints, tmp_path):
    notes = Pair(tmp_path, Transformer(head, fill=fill)).report.notes
    assert any("--skip-padding" in note for note in notes) == hints


@pytest.mark.parametrize(
    ("attention", "precision"), [("added", "float32"), ("cached", "float32"), ("added", "int8")]
)
def test_verification_says_that_it_compared_the_real_rows(attention, precision, tmp_path):
    pair = Pair(tmp_path, Transformer("states", attention), skip_padding=True, precision=precision)
    verdict = matcher.verify(pair.path, pair.fused)
    assert verdict.status == "agreed", verdict.summary
    assert "the real rows were compared" in verdict.summary


def _shift_a_bias(model):
    node = skipping_nodes(model)[-1]
    bias = next(t for t in model.graph.initializer if t.name in node.input and len(t.dims) == 1)
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) + np.float32(0.01), bias.name))


def _pass_real_rows_off_as_padding(model):
    node = next(node for node in model.graph.node if node.op_type == "Greater")
    node.op_type = "Less"


@pytest.mark.parametrize("damage", [_shift_a_bias, _pass_real_rows_off_as_padding])
def test_verification_catches_a_fault_in_a_real_row(damage, tmp_path):
    pair = Pair(tmp_path, Transformer("states"), skip_padding=True)
    damage(model := onnx.load(pair.fused))
    onnx.save(model, tmp_path / "damaged.onnx")
    assert matcher.verify(pair.path, tmp_path / "damaged.onnx").status == "differs"
