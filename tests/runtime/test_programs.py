"""Every weight format and the cache's kernel, on each instruction set that this machine has."""

import re

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from matcher.api import analyse_model
from matcher.export.fusion import fuse_groups
from matcher.runtime.plans import watched_plans
from matcher.runtime.session import instruction_sets, library_path, session
from tests.runtime.programs import (
    BFLOAT16,
    BLOCKS,
    EXACT,
    FLOAT32,
    INT8,
    INT8_BLOCKS,
    PROGRAMS,
    ROW,
    Program,
    assert_results,
    cache,
    project,
    rounded_attention,
    weight,
)
from tests.support import ON_ARM, assert_same, run_plain


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_references_results(name, monkeypatch):
    program = PROGRAMS[name]()
    for isa in instruction_sets():
        monkeypatch.setenv("FUSEMATCH_ISA", isa)
        assert_results(name, run_plain(program.model(), program.feeds, library_path()), program.results)


@pytest.mark.parametrize(
    "name", [name for name in PROGRAMS if re.search("-700$|past=203|^rounded|^expansion", name)]
)
def test_any_number_of_threads_gets_the_same_bits(name):
    program = PROGRAMS[name]()
    one, three = (session(program.model(), threads).run(None, program.feeds) for threads in (1, 3))
    np.testing.assert_equal(one, three)


@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith("expansion")])
def test_a_large_image_that_only_a_pool_reads_is_never_stored_whole(name):
    program = PROGRAMS[name]()
    with watched_plans() as plans:
        run_plain(program.model(), program.feeds, library_path())
    [plan] = plans
    assert int(re.search(r"scratch: (\d+)", str(plan))[1]) < 2 * 70 * 26 * 64 * 4


@pytest.mark.parametrize(("form", "rounding"), [(INT8, ROW), (INT8_BLOCKS, BLOCKS)])
def test_quantizing_a_row_hides_no_nan_or_infinity_and_keeps_zeros(form, rounding):
    p = Program()
    x = np.zeros((3, 70), np.float32)
    x[0, 69], x[1, 3] = np.nan, np.inf
    p.output(project(p, x, weight(p, form, 70, 5)[0], rounding), x)
    [result] = session(p.model()).run(None, p.feeds)
    assert not np.isfinite(result[:2]).any() and not result[2].any()


@pytest.mark.parametrize("form", [FLOAT32, BFLOAT16])
def test_a_float_weight_gives_the_same_bits_as_the_dense_of_stored_files(form):
    p = Program()
    line, x = weight(p, form, 403, 70)[0], p.input(p.normal(13, 403))
    if form == FLOAT32:
        p.arrays[0] = p.arrays[0][..., 0]
    for result in (project(p, x, line, EXACT), p("dense", x, ("input", 0), numbers=[1, 403, 70])):
        p.output(result, np.zeros((13, 70)))
    np.testing.assert_equal(*session(p.model()).run(None, p.feeds))


@pytest.mark.parametrize("outlier", [1, 200, 1e9])
def test_one_row_by_int8_weights_is_as_exact_as_float32(outlier):
    p = Program()
    line, matrix = weight(p, INT8, 256, 512, run=16)
    x = p.normal(1, 256)
    x[0, 7] = outlier
    p.output(project(p, x, line, EXACT), x @ matrix)
    [result] = session(p.model()).run(None, p.feeds)
    assert (abs(result - x @ matrix) < 1e-6 * (abs(x) @ abs(matrix))).all()


def test_attention_is_rounded_only_where_the_program_allows_it():
    p = Program()
    rounded_attention(p, 40, 49, 32, 32, None)
    [rounded] = session(p.model()).run(None, p.feeds)
    p.lines.pop()
    assert_same(run_plain(p.model(), p.feeds, library_path()), p.results)
    assert 1e-4 < abs(rounded - p.expected[0]).max() < 0.01


def with_a_sink(q, k, v, bias):
    q[:], k[:], v[:] = 0, 0, 1
    q[..., 0], k[:, :, 0, 0], v[:, :, 0] = 7, 7, -1


@pytest.mark.parametrize(
    "spoil",
    [with_a_sink, lambda q, k, v, bias: k[1, :, 21:].fill(1e3), lambda q, k, v, bias: v[1, :, 21:].fill(1e3)],
    ids=["many vanishing weights", "huge hidden keys", "huge hidden values"],
)
def test_attention_stays_in_floats_where_int16_would_lose_too_much(spoil):
    p = Program()
    rounded_attention(p, 40, 2000, 16, 16, "padding", spoil)
    assert_results("rounded_attention", run_plain(p.model(), p.feeds, library_path()), p.results)


@pytest.mark.parametrize("operand", range(4))
def test_rounded_attention_hides_no_nan(operand):
    p = Program()
    rounded_attention(p, 40, 40, 16, 16, "causal", lambda *arrays: arrays[operand].put(1, np.nan))
    assert np.isnan(p.expected[0]).any()
    assert_results("rounded_attention", run_plain(p.model(), p.feeds, library_path()), p.results)


