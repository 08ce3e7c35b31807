"""The layering and the links that the manual states."""

import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.support import ROOT

LAYERS = [
    "cli",
    "lsp",
    "api",
    "report",
    "fuzz",
    "quantize",
    "verify",
    "runtime",
    "export",
    "padding",
    "lower",
    "rewrite",
    "engine",
    "normalize",
    "load",
    "ops",
    "graph",
    "support",
]


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    above = {f"matcher.{name}" for name in LAYERS[: LAYERS.index(layer)]}
    files = [*ROOT.glob(f"matcher/{layer}/**/*.py"), *ROOT.glob(f"matcher/{layer}.py")]
    imports = {(path.name, ".".join(name.split(".")[:2])) for path in files for name in imported_by(path)}
    assert files and not [(file, name) for file, name in imports if name in above]


def test_the_benchmarks_import_each_other_in_no_circle():
    needs = {
        path.stem: {name.split(".")[1] for name in imported_by(path) if name.startswith("benchmarks.")}
        for path in ROOT.glob("benchmarks/*.py")
    }
    assert "speed" in list(TopologicalSorter(needs).static_order())


def test_the_language_knows_nothing_of_the_matcher():
    names = [name for path in ROOT.glob("patterns/*.py") for name in imported_by(path)]
    assert names and not [name for name in names if name.startswith("matcher")]


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_in_the_manual_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", text.lower().replace(" ", "-")) for text in headings]
