"""What Windows and macOS do otherwise. On Linux, a test acts out the rule that it is about."""

import errno
import io
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import onnx
import pytest

import matcher
from matcher.cli import main
from matcher.cli.terminal import say
from matcher.export import genai
from matcher.load import load
from matcher.runtime import isolated
from matcher.support import files, system
from tests.io.models import linear, normal, saved
from tests.support import assert_same, run_plain

FEEDS = {"x": normal(2, 32)}
RULE = "rule with_{0}(x) {{ yield x * {0}(Softplus(x)) }}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "Büro 1").mkdir()
    monkeypatch.chdir(tmp_path / "Büro 1")


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(system, "WINDOWS", True)


def files_in_use():
    """Open or mapped, by this process or a child that waits for work."""
    for pid in (os.getpid(), *(child._process.pid for child in isolated._idle)):
        process = Path(f"/proc/{pid}")
        with suppress(OSError):
            yield from re.findall(r" (/.*)", (process / "maps").read_text(errors="replace"))
            for link in [*(process / "fd").iterdir(), process / "cwd"]:
                with suppress(OSError):
                    yield os.readlink(link)


@pytest.fixture
def locks(windows, monkeypatch):
    """As on Windows, a file in use can be neither renamed nor deleted, and nor can a folder above it."""

    def refusing(change):
        def guarded(*paths, **options):
            real = [f"{os.path.realpath(path)}/" for path in paths]
            if any(f"{used}/".startswith(tuple(real)) for used in files_in_use()):
                raise PermissionError(errno.EACCES, "in use")
            return change(*paths, **options)

        return guarded

    for module, name in [(os, "replace"), (os, "rename"), (os, "unlink"), (files.shutil, "rmtree")]:
        monkeypatch.setattr(module, name, refusing(getattr(module, name)))


def match(*arguments):
    with pytest.raises(SystemExit) as exited:
        main(arguments)
    return exited.value.code


def test_only_one_file_asks_which_system_this_is():
    asking = re.compile(r"sys\.platform|os\.name|platform\.system|import (resource|fcntl|msvcrt)")
    sources = Path(matcher.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if asking.search(path.read_text("utf-8"))] == ["system.py"]


@pytest.mark.parametrize("data", [None, "m.onnx.data"])
def test_a_model_is_fused_in_place_while_an_earlier_report_and_its_weights_live(locks, data):
    model = linear()
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64), "mapped"))
    saved(model, "m.onnx", data)
    weights = [value.const_value.numpy() for value in load("m.onnx").model.graph.initializers.values()]
    assert matcher.fuse("m.onnx", "m.onnx").verification.status == "agreed"
    assert_same(run_plain("m.onnx", FEEDS), run_plain(linear(), FEEDS))
    assert weights and not list(Path().glob(".fusematch*"))


@pytest.mark.parametrize("command", [["bench", "--seconds", "0.01"], ["plan"]], ids=["bench", "plan"])
def test_a_command_that_runs_a_fused_model_leaves_no_temporary_file(locks, command, monkeypatch):
    saved(linear(), "m.onnx", "m.data")
    Path("temp").mkdir()
    monkeypatch.setattr(files.tempfile, "tempdir", os.path.abspath("temp"))
    assert match(*command, "m.onnx") == 0
    assert not list(Path("temp").iterdir())


def test_a_folder_with_read_only_files_is_replaced_whole(locks):
    Path("in").mkdir()
    saved(linear(), "in/m.onnx", "m.data")
    Path("in/notes").touch(0o444)
    for _ in range(2):
        matcher.fuse_folder("in", "out", verify=False)
    assert sorted(os.listdir()) == ["in", "out"] and sorted(os.listdir("out")) == [
        "m.data",
        "m.onnx",
        "notes",
    ]


def test_a_write_waits_for_a_reader_and_changes_nothing_if_that_stays(locks, monkeypatch):
    Path("out").write_bytes(b"old")
    with open("out", "rb") as reader:
        monkeypatch.setattr(system.time, "sleep", lambda _: None)
        monkeypatch.setattr(system.gc, "collect", lambda: None)
        with (
            pytest.raises(matcher.InputError, match="out: cannot be written"),
            files.atomic_write("out") as file,
        ):
            file.write(b"new")
        assert [path.read_bytes() for path in Path().iterdir()] == [b"old"]
        monkeypatch.setattr(system.time, "sleep", lambda _: reader.close())
        with files.atomic_write("out") as file:
            file.write(b"new")
    assert Path("out").read_bytes() == b"new"


