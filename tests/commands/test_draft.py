"""Drafts, the list of what no group holds, and what a group's parameters matched."""

import itertools
import json
import random
import shlex

import onnx
import pytest

from matcher.cli import main
from matcher.fuzz.examples import graph_faults
from matcher.graph.origin import origins_of
from matcher.report.draft import draft
from matcher.report.draft.regions import Bounds
from matcher.report.explain import find_node
from matcher.report.groups import report_of
from matcher.report.text import as_data
from matcher.support.errors import InputError
from tests.graphs import analysed, model, rules
from tests.language.rewriting import graph, normal
from tests.support import ZOO

ONES = ", ".join(["1"] * 16)
CONSTANTS = (
    f"float[4,4] w = {{{ONES}}}, float[4] b = {{1,2,3,4}}, float eps = {{1e-5}}, float minus = {{-2}},"
    "float huge = {inf}, int64[2] sizes = {4,2}, int64[1] last = {-1}"
)
TWICE = "a = Softplus(x) t = Cos(a) m = Mul(x, t) d = Softplus(m) e = Cos(d) y = Mul(m, e)"


def drafted(body, at, **bounds):
    analysis = analysed(model(body, constants=CONSTANTS, outputs="float[?,?] y"))
    return draft(analysis, find_node(analysis, at), Bounds(**bounds))


@pytest.mark.parametrize(
    ("body", "at", "phrase"),
    [
        ("a = Add(x, z) y = Mul(a, minus)", "a", "yield (x + x2) * -2 }"),
        ("a = Sub(z, eps) y = Sub(x, a)", "a", "yield x2 - (x - 1e-05) }"),
        (
            "a = Elu<alpha=0.1>(x) y = ReduceMax(a, last)",
            "a",
            "yield ReduceMax(Elu(x, alpha=0.1), axes=[-1]) }",
        ),
        ("a = Exp(x) t = Cos(a) y = Div(a, t)", "t", "exp1 = Exp(x)\n  yield exp1 / Cos(exp1)\n"),
        (
            "a = Max(x, b) y = Reshape(a, sizes)",
            "a",
            "(x, b: weight [_], sizes) { yield Reshape(Max(x, b), sizes)",
        ),
        ("y = Min(x, huge)", "y", "(x, c: const) {"),
        (
            "a = MatMul(x, w) m = Add(a, b) s = Sigmoid(m) t = Mul(m, s) y = Cos(t)",
            "y",
            "Cos(silu(linear(x, ...)))",
        ),
        ('a = custom.Odd<mode="a \\" b">(x) y = Cos(a)', "y", "Cos(custom.Odd(x, mode=_))"),
    ],
)
def test_a_draft_reads_as_a_formula(body, at, phrase):
    assert phrase in drafted(body, at)


def test_a_rule_that_yields_a_bare_class_is_not_called():
    analysis = analysed(model("a = Exp(x) y = Cos(a)"), "rule any_op(x) { yield Elementwise(x, ...) }")
    assert "yield Cos(Exp(x))" in draft(analysis, find_node(analysis, "a"), Bounds())


def test_options_bound_the_region_and_the_draft_says_how_often_it_occurs():
    text = drafted(TWICE, "t", size=3)
    assert "yield x * Cos(Softplus(x))" in text and "occurs 2 times" in text
    assert "yield Cos(Softplus(x))" in drafted(TWICE, "t", after=0)


def test_a_node_that_rules_never_see_has_no_draft():
    with pytest.raises(InputError, match=r"Identity 'a' .* rules never see it"):
        drafted("a = Identity(x) y = Cos(a)", "a")


@pytest.mark.parametrize("path", sorted(ZOO.glob("*.onnx")), ids=lambda path: path.stem)
def test_a_draft_passes_the_check_and_matches_at_its_node(path):
    analysis = analysed(path)
    at = origins_of(
        random.Random(path.name).choice([n for n in analysis.source.model.graph if origins_of(n)])
    )[0]
    text = draft(analysis, at, Bounds())
    assert graph_faults(rules(text)) == []
    again = analysed(path, text)
    matches = [group.match for group in again.groups] + [loss.match for loss in again.losses]
    nodes = {node for match in matches for node in match.core | match.slack}
    nodes.update(node for group in again.groups for node in group.nodes)
    assert any(at in origins_of(node) for node in nodes)
    assert f"It occurs {sum(again.counts.values())} time" in text


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    assert ending.value.code == 0
    return capsys.readouterr().out


