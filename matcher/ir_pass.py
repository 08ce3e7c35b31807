"""Fusing as a step of an onnx-ir pipeline."""

from typing import Any

import onnx_ir as ir

from matcher.api import fuse_model
from matcher.engine.rulebook import RulePaths, rule_paths
from matcher.report.groups import Report


class FusePass(ir.passes.FunctionalPass):
    """Takes the arguments of `fuse_model`. `report` tells of the last model that went through."""

    def __init__(self, rules: RulePaths = None, precision: str = "float32", **settings: Any) -> None:
        super().__init__()
        self.report: Report | None = None
        self._arguments = {"rules": rule_paths(rules), "precision": precision, **settings}

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        fused, self.report = fuse_model(model, **self._arguments)
        return ir.passes.PassResult(fused, modified=_outline(fused) != _outline(model))


def _outline(model: ir.Model) -> list[tuple[object, ...]]:
    """Enough to tell a pass manager, which repeats its passes while they change something, when to stop."""
    return [
        (node.op_identifier(), *(value and value.name for value in (*node.inputs, *node.outputs)))
        for node in model.graph.all_nodes()
    ]