def test_a_crash_is_named_by_its_exception(windows):
    assert [*map(system.cause_of_death, (0xC0000005, 3))] == ["exception 0xc0000005", "exit status 3"]


def test_the_null_device_is_an_output():
    saved(linear(), "m.onnx")
    assert match("m.onnx", "-o", os.devnull) == 0 and os.listdir() == ["m.onnx"]


def test_an_output_folder_that_is_the_source_in_other_letters_is_refused():
    Path("model").mkdir()
    saved(linear(), "model/m.onnx")
    if not Path("MODEL").exists():
        pytest.skip("this file system tells capitals apart")
    with pytest.raises(matcher.InputError, match="overlaps"):
        matcher.fuse_folder("model", "MODEL")


def test_without_the_right_to_make_links_a_folder_with_one_is_refused(monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    Path("in/onnx").mkdir(parents=True)
    saved(linear(), "in/onnx/m.onnx")
    Path("in/latest").symlink_to("onnx")
    monkeypatch.setattr(os, "symlink", refuse)
    with pytest.raises(matcher.InputError, match=r"latest is a link.*Developer Mode"):
        matcher.fuse_folder("in", "out")
    assert os.listdir() == ["in"]


def test_wildcards_are_expanded_in_the_names_of_rule_files_and_not_in_patterns(capfd):
    Path("in [1]").mkdir()
    saved(linear(), "in [1]/a.onnx")
    saved(linear(), "b.onnx")
    for name in ("Cos", "Sin"):
        Path(f"in [1]/{name}.fuse").write_text(RULE.format(name))
    assert match("fmt", "in [1]/*.fuse") == 0 and "2 files" in capfd.readouterr().err
    assert match("check", "--rules", "in [1]/???.fuse") == 0 and "2 rules" in capfd.readouterr().err
    assert match("check", "--rules", "none*.fuse") == 2 and "none*.fuse" in capfd.readouterr().err
    assert match("fuse", "in [1]", "-o", "out", "--only", "*.onnx", "--no-verify") == 0


def test_a_pipe_with_a_narrow_encoding_gets_results_in_utf8_and_messages_that_it_can_hold():
    model = linear()
    model.graph.node[0].name = "层"
    saved(model, "模型.onnx")
    command, environment = [sys.executable, "-m", "matcher.cli"], os.environ | {"PYTHONIOENCODING": "cp1252"}
    found = subprocess.run([*command, "模型.onnx"], env=environment, capture_output=True, check=True)
    assert "Name: 层\n".encode() in found.stdout
    missing = subprocess.run([*command, "无.onnx"], env=environment, capture_output=True)
    assert missing.returncode == 2 and rb"\u65e0.onnx" in missing.stderr


def test_a_pipe_without_a_reader_is_no_fault(windows, monkeypatch):
    class Closed(io.StringIO):
        def write(self, text):
            self.asked = text
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(sys, "stderr", pipe := Closed())
    say("a note")
    assert pipe.asked == "a note"


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        (r"C:\models\a.onnx", r"C:\models\a.onnx"),
        ("--at=/layer.0/Add", "--at=/layer.0/Add"),
        (r"my models\a&b.onnx", r'"my models\a&b.onnx"'),
        ("it's $(calc)", "'it''s $(calc)'"),
    ],
)
def test_a_printed_command_is_quoted_for_windows_shells(windows, word, quoted):
    assert system.command_line(["match", word]) == f"match {quoted}"


@pytest.mark.parametrize(
    ("installed", "named", "copies"),
    [
        ([".dylib"], "libfusematch.dylib", {"libfusematch.dylib": ".dylib"}),
        ([".dll", ".so"], "libfusematch", {"libfusematch": ".so", "libfusematch.dll": ".dll"}),
    ],
    ids=["built from source", "a wheel"],
)
def test_a_genai_folder_from_another_system_gets_the_libraries_of_this_one(installed, named, copies):
    Path("in").mkdir()
    saved(linear(), "in/m.onnx")
    Path("in/genai_config.json").write_text('{"model": {"decoder": {"filename": "m.onnx"}}}')
    matcher.fuse_folder("in", "theirs", verify=False)
    for suffix in installed:
        Path(f"libfusematch{suffix}").write_text(suffix)
    with pytest.MonkeyPatch.context() as patch:
        library = Path(f"libfusematch{installed[0]}")
        patch.setattr(genai, "_copies", lambda _, copies=genai._copies: copies(library))
        matcher.fuse_folder("theirs", "ours", verify=False)
    assert {file.name: file.read_text() for file in Path("ours").glob("lib*")} == copies
    assert f'"custom_ops_library": "{named}"' in Path("ours/genai_config.json").read_text()
