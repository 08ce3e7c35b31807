"""MatMul, Gemm and Einsum. A constant right operand is packed; any other is read as it lies."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from matcher.graph.facts import shape_of
from matcher.graph.products import Matrix, Ports, sizes_of
from matcher.lower.context import FLOAT, Lowering, Site, rank_of
from matcher.lower.program import VIEWS, Instruction
from matcher.lower.quantized import project
from matcher.ops import is_stored_matrix

_FIRST_GEMM_OF_ANY_RANK = 29


def _without_scale(site: Site, value: Instruction) -> tuple[Instruction, float]:
    """Take a constant factor out from under views."""
    views, core = [], value
    while core.op in VIEWS:
        views.append(core)
        core = core.operands[0]
    if core.op not in ("mul", "div"):
        return value, 1
    x, y = core.operands
    if core.op == "mul" and x.scalar is not None:
        x, y = y, x
    if y.scalar is None or not 1e-4 < abs(y.scalar) < 1e4:  # a larger one may be there to avoid overflow
        return value, 1
    for view in reversed(views):
        x = site(view.op, x, *view.operands[1:], numbers=view.numbers)
    return x, y.scalar if core.op == "mul" else 1 / y.scalar


def _contraction(
    site: Site, op: str, a: Instruction, b: Instruction, numbers: Sequence[int] = ()
) -> Instruction:
    """Scales move to the result, so that the operands can be read in place."""
    (a, a_scale), (b, b_scale) = _without_scale(site, a), _without_scale(site, b)
    return site.scaled(site(op, a, b, numbers=numbers), a_scale * b_scale)


def _transposed(site: Site, x: Instruction, order: Sequence[int]) -> Instruction:
    return x if list(order) == sorted(order) else site("transpose", x, numbers=order)


def product(site: Site, a_order: Sequence[int] = (), b_order: Sequence[int] = ()) -> Instruction:
    """Of the first two inputs, with their axes in these orders."""
    a = _transposed(site, site.x, a_order)
    found = site.product(Ports())
    if found.weight:
        return project(site, a, found.weight, found.quantizer)
    if is_stored_matrix(found.right.value):
        raise site.unsupported("whose weight has scales that change along the summed axis")
    return _contraction(site, "matmul", a, _transposed(site, site.operand(1), b_order))


def _gemm(site: Site) -> Instruction:
    found, a_order = site.product(), []
    if found.transposes_left:
        rank = 2 if site.opset < _FIRST_GEMM_OF_ANY_RANK else rank_of(site.value(0))
        if rank is None:
            raise site.unsupported("that transposes a tensor of unknown rank")
        a_order = [*range(rank - 2), *range(rank)[:-3:-1]]
    result = site.scaled(product(site, a_order, (1, 0) if found.transposes_right else ()), found.alpha)
    if found.bias is None or found.beta == 0:
        return result
    return site("add", result, site.scaled(site.operand(found.bias), found.beta))


def _einsum_labels(site: Site) -> tuple[list[list[str]], list[str]]:
    """The axes that `...` stands for are labelled by their distance from the last of them."""
    given, arrow, wanted = site.setting("equation").replace(" ", "").partition("->")
    operands, hidden = [], list[str]()
    for position, text in enumerate(given.split(",")):
        before, dots, after = text.partition("...")
        rank = rank_of(site.value(position))
        if dots and rank is None:
            raise site.unsupported("with '...' on a tensor of unknown rank")
        own = [f".{i}" for i in range((rank or 0) - len(before + after), 0, -1)] if dots else []
        hidden = max(hidden, own, key=len)
        operands.append([*before, *own, *after])
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    before, dots, after = wanted.partition("...")
    return operands, [*before, *(hidden if dots else []), *after]


def _einsum(site: Site) -> Instruction:
    operands, result = _einsum_labels(site)
    if len(operands) != 2 or any(len(set(labels)) < len(labels) for labels in [*operands, result]):
        raise site.unsupported("unless it is a product of two operands")
    weights = [_is_weight(site.value(i), len(operands[i])) for i in (0, 1)]
    # The right operand is the weight, or else the one that gives the result its last axis.
    own_last = [bool(result) and result[-1] not in operands[1 - i] for i in (0, 1)]
    left, right = (1, 0) if (weights[0], own_last[0]) > (weights[1], own_last[1]) else (0, 1)
    a, b = operands[left], operands[right]
    batch = [label for label in a if label in b and label in result]
    summed = [label for label in a if label in b and label not in result]
    rows, cols = [label for label in a if label not in b], [label for label in b if label not in a]
    made = batch + rows + cols
    if sorted(made) != sorted(result):
        raise site.unsupported("that sums over an axis of one operand alone")

    x = _transposed(site, site.operand(left), [a.index(label) for label in batch + rows + summed])
    order = [b.index(label) for label in batch + summed + cols]
    if weights[right] and not batch and _sums_without_broadcast(site, left, right, operands, summed):
        ab = _projected(site, x, len(rows), site.node.inputs[right], order, len(summed))
    else:
        ab = _contraction(
            site, "contract", x, _transposed(site, site.operand(right), order), [len(batch), len(summed)]
        )
    return _transposed(site, ab, [made.index(label) for label in result])


def _is_weight(value: ir.Value | None, rank: int) -> bool:
    return (
        value is not None
        and value.dtype == FLOAT
        and (sizes := sizes_of(value)) is not None
        and len(sizes) == rank
    )


def _projected(
    site: Site, x: Instruction, kept: int, weight: ir.Value | None, order: list[int], summed: int
) -> Instruction:
    """The axes of `x` after the first `kept` are the weight's first `summed` in `order`."""
    assert weight is not None
    sizes = [(sizes_of(weight) or ())[axis] for axis in order]
    k, n = math.prod(sizes[:summed]), math.prod(sizes[summed:])
    is_matrix = (summed, len(order)) == (1, 2)
    matrix = Matrix(weight, k, n, is_matrix and order == [1, 0], 32, order=() if is_matrix else tuple(order))

    def ending_in(value: Instruction, *last: int) -> Instruction:
        return site("reshape", value, site("integers", numbers=[*[0] * kept, *last]), numbers=[0])

    result = project(site, x if summed == 1 else ending_in(x, k), matrix)
    return result if len(sizes) - summed == 1 else ending_in(result, *sizes[summed:])


def _sums_without_broadcast(
    site: Site, left: int, right: int, labels: list[list[str]], summed: list[str]
) -> bool:
    """Einsum stretches a summed axis of size 1, which a packed weight cannot follow."""
    x, weight = site.value(left), site.value(right)
    assert x is not None and weight is not None and weight.const_value is not None
    shape, sizes = shape_of(x), weight.const_value.shape
    return shape is not None and all(
        shape[labels[left].index(label)] == sizes[labels[right].index(label)] for label in summed
    )


LOWERINGS: dict[str, Lowering] = {"MatMul": product, "Gemm": _gemm, "Einsum": _einsum}
