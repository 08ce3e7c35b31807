"""Formats are chosen by the loss of the outputs, and the user can steer that."""

import math

import numpy as np
import onnx
import pytest

import matcher
from matcher.quantize.feedback import with_feedback
from matcher.quantize.schemes import Scheme
from tests.io.models import normal, parse
from tests.precision.support import Narrowed, error, floats, weight
from tests.support import ROOT

LAYERS = """g (float[n, 64] x) => (float[n, 64] y) { [first] a = MatMul(x, w1)  b = Relu(a)
    flipped = Transpose(w2)  [second] c = MatMul(b, flipped)  d = Tanh(c)  [third] y = MatMul(d, w3) }"""


def layers():
    return parse(LAYERS, **{f"w{n}": weight(64, 64, seed=n) for n in (1, 2, 3)})


@pytest.mark.parametrize(
    ("precision", "limit"), [("int4", 0.08), ("int8", 0.011), ("int8", 1e-4), ("bfloat16", 0.003)]
)
def test_max_error_is_met_on_other_inputs_too(precision, limit, tmp_path):
    assert Narrowed(layers(), tmp_path, precision).verdict.loss["y"] > limit
    fused = Narrowed(layers(), tmp_path, precision, max_error=limit)
    assert fused.verdict.loss["y"] <= limit and fused.error(x=normal(200, 64, seed=9)) <= limit
    assert "to meet the budget" in fused.notes
    assert (fused.share < 0.95) == (limit > 1e-3)


def test_only_the_guilty_product_is_widened(tmp_path):
    text = """g (float[n, 64] x) => (float[n, 64] y) { [innocent] a = MatMul(x, w1)  t = Tanh(a)
        lifted = Add(t, shift)  [guilty] c = MatMul(lifted, w2)  d = Sub(c, back)
        [last] y = MatMul(d, w3) }"""
    w = {f"w{n}": weight(64, 64, seed=n) for n in (1, 2, 3)}
    shift = 40 * normal(64)
    fused = Narrowed(parse(text, shift=shift, back=shift @ w["w2"], **w), tmp_path)
    assert "2 in int8 for each channel" in fused.notes and "budget of 4%: 'guilty'." in fused.notes
    assert fused.error(x=normal(99, 64)) < 0.04


@pytest.mark.parametrize("padding", [0, 500])
def test_one_ruined_token_among_the_given_counts(padding, tmp_path):
    w, x = weight(64, 64), np.pad(normal(300, 64), [(0, padding), (0, 0)])
    w[9], x[101, 9] = 0, 700
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=w)
    fused = Narrowed(model, tmp_path, inputs=[{"x": normal(7, 64)}, {"x": x}])
    assert fused.error(1, x=x[:300]) < 0.08
    assert "on the given inputs (7x64; " in fused.verdict.summary


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
@pytest.mark.parametrize(("keep", "kept"), [(["second"], 1), (["w2"], 1), ("w[12]", 2), (["f*t", "w3"], 2)])
def test_keep_leaves_nodes_and_weights_by_name(keep, kept, precision, tmp_path):
    fused = Narrowed(layers(), tmp_path, precision, keep=keep)
    stored = [t for t in onnx.load(fused.path).graph.initializer if math.prod(t.dims) == 64 * 64]
    assert sum(t.data_type == onnx.TensorProto.FLOAT for t in stored) == kept and len(stored) == 3
    assert "as --keep asks" in fused.notes


@pytest.mark.parametrize(
    "settings", [{"keep": ["w1", "nothing*"]}, {"max_error": 0}, {"max_error": math.nan}]
)
def test_a_bad_setting_is_refused(settings, tmp_path):
    with pytest.raises(matcher.InputError, match=r"'nothing\*' fits the name of no node|max_error is"):
        Narrowed(layers(), tmp_path, **settings)
    assert not list(tmp_path.iterdir())


DURATIONS = """g (float[n, 64] x) => (float[?] y) { p = MatMul(x, w)  a = Abs(p)  steps = Ceil(a)
    total = ReduceSum <keepdims = 0> (steps)  y = Range(zero, total, one) }"""


def test_a_length_that_changes_is_said_so_and_max_error_forbids_it(tmp_path):
    model, inputs = (
        parse(DURATIONS, w=4 * normal(64, 64), zero=floats(0), one=floats(1)),
        {"x": normal(30, 64)},
    )
    verdict = Narrowed(model, tmp_path, inputs=inputs).verdict
    assert "'y' changes its length" in verdict.summary and " inf" not in verdict.summary
    assert verdict.loss == {"y": math.inf}
    assert Narrowed(model, tmp_path, inputs=inputs, max_error=0.1).verdict.loss == {"y": 0}


