"""The editor's grammar keeps up with the language. Its patterns also suit Python's `re`."""

import json
import re

import pytest

import matcher
from patterns.builtins import CONSTANTS, GUARD_WORDS
from patterns.functions import FUNCTIONS
from tests.support import ROOT
from tests.workbench.texts import KEYWORDS, SAMPLES

FOLDER = ROOT / "editors/vscode"
MANIFEST = json.loads((FOLDER / "package.json").read_text(encoding="utf-8"))["contributes"]
PATTERNS = json.loads((FOLDER / MANIFEST["grammars"][0]["path"]).read_text(encoding="utf-8"))["patterns"]


def scopes(line):
    """As TextMate goes: the earliest match, and of those the first pattern."""
    found, position = [], 0
    while hits := [(m, p) for p in PATTERNS if (m := re.compile(p["match"]).search(line, position))]:
        hit, pattern = min(hits, key=lambda pair: pair[0].start())
        captures = pattern.get("captures", {"0": pattern})
        found += [(hit[int(number)], capture["name"]) for number, capture in captures.items()]
        position = hit.end()
    return found


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
def test_everything_in_a_rule_file_gets_a_scope(path):
    for line in path.read_text(encoding="utf-8").splitlines():
        assert "".join(text for text, _ in scopes(line)).replace(" ", "") == line.replace(" ", "")


def test_every_keyword_of_the_grammar_is_highlighted():
    line = "class A def b rule c merged priority as written except in yield emit then every match reject"
    line += " with body tolerance 0.1 assumes finite counts as where rewrite is not and or if else"
    marked = " ".join(text for text, scope in scopes(line) if scope.startswith(("keyword", "storage")))
    assert set(marked.split()) == set(KEYWORDS.values())


def test_every_built_in_name_is_highlighted():
    for text in [*GUARD_WORDS, *CONSTANTS, *(f"{name}(" for name in FUNCTIONS - {"not"})]:
        assert scopes(text)[0][1].startswith(("support", "constant")), text


def test_ops_calls_attributes_strings_and_comments_differ():
    found = dict(scopes("a.b.Op(mean(x2), axes='#', weight_2, 1e-5) # rule"))
    assert {text: scope.rpartition(".")[0] for text, scope in found.items() if text not in "(),="} == {
        "a.b.Op": "support.class.op",
        "mean": "entity.name.function.call",
        "x2": "variable.other",
        "axes": "variable.parameter",
        "'#'": "string.quoted.single",
        "weight_2": "variable.other",
        "1e-5": "constant.numeric",
        "# rule": "comment.line.number-sign",
    }


def test_the_extension_has_the_version_of_the_package():
    assert json.loads((FOLDER / "package.json").read_bytes())["version"] == matcher.__version__
