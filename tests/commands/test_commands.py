import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import yaml

import matcher
from matcher.cli import main
from tests.graphs import model
from tests.support import ROOT, TRAPS, ZOO, assert_same, listing, run_plain

BERT = ZOO / "bert_eager_ts14.onnx"
COMMAND = [sys.executable, "-m", "matcher.cli"]


@pytest.fixture
def match(capfd, tmp_path, monkeypatch):
    """Runs the command in a folder that holds mish.onnx, x.npz and mish.fuse."""
    monkeypatch.chdir(tmp_path)
    onnx.save(model("a = Softplus(x) b = Tanh(a) c = Mul(x, b) y = Softmax(c)", "float[n,4] x"), "mish.onnx")
    np.savez("x.npz", x=np.linspace(-3, 3, 8, dtype=np.float32).reshape(2, 4))
    (tmp_path / "mish.fuse").write_text("rule mish(x) { yield x * Tanh(Softplus(x)) }")

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert exited.value.code == status, err
        assert "Traceback" not in err and "internal error" not in err
        return out, err

    return run


def test_the_listing_is_alone_on_stdout(match):
    out, err = match("--rules", "mish.fuse", "mish.onnx")
    assert out == (
        "Group 1:\n  Order: 0, OP Type: Softplus, Name: a\n  Order: 1, OP Type: Tanh, Name: b\n"
        "  Order: 2, OP Type: Mul, Name: c\n\nGroup 2:\n  Order: 3, OP Type: Softmax, Name: y\n"
    )
    assert "1 mish" in err


@pytest.mark.parametrize(("format", "parse"), [("json", json.loads), ("yaml", yaml.safe_load)])
def test_the_data_formats_have_the_fixed_fields(match, format, parse):
    out, _ = match("mish.onnx", "--rules", "mish.fuse", "--format", format)
    ops = zip(["Softplus", "Tanh", "Mul"], "abc", strict=True)
    nodes = [{"order": order, "op": op, "name": name} for order, (op, name) in enumerate(ops)]
    group = {"id": 1, "rule": "mish", "kernel": "native", "nodes": nodes, "inputs": ["x"], "outputs": ["c"]}
    group["bindings"] = {"x": "x"}
    data = parse(out)
    assert 0 < data.pop("native_share") <= 1
    assert data == {"version": 1, "counts": {"mish": 1}, "groups": [group], "rewrites": []}


@pytest.mark.parametrize("name", ["llama_eager_ts17.onnx", "keras_encoder_tf2onnx.onnx", "tf1_bert.pb"])
def test_every_node_is_listed_once(match, name):
    out, _ = match(ZOO / name)
    orders = sorted(int(line.split()[1].rstrip(",")) for line in out.splitlines() if "Order:" in line)
    assert orders == list(range(len(orders)))


def test_the_summary_says_why_a_group_has_no_kernel(match):
    out, _ = match(TRAPS / "ln_float64.onnx", "--format", "summary")
    assert "1 layer_norm without a kernel" in out and "float64" in out


def test_a_new_rule_is_fused_verified_run_and_timed(match):
    _, err = match("--rules", "mish.fuse", "fuse", "mish.onnx", "-o", "out.onnx")
    assert "1 native" in err and "Agrees" in err
    assert [node.domain for node in onnx.load("out.onnx").graph.node] == ["fusematch", ""]
    assert "Agrees" in match("verify", "mish.onnx", "out.onnx", "--inputs", "x.npz")[0]
    assert match("run", "out.onnx", "--inputs", "x.npz", "-o", "y.npz")[0].startswith("y: float32 [2, 4]")
    assert_same(dict(np.load("y.npz")), run_plain("mish.onnx", dict(np.load("x.npz"))))
    assert match("run", "mish.onnx", "--rules", "mish.fuse", "--inputs", "x.npz")[0].startswith("y: float32")
    out, _ = match("bench", "mish.onnx", "--rules", "mish.fuse", "--seconds", "0.01")
    assert "\nmish " in out and "\n(Softmax) " in out


def test_a_group_s_program_is_printed_with_its_plan_for_the_given_shapes(match):
    out, _ = match("plan", "mish.onnx", "--rules", "mish.fuse", "--inputs", "x.npz")
    program, plan = out.split("Plan:\n")
    assert program.startswith("Program of 1 mish:\n   0  input : 1\n   1  softplus 0\n")
    assert "input0: [2, 4]" in plan and "= tanh r" in plan
    assert "input0: [1, 4]" in match("plan", "mish.onnx", "--rules", "mish.fuse")[0]


def test_a_false_claim_fails_verification_and_leaves_the_old_file(match, tmp_path):
    (tmp_path / "bad.fuse").write_text("rule bad(x) { yield Relu(x) ~ x * Tanh(Softplus(x)) }")
    (tmp_path / "out.onnx").write_text("old")
    _, err = match("fuse", "mish.onnx", "--rules", "bad.fuse", "-o", "out.onnx", status=1)
    assert "Nothing was written" in err and (tmp_path / "out.onnx").read_text() == "old"
    match("fuse", "mish.onnx", "--rules", "bad.fuse", "-o", "out.onnx", "--no-verify")
    assert "Differs" in match("verify", "mish.onnx", "out.onnx", status=1)[0]


