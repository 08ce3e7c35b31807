import re

import numpy as np
import pytest

from matcher.load import load
from matcher.support.errors import InputError
from matcher.verify.inputs.arrays import read_inputs, write_outputs
from matcher.verify.inputs.roles import describe_inputs
from tests.io.models import normal, parse

TEXT = "g (float[n, 3] x, int64 k, float[3] bias) => (float[n, 3] y) { y = Add(x, bias) }"
SPECS = describe_inputs(load(parse(TEXT, bias=normal(3))).model)
GOOD = {"x": normal(2, 3), "k": np.array(4)}


@pytest.mark.parametrize("arrays", [GOOD, GOOD | {"bias": normal(3)}])
def test_inputs_are_read_and_a_default_may_be_overridden(arrays, tmp_path):
    np.savez_compressed(tmp_path / "in.npz", **arrays)
    np.testing.assert_equal(read_inputs(tmp_path / "in.npz", SPECS), arrays)


def test_byte_order_and_layout_do_not_matter():
    x = read_inputs(GOOD | {"x": np.asfortranarray(GOOD["x"].astype(">f4"))}, SPECS)["x"]
    np.testing.assert_array_equal(x, GOOD["x"], strict=True)
    assert x.flags.c_contiguous


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": GOOD["x"]}, "no input named 'X'; it takes 'x' (float32[n, 3]), 'k' (int64[])"),
        ({"x": GOOD["x"]}, "also needs 'k' (int64[])"),
        (GOOD | {"x": np.zeros((2, 3))}, "'x' is float64[2, 3], and the model wants 'x' (float32[n, 3])"),
        (GOOD | {"k": np.int32(4)}, "convert it to int64"),
        (GOOD | {"x": normal(2, 4)}, "'x' is float32[2, 4]"),
        (GOOD | {"x": normal(3)}, "'x' is float32[3]"),
        (GOOD | {"x": np.array([{}])}, "array 'x' holds Python objects"),
    ],
)
def test_unfit_inputs_are_refused_with_what_the_model_wants(arrays, cause, tmp_path):
    np.savez(tmp_path / "in.npz", **arrays)
    with pytest.raises(InputError, match=f"in.npz: .*{re.escape(cause)}"):
        read_inputs(tmp_path / "in.npz", SPECS)


def test_a_missing_cut_or_damaged_file_is_refused(tmp_path):
    path = tmp_path / "in.npz"
    with pytest.raises(InputError, match="No such file"):
        read_inputs(path, SPECS)
    np.savez(path, **GOOD)
    whole = path.read_bytes()
    for content in (b"", whole[:200], whole.replace(b"descr", b"'''''"), whole.replace(b"NUMPY", b"NUMPI")):
        path.write_bytes(content)
        with pytest.raises(InputError, match=r"in\.npz"):
            read_inputs(path, SPECS)


def test_outputs_keep_any_name_and_need_no_pickle(tmp_path):
    plain = {name: normal(2) for name in ("file", "allow_pickle", "a/b:0", "../é", "list.0")}
    odd = {"text": np.array(["é"], object), "list": [normal(1), {"b": 2.0, "a": 1.0}], "nothing": None}
    write_outputs(tmp_path / "out", plain | odd)
    flat = {"text": ["é"], "list.0_": normal(1), "list.1.keys": ["a", "b"], "list.1.values": [1.0, 2.0]}
    np.testing.assert_equal(dict(np.load(tmp_path / "out")), plain | flat)
