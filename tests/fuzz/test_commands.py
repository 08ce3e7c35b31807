"""`match fuzz` and `match check`."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import matcher
from matcher.cli import main
from tests.support import ROOT

HERE = Path(__file__).parent
GOOD = "rule swish(x) { yield x * Sigmoid(x) ~ x / (1 + Exp(-x)) }"
BAD = "rule swish(x) { yield x * Sigmoid(x) ~ x * Sigmoid(1.702 * x) }"


@pytest.fixture
def match(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, rules=None, status=0):
        if rules:
            Path("my $rules.fuse").write_text(rules, encoding="utf-8")
            arguments = (*arguments, "--rules", "my $rules.fuse")
        with pytest.raises(SystemExit) as exited:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        assert exited.value.code == status, out + err
        assert "Traceback" not in err and "internal error" not in err
        return out + err

    return run


def replay_arguments(text):
    return shlex.split(re.search(r"replay: match (.*)", text)[1])


def test_fuzz_prints_a_line_for_each_rule_and_the_seed(match):
    text = match("fuzz", "--rule", "silu", "--rule", "quick_gelu", "--examples", 5, "--seed", 7, "--jobs", 1)
    assert re.findall(r"ok +(\w+) +\d+ cases: \d+ matched", text) == ["silu", "quick_gelu"]
    assert "2 passed, 0 failed, with --seed 7" in text
    assert not list(Path().iterdir())


def test_a_failure_is_saved_with_a_command_that_replays_it_until_the_rule_is_mended(match):
    text = match("fuzz", "--seed", 0, "--save", "some; folder", rules=BAD, status=1)
    assert sorted(path.suffix for path in Path("some; folder").iterdir()) == [".npz", ".onnx"]
    difference = re.search(r"at \[0\] the first gives .*", text)[0]
    assert difference in match(*replay_arguments(text), status=1)
    Path("my $rules.fuse").write_text(GOOD)
    assert "no longer joins" in match(*replay_arguments(text))


def test_a_saved_instance_replays_against_the_mended_emit(match):
    rule = "rule größe(x: float32) { yield Max(x, 0) emit %s(x) }"
    text = match("fuzz", "--seed", 0, rules=rule % "Abs", status=1)
    assert all(path.name.isascii() for path in Path("fuzz-failures").iterdir())
    assert "the emitted op differs" in match(*replay_arguments(text), status=1)
    Path("my $rules.fuse").write_text(rule % "Relu", encoding="utf-8")
    assert "1 compared (1 emitted)" in match(*replay_arguments(text))


def test_a_failure_is_shown_even_if_it_cannot_be_saved(match):
    Path("file").touch()
    text = match("fuzz", "--seed", 0, "--no-shrink", "--save", "file", rules=BAD, status=1)
    assert "the first gives" in text and "not saved: file: cannot be written" in text


@pytest.mark.parametrize("damage", [b"", b"not an archive", b"PK\x03\x04"])
def test_damaged_inputs_of_a_saved_case_are_unusable(match, damage):
    text = match("fuzz", "--seed", 0, "--no-shrink", rules=BAD, status=1)
    next(Path("fuzz-failures").glob("*.npz")).write_bytes(damage)
    assert "not the inputs of" in match(*replay_arguments(text), status=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fuzz", "--rule", "sliu"], "did you mean 'silu'"),
        (["fuzz", "--examples", 0], "--examples"),
        (["fuzz", "--opset", 6], "the opset is 6, but it must be from 7"),
        (["fuzz", "--replay", "absent.onnx"], "cannot be read"),
        (["fuzz", "--replay", __file__], "not a case that"),
        (["check", "--rules", "absent.fuse"], "cannot read rules"),
    ],
)
def test_unusable_input_exits_2(match, arguments, message):
    assert message in match(*arguments, status=2)


@pytest.mark.parametrize(
    "path",
    [ROOT / "rules", *sorted(ROOT.glob("rules/*/*.fuse")), HERE / "design.fuse", HERE / "rewrites.fuse"],
    ids=lambda path: path.name,
)
def test_the_shipped_rules_and_the_example_of_the_design_check_clean(match, path):
    assert match("check", "--rules", path).endswith(" 0 faults\n")


def test_check_reports_all_faults_at_once_in_the_order_of_the_file(match):
    rules = """rule a(x) { yield Sigmod(x) }
        rule b(x) { yield Softmax(x, axes=1) }
        rule c(x) { yield Relu(x, x) }
        rule d(x, y) { yield Relu(x) + z }
        rule e(x) { yield Relu(e(x)) }
        rule f(x) { yield x * }
        rule g(x) { yield Tanh(x) match Erf(x) }
        rule h(x) { yield Exp(x) reject Exp(-x) }
        rule i(x) { yield Log(x) match Relu(Log(x)) }
        rule j(x) { yield x @ x match x @ x with (x: [2, 3]) }
        rule k(x) { yield x * Sin(x) }
        rule l(x, y) { yield Sin(x) * y }"""
    text = match("check", rules=rules, status=1)
    messages = [
        "did you mean 'Sigmoid'",
        "did you mean 'axis'",
        "Relu takes",
        "unused name 'y'",
        "unbound name 'z'",
        "recursion",
        ":6:",
        "'g' does not match this example",
        "'h' matches this example, but should reject it",
        "'i' matches only a part of this example",
        "no graph can be made of this example",
        "tie: 'l' and 'k'",
    ]
    places = [text.index(message) for message in messages]
    assert places == sorted(places)


def test_check_reports_a_replacement_that_is_always_refused(match):
    text = match(
        "check", rules="rule r(x: float [_, _]) { yield Relu(x) rewrite Unsqueeze(x, [0]) }", status=1
    )
    assert "this rewrite can never fire" in text


def test_an_op_that_onnxruntime_lacks_is_not_tested_unless_its_domain_is_trusted(match):
    rules = "rule r(x) { yield Relu(x) * 2 emit my.backend.Twice(x) }"
    assert "give --trust my.backend" in match("fuzz", rules=rules, status=3)
    assert "0 compared" in match("fuzz", "--trust", "my.backend", "--examples", 3, rules=rules)


def test_a_failure_at_a_threshold_is_saved_with_the_inputs_that_show_it(match):
    rules = "rule r(x: float32) { yield Where(Less(x, 0.37), 0, x) rewrite ThresholdedRelu(x, alpha=0.37) }"
    text = match("fuzz", "--seed", 0, "--opset", 13, rules=rules, status=1)
    assert "with --seed 0 --examples 100 --opset 13" in text
    with np.load(next(Path("fuzz-failures").glob("*.npz"))) as saved:
        assert np.float32(0.37) in saved["x"]
    assert "the rewritten model differs" in match(*replay_arguments(text), status=1)


@pytest.mark.parametrize("modifier", ["", "as written"])
def test_a_priority_settles_a_tie(match, modifier):
    rules = "rule a(x) %s { yield x @ _ then Relu+ } rule b(x, w) %s { yield x @ w then Elementwise+ }"
    assert "tie: 'b' and 'a'" in match("check", rules=rules % (modifier, modifier), status=1)
    assert "0 faults" in match("check", rules=rules % (modifier, f"{modifier} priority 1"))


def test_workers_give_the_verdicts_of_one_process_as_json(match):
    rules = f"{BAD} rule lost(a: [2, 3], b: [4, 5]) {{ yield a @ b }} rule plain(x) {{ yield Tanh(x) * x }}"
    options = ("fuzz", "--seed", 0, "--examples", 2, "--no-shrink", "--format", "json")
    alone, together = (match(*options, "--jobs", jobs, rules=rules, status=1) for jobs in (1, 2))
    assert alone == together and "1 passed, 1 failed, 1 not tested" in alone
    found = {entry["rule"]: entry for entry in json.JSONDecoder().raw_decode(alone)[0]["rules"]}
    assert [found[name]["status"] for name in ("swish", "lost", "plain")] == [
        "failed",
        "not tested",
        "passed",
    ]
    assert "MatMul cannot take" in found["lost"]["reason"] and Path(found["swish"]["saved"]).exists()


def test_a_rule_whose_worker_dies_is_not_tested(match, monkeypatch):
    monkeypatch.setattr("matcher.fuzz.jobs.__name__", "matcher.fuzz.no_such_worker")
    text = match("fuzz", "--rule", "silu", "--rule", "quick_gelu", "--jobs", 2, status=3)
    assert text.count("its process ended with status 1") == 2


def test_python_finds_what_the_command_does(match):
    text = match(
        "check", rules="rule g(x) { yield Tanh(x) match Erf(x) } rule f(x) { yield Sigmod(x) }", status=1
    )
    faults = matcher.check(["my $rules.fuse"])
    assert len(faults) == 2 and all(str(fault) in text for fault in faults)
    with pytest.raises(matcher.RuleError, match="cannot read"):
        matcher.check("absent.fuse")


def test_the_examples_of_the_manual_work(match):
    page = (ROOT / "docs/fuzzing.md").read_text(encoding="utf-8")
    mine, console, weaker, recipe = re.findall(r"```\w*\n(.*?)```", page, re.DOTALL)
    Path("mine.fuse").write_text(mine)
    for command, shown in re.findall(r"\$ match (.*)\n([^$]*)", console):
        text = match(*command.split(), *["--jobs", 1] * ("fuzz" in command), status=int("FAIL" in shown))
        assert all(part.strip() in text for line in shown.splitlines() for part in line.split("..."))
    assert "2 passed" in match("fuzz", "--examples", 3, "--jobs", 1, rules=weaker)
    exec(recipe, names := {})
    names["test_the_file_has_no_faults"]()
    halves, _ = names["test_rule"].pytestmark[0].args[1]
    with pytest.raises(AssertionError, match="the rewritten model differs"):
        names["test_rule"](halves)
