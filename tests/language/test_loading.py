import re
from pathlib import Path

import pytest

from matcher.engine.rulebook import load_rules, read_rules
from matcher.fuzz.examples import graph_faults
from matcher.rewrite.contrib import contrib_faults
from patterns import RuleError

HERE = Path(__file__).parent
MISH = "# née\nrule mish(x) {\n\tyield x * Tanh(Softplus(x))\n}\n"


@pytest.mark.parametrize("path", sorted(HERE.glob("pass/*.fuse")), ids=lambda path: path.stem)
def test_a_sound_file_has_no_faults(path):
    loaded = read_rules([path])
    assert loaded.faults == ()
    assert len(loaded.rules) == path.read_text(encoding="utf-8").count("\nrule ")


def test_words_that_became_keywords_keep_their_meaning_as_names():
    rules = load_rules([HERE / "pass/first_syntax.fuse"])
    assert not any(rule.conditions or rule.rewrites for rule in rules)
    assert graph_faults(rules) == []


def test_a_file_can_call_the_shipped_defs_and_classes(tmp_path):
    (tmp_path / "a.fuse").write_text(
        "rule a(x) { yield Relu(activation(x)) then Guard?  match Relu(Tanh(x)) }"
    )
    assert graph_faults(load_rules([tmp_path])) == []


@pytest.mark.parametrize("path", sorted(HERE.glob("fail/*.fuse")), ids=lambda path: path.stem)
def test_every_fault_is_reported_at_once_and_in_its_place(path):
    """A line with a fault ends in `#! COLUMN MESSAGE`."""
    lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
    wanted = [(n, int(m[1]), m[2]) for n, line in lines if (m := re.search(r"#! (\d+) (.*)", line))]
    loaded = read_rules([path])
    faults = sorted([*loaded.faults, *contrib_faults(loaded.rules)])
    assert [(fault.span.line, fault.span.column) for fault in faults] == [place[:2] for place in wanted]
    for fault, (_, _, message) in zip(faults, wanted, strict=True):
        assert message in fault.message


def test_a_fault_shows_its_line_with_a_caret(tmp_path):
    path = tmp_path / "a.fuse"
    path.write_text("rule a(x) {\n\tyield Rellu(x)\n}")
    with pytest.raises(RuleError) as raised:
        load_rules([path])
    assert str(raised.value).splitlines() == [
        f"{path}:2:8: error: unknown op 'Rellu'; did you mean 'Relu'?",
        "      yield Rellu(x)",
        "            ^^^^^",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (tmp_path / "a.fuse").write_bytes(MISH.replace("\n", newline).encode(encoding))
    [rule] = load_rules([tmp_path])
    assert rule.span.source == MISH


def test_stray_bytes_are_no_error_and_keep_names_apart(tmp_path):
    (tmp_path / "a.fuse").write_bytes(b"# \x81\xff\nrule gr\xf6\xdfe(\xe4, \xf6) { yield \xe4 + \xf6 }")
    assert [rule.name for rule in load_rules([tmp_path])] == ["größe"]


def test_a_folder_gives_its_own_files_each_once(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner/b.fuse").write_text("rule b(x) { yield Relu(x) }")
    (tmp_path / "a.fuse").write_text(MISH, encoding="utf-8")
    assert [rule.name for rule in load_rules([tmp_path, tmp_path / "a.fuse"])] == ["mish"]


def test_a_def_may_share_its_name_with_one_in_another_file(tmp_path):
    for name, op in (("a", "Relu"), ("b", "Tanh")):
        (tmp_path / f"{name}.fuse").write_text(f"def f(x) = {op}(x)\nrule {name}(x) {{ yield f(x) }}")
    assert [rule.pattern.op for rule in load_rules([tmp_path])] == ["Relu", "Tanh"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "no rules"),
        ("rule a(x) { yield " + "Relu(" * 5000 + "x" + ")" * 5000 + " }", "nested"),
        (
            "def f0(x) = Relu(x)\n"
            + "".join(f"def f{n + 1}(x) = f{n}(x) + f{n}(x)\n" for n in range(30))
            + "rule a(x) { yield f30(x) }",
            "over 50000 parts",
        ),
        ("\x08\x07\0\0\0\x01binary" * 3 + "\n" * 100, "binary data"),
    ],
    ids=["empty", "deep", "doubling", "binary"],
)
def test_an_unusable_file_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "a.fuse").write_text(text)
    with pytest.raises(RuleError, match=f"a.fuse.*{message}"):
        load_rules([tmp_path / "a.fuse"])


def test_the_shipped_folder_has_a_name_wherever_it_is_installed(tmp_path):
    own = tmp_path / "own.fuse"
    own.write_text("rule mish(x) { yield x * Tanh(Softplus(x)) }")
    assert {"mish", "layer_norm"} <= {rule.name for rule in load_rules([own, "shipped:"])}
    assert all(rule.emit for rule in load_rules(["shipped:policies/standard_ops.fuse"]))