def test_a_random_output_has_its_loss_measured_on_the_same_draws(tmp_path):
    text = (
        "g (float[n, 64] x) => (float[n, 64] y) { p = MatMul(x, w)  r = RandomNormalLike(p)  y = Add(p, r) }"
    )
    assert 0.002 < Narrowed(parse(text, w=weight(64, 64)), tmp_path).verdict.loss["y"] < 0.02


def test_float32_has_no_loss(tmp_path):
    assert Narrowed(layers(), tmp_path, "float32").verdict.loss is None


def test_each_model_of_a_folder_takes_its_own_inputs_and_globs(tmp_path):
    (source := tmp_path / "in").mkdir()
    (samples := tmp_path / "samples").mkdir()
    for name, value in (("encoder", "sound"), ("decoder", "text")):
        text = (
            f"g (float[n, 64] {value}) => (float[n, 64] y) {{ [{name}] p = MatMul({value}, w)  y = Relu(p) }}"
        )
        onnx.save(parse(text, w=weight(64, 64)), source / f"{name}.onnx")
    np.savez(samples / "both.npz", sound=normal(5, 64), text=normal(6, 64))
    np.savez(samples / "decoder.npz", text=normal(7, 64))
    reports = matcher.fuse_folder(source, tmp_path / "out", precision="int8", inputs=samples, keep=["enc*"])
    assert reports["encoder.onnx"].verification.sizes == ("5x64",)
    assert reports["decoder.onnx"].verification.sizes == ("6x64", "7x64")
    assert ["--keep" in " ".join(reports[f"{n}.onnx"].notes) for n in ("encoder", "decoder")] == [True, False]
    for wrong, cause in (
        ({"sund": normal(5, 64)}, "no model has an input named 'sund'"),
        ({"text": normal(5, 3)}, "wants"),
    ):
        with pytest.raises(matcher.InputError, match=cause):
            matcher.fuse_folder(source, tmp_path / "other", inputs=wrong)


def test_error_feedback_halves_the_error_on_inputs_that_go_together():
    x, columns = (
        normal(2000, 12) @ normal(12, 100, seed=1) + 0.5 * normal(2000, 100, seed=2),
        normal(40, 100, seed=3),
    )
    nearest = Scheme(4, 32, "", 1).quantized(columns)
    fed_back = with_feedback(columns, 32, x[:1000].T @ x[:1000])
    errors = [error(x[1000:] @ each.restored().T, x[1000:] @ columns.T) for each in (nearest, fed_back)]
    assert errors[1] < errors[0] / 2


def test_a_decoder_is_calibrated_and_measured_on_text_of_its_own(tmp_path):
    fused = Narrowed(onnx.load(ROOT / "tests/data/folders/optimum/model.onnx"), tmp_path, "int4")
    assert "with error feedback" in fused.notes
    assert (
        "on text that the original wrote" in fused.verdict.summary
        and "KL divergence" in fused.verdict.summary
    )


def test_a_head_whose_inputs_have_a_huge_steady_channel_is_centred(tmp_path):
    text = """g (int64[b, n] ids) => (float[b, n, 4096] y) { e = Gather(table, ids)
        h = Add(e, steady)  y = MatMul(h, head) }"""
    head = weight(64, 4096)
    head[::32] = 0
    model = parse(text, table=normal(4096, 64), steady=floats(np.arange(64) % 32 == 0) * 500, head=head)
    fused = Narrowed(model, tmp_path, "int4")
    assert "1 in int4 blocks, with error feedback" in fused.notes
    assert fused.error(ids=np.arange(40)[None]) < 0.2
    assert "native" in {group.kernel for group in fused.report.groups}


def test_made_up_encoder_states_are_scaled_so_that_they_do_not_look_like_ruin(tmp_path):
    text = """g (int64[b, n] ids, float[b, m, 64] states) => (float[b, n, 64] y) { e = Gather(table, ids)
        k = MatMul(states, wk)  v = MatMul(states, wv)  t = Transpose <perm = [0, 2, 1]> (k)
        s = MatMul(e, t)  p = Softmax(s)  y = MatMul(p, v) }"""
    model = parse(text, table=normal(99, 64), wk=8 * weight(64, 64), wv=weight(64, 64, seed=1))
    assert "float32" not in Narrowed(model, tmp_path).notes


def test_an_offset_that_all_scores_share_does_not_hide_their_error(tmp_path):
    text = """g (float[n, 64] x) => (float[n, 64] y) { t = Tanh(x)  lifted = Add(t, shift)
        p = MatMul(lifted, w)  y = Add(p, b) }"""
    w, shift, x = weight(64, 64), 8 * normal(64), normal(99, 64, seed=4)
    fused = Narrowed(parse(text, w=w, shift=shift, b=-shift @ w - 30), tmp_path)
    assert error(matcher.session(fused.path).run(None, {"x": x})[0] + 30, np.tanh(x) @ w) < 0.04
