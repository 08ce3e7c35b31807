"""ONNX's own tests of single ops, from the installed package, through a rule that takes all that we lower."""

import pkgutil
import warnings
from collections import Counter
from importlib import import_module
from unittest.mock import patch

import numpy as np
import onnx
import onnx_ir as ir
from onnx.backend.test.case import node as onnx_cases

from matcher.export.fusion import fused_model
from matcher.export.plan import plan_of
from matcher.load import load
from matcher.lower.kernel import lowering_of
from matcher.rewrite.analysis import analyse
from matcher.runtime.session import library_path
from tests.graphs import rules
from tests.support import run_plain

LOWERED = sorted({s.name for s in onnx.defs.get_all_schemas() if not s.domain and lowering_of(s.name)})
EVERYTHING = f"""
    class Lowered = {" | ".join(LOWERED)}
    rule everything() {{ yield ({" | ".join(f"{op}(...)" for op in LOWERED)}) then every Lowered* }}"""


def import_cases(package):
    """Importing a module computes its cases, so only those of our ops are imported."""
    wanted = {op.lower() for op in LOWERED}
    for module in pkgutil.iter_modules(package.__path__):
        if module.name.replace("_", "") in wanted:
            import_module(f"{package.__name__}.{module.name}")


def node_cases():
    """A case that spells out a function is left out: it is long, and its ops have their own."""
    with warnings.catch_warnings(action="ignore"), patch.object(onnx_cases, "import_recursive", import_cases):
        cases = onnx_cases.collect_testcases()
    return [
        case
        for case in cases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in LOWERED
    ]


def with_constant_settings(model, inputs):
    """The cases feed axes, shapes and weights, which real files hold as constants."""
    model, feeds = onnx.ModelProto.FromString(model.SerializeToString()), {}
    for position, (declared, data) in reversed(list(enumerate(zip(model.graph.input, inputs, strict=True)))):
        data = onnx.numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else data
        data = np.asarray(data) if isinstance(data, np.generic) else data
        is_setting = isinstance(data, np.ndarray) and data.dtype == np.int64
        if position and (is_setting or model.graph.node[0].op_type in ("Gemm", "MatMul")):
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, declared.name))
            del model.graph.input[position]
        else:
            feeds[declared.name] = data
    return model, feeds


def results_of(model, feeds, library=None):
    try:
        return list(run_plain(model, feeds, library).values())
    except Exception as error:  # onnxruntime's errors have no common base
        return error


def at_a_released_opset(fused):
    """onnxruntime refuses the newest opset, but a kernel program does not depend on it."""
    del fused.functions[:]
    fused.ir_version = 10
    for imported in fused.opset_import:
        imported.version = min(imported.version, 21)
    return fused


def agree(actual, expected):
    return isinstance(actual, list) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-3, atol=1e-5, equal_nan=True)
        for a, b in zip(actual, expected, strict=True)
    )


def outcome_of(case, everything):
    """Where onnxruntime departs from the standard, a fused model may follow either."""
    inputs, outputs = case.data_sets[0]
    model, feeds = with_constant_settings(case.model, inputs)
    plan = plan_of(analyse(load(model), everything))
    is_native = any(group.kernel for group in plan.lowered.values())
    fused = ir.to_proto(fused_model(plan))
    if not is_native and model.graph.node[0].op_type.startswith("Cast"):
        return "standard ops"  # there are hundreds, and other ops stand for them
    actual = results_of(fused, feeds, library_path())
    if is_native and not isinstance(actual, list):
        actual = results_of(at_a_released_opset(fused), feeds, library_path())
    expected = [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in outputs]
    if is_native and agree(actual, expected):
        return "native"
    if not is_native and isinstance(actual, list):
        return "standard ops"
    if not isinstance(original := results_of(model, feeds), list):
        return f"wrong: {actual}" if is_native else "beyond onnxruntime"
    return "native" if is_native and agree(actual, original) else f"wrong: {actual}"


def test_no_node_case_of_onnx_comes_out_wrong_or_crashes():
    everything = rules(EVERYTHING)
    outcomes = {case.name: outcome_of(case, everything) for case in node_cases()}
    assert {name: outcome for name, outcome in outcomes.items() if outcome.startswith("wrong")} == {}
    assert Counter(outcomes.values())["native"] > 500
