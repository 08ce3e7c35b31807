"""Hold a model that skips padded rows against its original."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.export.save import temporary_model
from matcher.export.tidy import tidy
from matcher.graph.builder import add_initializer
from matcher.graph.operands import opset_of
from matcher.load import load
from matcher.normalize import annotate, normalize
from matcher.normalize.inference import infer
from matcher.padding.masks import PREFIX, MaskWriter
from matcher.padding.outputs import padded_outputs
from matcher.padding.peaks import ancestors_of
from matcher.padding.zeros import PADDING_KEY, replace_output
from matcher.runtime.runner import Outputs
from matcher.verify.dataflow import Step
from matcher.verify.runnable import Runnable


def zeroed_outputs(before: Runnable, after: Runnable) -> list[str]:
    """Those in which only `after` says that padded rows are zeros."""
    old, new = (_names_in(model.metadata.get(PADDING_KEY, "[]")) for model in (before, after))
    return [name for name in after.outputs if name in new and name not in old]


def _names_in(text: str) -> list[object]:
    try:
        return list(json.loads(text))
    except (TypeError, ValueError):
        return []


@contextmanager
def with_zeros(before: Runnable, names: Sequence[str]) -> Iterator[Runnable]:
    """The original, followed by ops that put zeros in the padded rows of these outputs.

    Which rows those are is worked out from the original, so a fused model cannot pass off a real row as one.
    """
    plain, model = load(before.path).model, load(before.path).model
    normalize(plain)
    annotate(model.graph, opset_of(model))
    outputs, wanted = {value.name: value for value in model.graph.outputs}, set(names)
    writer = MaskWriter(model.graph, opset_of(model), ())
    for padded in padded_outputs(plain):
        source = MaskWriter(plain.graph, opset_of(plain), (), trusts_lengths=bool(padded.caches))
        values = [padded.real_rows(source), *([padded.past_length(source)] if padded.caches else [])]
        source.finish()
        real, *past = _grafted(values, plain.graph, model)
        for value in (*padded.outputs, *(node.outputs[0] for node in padded.zeroed_caches)):
            if value.name not in wanted:
                continue
            wanted.remove(value.name)
            old = outputs[value.name]
            if value in padded.outputs:
                new = writer.zeroed(old, real, axis=1, like=value)
            else:
                kept = writer.op("Slice", old, starts=[0], ends=past[0], axes=[2])
                fresh = writer.op("Slice", old, starts=past[0], ends=[2**62], axes=[2])
                new = writer.op("Concat", kept, writer.zeroed(fresh, real, axis=2, like=value), axis=2)
            writer.finish()
            replace_output(old, new)
    for node in model.graph:  # no name may be taken for a value of the fused model
        for value in node.outputs:
            if (value.name or "").startswith(PREFIX):
                value.name = f"original/{value.name}"
    tidy(model)
    with temporary_model(model) as path:
        del plain, model, outputs, writer
        yield Runnable(path, before.label, before.imported)


def _grafted(values: list[ir.Value], source: ir.Graph, model: ir.Model) -> list[ir.Value]:
    """Copies of what computes `values`, on the model's inputs of the same names."""
    inputs = {value.name: value for value in model.graph.inputs}
    copies = {value: inputs[value.name] for value in source.inputs}
    nodes = ancestors_of(values, through_shapes=True)
    for node in (node for node in source if node in nodes):
        for value in node.inputs:
            if value and value not in copies and value.const_value is not None:
                tensor = ir.Tensor(value.const_value.numpy())
                copies[value] = add_initializer(model.graph, tensor, f"{PREFIX}constant")
        operands = [value and copies[value] for value in node.inputs]
        results = [ir.Value(name=f"{PREFIX}{len(model.graph)}_{value.index()}") for value in node.outputs]
        copy = ir.Node(node.domain, node.op_type, operands, node.attributes.values(), outputs=results)
        model.graph.append(copy)
        infer(copy, opset_of(model))
        copies.update(zip(node.outputs, results, strict=True))
    return [copies[value] for value in values]


def row_masks(steps: Sequence[Step]) -> list[str]:
    """The masks of live rows that these steps' groups are given."""
    reads = (name for step in steps if step.groups for name in step.reads)
    return list(dict.fromkeys(name for name in reads if name.startswith(PREFIX)))


def without_dead_rows(actual: Outputs, expected: Mapping[str, Any], masks: Sequence[str]) -> Outputs:
    """A group may leave anything there, so they get what is expected. The model's outputs test them."""
    result = dict(actual)
    for live in (actual[name] for name in masks):
        for name, value in expected.items():
            own = result[name]
            if not isinstance(own, np.ndarray) or own.shape != value.shape or not own.size or live.ndim < 2:
                continue
            batch, tokens = len(live), live.size // max(len(live), 1)
            if own.shape[:2] == (batch, tokens) or (own.ndim == 2 and len(own) == live.size):
                rows = [each.reshape(live.size, -1) for each in (live, own, value)]
                result[name] = np.where(*rows).reshape(own.shape)
    return result
