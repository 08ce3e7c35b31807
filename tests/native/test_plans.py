"""The planner's decisions, read from its printed plans. It is built without onnxruntime or any kernel."""

import re

import pytest

from tests.native.toolchain import COMMON_FLAGS, HERE, PLANNER, as_one_file, run

pytestmark = pytest.mark.toolchain

FEED_FORWARD = "dense 0 1 : 1 64 256; add 4 2; relu 5; dense 6 3 : 1 256 64; add 7 0; output 8 : 1"
ATTENTION = "transpose 1 : 0 2 1; matmul 0 4; add 5 3; softmax 6 : 0 1 0 -1; matmul 7 2; output 8 : 1"


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planner")
    planner = as_one_file(folder / "planner.cc", PLANNER)
    run("g++", *COMMON_FLAGS, planner, HERE / "print_plan.cc", "-o", folder / "print_plan")

    def of(statements, *shapes, threads=2, tile="6x16x1"):
        program = "input : 1\n" * len(shapes) + statements.replace("; ", "\n")
        return run(folder / "print_plan", threads, tile, *shapes, input=program)

    return of


def steps(text):
    """The kernels of each stage."""
    return [re.findall(r"^    (\w+)", stage, re.MULTILINE) for stage in text.split("stage ")[1:]]


def test_elementwise_ops_and_a_norm_are_one_pass_with_no_shared_memory(plan):
    assert plan("add 0 1; layer_norm 2 : 0 1 0 -1; tanh 3; output 4 : 1", "4x32", "32").splitlines()[2:] == [
        "threads: 1",
        "stage 0",
        "  job: 1 x (4 rows, 32 columns)",
        "    rows [4, 32]",
        "      r0 = input0",
        "      r1 = input1",
        "      r2 = add r0 r1",
        "      r3 = layer_norm r2",
        "      r4 = tanh r3 -> output0",
    ]


def test_a_bias_and_an_activation_run_in_their_products_epilogue(plan):
    text = plan(FEED_FORWARD, "16x64", "16x64x16", "256", "4x256x16")
    assert steps(text) == [["matmul"], ["matmul"]]
    assert "r0 = input0 @ input1 + input2, clamped -> shared" in text


def test_with_many_rows_the_hidden_values_never_leave_their_thread(plan):
    text = plan(FEED_FORWARD, "4096x64", "16x64x16", "256", "4x256x16")
    assert steps(text) == [["matmul", "matmul"]]
    assert "clamped -> local" in text and "scratch: 0 bytes shared" in text


def test_products_of_one_operand_share_a_stage(plan):
    program = "dense 0 1 : 1 64 64; dense 0 2 : 1 64 64; output 3 : 1; output 4 : 1"
    assert steps(plan(program, "16x64", "4x64x16", "4x64x16")) == [["matmul", "matmul"]]


def test_a_product_takes_the_first_kernel_that_suits_it(plan):
    program = "dense 0 1 : 1 64 64; output 2 : 1"
    assert "float32, by one row" in plan(program, "1x64", "4x64x16")
    assert "float32, by any rows" in plan(program, "2x64", "4x64x16")


@pytest.mark.parametrize(
    ("tile", "task"), [("6x16x1", "100 rows, 64 columns"), ("32x128x32", "128 rows, 128 columns")]
)
def test_tasks_follow_the_kernels_tile(plan, tile, task):
    assert task in plan("dense 0 1 : 1 64 2048; output 2 : 1", "200x64", "128x64x16", tile=tile)


def test_attention_is_one_step_and_stores_no_scores(plan):
    text = plan(ATTENTION, "8x512x64", "8x512x64", "8x512x64", "512")
    assert steps(text) == [["attention"]]
    assert "scratch: 0 bytes shared" in text and "streamed, skipping hidden keys -> output0" in text


def test_a_transpose_becomes_strides(plan):
    assert steps(plan("transpose 0 : 1 0; relu 1; transpose 2 : 1 0; exp 3; output 4 : 1", "1x64")) == [
        ["rows"]
    ]


def test_only_enough_work_wakes_threads(plan):
    assert "threads: 1" in plan("relu 0; output 1 : 1", "100", threads=4)
    assert "threads: 4" in plan("relu 0; output 1 : 1", "1000000", threads=4)


def test_an_empty_input_has_an_output_shape_and_no_work(plan):
    text = plan(FEED_FORWARD, "0x64", "16x64x16", "256", "4x256x16")
    assert text.startswith("output0: [0, 64]") and not steps(text)


def test_unfit_shapes_name_the_line_and_the_shapes(plan):
    assert plan("add 0 1; output 2 : 1", "2x3", "4") == (
        "error: line 3 of the kernel program: shapes do not broadcast [2, 3] [4]\n"
    )
