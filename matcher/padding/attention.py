"""Attentions with a mask, spelled out or as one op, and what each does to a score before the softmax."""

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import onnx_ir as ir

from matcher.graph.operands import setting
from matcher.ops import Conversion, name_of, op_of
from matcher.padding.axes import dims_of, number_in, operand

_MAX_STEPS = 12
_THERE_AND_BACK = (Conversion.QUANTIZE, Conversion.DEQUANTIZE)
_PRODUCTS = ("MatMul", "com.microsoft.FusedMatMul")
# The places of the mask and the bias, and of the inputs that must be absent.
_CONTRIB = {
    "com.microsoft.Attention": (3, 5, (4, 6)),
    "com.microsoft.QAttention": (5, 9, (8,)),
    "com.microsoft.MultiHeadAttention": (4, 5, (6, 7, 8, 9)),
}


class Step(NamedTuple):
    """What becomes of a score.

    It has `value` added, or is multiplied by `number`, or is at least `number`. Or it becomes `number`
    where `value` is true ("hide") or false ("keep"). Or `number` is added where `value`, a mask of
    onnxruntime's, hides a key ("index"). Or, before any of those, it is rounded to `value`.
    """

    kind: Literal["add", "scale", "floor", "hide", "keep", "index", "round"]
    value: ir.Value | None = None
    number: float = 0


class Tokens(NamedTuple):
    """An operand, and its token axis."""

    node: ir.Node
    position: int
    axis: int

    @property
    def value(self) -> ir.Value:
        value = self.node.inputs[self.position]
        assert value is not None
        return value


@dataclass(frozen=True, eq=False)
class Attention:
    nodes: tuple[ir.Node, ...]  # from the scores to the result
    queries: Tokens
    keys: Tokens
    values: Tokens
    steps: tuple[Step, ...]
    head_size: int
    causal: bool = False  # besides its steps
    blind_is_zero: bool = False  # a query whose scores are all -inf gives zeros, and not NaN

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]


def attention_at(node: ir.Node, deep: Container[ir.Value | None], opset: int) -> Attention | None:
    """The one whose result the node gives. `deep` holds the values that come from a product."""
    name = name_of(node)
    if any(value.uses() or value.is_graph_output() for value in node.outputs[1:]):
        return None
    if name == "MatMul":
        found = _spelled_out(node, deep, opset)
    else:
        found = _standard(node) if name == "Attention" else _contrib(node) if name in _CONTRIB else None
    return found if found and any(step.value and step.kind != "round" for step in found.steps) else None


def _spelled_out(last: ir.Node, deep: Container[ir.Value | None], opset: int) -> Attention | None:
    nodes, value, guarded = [last], last.inputs[0], False
    while (node := value and value.producer()) and name_of(node) != "Softmax":
        if not (passed := _keeping_zeros(node)):
            return None
        guarded |= name_of(node) == "Where"
        nodes += passed
        value = nodes[-1].inputs[0]
    if not node or len(dims_of(value)) != 4:
        return None
    if setting(node, "axis", opset, 1 if opset < 13 else -1) not in (3, -1):
        return None
    nodes.append(node)

    steps: list[Step] = []
    value = node.inputs[0]
    while (node := value and value.producer()) and name_of(node) not in _PRODUCTS:
        if pair := _requantizing(node):
            nodes += pair
            steps.insert(0, Step("round", value))
            value = pair[-1].inputs[0]
            continue
        if len(steps) > _MAX_STEPS or not (found := _step_of(node, deep)):
            return None
        nodes.append(node)
        steps.insert(0, found[1])
        value = found[0]
    if not node or any(given.value for name, given in node.attributes.items() if name.startswith("trans")):
        return None
    nodes.append(node)
    kinds = [step.kind for step in steps if step.kind != "scale"]
    if kinds != sorted(kinds, key=lambda kind: kind != "round"):
        return None  # a mask that is rounded to a few bits hides nothing for certain
    inner = [each.outputs[0] for each in nodes[1:]]
    if any(value.is_graph_output() or not set(value.consumers()) <= set(nodes) for value in inner):
        return None
    if any(name_of(each) == "Cast" and not _is_float(each.outputs[0]) for each in nodes):
        return None
    shapes = [dims_of(value) for value in (*node.inputs, last.inputs[1])]
    if any(len(shape) != 4 for shape in shapes) or not isinstance(size := shapes[0][-1], int):
        return None
    steps.insert(0, Step("scale", None, node.attributes.get_float("alpha", 1.0)))
    operands = Tokens(node, 0, 2), Tokens(node, 1, 3), Tokens(last, 1, 2)
    return Attention(tuple(nodes[::-1]), *operands, tuple(steps), size, blind_is_zero=guarded)


def _keeping_zeros(node: ir.Node) -> list[ir.Node]:
    """The nodes, last first, of a step after the softmax that leaves a weight of 0 as it is."""
    if name_of(node) != "Where":
        return [node] if name_of(node) == "Cast" else _requantizing(node)
    test = node.inputs[0] and node.inputs[0].producer()
    if not test or name_of(test) != "IsNaN" or test.inputs[0] is not node.inputs[2]:
        return []
    return [node, test] if number_in(node.inputs[1]) == 0 else []


