"""By default, rows are skipped only where no result changes."""

import re

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.quantization import CalibrationDataReader, quantize_dynamic, quantize_static
from onnxruntime.transformers.float16 import convert_float_to_float16

import matcher
from matcher.runtime.plans import watched_plans
from tests.padding.models import Transformer, drawn_mask, feeds_for

SIZES = [(5, 40), (1, 33), (3, 7), (8, 75), (4, 2), (2, 1), (4, 4)]


def original(path):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = (
        ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
        1,
    )
    return ort.InferenceSession(path, options)


def skipping_nodes(model):
    nodes = (model if isinstance(model, onnx.ModelProto) else onnx.load(model)).graph.node
    return [node for node in nodes if any(b"skip_rows" in each.s for each in node.attribute)]


class Pair:
    def __init__(self, folder, transformer, change=lambda path: None, **settings):
        self.transformer, self.path, self.fused = transformer, folder / "model.onnx", folder / "fused.onnx"
        change(transformer.save(self.path))
        self.report = matcher.fuse(self.path, self.fused, **{"verify": False, **settings})
        self.before, self.after = original(self.path), matcher.session(self.fused, threads=2)

    def check(self, feeds, atol=2e-4):
        for actual, expected in zip(self.after.run(None, feeds), self.before.run(None, feeds), strict=True):
            np.testing.assert_allclose(actual, expected, atol=atol)

    def check_drawn_masks(self, atol=2e-4):
        random = np.random.default_rng(1)
        for size in SIZES * 3:
            self.check(feeds_for(self.transformer, drawn_mask(random, *size), random), atol)

    def live_rows(self, feeds):
        model, name = onnx.load(self.fused), skipping_nodes(self.fused)[0].input[-1]
        model.graph.output.append(onnx.ValueInfoProto(name=name))
        return original(model.SerializeToString()).run([name], feeds)[0]


def right_padded(transformer, lengths=(9, 40, 1, 22)):
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.float32)
    return feeds_for(transformer, mask, np.random.default_rng(2))


SKIPPING = {
    "a classifier": {},
    "a mean under the mask": {"head": "mean"},
    "a maximum under the mask": {"head": "peak"},
    "two heads": {"head": "first+mean"},
    "a fill of -10,000": {"fill": -1e4, "spelled_norm": True},
    "a fill of -inf": {"attention": "replaced", "fill": -np.inf},
    "relative positions": {"attention": "relative", "head": "mean"},
    "a causal mask": {"attention": "causal", "head": "mean"},
    "a causal mask of -inf": {"attention": "causal", "fill": -np.inf},
    "products over flat rows": {"flat": True},
    "given embeddings": {"embedded": True},
    "the Attention op": {"attention": "standard"},
    "onnxruntime's Attention": {"attention": "contrib", "fill": -1e4},
    "onnxruntime's Attention with lengths": {"attention": "lengths", "fill": -1e4},
    "onnxruntime's causal Attention": {"attention": "unidirectional", "fill": -1e4},
    "MultiHeadAttention": {"attention": "multi_head", "fill": -1e4},
}


@pytest.mark.parametrize("kind", SKIPPING)
def test_padding_is_skipped_and_any_mask_gives_the_originals_results(kind, tmp_path):
    pair = Pair(tmp_path, Transformer(**SKIPPING[kind]))
    feeds = right_padded(pair.transformer)
    assert len(skipping_nodes(pair.fused)) >= 5
    np.testing.assert_array_equal(pair.live_rows(feeds), feeds["mask"] != 0)
    with watched_plans() as plans:
        pair.check(feeds)
    assert any("over live rows\n    attention" in plan for plan in plans)
    pair.check_drawn_masks(
        atol=2e-3 if pair.transformer.fill == -1e4 else 2e-4
    )  # floats near the fill are coarse


def test_the_last_token_of_left_padded_prompts_is_right(tmp_path):
    pair = Pair(tmp_path, Transformer("last", "causal"))
    feeds = right_padded(pair.transformer)
    feeds["mask"] = feeds["mask"][:, ::-1].copy()
    np.testing.assert_array_equal(pair.live_rows(feeds), feeds["mask"] != 0)
    pair.check(feeds)
    pair.check_drawn_masks()


def test_a_row_that_any_layers_mask_shows_is_live(tmp_path):
    pair = Pair(tmp_path, Transformer(second_mask=True))
    feeds = right_padded(pair.transformer)
    feeds["second"] = right_padded(pair.transformer, (12, 3, 40, 1))["mask"]
    np.testing.assert_array_equal(pair.live_rows(feeds), feeds["mask"] + feeds["second"] != 0)
    pair.check_drawn_masks()


@pytest.mark.parametrize("head", ["states", "plain_mean", "third", "first+states"])
def test_nothing_is_skipped_if_an_output_may_read_a_padded_row(head, tmp_path):
    assert not skipping_nodes(Pair(tmp_path, Transformer(head)).fused)


def test_nothing_is_skipped_before_a_layer_without_a_mask(tmp_path):
    pair = Pair(tmp_path, Transformer("mean", "unmasked_layer"))
    assert 0 < len(skipping_nodes(pair.fused)) <= 5
    pair.check_drawn_masks()


