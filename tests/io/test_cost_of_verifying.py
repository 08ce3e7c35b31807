"""What keeps verification cheap on long signals, and that it still finds faults there."""

import weakref

import numpy as np
import pytest

import matcher
from matcher.runtime.isolated import IsolatedSession, Limits
from matcher.runtime.ways import Way
from matcher.support.collector import collector_paused
from matcher.support.system import with_lean_allocator
from matcher.verify import runnable as runnables
from matcher.verify.bound import NoiseBound
from matcher.verify.dataflow import Dataflow
from matcher.verify.distance import Distance, distance
from matcher.verify.original import tried_on
from matcher.verify.probe import probed
from matcher.verify.runnable import Runnable, runnable
from tests.io.models import normal, parse
from tests.io.test_sessions import linux_only


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(runnables, "_LARGE_BYTES", 0)


def speech(frames, gain=1.0):
    """It repeats its tokens' embeddings `frames / speed` times."""
    text = """g (int64[1, n] ids, float[1] speed) => (float[?] y) {
        e = Gather(table, ids)  flat = Reshape(e, all)  d = Div(frames, speed)  times = Cast <to = 7> (d)
        long = Tile(flat, times)  y = Mul(long, gain) }"""
    numbers = {"frames": np.float32([frames]), "gain": np.float32([gain])}
    return parse(text, table=normal(50, 4), all=np.array([-1]), **numbers)


def usual_samples(model):
    with tried_on(model, None, False) as original:
        return [sample for sample in original.samples if not sample.edge]


def test_compared_arrays_are_freed_without_the_collector():
    with collector_paused():
        array = normal(4)
        distance(array, normal(4, seed=1))
        reference = weakref.ref(array)
        del array
        assert reference() is None


def test_a_model_that_drones_on_is_hurried_and_its_fault_is_still_found(large):
    samples = usual_samples(speech(5000))
    assert [sample.feeds["ids"].shape for sample in samples] == [(1, 9), (1, 6)]
    assert all(2**14 <= sample.outputs["y"].size <= 2**15 for sample in samples)
    assert matcher.verify(speech(5000), speech(5000)).status == "agreed"
    assert matcher.verify(speech(5000), speech(5000, gain=1.001)).status == "differs"


TEMPERATURE = parse(
    "g (int64[1, n] ids, float[1] speed) => (float[1, n, ?] y) { e = Gather(table, ids)  y = Div(e, speed) }",
    table=normal(2, 2**15),
)


@pytest.mark.parametrize("model", [speech(100), TEMPERATURE], ids=["short", "of a fixed length"])
def test_a_divisor_stays_near_one_for_other_results(model, large):
    assert all(0.8 <= sample.feeds["speed"] <= 1.25 for sample in usual_samples(model))


def noise_of(model, feeds):
    with runnable(model) as ready:
        flow = Dataflow(ready)
        piece = flow.piece(ready.outputs, feeds)
        bound = NoiseBound(flow, piece, feeds, flow.run(piece, feeds, Way.PLAIN))
        bound.exceeded_by({"y": Distance(peak=1)})
        return bound.noise["y"]


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (3, 30000)])
def test_draws_from_a_table_give_the_same_noise(shape, monkeypatch):
    declared = f"float[{', '.join(map(str, shape))}]" if shape else "float"
    model = parse(f"g ({declared} x) => ({declared} y) {{ s = Sigmoid(x)  t = Exp(s)  y = Mul(t, x) }}")
    feeds = {"x": normal(*shape)}
    drawn = noise_of(model, feeds)
    monkeypatch.setattr(runnables, "_LARGE_BYTES", 0)
    assert noise_of(model, feeds).rms == pytest.approx(drawn.rms, rel=0.05 if shape else 0.6)


@linux_only
def test_the_shapes_of_a_run_are_read_without_holding_its_values(large, monkeypatch):
    def open_piece(self, piece, way, limited=False):
        return IsolatedSession(self.opening(way, piece, 1), Limits(60, 2**27))

    monkeypatch.setattr(Runnable, "open_piece", open_piece)
    chain = "  ".join(f"v{n + 1} = Neg(v{n})" for n in range(24))
    model = parse(f"g (float[n] v0) => (float[n] v24) {{ {chain} }}")
    with runnable(model) as ready:
        assert len(probed(ready, {"v0": np.zeros(2**21, np.float32)}, "Shape")) == 24


def test_the_users_own_allocator_settings_come_last(monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=0")
    assert with_lean_allocator()["GLIBC_TUNABLES"].endswith(":glibc.malloc.hugetlb=0")


def test_a_quantized_model_is_never_run_on_infinities(monkeypatch):
    def watched(self, feeds, run=IsolatedSession.__call__):
        assert all(np.isfinite(array).all() for array in feeds.values())
        return run(self, feeds)

    monkeypatch.setattr(IsolatedSession, "__call__", watched)
    text = """g (float[n, 8] x) => (float[n, 8] y) <float s = {0.1}, uint8 z = {128}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    assert usual_samples(parse(text))