def _requantizing(node: ir.Node) -> list[ir.Node]:
    """A DequantizeLinear, and the QuantizeLinear of the same zero point before it."""
    first = node.inputs[0].producer() if node.inputs and node.inputs[0] else None
    if not first or (op_of(first).conversion, op_of(node).conversion) != _THERE_AND_BACK:
        return []
    scales = [number_in(each.inputs[1]) or 0 for each in (first, node)]
    zeros = {number_in(operand(each, 2)) for each in (first, node)}
    return [node, first] if all(0 < scale < math.inf for scale in scales) and len(zeros) == 1 else []


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def _step_of(node: ir.Node, deep: Container[ir.Value | None]) -> tuple[ir.Value | None, Step] | None:
    """The scores before the node, and what it does to them."""
    name, places = name_of(node), [at for at, value in enumerate(node.inputs) if value in deep]
    if len(places) != 1 or any(len(dims_of(value)) > 4 for value in node.inputs):
        return None
    [at], others = places, [value for value in node.inputs if value not in deep]
    scores, number = node.inputs[at], number_in(others[-1]) if others else None
    if name == "Cast":
        return scores, Step("scale", None, 1)
    if name == "Add":
        return scores, Step("add", others[0])
    if number is None or math.isnan(number):
        return None
    if 0 < number < math.inf and (name == "Mul" or (name == "Div" and at == 0)):
        return scores, Step("scale", None, number if name == "Mul" else 1 / number)
    if name == "Max" and len(others) == 1:
        return scores, Step("floor", None, number)
    if name == "Where" and at:
        return scores, Step("keep" if at == 1 else "hide", others[0], number)
    return None


def _whole(node: ir.Node, steps: list[Step], size: object, causal: int, zero: bool) -> Attention | None:
    if not isinstance(size, int) or size < 1:
        return None
    projects = bool(node.domain) and node.op_type != "MultiHeadAttention"
    axis = len(dims_of(node.inputs[0])) - 2
    queries, keys, values = (Tokens(node, 0 if projects else at, axis) for at in range(3))
    scale = Step("scale", None, abs(node.attributes.get_float("scale", 0.0)) or size**-0.5)
    return Attention((node,), queries, keys, values, (scale, *steps), size, bool(causal), zero)


def _head_size(width: object, heads: int) -> int | None:
    return width // heads if isinstance(width, int) and heads > 0 else None


def _standard(node: ir.Node) -> Attention | None:
    get, mask, shape = node.attributes.get_int, operand(node, 3), dims_of(node.inputs[0])
    ranks = {len(dims_of(value)) for value in node.inputs[:3]}
    if any(node.inputs[4:]) or mask is None or not 0 < len(dims_of(mask)) <= 4 or ranks not in ({3}, {4}):
        return None
    causal = get("is_causal", 0)
    if max(get("left_window_size", -1), get("right_window_size", -1)) >= 0:
        return None
    if causal and dims_of(mask)[-2:-1] not in ((), (1,)):
        return None  # whether a query sees its own key is then not known from the keys alone
    step = Step("keep", mask, -math.inf) if mask.dtype == ir.DataType.BOOL else Step("add", mask)
    size = shape[-1] if len(shape) == 4 else _head_size(shape[-1], get("q_num_heads", 0))
    return _whole(node, [step], size, causal, zero=True)


def _contrib(node: ir.Node) -> Attention | None:
    (mask_at, bias_at, absent), get = _CONTRIB[name_of(node)], node.attributes.get_int
    projects = node.op_type != "MultiHeadAttention"
    if any(operand(node, at) for at in absent) or get("do_rotary", 0) != 0:
        return None
    if any(len(dims_of(operand(node, at))) != 3 for at in range(1 if projects else 3)):
        return None
    mask, bias, causal = operand(node, mask_at), operand(node, bias_at), get("unidirectional", 0)
    fill = node.attributes.get_float("mask_filter_value", op_of(node).defaults["mask_filter_value"])
    if mask and (len(dims_of(mask)) not in ((1, 2) if causal else (1, 2, 3)) or not math.isfinite(fill)):
        return None
    if bias and (causal or len(dims_of(bias)) != 4):
        return None
    steps = [step for step in (Step("index", mask, fill), Step("add", bias)) if step.value]
    width = next(projected_widths(node), None) if projects else dims_of(node.inputs[0])[-1]
    return _whole(node, steps, _head_size(width, get("num_heads", 0)), causal, zero=False)


def projected_widths(node: ir.Node) -> Iterator[int]:
    """Of the queries, keys and values that onnxruntime's Attention makes."""
    if given := node.attributes.get_ints("qkv_hidden_sizes"):
        yield from given
    elif len(shape := dims_of(node.inputs[1])) == 2 and isinstance(shape[1], int):
        yield from [shape[1] // 3] * 3
