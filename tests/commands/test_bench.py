import re

import numpy as np
import onnx
import pytest

from matcher.cli import main
from matcher.verify.bench import bench
from matcher.verify.inputs.search import ragged_lengths
from tests.io.models import linear
from tests.padding.models import Transformer
from tests.support import ROOT

DECODER = ROOT / "tests/data/folders/optimum/model.onnx"


def test_a_decoder_gets_the_rates_of_a_prompt_and_of_generation(capfd):
    with pytest.raises(SystemExit) as exited:
        main(["bench", str(DECODER), "--seconds", "0.01", "--threads", "1"])
    out = capfd.readouterr().out
    assert not exited.value.code
    assert re.search(
        r"^tokens per second +original +fused\nprompt of 128 +[\d.]+ +[\d.]+ ", out, re.MULTILINE
    )
    milliseconds = float(re.search(r"^fused +([\d.]+) ms", out, re.MULTILINE)[1])
    rate = float(re.search(r"^generation after 128 +[\d.]+ +([\d.]+) ", out, re.MULTILINE)[1])
    assert 1e3 / rate == pytest.approx(milliseconds, rel=0.01, abs=1e-3)


def test_given_inputs_are_one_step_in_which_every_row_counts():
    model = ROOT / "tests/data/folders/onnxruntime-genai/model.onnx"
    feeds = {"input_ids": np.ones((2, 5), np.int64), "attention_mask": np.ones((2, 5), np.int64)}
    for cache in onnx.load(model, load_external_data=False).graph.input[2:]:
        _, heads, _, width = (dim.dim_value for dim in cache.type.tensor_type.shape.dim)
        feeds[cache.name] = np.zeros((2, heads, 0, width), np.float32)
    timing = bench(model, model, feeds, threads=1, seconds=0.01)
    (rate,) = timing.rates
    assert (rate.new, rate.past) == (5, 0)
    assert rate.fused == pytest.approx(2 * 5 * 1e3 / timing.fused_ms)


def test_a_model_without_a_cache_has_no_token_rates():
    assert bench(linear(), linear(), threads=1, seconds=0.01).rates == ()


def test_a_batch_with_a_stated_share_of_padding_is_timed(tmp_path, capfd):
    model = Transformer("states").save(tmp_path / "model.onnx")
    with pytest.raises(SystemExit) as exited:
        main(
            ["bench", str(model), "--skip-padding", "--padding", "0.8", "--seconds", "0.01", "--threads", "1"]
        )
    assert not exited.value.code and "16x128" in capfd.readouterr().out


@pytest.mark.parametrize("share", [0, 0.2, 0.5, 0.8])
def test_generated_lengths_leave_the_share_of_padding_that_was_asked_for(share):
    lengths = ragged_lengths(16, 128, share)
    assert lengths.max() == 128 and 1 - lengths.mean() / 128 == pytest.approx(share, abs=0.005)
