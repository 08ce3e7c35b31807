"""The tutorial and the language reference do what they say."""

import re
import runpy
import shlex

import numpy as np
import pytest

from matcher.engine.search import algebra, completion, joining, repetition, state
from matcher.engine.select import growth
from matcher.ops import CLASSES
from matcher.rewrite import progress
from patterns import limits
from patterns.builtins import CONSTANTS, GUARD_WORDS
from patterns.functions import FUNCTIONS
from tests.graphs import assert_fuses_faithfully, model
from tests.support import ROOT
from tests.workbench.texts import KEYWORDS

TUTORIAL, LANGUAGE = ((ROOT / f"docs/{name}.md").read_text("utf-8") for name in ("tutorial", "language"))
SPELLINGS = re.findall(
    r"^\| `(.*?)` \| `(.*?)` \|", LANGUAGE.partition("## Spellings")[2].partition("\n#")[0], re.MULTILINE
)


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def test_the_tutorial_prints_what_it_shows(match, tmp_path, capfd):
    """A block of code is the file that its first line names. In a transcript, `...` is any text."""
    commands = 0
    for kind, text in blocks(TUTORIAL):
        if kind != "console":
            (tmp_path / text.split()[1]).write_text(text, encoding="utf-8")
            continue
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]:
            line, _, shown = step.partition("\n")
            program, *arguments = shlex.split(line)
            if program == "python":
                runpy.run_path(arguments[0])
                status, printed = 0, capfd.readouterr().out
            else:
                status, printed = match(*arguments)
            assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL), printed
            assert status == bool(re.search("error:|FAIL", shown)), line
            commands += 1
    assert commands == TUTORIAL.count("\n$ ")


@pytest.mark.parametrize(
    "text",
    [text for _, text in blocks(LANGUAGE)],
    ids=lambda text: re.search(r"rule (\w+)", text)[1],
)
def test_an_example_of_the_reference_is_sound_and_formatted(match, tmp_path, text):
    (tmp_path / "a.fuse").write_text(text, encoding="utf-8")
    for command in ("check", "--rules"), ("fmt", "--check"):
        status, printed = match(*command, "a.fuse")
        assert status == 0, printed


@pytest.mark.parametrize(("formula", "spelling"), SPELLINGS)
def test_each_spelling_in_the_table_matches(match, tmp_path, formula, spelling):
    parameters = ", ".join(f"{name}: [4, 4]" for name in sorted(set(re.findall(r"\b[xyz]\b", formula))))
    (tmp_path / "a.fuse").write_text(f"rule a({parameters}) {{ yield {formula} match {spelling} }}")
    assert match("check", "--rules", "a.fuse") == (0, "1 rule, 1 example, 0 faults\n")


@pytest.mark.parametrize(
    ("kind", "dtype", "op"), [("float", "float32", "Softsign"), ("double", "float64", "Div")]
)
def test_only_a_float32_match_is_rewritten_as_the_first_spelling(kind, dtype, op):
    proto = model(
        "a = Abs(x) b = Add(a, one) y = Div(x, b)", f"{kind}[2] x", f"{kind}[2] y", f"{kind} one = {{1}}"
    )
    text = "rule a(x) { yield Softsign(x) ~ x / (1 + Abs(x)) }"
    result = assert_fuses_faithfully(proto, {"x": np.array([-3, 2], dtype)}, text)
    assert op in [node.op_type for function in result.functions for node in function.node]


def test_the_reference_names_every_keyword_and_built_in():
    in_code = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", LANGUAGE))))
    assert {*KEYWORDS.values(), *GUARD_WORDS, *CONSTANTS, *FUNCTIONS, *CLASSES} - in_code == set()


def test_the_limits_are_those_of_the_code():
    rows = re.findall(r"^\|.*\|( \d.*)\|.*\|$", LANGUAGE.partition("## Limits")[2], re.MULTILINE)
    assert [int(number) for row in rows for number in re.findall(r"\d+", row.replace(",", ""))] == [
        limits.MAX_FILE_BYTES >> 20,
        limits.MAX_DEPTH,
        limits.MAX_PATTERN_SIZE,
        limits.MAX_LIST_LENGTH,
        limits.MAX_INSTANCES,
        state.MAX_STEPS,
        state.MAX_MEAN_STEPS,
        completion.MAX_WAYS,
        growth.MAX_GROWTH,
        repetition.MAX_NODES,
        algebra._SPARE_NODES,
        joining.MAX_NODES,
        progress.MAX_GENERATIONS,
        progress.MAX_GROWTH,
        progress._SPARE_NODES,
    ]
