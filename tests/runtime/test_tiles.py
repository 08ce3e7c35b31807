"""The AMX kernels, on the software model and on the hardware where there is any."""

import numpy as np
import pytest

from matcher.runtime.plans import watched_plans
from matcher.runtime.session import instruction_sets, library_path, session
from tests.runtime import windows
from tests.runtime.graphs import fused_whole, sketch
from tests.runtime.programs import (
    BFLOAT16,
    BLOCKS,
    EXACT,
    GIVEN,
    INT4_BLOCKS,
    INT8,
    PROGRAMS,
    ROW,
    TENSOR,
    Program,
    product,
    project,
    rounded_attention_on_tiles,
    to_bfloat16,
    weight,
)
from tests.support import assert_same, run_plain

VECTORS_OF = {"amx": "avx512bf16", "amxmodel": "avx2"}


@pytest.fixture(params=[name for name in VECTORS_OF if name in instruction_sets()])
def tiles(request, monkeypatch):
    monkeypatch.setenv("FUSEMATCH_ISA", request.param)
    return request.param


def result_of(p, threads=1):
    return session(p.model(), threads).run(None, p.feeds)[0]


def plan_of(p):
    with watched_plans() as plans:
        result_of(p)
    return "".join(plans)


def test_tiles_are_never_the_default():
    assert instruction_sets()[0] not in VECTORS_OF


@pytest.mark.parametrize("name", [name for name in PROGRAMS if "on_tiles" in name])
def test_a_program_for_tiles_reaches_them_and_any_number_of_threads_gets_the_same_bits(name, tiles):
    p = PROGRAMS[name]()
    assert ("in bfloat16" if "attention" in name else "tiles") in plan_of(p)
    np.testing.assert_equal(result_of(p, 1), result_of(p, 3))


def test_few_rows_stay_on_the_vector_units(tiles):
    product(p := Program(), INT8, ROW, 3, 64, 32, 32, False)
    assert "tiles" not in plan_of(p)


@pytest.mark.parametrize("zeros", [False, True])
@pytest.mark.parametrize("way", [(INT8, GIVEN), (INT8, TENSOR), (INT8, ROW), (INT4_BLOCKS, BLOCKS)])
def test_integer_products_give_the_bits_of_the_vector_kernels(way, zeros, tiles, monkeypatch):
    product(p := Program(), *way, 53, 403, 80, 32, zeros)
    on_tiles = result_of(p)
    monkeypatch.setenv("FUSEMATCH_ISA", VECTORS_OF[tiles])
    np.testing.assert_equal(on_tiles, result_of(p))


def test_a_nan_in_bfloat16_stays_in_its_row_and_denormals_count_as_zero(tiles):
    p = Program()
    line, matrix = weight(p, BFLOAT16, 35, 20)
    x = p.normal(21, 35)
    x[7, 0], x[9] = np.nan, 1e-38
    p.output(project(p, x, line, EXACT), to_bfloat16(x) @ matrix)
    assert_same({"output0": result_of(p)}, p.results)
    assert not result_of(p)[9].any()


def test_attention_rounds_its_four_operands_to_bfloat16_and_nothing_else(tiles):
    rounded_attention_on_tiles(p := Program(), 40, 49, 32, 32, None, spoil=lambda *arrays: None)
    q, k, v = (to_bfloat16(p.arrays[i]).astype(np.float64) for i in (1, 0, 2))
    powers = np.exp(q @ k.swapaxes(2, 3) * 0.2)
    wanted = to_bfloat16(powers) @ v / powers.sum(-1, keepdims=True)
    assert np.median(abs(result_of(p) - wanted)) < 1e-6 < 1e-4 < np.median(abs(p.expected[0] - wanted))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda q, k, v, bias: np.add(k[..., 0], 300, out=k[..., 0]),
        lambda q, k, v, bias: np.add(bias, 200, out=bias),
        lambda q, k, v, bias: v[:, :, -1, 0].fill(np.inf),
    ],
    ids=["a large bias in the keys", "weights out of range", "a hidden infinity"],
)
def test_attention_stays_in_floats_where_bfloat16_would_lose_too_much(spoil, tiles):
    rounded_attention_on_tiles(p := Program(), 40, 64, 16, 16, "causal", spoil=spoil)
    on_tiles = result_of(p)
    p.lines.pop()
    np.testing.assert_allclose(on_tiles, result_of(p), atol=1e-4)


@pytest.mark.parametrize("operand", range(4))
def test_attention_on_tiles_hides_no_nan(operand, tiles):
    p = Program()
    rounded_attention_on_tiles(p, 40, 40, 16, 16, "causal", spoil=lambda *all: all[operand].put(1, np.nan))
    np.testing.assert_equal(np.isnan(result_of(p)), np.isnan(p.expected[0]))


def test_without_tiles_attention_stays_in_floats(monkeypatch):
    monkeypatch.delenv("FUSEMATCH_ISA", raising=False)
    rounded_attention_on_tiles(p := Program(), 40, 49, 32, 32, None)
    assert_same(run_plain(p.model(), p.feeds, library_path()), p.results)


@pytest.mark.parametrize(
    "build",
    [
        lambda g: windows.tiled(g, 21, 40, [4], [90], 1, 2),
        lambda g: windows.tiled(g, 32, 20, [3, 3], [9, 11]),
        lambda g: g.Conv(g.input(1, 6, 50), windows.filters(g, 32, 3, 3), group=2, strides=[2]),
        lambda g: g.ConvTranspose(g.input(1, 12, 40), windows.filters(g, 12, 32, 8), strides=[4]),
    ],
)
def test_a_convolution_in_bfloat16_runs_on_tiles(build, tiles, monkeypatch):
    model, feeds = sketch(build)
    fused = fused_whole(model, precision="bfloat16")
    with watched_plans() as plans:
        on_tiles = run_plain(fused, feeds, library_path())
    assert "tiles" in "".join(plans)
    monkeypatch.setenv("FUSEMATCH_ISA", VECTORS_OF[tiles])
    assert_same(on_tiles, run_plain(fused, feeds, library_path()))


@pytest.mark.parametrize("rounding", [GIVEN, TENSOR])
def test_a_convolution_in_integers_gives_the_bits_of_the_vector_kernels(rounding, tiles, monkeypatch):
    p = Program()
    line, given = weight(p, INT8, 3 * 25, 40, zeros=True)[0], [np.float32(0.02), np.uint8(101)]
    operands = p.normal(2, 50, 45), line, *given * (rounding == GIVEN)
    p.output(p("convolve", *operands, numbers=[rounding, 2, 0, 3, 1, 1, 1, 1]), np.zeros(1))
    assert "tiles" in plan_of(p)
    on_tiles = result_of(p)
    monkeypatch.setenv("FUSEMATCH_ISA", VECTORS_OF[tiles])
    np.testing.assert_equal(on_tiles, result_of(p))
