import numpy as np
import onnx
import pytest

from matcher.runtime.ways import Way
from matcher.verify.inputs.search import NoInputsError, finite_share, generate_inputs, typical_inputs
from matcher.verify.runnable import runnable
from tests.io.models import normal, parse
from tests.support import ROOT, TRAPS, ZOO, listing

MODELS = [*ZOO.glob("*.onnx"), *TRAPS.glob("*.onnx"), *(ROOT / "tests/data/architectures").glob("*_ts*.onnx")]


def generated(model, generate=generate_inputs):
    with runnable(model) as ready, ready.open(Way.PLAIN, limited=True) as run:
        found = generate(ready, run)
    return [sample for sample in found if not sample.edge] if isinstance(found, list) else found


def shapes(sample):
    return [array.shape for array in sample.feeds.values()]


def anonymous(name):
    """The zoo model with nothing to learn from the names of its inputs and axes."""
    proto = onnx.load(ZOO / name)
    proto.graph.ClearField("value_info")
    names = {value.name: f"in{index}" for index, value in enumerate(proto.graph.input)}
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = names.get(value.name, value.name)
        for dim in value.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
    for node in proto.graph.node:
        node.input[:] = [names.get(read, read) for read in node.input]
    return proto


@pytest.mark.parametrize("path", sorted(MODELS), ids=lambda path: path.stem)
def test_every_model_gets_two_samples_with_finite_results(path):
    first, second, *_ = generated(path)
    share = min(finite_share(first.outputs), finite_share(second.outputs))
    assert share > 0.5 if path.stem == "ln_exponent_3" else share == 1  # it takes the root of a mean cube
    declared = (dim for value in onnx.load(path).graph.input for dim in value.type.tensor_type.shape.dim)
    assert (shapes(first) != shapes(second)) == any(not dim.dim_value for dim in declared)


@pytest.mark.parametrize("name", ["roberta", "text_classifier", "tf_bert", "vit"])
def test_the_listings_get_two_sizes(name):
    first, second = generated(listing(f"{name}.onnx"))
    assert shapes(first) != shapes(second)


def test_indices_span_their_tables_and_masks_have_padding():
    ids, mask, types = generated(anonymous("bert_eager_ts14.onnx"))[1].feeds.values()
    assert 50 < ids.max() < 100
    assert set(types.flat) == set(mask[-1]) == {0, 1}
    assert mask[0].all()
    assert (np.diff(mask) <= 0).all()


def test_indices_are_followed_through_a_where_spelled_as_arithmetic():
    ids, _ = generated(anonymous("keras_encoder_tf2onnx.onnx"))[1].feeds.values()
    assert len(set(ids.flat)) > 20


def test_a_mask_that_marks_the_padding_is_inverted():
    _, padding = generated(anonymous("torch_encoder_dynamo18.onnx"))[0].feeds.values()
    assert not padding[0].any()
    assert padding[-1, -1]


def test_a_float_mask_holds_zeros_and_ones():
    text = """g (float[b, s] x, float[b, s] m) => (float[b, s] y) <float one = {1}, float low = {-10000}> {
        hidden = Sub(one, m)  bias = Mul(hidden, low)  scores = Add(x, bias)  y = Softmax(scores) }"""
    assert set(generated(parse(text))[0].feeds["m"].flat) == {0, 1}


def test_a_decoders_mask_spans_the_cache_and_the_new_tokens():
    for sample in generated(anonymous("gpt2_past_eager_ts17.onnx")):
        ids, mask, _, past, *_ = shapes(sample)
        assert mask[1] == past[2] + ids[1]


def test_a_formula_in_the_name_of_an_axis_is_obeyed():
    text = (
        'g (float[b, past] x, float[b, "2*past + 1"] z) => (float[b, ?] y) { y = Concat <axis = 1> (x, z) }'
    )
    for sample in generated(parse(text)):
        assert sample.feeds["z"].shape[1] == 2 * sample.feeds["x"].shape[1] + 1


def test_an_open_image_gets_the_size_that_fills_the_position_table():
    text = """g (float[b, c, h, w] x) => (float[b, 49, 4] y) <int64[3] flat = {0, 4, -1}> {
        patches = Conv <strides = [6, 6]> (x, kernel)  row = Reshape(patches, flat)
        tokens = Transpose <perm = [0, 2, 1]> (row)  y = Add(tokens, table) }"""
    first, second = generated(parse(text, kernel=normal(4, 3, 6, 6), table=normal(1, 49, 4)))
    assert (shapes(first), shapes(second)) == ([(2, 3, 42, 42)], [(3, 3, 42, 42)])


