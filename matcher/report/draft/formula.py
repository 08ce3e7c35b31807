"""A region as the text of a rule."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import onnx_ir as ir

from matcher.engine.search.operands import Known, data_of, scalar_of
from matcher.engine.search.terms import Terms
from matcher.graph.facts import is_constant, shape_of
from matcher.ops import CLASSES, name_of
from matcher.report.bindings import shortest
from matcher.report.draft.regions import Unit, arguments_of, is_shape
from patterns.builtins import ELEMENT_TYPES

_LONGEST = 60  # characters of a part that has no name of its own
_MOST_ITEMS = 16  # of a list that is written out
_CONVOLUTIONS = ("Conv", "ConvTranspose")
_TYPE_NAMES = {code: name for name, code in ELEMENT_TYPES.items()}


class Binds(IntEnum):
    SUM, PRODUCT, SIGN, POWER, ATOM = range(5)


# Each operator, how tightly it binds, and how tightly each of its operands must.
_OPERATORS = {
    "Add": ("{} + {}", Binds.SUM, (Binds.SUM, Binds.PRODUCT)),
    "Sub": ("{} - {}", Binds.SUM, (Binds.SUM, Binds.PRODUCT)),
    "Mul": ("{} * {}", Binds.PRODUCT, (Binds.PRODUCT, Binds.SIGN)),
    "Div": ("{} / {}", Binds.PRODUCT, (Binds.PRODUCT, Binds.SIGN)),
    "MatMul": ("{} @ {}", Binds.PRODUCT, (Binds.PRODUCT, Binds.SIGN)),
    "Neg": ("-{}", Binds.SIGN, (Binds.POWER,)),
    "Pow": ("{} ** {}", Binds.POWER, (Binds.ATOM, Binds.SIGN)),
}


class Detail(Enum):
    PORTABLE = auto()  # numbers and attributes are spelled out, except where exporters differ
    EXACT = auto()
    OPEN = auto()


class Text(NamedTuple):
    text: str
    binds: Binds = Binds.ATOM


class Formula:
    def __init__(self, region: Sequence[Unit], terms: Terms, detail: Detail) -> None:
        self._terms, self._details = terms, detail is not Detail.OPEN
        self._portable = detail is Detail.PORTABLE
        self._parameters: list[str] = []
        self._lets: list[str] = []
        self._names: Counter[str] = Counter()
        self._texts: dict[Any, Text] = {}
        uses = Counter(value for unit in region for value in unit.inputs)
        for unit in region:
            value = unit.match.root if unit.match else unit.last.outputs[0]
            if unit.match:
                text = self._call(unit)
            elif self._portable and unit is not region[-1] and (steps := _steps_for(unit.last)):
                text = self._then(unit.inputs[0], steps)
            else:
                text = self._op(unit.last)
            self._result = text
            if unit is not region[-1] and (uses[value] > 1 or len(text.text) > _LONGEST):
                name = self._name(unit.match.rule.name if unit.match else unit.last.op_type, numbered=True)
                self._lets.append(f"{name} = {text.text}")
                text = Text(name)
            self._texts[value] = text

    def rule(self, name: str) -> str:
        statements = "".join(f"  {line}\n" for line in (*self._lets, f"yield {self._result.text}"))
        return f"rule {name}({', '.join(self._parameters)}) {{\n{statements}}}\n"

    def _name(self, stem: str, numbered: bool = False) -> str:
        stem = snake_case(stem).rstrip("0123456789")
        self._names[stem] += 1
        return f"{stem}{self._names[stem]}" if numbered or self._names[stem] > 1 else stem

    def _call(self, unit: Unit) -> Text:
        assert unit.match is not None
        given, arguments = arguments_of(unit.match), list[str]()
        for position, name in enumerate(dict.fromkeys(slot.name for slot in unit.match.rule.parameters)):
            if name in given:
                keyword = "" if position == len(arguments) else f"{name}="
                arguments.append(keyword + self._operand(given[name]).text)
        open_ended = len(given) < len(unit.match.rule.parameters)
        return Text(f"{unit.match.rule.name}({', '.join(arguments + ['...'] * open_ended)})")

    def _then(self, value: ir.Value, steps: str) -> Text:
        """Exporters differ in how many ops they take to give a value another shape, or to pad it."""
        seed = self._operand(value)
        return seed if seed.text.endswith(f" then {steps})") else Text(f"({seed.text} then {steps})")

    def _op(self, node: ir.Node) -> Text:
        term = self._terms.of(node.outputs[0])[0]
        settings, changed = term.settings
        inputs: list[Any] = list(term.inputs)
        if not self._details and None in inputs:
            inputs = inputs[: inputs.index(None)]
        has_bias = self._portable and term.op in _CONVOLUTIONS and all(map(is_constant, inputs[2:]))
        operands = [
            self._operand(value) if value else Text("none") for value in inputs[: 2 if has_bias else None]
        ]
        if has_bias:  # which one exporter leaves out where another stores zeros
            operands.append(Text(self._name("b")))
            self._parameters.append(f"{operands[-1].text}: weight [_] = none")
        if term.op in _OPERATORS and not changed:
            layout, binds, needs = _OPERATORS[term.op]
            pairs = zip(operands, needs, strict=True)
            return Text(
                layout.format(*(it.text if it.binds >= need else f"({it.text})" for it, need in pairs)), binds
            )
        arguments = [operand.text for operand in operands]
        if self._details:
            given = {name: _setting(name, settings[name]) for name in settings if name in changed}
            if self._portable:  # a Pad may have moved into a convolution, and a Reshape into a reduction
                given |= {name: "_" for name in ("keepdims", "allowzero") if name in given}
                given |= {"pads": "_"} if term.op in _CONVOLUTIONS else {}
            arguments += [f"{name}={setting}" for name, setting in given.items()]
        return Text(f"{term.op}({', '.join(arguments + ['...'] * (not self._details))})")

    def _operand(self, value: ir.Value) -> Text:
        if (known := self._texts.get(value)) is not None:
            return known
        if (
            self._details
            and (number := scalar_of(value)) is not None
            and math.isfinite(number)
            and not is_shape(value)
        ):
            return Text(_literal(number) or "_", Binds.SIGN if number < 0 else Binds.ATOM)
        stem, guard = _role(value)
        name = self._name(stem)
        self._parameters.append(f"{name}: {guard}" if guard else name)
        self._texts[value] = Text(name)
        return Text(name)


def _steps_for(node: ir.Node) -> str:
    if node.op_type == "Pad" and all(reader.op_type in _CONVOLUTIONS for reader in node.successors()):
        return "Pad?"
    return "Reshaping*" if name_of(node) in CLASSES["Reshaping"] else ""


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|\W", "_", name.replace("MatMul", "Matmul")).lower()


def _role(value: ir.Value) -> tuple[str, str]:
    """A parameter's name and guard."""
    shape = shape_of(value)
    if is_shape(value):
        return "sizes", ""
    if not is_constant(value) or shape is None:
        return "x", ""
    if scalar_of(value) is not None:
        return "c", "const"
    return "w" if len(shape) > 1 else "b", f"weight [{', '.join('_' * len(shape))}]"


def _setting(name: str, operand: ir.Value | Known) -> str:
    data = data_of(operand)
    return (_TYPE_NAMES.get(data) if name in ("to", "dtype") else None) or _literal(data) or "_"


def _literal(data: Any) -> str | None:
    """None for what the language cannot write."""
    if isinstance(data, tuple):
        items = [_literal(item) for item in data] if len(data) <= _MOST_ITEMS else [None]
        return None if None in items else f"[{', '.join(map(str, items))}]"
    if isinstance(data, float):
        return repr(shortest(data)).removesuffix(".0") if math.isfinite(data) else None
    if isinstance(data, int):
        return str(int(data))
    return f'"{data}"' if isinstance(data, str) and re.fullmatch(r"[\w.,>-]*", data) else None
