"""What a session's user can observe of a run: aliased buffers, kept memory, plans, and edge shapes."""

import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from matcher.runtime.plans import watched_plans
from matcher.runtime.session import library_path, session
from tests.runtime.graphs import fused_whole, sketch
from tests.support import ROOT, assert_same, linux_only, posix_only, run_plain


def with_open_sizes(model):
    for size in model.graph.input[0].type.tensor_type.shape.dim[:1]:
        size.Clear()
    return model


def bind(binding, method, name, array):
    getattr(binding, method)(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)


@pytest.mark.parametrize("shift", [0, 3])
def test_an_output_may_be_bound_to_the_memory_of_an_input(shift):
    model, feeds = sketch(lambda g: g.Add(g.MatMul(x := g.input(8, 256), g.weight(256, 256)), x))
    [(name, expected)] = run_plain(model, feeds).items()
    memory = np.concatenate([feeds["input0"], np.zeros((shift, 256), np.float32)])
    running = session(fused_whole(model))
    binding = running.io_binding()
    bind(binding, "bind_input", "input0", memory[:8])
    bind(binding, "bind_output", name, memory[shift:])
    running.run_with_iobinding(binding)
    assert_same({name: memory[shift:]}, {name: expected})


def test_outputs_that_overlap_each_other_are_refused():
    model, feeds = sketch(lambda g: [g.Relu(x := g.input(8)), g.Tanh(x)])
    running, memory = session(fused_whole(model)), np.zeros(12, np.float32)
    binding = running.io_binding()
    bind(binding, "bind_input", "input0", feeds["input0"])
    bind(binding, "bind_output", model.graph.output[0].name, memory[:8])
    bind(binding, "bind_output", model.graph.output[1].name, memory[4:])
    with pytest.raises(RuntimeError, match="overlap"):
        running.run_with_iobinding(binding)


@linux_only
def test_scratch_memory_goes_with_its_session_while_another_lives():
    statm = Path("/proc/self/statm")

    def resident_megabytes():
        return int(statm.read_text().split()[1]) * 4096 / 1e6

    def build(g):
        wide = g.MatMul(g.input(4096, 1), g.weight(1, 8192))  # 134 MB that only scratch memory holds
        return g.ReduceSum(wide, [0])

    other = session(fused_whole(sketch(lambda g: g.Relu(g.input(3)))[0]))
    model, feeds = sketch(build)
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = False
    running = session(fused_whole(model), options=options)
    running.run(None, feeds)
    during = resident_megabytes()
    del running
    gc.collect()
    assert during - resident_megabytes() > 100
    assert other.run(None, {"input0": np.ones(3, np.float32)})[0].tolist() == [1, 1, 1]


def test_many_lengths_in_turn_are_planned_once_for_all_nodes_with_that_program():
    model, _ = sketch(lambda g: g.Softsign(g.Cosh(g.input(1, 7))))
    first, second = (session(fused_whole(with_open_sizes(model)), threads=1) for _ in range(2))
    with watched_plans() as plans:
        for running in (first, second, first):
            for rows in range(1, 301):
                running.run(None, {"input0": np.zeros((rows, 7), np.float32)})
    assert len(plans) == 300


FORKING = """
import itertools, os, signal, threading
import numpy as np, onnxruntime as ort
from matcher.runtime.session import session
from tests.runtime.programs import Program

p = Program()
x = p.input(p.normal(1))
for _ in range(300):  # slow to plan
    x = p("neg", x)
p.output(x, p.arrays[0])
options = ort.SessionOptions()
options.enable_cpu_mem_arena = options.enable_mem_pattern = False  # these have onnxruntime's own locks
busy, idle = (session(p.model(), 1, options) for _ in range(2))

def serve():
    for length in itertools.count(1):
        busy.run(None, {"input0": np.zeros(length % 2000, np.float32)})

threading.Thread(target=serve, daemon=True).start()
for _ in range(20):
    idle.run(None, p.feeds)
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(int(idle.run(None, p.feeds)[0][0] != p.expected[0][0]))
    if os.waitpid(child, 0)[1]:
        os._exit(1)
os._exit(0)
"""


@posix_only
def test_a_child_that_is_forked_during_another_threads_run_can_run_too():
    assert subprocess.run([sys.executable, "-c", FORKING], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(("value", "epsilon"), [(3.3, 1e-12), (211.2, 1e-5), (-7e6, 1e-5)])
def test_the_layer_norm_of_a_constant_row_is_exactly_zero(value, epsilon):
    model, feeds = sketch(
        lambda g: g.LayerNormalization(
            g.feed(np.full((2, 771), value), np.float32), np.ones(771), epsilon=epsilon
        )
    )
    assert not session(fused_whole(model)).run(None, feeds)[0].any()


@pytest.mark.parametrize(
    "build",
    [
        lambda g: g.Tanh(g.Slice(g.input(5), [-1], [2**63 - 1], [0], [-1])),
        lambda g: g.Tanh(g.Slice(g.input(5), [3], [2**31 - 1], [0], [-2])),
        lambda g: g.Tanh(g.Reshape(g.input(0, 5, 8), g.feed([0, 5, -1, 4]), allowzero=1)),
        lambda g: g.Tanh(g.Reshape(g.input(0, 5, 8), g.feed([-1, 0, 4]), allowzero=1)),
    ],
    ids=["backwards to int64's end", "backwards to int32's end", "empty batch", "empty middle"],
)
def test_where_onnxruntime_departs_from_the_specification_the_kernels_follow_it(build):
    model, feeds = sketch(build)
    assert_same(run_plain(fused_whole(model), feeds, library_path()), run_plain(model, feeds))
