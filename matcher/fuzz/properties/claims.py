"""The claim of a `~`: two spellings, which are the two outputs of a model, compute the same."""

import numpy as np
import onnx

from matcher.fuzz.graphs.execute import CannotRunError
from matcher.fuzz.graphs.formula import FLOAT
from matcher.fuzz.instances.cases import Trial
from matcher.fuzz.properties.bounded import Bounded
from matcher.fuzz.properties.compare import beyond, described, is_telling, tolerated
from matcher.fuzz.properties.reference import Arithmetic, evaluate
from matcher.fuzz.properties.results import Comparison
from matcher.fuzz.properties.side import Side
from matcher.fuzz.properties.violation import Checks, ViolationError
from patterns import Rule

_HEADLINE = "the spellings joined by '~' differ"
_NAMES = ("the first", "the other")
_UNSEEN = 2.0**-26  # a relative difference between spellings that float32 cannot hold


def check_claim(rule: Rule, trial: Trial, checks: Checks) -> None:
    """Raises ViolationError."""
    first, other = (Side(_with_one_output(trial.model, at)) for at in (0, 1))
    # Only a float32 match is rewritten as the first spelling, and so is as accurate as that.
    stable = trial.model.graph.output[0].type.tensor_type.elem_type == FLOAT
    told = False
    try:
        told = _in_float64(trial, rule.tolerance)
        told |= Comparison(rule, trial, other, first, _HEADLINE, checks, _NAMES, stable).on_probes()
        checks.obstacle = "" if told else "no result is a number"
    except CannotRunError as error:
        checks.obstacle = str(error)
    checks.add(*["claims"] * told)


def _with_one_output(model: onnx.ModelProto, position: int) -> onnx.ModelProto:
    graph, nodes = model.graph, list[onnx.NodeProto]()
    needed = {graph.output[position].name}
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            nodes.insert(0, node)
    weights = [tensor for tensor in graph.initializer if tensor.name in needed]
    part = onnx.helper.make_graph(nodes, graph.name, graph.input, [graph.output[position]], weights)
    return onnx.ModelProto(ir_version=model.ir_version, graph=part, opset_import=model.opset_import)


def _in_float64(trial: Trial, tolerance: float) -> bool:
    first, other = evaluate(trial.model, trial.feeds, Arithmetic.exact)
    if first.value.shape != other.value.shape:
        shapes = f"the first has the shape {list(first.value.shape)}, the other {list(other.value.shape)}"
        raise ViolationError(trial, _HEADLINE, [shapes])
    unseen = (
        _UNSEEN * np.nan_to_num(np.abs(first.value.astype(float)), posinf=0) * (first.value.dtype.kind == "f")
    )
    error = first.error + other.error + unseen + tolerated(other.value, tolerance)
    # Infinite and undefined results are left to the probes.
    wrong = beyond(first.value, other.value, error) & np.isfinite(first.value) & np.isfinite(other.value)
    if wrong.any():
        raise ViolationError(trial, _HEADLINE, described(wrong, first.value, other.value, *_NAMES))
    return is_telling(Bounded(first.value, error))
