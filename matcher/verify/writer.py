"""Put new nodes between those of a piece of a model, in ops that every opset has."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from matcher.graph.facts import Array
from matcher.verify.protos import bodies_of

Visit = Callable[[onnx.NodeProto], None]  # it adds the node, and what goes around it

_PREFIX = "fusematch.added."
_FIRST_OPSET_WITH_ALLOWZERO = 14
_FIRST_OPSET_WITH_AXES_AS_INPUT = 18
_FIRST_OPSET_WITHOUT_RANDOM_KERNELS = 22
_DRAWS = 65521  # a prime, so that no axis repeats them

_serials = itertools.count()  # shared, since one writer may follow another


class NodeWriter:
    def __init__(self, model: onnx.ModelProto, seed: int = 0, large: bool = False) -> None:
        """For a `large` model, random numbers come from a table, which is quicker than drawing each."""
        if all(entry.domain not in ("", "ai.onnx") for entry in model.opset_import):
            model.opset_import.add(domain="", version=13)
        self.model = model
        self._opset = max(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
        first = _FIRST_OPSET_WITH_ALLOWZERO if large else _FIRST_OPSET_WITHOUT_RANDOM_KERNELS
        self._has_table = self._opset >= first
        self._random = np.random.default_rng(seed)
        self._nodes: list[onnx.NodeProto] = []
        self._tables: dict[float, str] = {}  # inputs, by the limit of their draws
        self._vectors: dict[int, str] = {}

    def rewrite(self, graph: onnx.GraphProto | onnx.FunctionProto, visit: Visit) -> None:
        for node in graph.node:
            visit(node)
        nodes, self._nodes = self._nodes, []
        del graph.node[:]
        graph.node.extend(nodes)

    def add(self, node: onnx.NodeProto, within: Visit | None = None) -> None:
        """`within` rewrites the node's bodies."""
        before = self._nodes
        for body in bodies_of(node):
            if within:
                self._nodes = []
                self.rewrite(body, within)
        self._nodes = before
        self._nodes.append(node)

    def new_name(self) -> str:
        return f"{_PREFIX}{next(_serials)}"

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        self._nodes.append(helper.make_node(op_type, inputs, [self.new_name()], **attributes))
        return self._nodes[-1].output[0]

    def number(self, number: float | Array) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(number, np.float32)))

    def integers(self, numbers: Any) -> str:
        tensor = numpy_helper.from_array(np.array(numbers, np.int64), self.new_name())
        self.model.graph.initializer.append(tensor)
        return tensor.name

    def along_rows(self, reduction: str, name: str, keepdims: int = 1, axis: int = -1) -> str:
        if self._opset < _FIRST_OPSET_WITH_AXES_AS_INPUT:
            return self.op(reduction, name, axes=[axis], keepdims=keepdims)
        return self.op(reduction, name, self.integers([axis]), keepdims=keepdims)

    def uniform_like(self, like: str, limit: float) -> str:
        """Between -limit and limit. Each run draws anew, if it is fed `fresh_draws`."""
        seed = self._random.integers(2**24)
        if not self._has_table:
            return self.op("RandomUniformLike", like, low=-limit, high=limit, seed=float(seed))
        start = self._vector(int(seed) % _DRAWS)
        end = self.op("Add", start, self.op("Size", like))
        laps = self.op("Add", self.op("Div", end, self._vector(_DRAWS)), self._vector(1))
        draws = self.op("Slice", self.op("Tile", self._table(limit), laps), start, end)
        return self.op("Reshape", draws, self.op("Shape", like), allowzero=1)

    def fresh_draws(self) -> dict[str, Array]:
        return {
            name: self._random.uniform(-limit, limit, _DRAWS).astype(np.float32)
            for limit, name in self._tables.items()
        }

    def _table(self, limit: float) -> str:
        if limit not in self._tables:
            self._tables[limit] = name = self.new_name()
            self.model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [_DRAWS]))
        return self._tables[limit]

    def _vector(self, number: int) -> str:
        if number not in self._vectors:
            self._vectors[number] = self.integers([number])
        return self._vectors[number]