def test_costly_regions_are_listed_with_a_command_that_drafts_them(tmp_path, capsys):
    body = (
        "a = Softplus(x) t = Cos(a) m = Mul(x, t) p = MatMul(m, w) d = Softplus(p) e = Cos(d) y = Mul(p, e)"
    )
    proto = model(body, constants=CONSTANTS)
    proto.graph.node[0].name = "it's; $(odd)"
    onnx.save(proto, path := str(tmp_path / "a model.onnx"))
    region, command = run(capsys, path, "--format", "leftovers").splitlines()
    assert region.startswith("2 x Softplus Cos Mul: ")
    assert f"Costly regions in no group:\n{region}\n{command}\n" in run(capsys, path, "--format", "summary")
    text = run(capsys, *shlex.split(command)[1:])
    assert "yield x * Cos(Softplus(x))" in text and "occurs 2 times" in text


def test_bindings_hold_names_numbers_attributes_and_dimensions():
    text = """rule r(x: [N, D], w: weight, shift: weight = 0, c: const, top: const, slope, rest, over) {
        yield ReduceSum(Min(Elu(Selu(x @ w + shift, ...rest) * c, alpha=slope), top), axes=over) }"""
    body = "g = Gemm<transB=1>(x, w) s = Selu<gamma=0.3>(g) m = Mul(s, eps) e = Elu<alpha=0.1>(m)"
    proto = model(
        f"{body} t = Min(e, huge) y = ReduceSum(t, last)", "float[n,4] x", "float[n,1] y", CONSTANTS
    )
    report = report_of(analysed(proto, text))
    expected = {
        "x": "x",
        "w": "w",
        "shift": None,
        "c": 1e-5,
        "slope": 0.1,
        "rest": {"gamma": 0.3},
        "over": [-1],
    }
    assert report.groups[0].bindings == expected | {"top": float("inf"), "N": "n", "D": 4}
    [group] = json.loads(json.dumps(as_data(report), allow_nan=False))["groups"]
    assert group["bindings"] == report.groups[0].bindings | {"top": "inf"}


SIZES = {"zero": [0], "two": [2], "three": [3], "four": [4], "both": [2, 3], "grid": [2, 4, 1, 1], "one": [1]}
EXPORTS = {
    "halves": [
        "h = Exp(x) a = Slice(h, zero, two, one) b = Slice(h, two, four, one) at = Cos(b) y = Mul(a, at)",
        "h = Exp(x) a, b = Split <axis = 1, num_outputs = 2> (h) at = Cos(b) y = Mul(a, at)",
    ],
    "new axes": [
        "at = Cos(x) u = Unsqueeze(at, two) v = Unsqueeze(u, three) y = Mul(z, v)",
        "at = Cos(x) v = Unsqueeze(at, both) y = Mul(z, v)",
        "at = Cos(x) v = Reshape <allowzero = 1> (at, grid) y = Mul(z, v)",
    ],
    "a projection": [
        "h = Gemm <transB = 1> (x, w, bias) at = Cos(h) y = Neg(at)",
        "p = MatMul(x, w) h = Add(bias, p) at = Cos(h) y = Neg(at)",
    ],
    "a convolution": [
        "h = Conv <pads = [1, 1, 1, 1]> (z, kernel, bias) at = Cos(h) y = Neg(at)",
        "h = Conv(z, kernel) at = Cos(h) y = Neg(at)",
    ],
    "an activation": [
        "m = Mish(x) at = Cos(m) y = Neg(at)",
        "s = Softplus(x) t = Tanh(s) m = Mul(x, t) at = Cos(m) y = Neg(at)",
    ],
}


@pytest.mark.parametrize("block", EXPORTS)
def test_a_draft_matches_the_same_block_from_another_exporter(block):
    weights = {"w": normal(4, 4), "bias": normal(4), "kernel": normal(4, 4, 1, 1)}
    models = [graph(text, "float[2,4] x, float[2,4,3,3] z", **SIZES, **weights) for text in EXPORTS[block]]
    for source, other in itertools.permutations(models, 2):
        analysis = analysed(source)
        at = next(origin for origin in analysis.source.nodes if origin.op == "Cos")
        [group] = analysed(other, draft(analysis, at, Bounds())).groups
        assert {"Cos", other.graph.node[-1].op_type} <= {node.op_type for node in group.nodes}
