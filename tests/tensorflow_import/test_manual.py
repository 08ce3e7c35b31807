import re

from matcher.load.tensorflow.ops import CONVERSIONS
from tests.support import ROOT


def test_the_manual_lists_exactly_the_ops_in_the_table():
    section = (
        (ROOT / "docs/tensorflow.md")
        .read_text(encoding="utf-8")
        .partition("\n## Ops\n")[2]
        .partition("\n##")[0]
    )
    rows = re.findall(r"^\| \w+ \| (.*) \|$", section, re.MULTILINE)[1:]
    assert sorted(op for row in rows for op in row.split(", ")) == sorted(CONVERSIONS)
