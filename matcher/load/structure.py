"""Check that a ModelProto is a well-formed program, in one pass over its nodes.

onnx.checker would refuse unsorted nodes and onnxruntime's extra ops, which are usable.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import onnx

from matcher.load.faults import ModelFaultError, node_label, quoted
from matcher.load.limits import MAX_CALL_DEPTH, MAX_INLINED_NODES, MAX_NESTING, MAX_NODES
from matcher.load.signatures import Attributes, signature_of
from matcher.load.tensors import TensorChecker
from patterns.ops import OLDEST_OPSET

_FunctionId = tuple[str, str, str]
_Scope = dict[str, int]  # the position of the node that defines each name
_GIVEN = -1  # the position of inputs and initializers
_NOT_TEXT = "has a name that is not UTF-8; the file is damaged"
_Attribute = onnx.AttributeProto
_PLAIN = frozenset({_Attribute.INT, _Attribute.INTS, _Attribute.FLOAT, _Attribute.FLOATS, _Attribute.STRING})


@dataclass
class _Unit:
    """The main graph or a function, with the bodies inside it."""

    opsets: dict[str, int]
    nodes: int = 0
    calls: Counter[_FunctionId] = field(default_factory=Counter)
    sound: set[Hashable] = field(default_factory=set)  # forms of node, which repeat, that have passed


def check_structure(model: onnx.ModelProto, tensors: TensorChecker) -> bool:
    """Raise ModelFaultError, or say whether all graphs are in topological order already."""
    if model.ir_version > onnx.IR_VERSION:
        raise ModelFaultError(
            f"unknown IR version {model.ir_version}; onnx {onnx.__version__} reads up to {onnx.IR_VERSION}"
        )
    if not model.opset_import:
        raise ModelFaultError("the model imports no opset; the file may be cut short")
    if not model.graph.output:
        raise ModelFaultError("the graph has no outputs")
    checker = _Checker(model, tensors)
    main = _Unit(_opsets(model.opset_import, ""))
    checker.graph(model.graph, main, [], "")
    units = {name: checker.function(function, main) for name, function in checker.functions.items()}
    _check_calls(main, units)
    return checker.in_order


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto], where: str) -> dict[str, int]:
    opsets = {domain_of(entry.domain): entry.version for entry in imports}
    newest = onnx.defs.onnx_opset_version()
    version = opsets.get("", newest)
    if version > newest or version < 1:
        raise ModelFaultError(f"unknown opset {version}{where}; onnx {onnx.__version__} knows up to {newest}")
    if version < OLDEST_OPSET:
        raise ModelFaultError(
            f"opset {version}{where} is older than {OLDEST_OPSET}; upgrade it with onnx.version_converter"
        )
    return opsets


class _Checker:
    def __init__(self, model: onnx.ModelProto, tensors: TensorChecker) -> None:
        self.tensors = tensors
        self.in_order = True
        self.functions: dict[_FunctionId, onnx.FunctionProto] = {}
        for function in model.functions:
            name = (domain_of(function.domain), function.name, function.overload)
            if self.functions.setdefault(name, function) != function:
                raise ModelFaultError(f"function {quoted(function.name)} is defined twice")

    def function(self, function: onnx.FunctionProto, main: _Unit) -> _Unit:
        where = f" in function {quoted(function.name)}"
        unit = _Unit(main.opsets | _opsets(function.opset_import, where))
        for default in function.attribute_proto:
            self.tensors.check_attribute(default, where)
        self._body(function, _distinct(function.input, "input", where), function.output, unit, [], where)
        return unit

    def graph(self, graph: onnx.GraphProto, unit: _Unit, outer: list[_Scope], where: str) -> set[str]:
        """Returns the names that the graph reads from the graphs around it."""
        if len(outer) > MAX_NESTING:
            raise ModelFaultError(f"bodies are nested past the limit of {MAX_NESTING}")
        self.tensors.check_initializers(graph, where)
        scope = _distinct((value.name for value in graph.input), "input", where)
        scope |= _distinct((tensor.name for tensor in graph.initializer), "initializer", where)
        return self._body(graph, scope, [value.name for value in graph.output], unit, outer, where)

    def _body(
        self,
        body: onnx.GraphProto | onnx.FunctionProto,
        scope: _Scope,
        results: Iterable[str],
        unit: _Unit,
        outer: list[_Scope],
        where: str,
    ) -> set[str]:
        unit.nodes += len(body.node)
        if unit.nodes > MAX_NODES:
            raise ModelFaultError(f"the model has more nodes than the limit of {MAX_NODES:,}")
        nodes = [(node, node.output[:]) for node in body.node]
        for position, (node, outputs) in enumerate(nodes):
            for name in outputs:
                if name in scope:
                    raise ModelFaultError(f"{node_label(position, node, where)} defines {quoted(name)} again")
                if name:
                    scope[name] = position

        captured: set[str] = set()
        needs: list[list[str]] = []
        in_order = True
        for position, (node, outputs) in enumerate(nodes):
            reads, attributes = node.input[:], node.attribute[:]
            kinds = (
                tuple([(attribute.name, attribute.type) for attribute in attributes]) if attributes else ()
            )
            form = (node.domain, node.op_type, node.overload, tuple(map(bool, reads)), len(outputs), kinds)
            if form not in unit.sound and (fault := self._node_fault(unit, *form)):
                raise ModelFaultError(f"{node_label(position, node, where)} {fault}")
            if not isinstance(node.name, str):
                raise ModelFaultError(f"{node_label(position, node, where)} {_NOT_TEXT}")
            for attribute in attributes:
                if attribute.type not in _PLAIN and not self._is_sound_tensor(attribute):
                    inside = f" in {node_label(position, node, '')}"
                    self.tensors.check_attribute(attribute, inside + where)
                    for graph in subgraphs(attribute):
                        reads += self.graph(graph, unit, [*outer, scope], inside)
            needs.append(reads)
            for name in reads:
                if (producer := scope.get(name)) is not None:
                    if producer >= position:
                        in_order = False
                elif any(name in names for names in outer):
                    captured.add(name)
                elif name:
                    label = node_label(position, node, where)
                    raise ModelFaultError(f"{label} reads {quoted(name)}, which nothing defines")

        for name in results:
            if name not in scope:
                raise ModelFaultError(f"output {quoted(name)}{where} is not defined in its graph")
        if bytes in map(type, scope):
            raise ModelFaultError(f"a value's name{where} is not UTF-8; the file is damaged")
        if not in_order:
            self.in_order = False
            producers = ([scope[name] for name in reads if name in scope] for reads in needs)
            try:
                TopologicalSorter(dict(enumerate(producers))).prepare()
            except CycleError as error:
                first = min(error.args[1])
                label = node_label(first, nodes[first][0], where)
                raise ModelFaultError(f"the graph has a cycle: {label} depends on its own output") from None
        return captured

    def _is_sound_tensor(self, attribute: onnx.AttributeProto) -> bool:
        """Spares each of the many Constant nodes the wording of its place."""
        return attribute.type == _Attribute.TENSOR and not self.tensors.fault(attribute.t)

    def _node_fault(
        self,
        unit: _Unit,
        spelled_domain: str,
        op_type: str,
        overload: str,
        inputs: Sequence[bool],
        outputs: int,
        attributes: Attributes,
    ) -> str | None:
        domain = domain_of(spelled_domain)
        if bytes in map(type, (domain, op_type, *(name for name, _ in attributes))):
            return _NOT_TEXT
        if not op_type:
            return "has no op type"
        if domain not in unit.opsets:
            return f"is in domain {quoted(domain or 'ai.onnx')}, for which the model imports no opset"
        if function := self.functions.get(name := (domain, op_type, overload)):
            unit.calls[name] += 1
            if len(inputs) > len(function.input) or outputs > len(function.output):
                return "has more inputs or outputs than the function that it calls"
            return None
        signature = signature_of(domain, op_type, unit.opsets[domain])
        if signature and (fault := signature.fault(op_type, inputs, outputs, attributes)):
            return fault
        unit.sound.add((spelled_domain, op_type, overload, inputs, outputs, attributes))
        return None


def subgraphs(attribute: onnx.AttributeProto) -> Iterator[onnx.GraphProto]:
    if attribute.ref_attr_name:
        return
    if attribute.type == _Attribute.GRAPH:
        yield attribute.g
    elif attribute.type == _Attribute.GRAPHS:
        yield from attribute.graphs


def _distinct(names: Iterable[str], kind: str, where: str) -> _Scope:
    scope: _Scope = {}
    for name in names:
        if not name:
            raise ModelFaultError(f"an {kind}{where} has no name")
        if name in scope:
            raise ModelFaultError(f"{kind} {quoted(name)}{where} is defined twice")
        scope[name] = _GIVEN
    return scope


def _check_calls(main: _Unit, functions: dict[_FunctionId, _Unit]) -> None:
    """Inlining must end, and at a size that can be held."""
    try:
        order = list(TopologicalSorter({name: unit.calls for name, unit in functions.items()}).static_order())
    except CycleError as error:
        raise ModelFaultError(f"function {quoted(error.args[1][0][1])} is recursive") from None
    depth: dict[_FunctionId, int] = {}
    size: dict[_FunctionId, int] = {}

    def expanded(unit: _Unit) -> int:
        return unit.nodes + sum(size[callee] * times for callee, times in unit.calls.items())

    for name in order:
        depth[name] = 1 + max((depth[callee] for callee in functions[name].calls), default=0)
        if depth[name] > MAX_CALL_DEPTH:
            raise ModelFaultError(f"function calls are nested past the limit of {MAX_CALL_DEPTH}")
        size[name] = expanded(functions[name])
    if expanded(main) - main.nodes > MAX_INLINED_NODES:
        raise ModelFaultError(f"its functions expand to more nodes than the limit of {MAX_INLINED_NODES:,}")
