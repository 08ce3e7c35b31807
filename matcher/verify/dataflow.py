"""A graph as a sorted list of steps, from which the part that computes some values can be cut and run."""

import re
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcher.graph.region import DOMAIN
from matcher.ops import op_named
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.verify.protos import names_read, nodes_within, op_name
from matcher.verify.runnable import Runnable

_FIRST_IR_WITH_HIDDEN_INITIALIZERS = 4
_TRAINING_MODE = 2  # Dropout's operand
# The types that pass between processes as numpy arrays, by onnxruntime's names for them.
_PORTABLE = {
    f"tensor({name.lower()})": number
    for name, number in TensorProto.DataType.items()
    if re.fullmatch("FLOAT|FLOAT16|DOUBLE|BOOL|STRING|U?INT(8|16|32|64)", name)
}


@dataclass(frozen=True, eq=False)
class Step:
    node: onnx.NodeProto
    reads: Sequence[str]
    writes: Sequence[str]

    @classmethod
    def of(cls, node: onnx.NodeProto) -> "Step":
        return cls(node, names_read(node), [name for name in node.output if name])

    @cached_property
    def groups(self) -> list[onnx.NodeProto]:
        """The fused node that it is, or those in its bodies."""
        return [node for node in nodes_within([self.node]) if node.domain == DOMAIN]


@dataclass(frozen=True)
class Piece:
    steps: list[Step]
    inputs: list[str]
    outputs: list[str]


