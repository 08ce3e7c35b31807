"""Fused decoders give the original's logits, however a sequence is cut into a prompt and steps."""

from functools import cache

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matcher.api import analyse_model
from matcher.export.fusion import fuse_groups
from matcher.runtime.plans import watched_plans
from matcher.runtime.session import library_path, session
from tests.support import ROOT, arrays_beside, assert_same, run_plain

DATA = ROOT / "tests/data"
DECODERS = [DATA / f"architectures/qwen2_past_{name}.onnx" for name in ("eager_ts14", "sdpa_dynamo18")]
OLDER = DATA / "zoo/gpt2_past_eager_ts17.onnx"  # its mask replaces scores, so the general kernels run it


@cache
def fused(path):
    return ir.to_proto(fuse_groups(analyse_model(path)))


@cache
def running(path):
    return session(fused(path), threads=1)


def feeds_for(path, tokens, mask, caches):
    """`mask` covers the past and the tokens. With no caches, the past is empty."""
    feeds, caches = {}, list(caches)
    for name, sample in arrays_beside(path).items():
        if sample.ndim == 4:
            empty = np.zeros((len(tokens), sample.shape[1], 0, sample.shape[3]), np.float32)
            feeds[name] = caches.pop(0) if caches else empty
        else:
            positions = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens.shape[1] :]
            feeds[name] = mask if "mask" in name else positions if "position" in name else tokens
    return feeds


@pytest.mark.parametrize("path", [*DECODERS, OLDER], ids=lambda path: path.stem)
@settings(max_examples=12, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([1, 1, 2, 3, 14]), min_size=1, max_size=4), st.integers(1, 3), st.integers(0, 2)
)
def test_any_split_of_a_padded_batch_gives_the_logits_of_one_pass(path, steps, batch, padding):
    length = sum(steps)
    tokens = np.random.default_rng(length).integers(0, 30, (batch, length))
    mask = (np.arange(length) >= np.minimum(padding * np.arange(batch), length - 1)[:, None]).astype(np.int64)
    expected = next(iter(run_plain(path, feeds_for(path, tokens, mask, [])).values()))
    parts, caches, done = [], [], 0
    for count in steps:
        feeds = feeds_for(path, tokens[:, done : done + count], mask[:, : done + count], caches)
        logits, *caches = running(path).run(None, feeds)
        parts.append(logits)
        done += count
    assert_same({"logits": np.concatenate(parts, 1)[mask == 1]}, {"logits": expected[mask == 1]})


@pytest.mark.parametrize("path", DECODERS, ids=lambda path: path.stem)
def test_the_cache_grows_in_its_kernel_and_later_tokens_make_no_plan(path):
    [attention, *_] = [node for node in fused(path).graph.node if node.name.startswith("decoder_attention")]
    [program] = [attribute.s.decode() for attribute in attention.attribute if attribute.name == "program"]
    assert "attend" in program and "concat" not in program
    caches = []
    for past in range(20):
        with watched_plans() as plans:
            feeds = feeds_for(path, np.ones((1, 1), np.int64), np.ones((1, past + 1), np.int64), caches)
            _, *caches = running(path).run(None, feeds)
        assert past == 0 or not plans


@pytest.mark.parametrize(
    ("queries", "mask", "bias"),
    [
        ("float[2,2,3,4] q", "bool[3,8] m", "Cast<to=1>(m)"),
        ("float[1,2,3,4] q", "float[3,8] m", "Identity(m)"),
        ("float[2,1,3,4] q", "float[3,8] m", "Identity(m)"),
        ("float[2,2,1,4] q", "float[3,8] m", "Identity(m)"),
    ],
    ids=["truth values as numbers", "one sequence of queries", "one head of queries", "a mask of more rows"],
)
def test_attention_over_a_cache_keeps_its_results_where_operands_are_unusual(queries, mask, bias, tmp_path):
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
        g ({queries}, {mask}, float[2,2,5,4] pk, float[2,2,5,4] pv, float[2,2,3,4] k, float[2,2,3,4] v)
          => (float[2,2,3,4] y, float[2,2,8,4] keys, float[2,2,8,4] values) {{
          keys = Concat<axis=2>(pk, k) values = Concat<axis=2>(pv, v) t = Transpose<perm=[0,1,3,2]>(keys)
          s = MatMul(q, t) b = {bias} a = Add(s, b) w = Softmax(a) y = MatMul(w, values) }}""")
    rules = tmp_path / "cached.fuse"
    rules.write_text("rule cached(q) { yield attention(q, appended(_), appended(_)) }")
    random, feeds = np.random.default_rng(0), {}
    for value in model.graph.input:
        array = random.standard_normal(
            [size.dim_value for size in value.type.tensor_type.shape.dim], np.float32
        )
        feeds[value.name] = array > 0 if value.type.tensor_type.elem_type == onnx.TensorProto.BOOL else array
    result = ir.to_proto(fuse_groups(analyse_model(model, [rules])))
    assert result.graph.node[-1].op_type == "Fused0"
    assert_same(run_plain(result, feeds, library_path()), run_plain(model, feeds))