@pytest.mark.skipif(ON_ARM, reason="there onnxruntime has float16 kernels, and widens nothing")
@pytest.mark.parametrize("k", [8, 7])
def test_a_float16_node_runs_where_onnxruntime_widens_it_with_its_neighbours(k):
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]> g (float16[9, {k}] x) => (float16[9, 40] y) {{
          s = Softsign(x) p = MatMul(s, w) r = Relu(p) y = Softsign(r) }}"""
    )
    p = Program()
    model.graph.initializer.append(onnx.numpy_helper.from_array(p.normal(k, 40).astype(np.float16), "w"))
    fused, feeds = ir.to_proto(fuse_groups(analyse_model(model))), {"x": p.normal(9, k).astype(np.float16)}
    assert [node.op_type for node in fused.graph.node] == ["Softsign", "Fused0", "Softsign"]
    assert_same(run_plain(fused, feeds, library_path()), run_plain(model, feeds))


def test_an_index_out_of_range_is_an_error():
    p = Program()
    p.output(p("take", p.normal(3, 2), np.array([3])), np.zeros(1))
    with pytest.raises(Exception, match="an index is out of range"):
        session(p.model()).run(None, p.feeds)


def test_a_growing_cache_is_planned_once():
    steps = [Program() for _ in range(40)]
    for past, step in enumerate(steps):
        cache(step, past, 1, depth=6, mask="lowest")
    running = session(steps[0].model(), threads=1)
    with watched_plans() as plans:
        for step in steps:
            assert_same(dict(zip(step.results, running.run(None, step.feeds), strict=True)), step.results)
    assert len(plans) == 1


GROUP_QUERY = """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
g (float[b,s,64] input0, float[b,s,32] input1, float[b,s,32] input2, float[b,2,p,16] input3,
   float[b,2,p,16] input4, int32[b] input5, int32 input6, float[200,8] input7, float[200,8] input8)
  => (float[b,s,64] output0, float[b,2,t,16] output1, float[b,2,t,16] output2) {
  output0, output1, output2 = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
    input0, input1, input2, input3, input4, input5, input6, input7, input8)
}"""


def group_query(tokens, slots, lengths, total):
    p, batch = Program(), len(lengths)
    flat = [p.input(p.normal(batch, tokens, 16 * heads)) for heads in (4, 2, 2)]
    heads = [p("split_axis", x, numbers=[2, count]) for x, count in zip(flat, (4, 2, 2), strict=True)]
    line = p(
        "attend",
        *(p("transpose", x, numbers=[0, 2, 1, 3]) for x in heads),
        *(p.normal(batch, 2, slots, 16) for _ in range(2)),
        *(np.array(lengths, np.int32) - 1, np.int32(total), p.normal(200, 8), p.normal(200, 8)),
        numbers=[2 + 4 + 16, 0.25, 0.0, np.nan, True, 0, 16, False, 0.0],
    )
    p("output", p("merge_axes", p("transpose", line, numbers=[0, 2, 1, 3]), numbers=[2]), numbers=[1])
    p("present", line, numbers=[0]), p("present", line, numbers=[1])
    p.expected += run_plain(onnx.parser.parse_model(GROUP_QUERY), p.feeds).values()
    return p


@pytest.mark.parametrize(
    ("tokens", "slots", "lengths", "total"),
    [
        (1, 9, [10, 4], 10),
        (1, 150, [140, 3], 140),
        (30, 0, [30, 11], 30),
        (3, 40, [3, 2], 3),
        (20, 70, [55], 55),
    ],
)
def test_a_cache_with_lengths_is_that_of_group_query_attention(tokens, slots, lengths, total):
    p = group_query(tokens, slots, lengths, total)
    assert_same(run_plain(p.model(), p.feeds, library_path()), p.results)


def test_a_cache_that_shares_its_buffer_grows_in_place():
    p = group_query(1, 150, [140], 140)
    running, before = session(p.model()), p.arrays[3].copy()
    binding = running.io_binding()
    for name, array in p.feeds.items():
        binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    binding.bind_output("output0")
    for name, array in zip(("output1", "output2"), p.arrays[3:5], strict=True):
        binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    running.run_with_iobinding(binding)
    before[:, :, 139] = p.expected[1][:, :, 139]
    assert_same({"y": binding.copy_outputs_to_cpu()[0], "k": p.arrays[3]}, {"y": p.expected[0], "k": before})


@pytest.mark.parametrize(("lengths", "total"), [([12], 12), ([0], 5), ([11], 9), ([2**31 - 1], 5)])
def test_a_length_that_does_not_fit_the_cache_is_an_error(lengths, total):
    p = group_query(1, 10, [5], 5)
    feeds = p.feeds | {"input5": np.array(lengths, np.int32) - 1, "input6": np.array(total, np.int32)}
    with pytest.raises(Exception, match="does not fit its cache"):
        run_plain(p.model(), feeds, library_path())
