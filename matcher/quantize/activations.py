"""Some rows of what each product gets in the original model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from matcher.graph.facts import Array
from matcher.graph.origin import name_in_file
from matcher.quantize.weights import Product
from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.ways import Way
from matcher.verify.branches import open_branches
from matcher.verify.dataflow import Dataflow
from matcher.verify.inputs.arrays import Inputs, read_inputs
from matcher.verify.inputs.search import NoInputsError
from matcher.verify.reference import samples_of
from matcher.verify.runnable import Runnable

_ROWS = 64
_PREFIX = "fusematch.rows."


def activations_of(
    model: Runnable, products: Sequence[Product], inputs: Inputs | None
) -> dict[ir.Node, Array]:
    """As [rows, K]. A product in a Loop, or in a branch that no input takes, is missing."""
    try:
        samples = samples_of(model, None if inputs is None else read_inputs(inputs, model.inputs))
    except NoInputsError:
        return {}
    found: dict[ir.Node, Array] = {}
    whole = Dataflow(model)
    for feeds, _ in reversed(samples):  # the last is the longest, and of a decoder it has no made-up cache
        if not (missing := [product for product in products if product.node not in found]):
            break
        with suppress(OnnxruntimeError):
            found |= _measured(open_branches(whole, feeds)[0], missing, feeds)
    return found


def _measured(flow: Dataflow, products: Sequence[Product], feeds: Mapping[str, Any]) -> dict[ir.Node, Array]:
    sources = {}
    for node, by_columns in products:
        x, weight = node.inputs[:2]
        assert x is not None and weight is not None and weight.const_value is not None
        if (name := name_in_file(x)) in flow.variables:
            sources[node] = name, weight.const_value.shape.numpy()[by_columns]
    if not sources:
        return {}
    piece = flow.piece((name for name, _ in sources.values()), feeds)
    model = flow.model_of(piece, feeds)
    del model.graph.output[:]
    outputs = {source: _add_rows(model.graph, *source) for source in dict.fromkeys(sources.values())}
    with flow.source.open_piece(model, Way.PLAIN) as run:
        results = run({name: feeds[name] for name in piece.inputs if name in feeds})
    finite = {source: results[name][np.isfinite(results[name]).all(1)] for source, name in outputs.items()}
    return {node: finite[source] for node, source in sources.items() if len(finite[source])}


def _add_rows(graph: onnx.GraphProto, name: str, width: int) -> str:
    """An output with evenly spaced rows of a value. All the values whole could be larger than the model."""

    def op(op_type: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(op_type, inputs, [f"{_PREFIX}{len(graph.node)}"], **attributes))
        return graph.node[-1].output[0]

    def constant(array: Any, dtype: type) -> str:
        tensor = numpy_helper.from_array(np.array(array, dtype), f"{_PREFIX}constant{len(graph.initializer)}")
        graph.initializer.append(tensor)
        return tensor.name

    count = op("Div", op("Cast", op("Size", name), to=onnx.TensorProto.FLOAT), constant(width, np.float32))
    places = op("Mul", count, constant(np.arange(_ROWS) / _ROWS, np.float32))
    rows = op("Reshape", name, constant([-1, width], np.int64))
    return graph.output.add(name=op("Gather", rows, op("Cast", places, to=onnx.TensorProto.INT64))).name