def test_a_model_with_an_unknown_op_is_matched_but_not_fused(match, tmp_path):
    onnx.save(model("a = custom.Thing<k=3>(x) b = Sigmoid(a) y = Mul(a, b)"), "custom.onnx")
    assert "Thing" in match("custom.onnx")[0]
    assert "onnxruntime cannot load it" in match("fuse", "custom.onnx", "-o", "out.onnx", status=2)[1]
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.onnx"], "absent.onnx"),
        (["x.npz"], "x.npz"),
        (["mish.onnx", "--rules", ZOO], "no *.fuse files"),
        (["mish.onnx", "--rules", "absent.fuse"], "absent.fuse"),
        (["mish.onnx", "--rules", ROOT / "tests/language/fail/ops.fuse"], "ops.fuse:1:33"),
        (["mish.onnx", "-o", "no/folder/out.txt"], "no/folder/out.txt"),
        (["fuse", "mish.onnx", "-o", "no/folder/out.onnx"], "no/folder/out.onnx"),
        (["run", BERT, "--inputs", "x.npz"], "no input named 'x'"),
        (["explain", "gelu_ref", "mish.onnx"], "did you mean 'gelu_erf'"),
        (["explain", "silu", "mish.onnx", "--at", "nowhere"], "nowhere"),
    ],
)
def test_unusable_input_exits_with_2_and_names_the_cause(match, arguments, message):
    out, err = match(*arguments, status=2)
    assert out == "" and message in err


def test_stops_match_the_reference(match):
    assert match("stops", listing("tf_bert.onnx"))[0] == listing("tf_bert.stops.txt").read_text()


def test_exponentially_many_paths_are_counted_and_not_walked(match):
    diamonds = " ".join(f"l{n} = Relu(d{n}) r{n} = Tanh(d{n}) d{n + 1} = Add(l{n}, r{n})" for n in range(80))
    onnx.save(
        model(f"d0 = MatMul(x, z) {diamonds} y = Softmax(d80)", "float[4,4] x, float[4,4] z"), "wide.onnx"
    )
    assert f"{2**80} paths" in match("stops", "wide.onnx")[0]
    [stop] = json.loads(match("stops", "wide.onnx", "--format", "json")[0])["stops"]
    assert (stop["paths"], stop["deepest"], stop["depths"]) == (2**80, 160, None)


@pytest.mark.parametrize(
    ("rule", "path", "phrases"),
    [
        (
            "gelu_erf",
            TRAPS / "gelu_wrong_constant.onnx",
            ["1.414214", "1.45", "activations.fuse:", "^^^", "Div_0"],
        ),
        ("layer_norm", TRAPS / "ln_exponent_3.onnx", ["expected 2, found the constant 3"]),
        ("layer_norm", TRAPS / "ln_keepdims_0.onnx", ["expected keepdims=1, found keepdims=0"]),
        ("layer_norm", TRAPS / "ln_float64.onnx", ["no kernel", "float64"]),
        ("rms_norm", TRAPS / "ln_huge_mean.onnx", ["a part of a layer_norm"]),
        ("bias_residual", TRAPS / "fusion_would_make_cycle.onnx", ["feed itself through Softmax"]),
        ("gelu_erf", BERT, ["inside a larger group of 'feed_forward'", "1 more like it"]),
        ("gelu_tanh", BERT, ["expected Tanh, found the result of Erf", "1 more like it"]),
    ],
)
def test_explain_names_the_cause(match, rule, path, phrases):
    out, _ = match("explain", rule, path)
    assert [phrase for phrase in phrases if phrase not in out] == []


def test_explain_names_a_guard_that_fails_at_a_given_node(match, tmp_path):
    (tmp_path / "wide.fuse").write_text("rule wide(x: [_, 8]) { yield x * Tanh(Softplus(x)) }")
    out, _ = match("explain", "wide", "mish.onnx", "--rules", "wide.fuse", "--at", "b")
    assert "3 nodes fit; expected the guard x: [_, 8], found the input 'x' (float32 [n, 4])" in out


def test_the_api_takes_a_proto_and_leaves_it_alone(tmp_path):
    proto = onnx.load(BERT)
    assert matcher.fuse(proto, tmp_path / "out.onnx").verification.status == "agreed"
    assert matcher.match(proto).counts["attention"] == 2
    assert proto == onnx.load(BERT)


def test_help_and_version_do_not_import_onnx():
    for option, phrase in (("--help", "fuse"), ("--version", matcher.__version__)):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], option], capture_output=True, text=True
        )
        assert phrase in done.stdout and "onnx" not in done.stderr and "numpy" not in done.stderr


def test_a_closed_pipe_is_quiet():
    with subprocess.Popen(
        [*COMMAND, BERT], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        process.stdout.close()
        assert "Error" not in process.stderr.read()
    assert process.returncode == 0