class Dataflow:
    """The main graph of a model. `branches` are bodies whose nodes are among `nodes`."""

    def __init__(
        self,
        source: Runnable,
        nodes: Iterable[onnx.NodeProto] | None = None,
        branches: Sequence[onnx.GraphProto] = (),
    ) -> None:
        main = source.skeleton.graph
        graphs = [main, *branches]
        self.source, self.branches = source, branches
        self.inputs = {value.name: value for value in main.input}
        self._constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._sparse = {tensor.values.name: tensor for graph in graphs for tensor in graph.sparse_initializer}
        self._declared = {v.name: v.type for graph in graphs for v in (*graph.value_info, *graph.output)}
        self._functions = {(f.domain, f.name, f.overload): f for f in source.skeleton.functions}
        listed = [Step.of(node) for node in (main.node if nodes is None else nodes)]
        self.producers = {name: step for step in listed for name in step.writes}
        live = set(self._ancestry(source.outputs, ()))
        self.steps = list(self._ancestry((name for s in listed if s in live for name in s.writes), ()))
        self._positions = {step: position for position, step in enumerate(self.steps)}

    def _ancestry(self, names: Iterable[str], known: Container[str]) -> Iterator[Step]:
        """The steps that compute `names` from `known`, each after those that it reads from."""
        seen: set[Step] = set()
        stack: list[tuple[Step | None, Iterator[str]]] = [(None, iter(names))]
        while stack:
            for name in stack[-1][1]:
                if name not in known and (step := self.producers.get(name)) and step not in seen:
                    seen.add(step)
                    stack.append((step, iter(step.reads)))
                    break
            else:
                if finished := stack.pop()[0]:
                    yield finished

    @property
    def names(self) -> set[str]:
        return {*self.inputs, *self._constants, *self._sparse, *self.producers}

    def piece(self, wanted: Iterable[str], known: Container[str]) -> Piece:
        """What computes `wanted` from the values that are `known`, and from constants."""
        outputs = list(dict.fromkeys(wanted))
        steps = sorted(self._ancestry(outputs, known), key=self._positions.__getitem__)
        made = {name for step in steps for name in step.writes}
        read = dict.fromkeys([*(name for step in steps for name in step.reads), *outputs])
        inputs = [name for name in read if name not in made and (name in known or name in self.inputs)]
        return Piece(steps, inputs, outputs)

    def downstream(self, names: Iterable[str], steps: Iterable[Step] | None = None) -> set[str]:
        """`names`, and what is computed from them."""
        reached = set(names)
        for step in self.steps if steps is None else steps:
            if not reached.isdisjoint(step.reads):
                reached.update(step.writes)
        return reached

    @cached_property
    def variables(self) -> set[str]:
        """The values that are not constant."""
        return self.downstream([*self.inputs, *self.random_values(self.steps)])

    def random_values(self, steps: Collection[Step]) -> set[str]:
        return self.downstream((n for step in steps if step in self.random_steps for n in step.writes), steps)

    @cached_property
    def random_steps(self) -> set[Step]:
        return {step for step in self.steps if any(map(self._draws, self._with_callees([step.node])))}

    def _draws(self, node: onnx.NodeProto) -> bool:
        if op_name(node) != "Dropout":
            return op_named(op_name(node)).random
        mode = node.input[_TRAINING_MODE] if len(node.input) > _TRAINING_MODE else ""
        tensor = self._constants.get(mode)
        if (step := self.producers.get(mode)) and step.node.op_type == "Constant":
            tensor = step.node.attribute[0].t
        return bool(mode and (tensor is None or mode in self.inputs or numpy_helper.to_array(tensor).any()))

    def _with_callees(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        found, called = list(nodes_within(nodes)), set()
        for node in found:  # grows as calls are found
            if (key := (node.domain, node.op_type, node.overload)) in self._functions and key not in called:
                called.add(key)
                found += nodes_within(self._functions[key].node)
        return found

    def weight_bytes(self, step: Step) -> int:
        tensors = (self._constants[name] for name in step.reads if name in self._constants)
        return sum(int(entry.value) for t in tensors for entry in t.external_data if entry.key == "length")

    @cached_property
    def types(self) -> dict[str, int]:
        """Of the values that can leave a session, as onnxruntime infers them."""
        whole = self.piece((name for step in self.steps for name in step.writes), ())
        if not whole.outputs:
            return {}
        model = self.model_of(whole, {})
        stored = [tensor for tensor in model.graph.initializer if tensor.external_data]
        small = [tensor for tensor in model.graph.initializer if not tensor.external_data]
        model.graph.input.extend(
            helper.make_tensor_value_info(t.name, t.data_type, t.dims)
            for t in stored
            if t.name not in self.inputs
        )
        del model.graph.initializer[:]  # as inputs, the weights are not read
        model.graph.initializer.extend(small)
        with self.source.open_piece(model, Way.PLAIN) as session:
            return {name: _PORTABLE[kind] for name, kind in session.output_types.items() if kind in _PORTABLE}

    def model_of(self, piece: Piece, values: Mapping[str, Any]) -> onnx.ModelProto:
        """Declared shapes are left out, as they may be stale."""
        whole = self.source.skeleton
        model = onnx.ModelProto(ir_version=max(whole.ir_version, _FIRST_IR_WITH_HIDDEN_INITIALIZERS))
        model.opset_import.extend(whole.opset_import)
        graph, nodes = model.graph, [step.node for step in piece.steps]
        graph.name = "piece"
        graph.node.extend(nodes)
        called = {(node.domain, node.op_type, node.overload) for node in self._with_callees(nodes)}
        model.functions.extend(function for key, function in self._functions.items() if key in called)
        read = dict.fromkeys([*(name for step in piece.steps for name in step.reads), *piece.outputs])
        constants = [name for name in read if name not in values]
        graph.initializer.extend(self._constants[name] for name in constants if name in self._constants)
        graph.sparse_initializer.extend(self._sparse[name] for name in constants if name in self._sparse)
        graph.input.extend(
            _without_axis_names(self.inputs[name]) if name in self.inputs else _like(name, values[name])
            for name in piece.inputs
            if name in values or name not in self._constants
        )
        graph.output.extend(map(self._typed, piece.outputs))
        # onnxruntime infers nothing through a custom op.
        opaque = (name for step in piece.steps if step.node.domain for name in step.writes)
        graph.value_info.extend(self._typed(name) for name in opaque if name not in piece.outputs)
        return model

    def _typed(self, name: str) -> onnx.ValueInfoProto:
        element = self._declared[name].tensor_type.elem_type if name in self._declared else 0
        return (
            helper.make_tensor_value_info(name, element, None) if element else onnx.ValueInfoProto(name=name)
        )

    def run(self, piece: Piece, values: Mapping[str, Any], way: Way, limited: bool = False) -> Outputs:
        with self.source.open_piece(self.model_of(piece, values), way, limited) as run:
            return run({name: values[name] for name in piece.inputs if name in values})


def _without_axis_names(declared: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """onnxruntime reuses the memory of values whose axes have the same names, and fails if they differ."""
    value = onnx.ValueInfoProto()
    value.CopyFrom(declared)
    for dim in value.type.tensor_type.shape.dim:
        if dim.dim_param:
            dim.ClearField("dim_param")
    return value


def _like(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), [None] * array.ndim
    )
