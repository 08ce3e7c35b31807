"""Run the float model with any of its weights and activations rounded, to see what each costs the outputs.

Weights are inputs here, so a trial loads nothing. It runs in this process, which spares them the pipe: the
original has run on the same inputs in a child, and did not crash.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from matcher.export.save import temporary_model
from matcher.export.tidy import tidy
from matcher.graph.facts import Array
from matcher.graph.products import sizes_of
from matcher.ops import Response, op_of, window_of
from matcher.quantize.weights import Reader, Weight
from matcher.runtime.runner import Outputs, Runner
from matcher.runtime.ways import Way
from matcher.verify.activations import Mark, add_rounded
from matcher.verify.dataflow import Dataflow, Piece
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.inputs.roles import InputSpec
from matcher.verify.loss import Loss, new_losses
from matcher.verify.runnable import Runnable
from matcher.verify.writer import NodeWriter

_OWN = ".own"  # after the name of what an op decides in a trial
_MAX_COMPARED_CHOICES = 1024


class Rounded(NamedTuple):
    columns: Array  # [N, K]
    activations: str
    mean: Array | None = None  # of the activations, which are rounded around it


class Trial(NamedTuple):
    outputs: dict[str, Loss]
    decisions: dict[str, Loss]


@contextmanager
def simulation(
    model: ir.Model, weights: Sequence[Weight], specs: Sequence[InputSpec]
) -> Iterator["Simulation"]:
    copy = model.clone()
    copies = dict(zip(model.graph.all_nodes(), copy.graph.all_nodes(), strict=True))
    fed: dict[tuple[Weight, bool], ir.Value] = {}
    for weight in weights:
        for reader in weight.readers:
            if (key := (weight, reader.by_columns)) not in fed:
                kind, shape = ir.TensorType(ir.DataType.FLOAT), ir.Shape(sizes_of(reader.operand) or ())
                fed[key] = ir.Value(name=f"fusematch.weight.{len(fed)}", type=kind, shape=shape)
                copy.graph.inputs.append(fed[key])
            copies[reader.node].replace_input_with(reader.position, fed[key])
    copy.ir_version = max(copy.ir_version, 4)
    copy.graph.sort()
    tidy(copy)
    readers = {f"fusematch.reader.{n}": r for n, r in enumerate(r for w in weights for r in w.products)}
    for name, reader in readers.items():
        copies[reader.node].name = name
    with temporary_model(copy) as path:
        yield Simulation(Runnable(path, "the model"), copy, fed, readers, specs)


class Simulation:
    def __init__(
        self,
        source: Runnable,
        copy: ir.Model,
        fed: Mapping[tuple[Weight, bool], ir.Value],
        readers: Mapping[str, Reader],
        specs: Sequence[InputSpec],
    ) -> None:
        self.flow, self._fed, self._specs = Dataflow(source), fed, specs
        self._names = {reader: name for name, reader in readers.items()}
        nodes = {node.name: node for node in copy.graph.all_nodes()}
        operands = {reader: nodes[name].inputs[1 - reader.position] for name, reader in readers.items()}
        self.activations = {reader: value.name or "" for reader, value in operands.items() if value}
        self.exact = {value.name or "": self._laid_out(w.columns(), w, by) for (w, by), value in fed.items()}
        self._random = {name for step in self.flow.random_steps for name in step.writes}
        self._decisions = {value.name or "": node for node in copy.graph for value in _decided(node)}
        self._samples: list[tuple[Feeds, Outputs]] = []

    def _laid_out(self, columns: Array, weight: Weight, by_columns: bool) -> Array:
        if weight.order:
            return weight.as_filters(columns)
        shape = self._fed[weight, by_columns].shape
        assert shape is not None
        return np.ascontiguousarray(columns if by_columns else columns.T).reshape(shape.numpy())

    def start(self, model: onnx.ModelProto) -> Runner:
        return Runner(self.flow.source.opening(Way.PLAIN, model, frugal=False).start)

    def prepare(self, samples: Sequence[Feeds], pins_decisions: bool) -> None:
        """Run the float model. Trials take over its random draws, and perhaps its decisions.

        So one flipped decision does not pass for the ruin of all that follows, and is counted by itself.
        """
        moved = self.flow.downstream(self.exact if pins_decisions else ()) & self.flow.types.keys()
        self._decisions = {name: node for name, node in self._decisions.items() if name in moved}
        self._random &= self.flow.types.keys()
        run = self.start(self.flow.model_of(self._whole, self.exact | samples[0]))
        self._samples = [(feeds, run(self._read(feeds | self.exact))) for feeds in samples]

    @cached_property
    def _whole(self) -> Piece:
        """Not before `prepare` has settled what is pinned."""
        return self.flow.piece([*self.flow.source.outputs, *self._decisions, *self._random], ())

    def _read(self, values: Mapping[str, Array]) -> Feeds:
        return {name: values[name] for name in self._whole.inputs if name in values}

    def trial(self, rounded: Mapping[Weight, Rounded]) -> Trial:
        feeds = dict(self.exact)
        for (weight, by_columns), value in self._fed.items():
            if weight in rounded:
                feeds[value.name or ""] = self._laid_out(rounded[weight].columns, weight, by_columns)
        run, pinned = self.start(self._model(rounded)), [*self._decisions, *self._random]
        outputs = {name: self._samples[0][1][name] for name in self.flow.source.outputs}
        trial = Trial(new_losses(self._specs, outputs), {name: Loss() for name in self._decisions})
        for given, expected in self._samples:
            actual = run(self._read(given | feeds) | {name: expected[name] for name in pinned})
            for name, loss in trial.outputs.items():
                loss.add(actual[name + _OWN if name in self._decisions else name], expected[name])
            for name, loss in trial.decisions.items():
                _add_decision(loss, self._decisions[name], actual[name + _OWN], expected[name])
        return trial

    def _model(self, rounded: Mapping[Weight, Rounded]) -> onnx.ModelProto:
        model = self.flow.model_of(self._whole, self.exact | self._samples[0][0])
        writer, types = NodeWriter(model), self.flow.types
        marks = {
            self._names[reader]: Mark(
                how.activations,
                (1 - reader.position,),
                width=weight.shape[1],
                window=window_of(reader.convolution) if reader.convolution else (),
            )
            for weight, how in rounded.items()
            for reader in weight.products
            if how.activations
        }
        means = {
            self._names[reader]: how.mean for weight, how in rounded.items() for reader in weight.products
        }

        def visit(node: onnx.NodeProto) -> None:
            if node.name in marks:
                add_rounded(writer, node, marks[node.name], mean=means.get(node.name))
            else:
                writer.add(node, within=visit)

        writer.rewrite(model.graph, visit)
        for node in model.graph.node:
            for position, name in enumerate(node.output):
                if name in self._decisions or name in self._random:
                    node.output[position] = name + _OWN
                    model.graph.input.append(onnx.helper.make_tensor_value_info(name, types[name], None))
                    model.graph.output.add(name=name + _OWN)
        return model


def _decided(node: ir.Node) -> list[ir.Value]:
    """Results that jump when a float operand moves a little."""
    operand, response = node.inputs[0] if node.inputs else None, op_of(node).response
    if operand is None or operand.dtype != ir.DataType.FLOAT:
        return []
    if response is Response.STEP:
        return list(node.outputs)
    integers = [value for value in node.outputs if value.dtype and value.dtype.is_integer()]
    return integers if response is Response.CHOICE or node.op_type == "Cast" else []


def _add_decision(loss: Loss, node: ir.Node, actual: Array, expected: Array) -> None:
    """Among a TopK's choices, the order does not count. A rounded number counts by how far it moves."""
    if op_of(node).response is not Response.CHOICE:
        loss.add(actual.astype(np.float64), expected.astype(np.float64))
    elif len(node.outputs) > 1:
        got, want = (
            np.moveaxis(each, node.attributes.get_int("axis", -1), -1) for each in (actual, expected)
        )
        if got.shape == want.shape and want.shape[-1] <= _MAX_COMPARED_CHOICES:
            loss.add_choices((want[..., :, None] != got[..., None, :]).all(-1))
        else:
            loss.add(np.sort(got), np.sort(want))
    else:
        loss.add(actual, expected)
