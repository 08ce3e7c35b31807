"""Is a model in a lower precision the same model?

Each stored weight must be a faithful rounding of one of the original's. The original then gets those very
weights, so that only the rounding of activations is left between the two. Weights are paired by their
contents: a wrong pairing can make a sound file differ, but not a faulty one agree.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedNodesPass

from matcher.export.calls import FEEDBACK_KEY, REWRITTEN_KEY
from matcher.export.save import temporary_model
from matcher.export.tidy import tidy
from matcher.graph.builder import add_initializer
from matcher.graph.facts import Array
from matcher.load import load
from matcher.normalize import annotate, opset_of
from matcher.normalize.functions import inline_functions
from matcher.ops import keeps_float_windows, op_of, product_of, window_of
from matcher.support.progress import announce
from matcher.verify.activations import Mark, attention_mark, attention_rounding
from matcher.verify.runnable import Runnable
from matcher.verify.stored import Stored, Weights
from matcher.verify.unfaithful import why_unfaithful

_NEAR = 0.5  # the RMS difference of two matrices that may be one weight, as a share of it


class UnfaithfulError(Exception):
    """A stored weight is no rounding of the original's. The message says how."""


class Rounded(NamedTuple):
    model: Runnable  # the original with the stored weights, and with marks where activations are rounded
    faithful: int  # stored weights
    unpaired: int  # those that rules made, whose own rounding is allowed for instead


class _Pair(NamedTuple):
    stored: Stored
    place: int  # in its stack
    transposed: bool

    def matrix(self) -> Array:
        matrix: Array = self.stored.stack()[self.place]
        return matrix.T if self.transposed else matrix


@contextmanager
def rounded_original(before: Runnable, after: Runnable) -> Iterator[Rounded]:
    announce("Checking each weight")
    original, fused = load(before.path).model, load(after.path).model
    attention = attention_rounding(fused)
    InlinePass()(fused)
    inline_functions(original)
    annotate(original.graph, opset_of(original))
    ours, theirs = Weights(fused, narrow_only=True), Weights(original)
    pairing = _Pairing(ours.all, FEEDBACK_KEY in after.metadata)
    pairs = {weight: pairing.of(weight) for weight in theirs.all}
    unpaired = [stored for stored in ours.all if stored not in pairing.faithful]
    # bfloat16 rounds so little that results alone vouch for a weight that has taken another shape.
    faulty = [stored for stored in unpaired if stored.bits != 16 or pairing.has_original(stored)]
    if faulty and theirs.complete and REWRITTEN_KEY not in after.metadata:
        raise UnfaithfulError(pairing.fault_of(faulty[0]))

    for node in original.graph.all_nodes():
        if attention and (mark := attention_mark(node, theirs.constants, attention)):
            mark.put_on(node)
    for weight, found in pairs.items():
        if found:
            _substitute(weight, found, original)
        elif bits := [stored.bits for stored in unpaired if stored.is_table == weight.is_table]:
            rounding = {4: "int4", 8: "int8", 16: "bfloat16"}[min(bits)]
            for node, position in weight.readers:
                operands = () if weight.is_table else (1 - position,)
                Mark(rounding, operands, weight.is_table or min(bits) == 16, by_kernel=False).put_on(node)
    RemoveUnusedNodesPass()(original)
    tidy(original)
    counts = len(pairing.faithful), len(unpaired)
    with temporary_model(original) as path:
        del original, fused, ours, theirs, pairing, pairs, unpaired
        yield Rounded(Runnable(path, before.label, before.imported), *counts)


