"""What the generated cases cover."""

from contextlib import suppress
from functools import cache

import numpy as np
import onnx

from matcher import fuzz
from matcher.fuzz.graphs.formula import DiscardError
from matcher.fuzz.instances.cases import Kind, draw_trials
from matcher.ops.sampling.choices import Choices


@cache
def trials(kind):
    rule = next(rule for rule in fuzz.load_rules(None) if rule.name == "layer_norm")
    found = []
    for seed in range(200):
        with suppress(DiscardError):
            found += [trial for trial in draw_trials(rule, Choices.seeded(seed)) if trial.kind == kind]
    return found


def test_ranks_sizes_dynamic_axes_and_opsets_vary():
    shapes = {trial.feeds["x"].shape for trial in trials(Kind.instance)}
    assert {len(shape) for shape in shapes} >= {1, 2, 3, 4}
    assert {size for shape in shapes for size in shape} >= {0, 1, 17, 70}
    models = [trial.model for trial in trials(Kind.instance)]
    assert {model.opset_import[0].version for model in models} >= {11, 13, 18}
    assert any(axis.dim_param for model in models for axis in model.graph.input[0].type.tensor_type.shape.dim)


def test_alternatives_spellings_and_optional_operands_vary():
    graphs = [trial.model.graph for trial in trials(Kind.instance)]
    ops = {node.op_type for graph in graphs for node in graph.node}
    assert ops >= {
        "LayerNormalization",
        "ReduceSum",
        "Unsqueeze",
        "Cast",
        "Reciprocal",
        "Pow",
        "Sum",
        "Identity",
    }
    assert {any(v.name == "shift" for v in (*graph.initializer, *graph.input)) for graph in graphs} == {
        True,
        False,
    }


def test_values_are_negative_tiny_and_large():
    values = np.concatenate([trial.feeds["x"].ravel() for trial in trials(Kind.instance)])
    assert values.min() < -1e6 and values.max() > 1e6 and np.abs(values[values != 0]).min() < 1e-6


def test_every_kind_of_near_miss_occurs():
    changes = {trial.about for trial in trials(Kind.near_miss)}
    kinds = ("constant", "axis", "attribute", "operand order", "broadcast", "operand", "op")
    assert changes == {
        *(f"another {kind}" for kind in kinds),
        "an attribute left out",
        "an outside reader",
        "a weight that can be fed",
    }


def test_instances_are_valid_onnx():
    assert len(trials(Kind.instance)) > 150
    for trial in trials(Kind.instance):
        onnx.checker.check_model(trial.model, full_check=True)
