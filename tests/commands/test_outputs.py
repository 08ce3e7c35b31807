"""What `-o` may and may not do to the files around it."""

import io
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import matcher
from matcher.cli import main
from tests.io.models import cached, linear, normal, saved
from tests.support import ROOT, assert_same, posix_only, run_plain

FEEDS = {"x": normal(2, 32)}
COMMANDS = {
    "find": ["find"],
    "stops": ["stops"],
    "run": ["run", "--inputs", "x.npz"],
    "fuse": ["fuse", "--no-verify"],
}


@pytest.fixture
def match(capfdbinary, tmp_path, monkeypatch):
    """Runs the command in a folder that holds m.onnx with its weights, and x.npz."""
    monkeypatch.chdir(tmp_path)
    saved(linear(), "m.onnx", "m.onnx.data")
    np.savez("x.npz", **FEEDS)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as exited:
            main([*map(str, arguments)])
        out, err = capfdbinary.readouterr()
        assert exited.value.code == status, err
        return out, err.decode()

    return run


def contents():
    return {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}


def refusal(match, *arguments):
    before = contents()
    _, err = match(*arguments, status=2)
    assert contents() == before
    return err.partition("will not be overwritten: ")[2]


@pytest.mark.parametrize("command", COMMANDS)
def test_no_command_writes_over_weights_under_any_name(match, command):
    saved(linear(), "other.bak", "other weights")
    Path("link").symlink_to("m.onnx.data")
    for output in ("m.onnx.data", "link"):
        assert "a part of m.onnx" in refusal(match, *COMMANDS[command], "m.onnx", "-o", output)
    assert "weights of other.bak" in refusal(match, *COMMANDS[command], "m.onnx", "-o", "other weights")


@pytest.mark.parametrize(
    "arguments",
    [
        COMMANDS["find"],
        COMMANDS["stops"],
        COMMANDS["run"],
        ["fuse", "--precision", "bfloat16"],
        ["fuse", "--outputs", "h"],
    ],
    ids=" ".join,
)
def test_the_model_is_not_replaced_by_anything_less(match, arguments):
    assert "the model that is being read" in refusal(match, *arguments, "m.onnx", "-o", "./m.onnx")


def test_inputs_and_rules_are_not_overwritten(match):
    Path("mine").mkdir()
    Path("mine/a.fuse").write_text("rule twice(x) { yield x + x }")
    assert "the inputs" in refusal(match, "run", "m.onnx", "--inputs", "x.npz", "-o", "x.npz")
    assert "rules" in refusal(match, "fuse", "m.onnx", "--rules", "mine", "-o", "mine/a.fuse")


@pytest.mark.parametrize(
    ("model", "output"),
    [
        ("tf1_checkpoint.meta", "tf1_checkpoint.meta"),
        ("tf1_checkpoint.meta", "tf1_checkpoint.data-00000-of-00001"),
        ("tf1_savedmodel", "tf1_savedmodel/saved_model.pb"),
        ("tf1_savedmodel/saved_model.pb", "tf1_savedmodel/variables/variables.index"),
    ],
)
def test_no_part_of_a_tensorflow_model_is_overwritten(match, model, output):
    others = shutil.ignore_patterns("keras*", "ops*", "control*")
    shutil.copytree(ROOT / "tests/data/tensorflow", ".", ignore=others, dirs_exist_ok=True)
    assert refusal(match, "fuse", model, "-o", output)


def test_fusing_in_place_keeps_the_weights_that_a_backup_needs(match):
    original = Path("m.onnx").read_bytes()
    match("fuse", "m.onnx", "-o", "m.onnx", "--no-verify")
    assert_same(run_plain("m.onnx", FEEDS), run_plain(linear(), FEEDS))
    Path("restored.onnx").write_bytes(original)
    assert_same(run_plain("restored.onnx", FEEDS), run_plain(linear(), FEEDS))


def test_fusing_in_place_in_a_download_cache_leaves_the_blob_alone(match, tmp_path):
    Path("files").mkdir()
    saved(linear(), "files/m.onnx")
    link = cached(Path("files"), tmp_path / "hub") / "m.onnx"
    blob, original = link.resolve(), link.read_bytes()
    match("fuse", link, "-o", link, "--no-verify")
    assert blob.read_bytes() == original != link.read_bytes()


@pytest.mark.parametrize("command", COMMANDS)
def test_a_dash_gives_on_stdout_what_the_file_would_hold(match, command):
    saved(linear(), "single.onnx")
    out, _ = match(*COMMANDS[command], "single.onnx", "-o", "-")
    match(*COMMANDS[command], "single.onnx", "-o", "file")
    assert not Path("-").exists()
    if command == "run":  # an archive holds the time
        assert_same(dict(np.load(io.BytesIO(out))), dict(np.load("file")))
    else:
        assert out == Path("file").read_bytes()


TERMINATED_WHILE_STAGED = """
import os, signal, sys
import matcher
from matcher.export import save

def publish(folder, *_):
    print(*os.listdir(folder), flush=True)
    os.kill(os.getpid(), int(sys.argv[1]))
    sys.stdin.read()

signal.signal(int(sys.argv[1]), signal.SIG_DFL)  # nohup leaves SIGHUP ignored
save._publish = publish
matcher.fuse("m.onnx", "out.onnx", verify=False)
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
@posix_only
def test_termination_leaves_nothing_behind_and_ends_the_process_by_that_signal(match, name, tmp_path):
    before, number = set(tmp_path.iterdir()), signal.Signals[name]
    command = [sys.executable, "-c", TERMINATED_WHILE_STAGED, str(int(number))]
    done = subprocess.run(command, capture_output=True, text=True, input="", timeout=120)
    assert "out.onnx.data" in done.stdout
    assert (done.returncode, done.stderr) == (-number, "")
    assert set(tmp_path.iterdir()) == before


def test_a_callers_own_signal_handler_is_left_in_place(match):
    earlier = signal.signal(signal.SIGTERM, print)
    try:
        matcher.fuse("m.onnx", "out.onnx", verify=False)
        assert signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, earlier)


def test_every_line_of_the_manual_that_registers_the_library_works(match):
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    lines = re.findall(r"\w+\.register_custom_ops_library\(.*?\)+", pages)
    matcher.fuse("m.onnx", "out.onnx", verify=False)
    assert lines
    for line in lines:
        options = ort.SessionOptions()
        options.optimized_model_filepath = "ran.onnx"
        exec(line, {"options": options, "matcher": matcher})
        ort.InferenceSession("out.onnx", options)
        assert [node.domain for node in onnx.load("ran.onnx", load_external_data=False).graph.node] == [
            "fusematch"
        ]


def test_one_class_catches_every_error_and_each_keeps_its_builtin_base():
    bases = {
        matcher.InputError: ValueError,
        matcher.RuleError: ValueError,
        matcher.VerificationError: RuntimeError,
    }
    assert all(
        issubclass(kind, base) and issubclass(kind, matcher.FusematchError) for kind, base in bases.items()
    )


@pytest.mark.parametrize("private", ["m.onnx", "weights"])
@posix_only
def test_what_is_made_from_a_private_file_is_private(private, tmp_path):
    saved(linear(), tmp_path / "m.onnx", "weights")
    (tmp_path / private).chmod(0o400)
    (tmp_path / "earlier.onnx").touch()
    for name in ("new.onnx", "earlier.onnx"):
        matcher.fuse(tmp_path / "m.onnx", tmp_path / name, verify=False)
        assert [file.stat().st_mode & 0o777 for file in tmp_path.glob(f"{name}*")] == [0o600] * 2