def test_an_op_that_attends_without_a_mask_projects_all_its_rows(tmp_path):
    pair = Pair(tmp_path, Transformer("states", "contrib_unmasked_layer", -1e4), skip_padding=True)
    feeds = right_padded(pair.transformer)
    [actual], [expected] = (session.run(None, feeds) for session in (pair.after, pair.before))
    np.testing.assert_allclose(actual, expected * feeds["mask"][..., None], atol=2e-4)


@pytest.mark.parametrize("settings", [{"fill": -10.0}, {"fill": -1e4, "gain": 60.0}])
def test_a_fill_that_a_score_could_bridge_hides_nothing(settings, tmp_path):
    pair = Pair(tmp_path, Transformer(**settings))
    assert not skipping_nodes(pair.fused) or pair.live_rows(right_padded(pair.transformer)).all()


def test_a_sequence_without_a_live_token_is_computed_in_full(tmp_path):
    pair = Pair(tmp_path, Transformer())
    feeds = right_padded(pair.transformer, (5, 0, 20))
    assert pair.live_rows(feeds).sum(axis=1).tolist() == [5, 20, 20]
    pair.check(feeds)


@pytest.mark.parametrize("number", [np.nan, np.inf, 1e30])
@pytest.mark.parametrize("place", ["input", "table", "mask"])
def test_what_spoils_the_original_from_a_padded_row_spoils_the_fused_model_too(number, place, tmp_path):
    settings = {"input": {"embedded": True}, "table": {"spoiled_token": number}, "mask": {}}[place]
    pair = Pair(tmp_path, Transformer(**settings))
    feeds = right_padded(pair.transformer)
    if place != "table":
        feeds["embedded" if place == "input" else "mask"][0, -1] = number
    assert not skipping_nodes(pair.fused) or pair.live_rows(feeds)[0].all()
    if np.isnan(number):
        pair.check(feeds)


def test_a_mask_that_only_broadcasts_is_right(tmp_path):
    pair = Pair(tmp_path, Transformer("mean"))
    feeds = right_padded(pair.transformer, (9, 4, 2, 9, 1, 1, 5, 6, 3))
    for mask in (feeds["mask"][1:2], feeds["mask"][:, 3:4]):
        pair.check(feeds | {"mask": np.ascontiguousarray(mask)})


def test_scales_of_whole_tensors_keep_their_padding(tmp_path):
    pair = Pair(tmp_path, Transformer(), lambda path: quantize_dynamic(path, path))
    assert not skipping_nodes(pair.fused)


def _with_given_scales(path):
    batches = iter([right_padded(Transformer())])

    class Batches(CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    quantize_static(path, path, Batches(), op_types_to_quantize=["MatMul"])


def _in_halves(path):
    onnx.save(convert_float_to_float16(onnx.load(path), keep_io_types=True), path)


@pytest.mark.parametrize("change", [_with_given_scales, _in_halves])
def test_a_narrow_file_gives_what_it_gives_with_every_row_computed(change, tmp_path):
    pair = Pair(tmp_path, Transformer("mean", fill=-1e4), change)
    model = onnx.load(pair.fused)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if b"skip_rows" in attribute.s:
            attribute.s = attribute.s.rpartition(b"\n")[0]
    feeds, pair.before = right_padded(pair.transformer), matcher.session(model)
    np.testing.assert_array_equal(pair.live_rows(feeds), feeds["mask"] != 0)
    with watched_plans() as plans:
        pair.check(feeds, atol=0.02)
    assert any("over live rows\n    attention" in plan for plan in plans)
    feeds["mask"] = feeds["mask"][:, ::-1].copy()
    pair.check(feeds, atol=0.02)


@pytest.mark.parametrize("precision", ["bfloat16", "int8", "int4"])
def test_a_lower_precision_gives_what_it_gives_for_each_text_alone(precision, tmp_path):
    pair = Pair(tmp_path, Transformer("mean"), precision=precision, max_error=0.5)
    lengths = (9, 70, 1, 37)
    feeds = right_padded(pair.transformer, lengths)
    with watched_plans() as plans:
        [together] = pair.after.run(None, feeds)
    assert any("over live rows\n    attention" in plan for plan in plans)
    for row, length in enumerate(lengths):
        [alone] = pair.after.run(None, {name: x[row : row + 1, :length] for name, x in feeds.items()})
        np.testing.assert_allclose(together[row], alone[0], atol=0.05)


def test_a_new_pattern_of_lengths_makes_no_new_plan(tmp_path):
    pair, random = Pair(tmp_path, Transformer()), np.random.default_rng(3)
    batches = [feeds_for(pair.transformer, drawn_mask(random, 6, 31), random) for _ in range(8)]
    pair.after = matcher.session(pair.fused, threads=1)
    for _ in range(2):  # the first run learns the count of threads
        pair.check(feeds_for(pair.transformer, np.ones((6, 31), np.float32), random))
    with watched_plans() as plans:
        for feeds in batches:
            pair.check(feeds)
    assert not plans


def test_verification_checks_each_group_on_its_live_rows(tmp_path):
    verdict = Pair(tmp_path, Transformer("mean"), verify=True).report.verification
    assert verdict.status == "agreed" and re.search(r"(\d+) of \1 groups were checked", verdict.summary)
