"""What the parameters of a rule matched, as plain data."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.operands import Known, Rest
from matcher.engine.search.terms import virtual_term
from matcher.graph.dims import Symbolic
from matcher.graph.facts import is_constant, shape_of, small_constant
from matcher.graph.origin import name_in_file


def bindings_of(match: Match) -> dict[str, Any]:
    """By the names of parameters and dimensions. One that is absent, or that the match never met, is None."""
    found: dict[str, Any] = {}
    for slot in match.rule.parameters:
        if found.get(slot.name) is None:  # a rule that takes an op has a slot for each
            found[slot.name] = _data(match.bindings.get(slot))
    return found


def is_setting(value: ir.Value) -> bool:
    """A constant that reads better as its contents: one number, axes or a shape."""
    if not is_constant(value) or (shape := shape_of(value)) is None:
        return False
    return all(size == 1 for size in shape) or (value.dtype == ir.DataType.INT64 and len(shape) == 1)


def shortest(number: float) -> float:
    """The number that a float32 was most likely written as."""
    is_single = math.isfinite(number) and abs(number) <= np.finfo(np.float32).max.item()
    return float(str(np.float32(number))) if is_single and np.float32(number).item() == number else number


def _data(bound: Any) -> Any:
    match bound:
        case None | int():
            return bound
        case float():
            return shortest(bound)
        case str() | Symbolic():
            return str(bound)
        case Known():
            return _data(bound.data)
        case Rest():
            return {name: _data(setting) for name, setting in bound.settings.items()}
        case tuple() | list():
            return [_data(item) for item in bound]
        case ir.Value() if term := virtual_term(bound):
            return _data(term.inputs[0])
        case ir.Value() if is_setting(bound) and (array := small_constant(bound)) is not None:
            is_list = array.ndim == 1 and bound.dtype == ir.DataType.INT64
            return _data(array.tolist() if is_list else array.item())
        case ir.Value():
            return name_in_file(bound)
    return f"<{type(bound).__name__}>"


def for_json(data: Any) -> Any:
    """JSON has no numbers that are not finite."""
    if isinstance(data, dict):
        return {name: for_json(item) for name, item in data.items()}
    if isinstance(data, list):
        return [for_json(item) for item in data]
    return str(data) if isinstance(data, float) and not math.isfinite(data) else data
