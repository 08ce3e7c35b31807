"""The programs of a fused model, and the plans that the library makes of them in one run."""

from collections import defaultdict
from dataclasses import dataclass

import onnx

from matcher.export.calls import RULE_KEY
from matcher.load import Model
from matcher.runtime.plans import watched_plans
from matcher.runtime.runner import Runner, library_session
from matcher.support.errors import InputError
from matcher.verify.bench import inputs_tried_in_a_child
from matcher.verify.inputs.arrays import Inputs, read_inputs
from matcher.verify.inputs.search import NoInputsError
from matcher.verify.protos import nodes_within
from matcher.verify.runnable import runnable


@dataclass(frozen=True)
class PlannedProgram:
    rules: tuple[str, ...]  # of the nodes that carry the program, one entry for each node
    program: str
    plans: tuple[str, ...]  # one for each set of input shapes


def planned_programs(
    fused: Model, label: str, inputs: Inputs | None = None, threads: int | None = None
) -> list[PlannedProgram]:
    """In the order of their first run. `label` names the model in errors."""
    with runnable(fused) as model:
        rules = _rules_by_program(model.skeleton.graph)
        feeds = None if inputs is None else read_inputs(inputs, model.inputs)
        try:
            feeds = inputs_tried_in_a_child(model, feeds)
            with watched_plans() as texts:
                Runner(lambda: library_session(model.path, threads))(feeds)
        except NoInputsError as error:
            raise InputError(f"{label}: no inputs could be generated, as {error}; use --inputs") from None
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
    plans = defaultdict(list)
    for text in texts:
        program, _, plan = text.partition("\n\n")
        plans[program].append(plan.strip("\n"))
    return [PlannedProgram(tuple(rules[program]), program, tuple(own)) for program, own in plans.items()]


def _rules_by_program(graph: onnx.GraphProto) -> dict[str, list[str]]:
    rules = defaultdict(list)
    for node in nodes_within(graph.node):
        rule = next((entry.value for entry in node.metadata_props if entry.key == RULE_KEY), node.name)
        for attribute in node.attribute:
            if attribute.name == "program":
                rules[attribute.s.decode(errors="replace")].append(rule)
    return rules
