"""Which rows of a stream are live: those that a reader needs, and all of a sequence that is in any doubt."""

import math
from collections.abc import Container

import numpy as np
import onnx_ir as ir

from matcher.ops import matrix_of
from matcher.padding.attention import Attention
from matcher.padding.axes import FLOATS, token_axes
from matcher.padding.masks import (
    VISIBLE,
    Masking,
    MaskWriter,
    deepest_fill,
    masking_of,
)
from matcher.padding.peaks import Peaks, ancestors_of
from matcher.padding.scores import largest_product
from matcher.padding.streams import Pick, Stream

_VANISHING = 110  # the exponential of a number this far below 0 is 0 in float32
_MARGIN = 1.01  # for rounding in the sum of a score and its bias
# What floats of unknown size are checked against in each run. A mild fill needs a tighter limit.
_LIMITS = (1024.0, 64.0, 8.0)


def live_rows(stream: Stream, writer: MaskWriter, ends: Container[ir.Value], opset: int) -> ir.Value | None:
    """[batch, tokens]. None if no row could be proved dead. Bounds are not followed back past `ends`."""
    proofs = []
    for limit in _LIMITS:
        if not (proof := _bounded(stream, ends, limit, opset)):
            continue
        proofs.append((limit, *proof))
        if not proof[0] or all(_depth_to_hide(each) < deepest_fill(each) for each in proof[1]):
            break
    if not proofs:
        return None
    limit, unknown, maskings = proofs[-1]
    if any(_depth_to_hide(each) >= deepest_fill(each) for each in maskings):
        limit, unknown, maskings = proofs[0]  # the fill may come with the inputs

    biases = writer.biases(maskings)
    flags = [writer.selected(selection) for selection in stream.selections]
    troubled = [writer.is_unusual(writer.op("Abs", value), limit) for value in unknown]
    for bias in biases:
        flags.append(writer.op("Greater", writer.highest(bias), -max(map(_depth_to_hide, bias.maskings))))
        troubled.append(writer.is_unusual(bias.value))
        # Even a padded query whose scores are all -inf spreads NaN through its sequence.
        if fragile := [_lowest_bias(each) for each in bias.maskings if not each.attention.blind_is_zero]:
            troubled.append(writer.op("Less", writer.best(bias), max(fragile)))
    needed = writer.either(flags)
    for pick in dict.fromkeys(reader for reader in stream.readers if isinstance(reader, Pick)):
        needed = writer.with_end(needed, pick.last)
    return writer.or_whole(needed, biases, troubled)


def _bounded(
    stream: Stream, ends: Container[ir.Value], limit: float, opset: int
) -> tuple[list[ir.Value], list[Masking]] | None:
    """Dead rows are finite where they meet a weight of 0, if the values returned are below `limit`."""
    attentions = stream.attentions
    peak = Peaks(opset, {each.nodes[-1]: each for each in attentions})
    weighted = [each.value for each in stream.selections if each.multiplies]
    weighted += (value for each in attentions for value in (each.result, each.queries.value, each.keys.value))
    unknown = []
    for value in _entries(stream, weighted, ends, opset):
        if peak(value) == math.inf and value.const_value is None:
            peak.assume(value, limit)
            unknown.append(value)
    if not all(math.isfinite(peak(value)) for value in weighted):
        return None
    maskings = []
    for attention in attentions:
        product = largest_product(attention, peak)
        maskings.append(masking := masking_of(attention, peak, product))
        if not masking.steps or not product + 4 * masking.spread < -_lowest(attention):
            return None
    return unknown, maskings


def _entries(stream: Stream, values: list[ir.Value], ends: Container[ir.Value], opset: int) -> list[ir.Value]:
    """The floats from which `values` are computed token by token, in the graph's order."""
    masks = {step.value for each in stream.attentions for step in each.steps if step.kind != "round"}
    inner = {node for each in stream.attentions for node in each.nodes}
    found, seen, pending = [], set[ir.Value](), list(values)
    while pending:
        if (value := pending.pop()) in seen or value in masks or value.dtype not in FLOATS:
            continue
        seen.add(value)
        node = value.producer()
        is_inner = value in stream.axes and value not in ends
        if node and is_inner and (token_axes(node, stream.axes[value], opset) or node in inner):
            pending += filter(None, node.inputs)
        elif not matrix_of(value):
            found.append(value)
    return sorted(found, key=lambda value: len(ancestors_of([value])))


def _depth_to_hide(masking: Masking) -> float:
    """A key whose bias lies this far below 0 has a weight of exactly 0 beside a clearly visible one."""
    return _MARGIN * (VISIBLE + 2 * masking.spread + _VANISHING)


def _lowest(attention: Attention) -> float:
    is_half = any(node.outputs[0].dtype == ir.DataType.FLOAT16 for node in attention.nodes)
    return float(np.finfo(np.float16 if is_half else np.float32).min)


def _lowest_bias(masking: Masking) -> float:
    """Below this, a score and its bias may add up to -inf."""
    return _lowest(masking.attention) + masking.spread