def test_a_decoder_gets_a_chunk_a_step_and_a_prompt():
    samples = generated(ROOT / "tests/data/deployed/decoder_empty_past.onnx")
    lengths = [(feeds["past_key"].shape[2], feeds["x"].shape[1]) for feeds, *_ in samples]
    assert lengths == [(7, 9), (12, 1), (0, 11)]
    assert [feeds["mask"].shape for feeds, *_ in samples] == [(9, 16), (1, 13), (11, 11)]


def test_a_short_causal_table_gets_short_inputs():
    samples = generated(ROOT / "tests/data/cases/decoder_with_short_causal_table.onnx")
    assert len(samples) == 3
    assert all(feeds["attention_mask"].shape[1] <= 8 for feeds, *_ in samples)


def test_grouped_query_attention_gets_lengths_that_fit_its_cache():
    for feeds, *_ in generated(ROOT / "tests/data/deployed/gqa_local_window.onnx"):
        total = feeds["past_key"].shape[2] + feeds["x"].shape[1]
        assert (feeds["total"], *set(feeds["seqlens_k"])) == (total, total - 1)


def test_a_size_that_a_constant_demands_is_derived():
    text = "g (float[b, s, 4] x) => (float[b, s, 4] y) { h = Neg(x)  y = Add(h, table) }"
    assert shapes(generated(parse(text, table=normal(1, 77, 4)))[0]) == [(2, 77, 4)]


def test_a_picture_gets_a_real_size():
    text = """g (float[b, 3, h, w] x) => (float[b, 2, ?, ?] y) {
        scaled = Div(x, deviation)  y = Conv <strides = [4, 4]> (scaled, kernel) }"""
    first, second = generated(parse(text, kernel=normal(2, 3, 3, 3), deviation=normal(3, 1, 1)))
    assert (shapes(first), shapes(second)) == ([(2, 3, 224, 224)], [(1, 3, 96, 96)])


def test_a_vector_beside_a_text_has_about_unit_length():
    text = """g (int64[1, n] ids, float[1, 256] voice) => (float[1, n, 256] y) {
        e = Gather(t, ids)  y = Add(e, voice) }"""
    assert 0.8 < np.linalg.norm(generated(parse(text, t=normal(9, 256)))[0].feeds["voice"]) < 1.2


def test_a_divisor_is_near_one():
    text = "g (float[n, 4] x, float[1] speed) => (float[n, 4] y) { y = Div(x, speed) }"
    assert all(0.5 < feeds["speed"] < 2 for feeds, *_ in generated(parse(text)))


def test_defaults_are_left_alone_and_a_flag_goes_both_ways():
    assert list(generated(TRAPS / "ln_overridable_epsilon.onnx")[0].feeds) == ["x"]
    samples = generated(TRAPS / "ln_interior_captured_by_if.onnx")
    assert {sample.feeds["flag"].item() for sample in samples} == {True, False}


def test_floats_are_positive_where_others_give_nan():
    assert (generated(parse("g (float[n] x) => (float[n] y) { y = Log(x) }"))[0].feeds["x"] > 0).all()


def test_inputs_for_timing_are_one_unpadded_row():
    _, mask, _ = generated(ZOO / "bert_eager_ts14.onnx", typical_inputs).values()
    assert len(mask) == 1
    assert mask.all()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("g (float[n] x) => (float[n] y) { zero = Sub(x, x)  y = Div(zero, zero) }", "only NaN"),
        (
            "g (float[n, 2] x) => (float[977] y) <int64[1] s = {977}> { y = Reshape(x, s) }",
            "refused all.*Reshape",
        ),
        (f"g (float[{', '.join('1' * 65)}] x) => (int64 y) {{ y = Size(x) }}", "more than the 64 axes"),
        ("g (seq(float[n]) x) => (int64 y) { y = SequenceLength(x) }", "'x' is not a tensor"),
    ],
)
def test_it_says_why_when_there_are_none(text, reason, capfd):
    with pytest.raises(NoInputsError, match=reason):
        generated(parse(text))
    assert capfd.readouterr() == ("", "")