class _Pairing:
    def __init__(self, stored: Sequence[Stored], feedback: bool) -> None:
        self._feedback = feedback
        self._by_shape: dict[object, list[_Pair]] = defaultdict(list)
        for each in stored:
            for index in range(each.shape[0]):
                self._by_shape[each.is_table, each.shape[1:]].append(_Pair(each, index, False))
                self._by_shape[each.is_table, each.shape[:0:-1]].append(_Pair(each, index, True))
        self.faithful: set[Stored] = set()
        self._faults: dict[Stored, str] = {}

    def of(self, weight: Stored) -> dict[int, _Pair]:
        """The faithful stored matrix of each of its own, by their place in its stack."""
        pairs: dict[int, _Pair] = {}
        stack = None
        for index, sample in enumerate(weight.samples):
            for pair in self._nearest(weight, sample):
                stack = weight.stack() if stack is None else stack
                matrix = stack[index].T if pair.transposed else stack[index]
                if fault := why_unfaithful(pair.stored, pair.place, matrix, self._feedback):
                    self._faults.setdefault(pair.stored, f"{_name(weight)!r} {fault}")
                else:
                    self.faithful.add(pair.stored)
                    pairs.setdefault(index, pair)
        return pairs

    def _nearest(self, weight: Stored, sample: Array) -> list[_Pair]:
        """Several only if the original has twins. Then the one that is named after it comes first."""
        distances = {}
        for pair in self._by_shape[weight.is_table, weight.shape[1:]]:
            other = pair.stored.samples[pair.place]
            with np.errstate(all="ignore"):
                gap = np.nan_to_num((other.T if pair.transposed else other) - sample)
                size = np.nan_to_num(np.maximum(_norm(sample), _norm(other)))
            if _norm(gap) <= _NEAR * size:
                distances[pair] = _norm(gap)

        def rank(pair: _Pair) -> tuple[bool, float]:
            named = any(name.startswith(f"{own}_") for name in pair.stored.names for own in weight.names)
            return not named, distances[pair]

        ranked = sorted(distances, key=rank)
        return [pair for pair in ranked if pair is ranked[0] or pair.stored not in self.faithful]

    def has_original(self, stored: Stored) -> bool:
        return stored in self._faults

    def fault_of(self, stored: Stored) -> str:
        if stored in self._faults:
            return f"the weight {self._faults[stored]}"
        return f"its weight {_name(stored)!r} is like none of the original's"


def _norm(array: Array) -> float:
    return float(np.linalg.norm(array.astype(np.float64)))


def _name(weight: Stored) -> str:
    node, position = weight.readers[0]
    value = node.inputs[position]
    own = value.name if value and value.name and value.const_value is not None else ""
    return own or max(weight.names, key=len)


def _substitute(weight: Stored, pairs: Mapping[int, _Pair], model: ir.Model) -> None:
    if weight.bits == 32:  # else the original stores it so too
        shape = weight.read().shape

        def stored() -> ir.TensorProtocol:
            stack = np.empty(weight.shape, np.float32)
            for index in range(len(stack)):
                stack[index] = pairs[index].matrix() if index in pairs else weight.stack()[index]
            return ir.Tensor(np.ascontiguousarray(stack.reshape(shape).swapaxes(0, weight.axis)))

        tensor = ir.LazyTensor(
            stored, ir.DataType.FLOAT, ir.Shape(weight.read().swapaxes(0, weight.axis).shape)
        )
        value = add_initializer(model.graph, tensor, "fusematch.stored")
        for node, position in weight.readers:
            node.replace_input_with(position, value)
    # The coarsest, if the matrices of a stack differ.
    coarsest = max(
        pairs.values(),
        key=lambda pair: ("", "fine", "blocks", "row", "bfloat16").index(pair.stored.activations[0]),
    )
    rounding, by_kernel = coarsest.stored.activations
    for node, position in () if weight.is_table or not rounding else weight.readers:
        convolution = product_of(node) if op_of(node).windowed else None
        if convolution and rounding == "row" and keeps_float_windows(convolution):
            continue  # only its weight is rounded
        window = window_of(convolution) if convolution else ()
        attends = op_of(node).attends and rounding == "bfloat16"
        Mark(rounding, (1 - position,), attends, coarsest.stored.shape[2], by_kernel, window).put_on(node)
