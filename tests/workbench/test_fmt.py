import dataclasses
import os
import random
import re

import pytest

from patterns.diagnostics import Span
from patterns.formatter import format_text
from patterns.parser import parse
from tests.support import ROOT
from tests.workbench.texts import derived_tokens, sample_tokens, scattered

UNTIDY = "# née\nrule a( x, ){y=Relu(x);yield y*y}"
TIDY = "# née\nrule a(x) {\n  y = Relu(x)\n  yield y * y\n}\n"
LONG = "n" * 45


def meaning(part):
    """A syntax tree without its places."""
    if dataclasses.is_dataclass(part):
        fields = (value for value in vars(part).values() if not isinstance(value, Span))
        return type(part), *map(meaning, fields)
    return tuple(map(meaning, part)) if isinstance(part, tuple) else repr(part)


def comments(text):
    return [comment.rstrip() for comment in re.findall(r"'#'|(#.*)", text) if comment]


def assert_formats_faithfully(text):
    formatted = format_text(text, "a.fuse")
    assert meaning(parse(formatted, "a.fuse")[0]) == meaning(parse(text, "a.fuse")[0]), text
    assert comments(formatted) == comments(text), text
    assert format_text(formatted, "a.fuse") == formatted, text
    assert not re.search(r"[ \t]\n|\n\n\n|\A\n|\n\n\Z", formatted), text


@pytest.mark.parametrize("tokens", [derived_tokens, sample_tokens])
def test_formatting_keeps_meaning_and_comments_and_is_idempotent(tokens):
    chance = random.Random(0)
    texts = (scattered(chance, tokens(chance)) for _ in range(300 if tokens is derived_tokens else 20))
    sound = [text for text in texts if not parse(text, "a.fuse")[1]]
    assert len(sound) >= 20
    for text in sound:
        assert_formats_faithfully(text)


def test_the_layout_does_not_depend_on_the_spacing():
    chance = random.Random(0)
    for _ in range(10):
        tokens = sample_tokens(chance)
        assert format_text(" ".join(tokens), "a") == format_text("\n\t".join(tokens), "a")


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        ("", ""),
        ("\n\n#only  ", "#only\n"),
        ("rule a(x){\n\nyield - x**- 2\n\n}", "rule a(x) { yield -x ** -2 }\n"),
        ("def a(x:[ ... ,D ]=1)=F(x,k = [ - 1 ])", "def a(x: [..., D] = 1) = F(x, k=[-1])\n"),
        ("def a(x)=x then(A|B) * then C ?", "def a(x) = x then (A | B)* then C?\n"),
        ("def a(x){y=x;rule=y}", "def a(x) {\n  y = x;\n  rule = y\n}\n"),
        ("def a(x){y=x;then=y;yield then}", "def a(x) {\n  y = x;\n  then = y\n  yield then\n}\n"),
        ("def a(x){yield x # why\n|y\n#end\n}", "def a(x) {\n  yield x  # why\n    | y\n  #end\n}\n"),
        ("def a(x){yield x}#one\n#two\ndef b(x)=x", "def a(x) { yield x }  #one\n\n#two\ndef b(x) = x\n"),
        (f"def a(x)={LONG}|{LONG}|{LONG}", f"def a(x) =\n  {LONG}\n  | {LONG}\n  | {LONG}\n"),
        (f"def a(x)={LONG}+{LONG}+{LONG}", f"def a(x) =\n  {LONG} + {LONG}\n    + {LONG}\n"),
    ],
)
def test_each_form_has_its_layout(given, wanted):
    assert format_text(given, "a.fuse") == wanted


def test_the_shipped_rules_are_formatted(match):
    status, printed = match("fmt", "--check", ROOT / "rules", ROOT / "rules/policies")
    assert status == 0, printed


def test_check_names_the_file_and_writes_nothing(match, tmp_path):
    (tmp_path / "a.fuse").write_text(UNTIDY, encoding="utf-8")
    assert match("fmt", "--check", ".") == (1, "Would reformat a.fuse\n1 file to reformat.\n")
    assert (tmp_path / "a.fuse").read_text(encoding="utf-8") == UNTIDY


def test_a_link_stays_a_link_and_its_file_keeps_its_permissions(match, tmp_path):
    real, link = tmp_path / "real.txt", tmp_path / "a.fuse"
    real.write_text(UNTIDY, encoding="utf-8")
    real.chmod(0o640)
    link.symlink_to(real)
    assert match("fmt", link)[0] == 0
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o640)
    assert real.read_text(encoding="utf-8") == TIDY


def test_a_syntax_error_leaves_its_file_alone_and_the_others_are_formatted(match, tmp_path):
    (tmp_path / "a.fuse").write_text("rule  a(x) { yield x + }")
    (tmp_path / "b.fuse").write_text(UNTIDY, encoding="utf-8")
    status, printed = match("fmt", ".", "missing.fuse")
    assert status == 2
    assert "a.fuse:1:24: error: syntax error" in printed and "missing.fuse: cannot read" in printed
    assert (tmp_path / "a.fuse").read_text() == "rule  a(x) { yield x + }"
    assert (tmp_path / "b.fuse").read_text(encoding="utf-8") == TIDY


def test_a_failed_write_leaves_the_file_whole(match, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a.fuse").write_text(UNTIDY, encoding="utf-8")
    monkeypatch.setattr(os, "fsync", full_disk)
    assert match("fmt", "a.fuse")[0] == 2
    assert [path.read_text(encoding="utf-8") for path in tmp_path.iterdir()] == [UNTIDY]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_keeps_its_encoding_and_line_ends(match, tmp_path, encoding, newline):
    (tmp_path / "a.fuse").write_bytes(UNTIDY.replace("\n", newline).encode(encoding))
    assert match("fmt", "a.fuse")[0] == 0
    assert (tmp_path / "a.fuse").read_bytes() == TIDY.replace("\n", newline).encode(encoding)
    assert match("fmt", "--check", "a.fuse")[0] == 0


def test_a_file_whose_encoding_is_a_guess_is_not_rewritten(match, tmp_path):
    (tmp_path / "a.fuse").write_bytes(UNTIDY.encode("cp1252"))
    status, printed = match("fmt", "a.fuse")
    assert (status, "save it as UTF-8" in printed) == (2, True)
    assert (tmp_path / "a.fuse").read_bytes() == UNTIDY.encode("cp1252")
