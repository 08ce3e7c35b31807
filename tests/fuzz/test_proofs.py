"""z3 proves only what is true, and its counterexamples are shown on onnxruntime."""

from itertools import product

import numpy as np
import onnx.parser
import pytest

from matcher import RuleText, fuzz
from matcher.fuzz.graphs.execute import Session

z3 = pytest.importorskip("z3")
from matcher.fuzz.properties.proof import _Translation, prove  # noqa: E402


def rule(text):
    return fuzz.load_rules(RuleText(f"rule r{text}"))[0]


@pytest.mark.parametrize(
    "text",
    [
        "(a: bool, b) { yield And(Not(a), Not(b)) rewrite Not(Or(a, b)) }",
        "(x: int32, a: const, b: const) { yield x * a + x * b rewrite x * (a + b) }",
        "(x: int64) { yield Mod(x, 8) rewrite BitwiseAnd(x, 7) }",
        "(x: int32, a: const, b: const) { yield Max(Min(x, a), b) where b <= a rewrite Min(Max(x, b), a) }",
        "(a: uint8, b) { yield Max(a, b) + Min(a, b) ~ a + b }",
    ],
)
def test_a_true_rule_is_proved(text):
    outcome = fuzz.fuzz_rule(rule(text), examples=2)
    assert outcome.status == "proved" and "each op computes what ONNX specifies" in outcome.assumed


@pytest.mark.parametrize(
    "text",
    [
        # False.
        "(x: int32) { yield Mod(x, 8, fmod=1) rewrite BitwiseAnd(x, 7) }",
        "(x: int8) { yield Relu(Abs(x)) rewrite Abs(x) }",
        "(x: int32, y) { yield x * y - x * y rewrite x / y - x / y }",
        "(x: int32, y) { yield x / y * 0 | x * y * 0 rewrite Where(Equal(y, 0), x, x - x) }",
        # True of every integer, but not of floats.
        "(a, b) { yield Not(Less(a, b)) rewrite GreaterOrEqual(a, b) }",
        "(a: int32 | float32, b) { yield Not(Less(a, b)) rewrite GreaterOrEqual(a, b) }",
        # True of one element, but a condition on a tensor speaks of all.
        "(x: int32, w: weight) { yield Max(Relu(x), w) where not w > 0 rewrite Relu(x) }",
        # True where an optional operand is there.
        "(x: int32, c: const = 0) { yield Abs(x + c) where c == 1 rewrite Abs(x + 1) }",
        # Not element by element.
        "(x: int32) { yield ReduceSum(x) rewrite ReduceMax(x) }",
    ],
)
def test_nothing_is_proved_of_a_rule_that_is_false_or_beyond_the_translation(text):
    assert prove(rule(text)).assumed is None


JOINED = "Slice(Concat(a, b, axis=0), [%s], [%s], [0])"


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("(x: [N]) { yield Slice(Relu(x), [0], [90000], [0]) %s rewrite Relu(x) }", "where N <= 90000"),
        ("(a: [M, _], b: [N, _]) { yield " + JOINED % (0, 4) + " %s rewrite a }", "where M == 4"),
        ("(a: [M], b: [N]) { yield " + JOINED % ("-N", "M + N") + " %s rewrite b }", "where N > 0"),
        (
            "(a: [M], b: [N]) { yield " + JOINED % ("(M + N) // 2", "M + N") + " %s rewrite b }",
            "where M == N",
        ),
        (
            "(x: [M, N]) { yield Squeeze(Transpose(Unsqueeze(x, [0]), perm=[0, 2, 1]), [0]) %s rewrite x }",
            "where M == 1 and N == 1",
        ),
        (
            "(x: [_, _], b: [N]) { yield Transpose(x + b, perm=[1, 0]) %s"
            " rewrite Transpose(x, perm=[1, 0]) + b }",
            "where N == 1",
        ),
        (
            "(a: [M], b: [N], c: [K]) { yield Concat(a, b, axis=0) * c %s"
            " rewrite Concat(a * c, b * c, axis=-1) }",
            "where K == 1",
        ),
    ],
)
def test_a_rule_is_proved_for_all_sizes_only_with_the_condition_that_it_needs(text, needed):
    assert "no axis is longer" in prove(rule(text % needed)).assumed[0]
    assert prove(rule(text % "")).assumed is None


@pytest.mark.parametrize(
    "text",
    [
        # The shapes agree, but not the elements.
        "(x: [N, N]) { yield Transpose(Relu(x), perm=[1, 0]) rewrite Relu(x) }",
        "(x: [_]) { yield Relu(Neg(x)) rewrite Neg(Relu(x)) }",
        # The elements agree, but the replacement may not run.
        "(x: [_, _]) { yield Relu(x) rewrite Unsqueeze(Squeeze(Relu(x), [0]), [0]) }",
        # True of one rank, or of one of two guards.
        "(x) { yield Concat(x, x, axis=0) rewrite Concat(x, x, axis=-1) }",
        "(x: [1] | [2]) { yield Slice(Relu(x), [0], [1], [0]) rewrite Relu(x) }",
        # True with a step of 1.
        "(x: [4]) { yield Slice(Relu(x), [0], [4], [0], [2]) rewrite Relu(x) }",
    ],
)
def test_a_false_rule_about_shapes_is_not_proved(text):
    assert prove(rule(text)).assumed is None


def test_a_condition_that_never_holds_is_no_proof(monkeypatch):
    monkeypatch.setattr("matcher.fuzz.search._ENOUGH_TO_TELL", 2)
    monkeypatch.setattr("matcher.fuzz.instances.scheduler._FIRST_STEPS", 1)
    text = "(x: int32, c: const) { yield x * c where c > 2 and c < 1 rewrite x + c }"
    assert fuzz.fuzz_rule(rule(text), examples=1).status == "not tested"


def test_a_single_wrong_value_is_found_and_shown():
    text = "(x: int32) { yield Where(Equal(x * 7 + 3, 864195), 0, x) rewrite x }"
    assert set(fuzz.fuzz_rule(rule(text), examples=1).violation.trial.feeds["x"].flat) == {123456}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "op", ["Add", "Mul", "Div", "Mod", "Max", "Min", "Less", "GreaterOrEqual", "BitwiseXor"]
)
def test_the_translation_computes_what_onnxruntime_does(op, dtype):
    pairs = np.array(list(product([-128, -7, 0, 5, 127], [-3, 2, 100]))).astype(dtype)
    result = "bool" if op in ("Less", "GreaterOrEqual") else dtype
    text = f"g ({dtype}[n] a, {dtype}[n] b) => ({result}[n] y) {{ y = {op}(a, b) }}"
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18]> ' + text)
    [expected] = Session(model).run({"a": pairs[:, 0].copy(), "b": pairs[:, 1].copy()})
    translation = _Translation(None)
    term = translation._term(rule(f"(a: {dtype}, b) {{ yield {op}(a, b) }}").pattern)
    names = [named.bits for _, named in translation._named.values()]
    for pair, wanted in zip(pairs.tolist(), expected.tolist(), strict=True):
        given = [(name, z3.BitVecVal(number, 8)) for name, number in zip(names, pair, strict=True)]
        assert z3.simplify(z3.substitute(term.widened(16), *given)).as_signed_long() == wanted
