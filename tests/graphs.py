"""Small models from ONNX's text format, and rules from strings."""

import onnx
import onnx.parser
import onnx_ir as ir

import matcher
from matcher.engine.rulebook import VOCABULARY
from matcher.export.fusion import fuse_groups
from matcher.load import load
from matcher.rewrite.analysis import analyse
from patterns.loader import load_texts
from tests.support import ROOT, assert_same, run_plain

SHIPPED = tuple(
    (str(path), path.read_text(encoding="utf-8")) for path in sorted((ROOT / "rules").glob("*.fuse"))
)


def model(body, inputs="float[2,4] x, float[2,4] z", outputs="float[?,?] y", constants="", opset=18):
    """Nodes are named after their first results."""
    head = f'<ir_version: 9, opset_import: ["": {opset}, "custom": 1]>'
    proto = onnx.parser.parse_model(f"{head} g ({inputs}) => ({outputs}) <{constants}> {{ {body} }}")
    for node in proto.graph.node:
        node.name = node.output[0]
    return proto


def rules(text=None):
    return load_texts(SHIPPED if text is None else (("test.fuse", text),), SHIPPED, VOCABULARY).usable()


def analysed(proto, text=None):
    return analyse(load(proto), rules(text))


def groups(proto, text=None):
    """Each group as its rule and the names of its nodes."""
    found = analysed(proto, text).groups
    return sorted((group.match.rule.name, " ".join(node.name for node in group.nodes)) for group in found)


def fused(proto, text=None):

    result = ir.to_proto(fuse_groups(analysed(proto, text)))
    onnx.checker.check_model(result, full_check=True)
    return result


def assert_fuses_faithfully(proto, feeds, text=None):

    result, expected = fused(proto, text), run_plain(proto, feeds)
    assert_same(run_plain(result, feeds), expected)
    assert_same(run_plain(result, feeds, matcher.library_path()), expected)
    return result
