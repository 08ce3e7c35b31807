"""onnxruntime's own ops and kernels, as it describes them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from patterns import Diagnostic, Rule
from patterns import pattern as p
from patterns.diagnostics import suggestion


@cache
def _schemas() -> dict[str, dict[str, Any]]:
    """The newest of each op, by domain. onnxruntime is slow to import, and most rules never need it."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    found: dict[str, dict[str, Any]] = {}
    for schema in sorted(get_all_operator_schema(), key=lambda schema: schema.since_version):
        found.setdefault(schema.domain, {})[schema.name] = schema
    return found


def contrib_schema(domain: str, op: str) -> Any:
    return _schemas().get(domain, {}).get(op) if domain.startswith(("com.microsoft", "ai.onnx")) else None


@cache
def _kernels() -> dict[tuple[str, str], list[Any]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    found: dict[tuple[str, str], list[Any]] = {}
    for kernel in get_all_opkernel_def():
        if kernel.provider == "CPUExecutionProvider":
            found.setdefault((kernel.domain, kernel.op_name), []).append(kernel)
    return found


@cache
def kernel_types(op: str, opset: int) -> list[dict[str, list[str]]]:
    """For each CPU kernel of a standard op, the types that it takes for each type variable."""
    kernels = _kernels().get(("", op), ())
    return [k.type_constraints for k in kernels if k.version_range[0] <= opset <= k.version_range[1]]


def contrib_ops() -> list[str]:
    return sorted(f"com.microsoft.{op}" for op in _schemas()["com.microsoft"])


def contrib_faults(rules: Sequence[Rule]) -> Iterator[Diagnostic]:
    """They are warnings, since a rule may be meant for another release of onnxruntime."""
    for rule in rules:
        for is_written, formulas in ((False, rule.roots), (True, rule.replacements)):
            parts = {part for formula in formulas for part in p.read_by(formula)}
            matched = {part for root in rule.roots for part in p.walk(root)} if is_written else set()
            for op in (part for part in parts - matched if isinstance(part, p.Op) and part.domain):
                yield from (Diagnostic(op.span, message, fatal=False) for message in _faults(op, is_written))


def _faults(op: p.Op, is_written: bool) -> Iterator[str]:
    name = f"{op.domain}.{op.op}"
    if (known := _schemas().get(op.domain)) is None:
        near = (domain for domain, ops in _schemas().items() if op.op in ops and domain)
        if hint := suggestion(op.domain, near, cutoff=0.85):
            yield f"unknown domain '{op.domain}'{hint}"
        return
    if (schema := known.get(op.op)) is None:
        yield f"unknown op '{name}'{suggestion(op.op, known)}"
        return
    for attribute in op.settings.keys() - schema.attributes.keys():
        yield f"{name} has no attribute '{attribute}'{suggestion(attribute, schema.attributes)}"
    if any(isinstance(given, p.Spread) for given in op.inputs):
        return
    if len(op.inputs) > schema.max_input:
        yield f"{name} takes at most {schema.max_input} inputs, but has {len(op.inputs)} here"
    elif len(op.inputs) < schema.min_input and not op.open_ended:
        yield f"{name} needs its input '{schema.inputs[len(op.inputs)].name}'"
    for attribute, formal in schema.attributes.items():
        if formal.required and attribute not in op.settings and not (op.open_ended or op.rest):
            hint = "" if is_written else f"; {attribute}=_ accepts any value"
            yield f"{name} needs the attribute '{attribute}'{hint}"
