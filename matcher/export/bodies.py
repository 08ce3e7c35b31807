"""The groups of rules that emit an op `with body`, as calls of model-local functions."""

import itertools

import onnx_ir as ir

from matcher.export.functions import function_graph
from matcher.graph.builder import Builder
from matcher.graph.region import Region
from matcher.normalize import opset_of
from matcher.rewrite.analysis import Chosen
from matcher.rewrite.bodies import write_head
from matcher.rewrite.constants import release_inputs
from matcher.rewrite.replacement import import_domains, swap

_FIRST_IR_WITH_OVERLOADS = 10


class Bodies:
    """All calls keep the op's name. Their `overload` tells the functions apart, and equal ones are shared."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._functions: dict[bytes, ir.Function] = {}
        self._overloads = map(str, itertools.count())

    def call(self, group: Chosen) -> None:
        """The group's nodes are left unread, and the graph unsorted."""
        graph, emit = group.nodes[0].graph, group.match.rule.emit
        assert graph is not None and emit is not None
        builder, region = Builder(graph, opset_of(self._model)), Region.of(group.nodes)
        named = (head := write_head(group.match, builder)).inputs
        release_inputs(builder.nodes.pop())
        operands = [*named, *(value for value in region.inputs if emit.open_ended and value not in named)]
        # An input that is absent, or is given again, still needs a parameter.
        sources = [v if v and v not in named[:at] else ir.Value() for at, v in enumerate(operands)]
        function = self._shared(
            ir.Function(
                emit.domain,
                emit.op,
                graph=function_graph(region, sources, self._model.opset_imports),
                attributes=[ir.Attr(name, held.type, None) for name, held in head.attributes.items()],
            )
        )
        call = ir.Node(
            emit.domain,
            emit.op,
            operands,
            head.attributes.values(),
            overload=function.overload,
            num_outputs=len(region.outputs),
            name=group.match.rule.name,
        )
        builder.nodes.append(call)
        import_domains(builder.nodes, self._model)
        swap(region.outputs, call.outputs, builder, group.nodes[-1])

    def _shared(self, new: ir.Function) -> ir.Function:
        function = self._functions.setdefault(ir.serde.serialize_function(new).SerializeToString(), new)
        if function is new:
            functions = self._model.functions
            new.overload = next(n for n in self._overloads if (new.domain, new.name, n) not in functions)
            functions[new.identifier()] = new
            self._model.ir_version = max(self._model.ir_version, _FIRST_IR_WITH_OVERLOADS)
        return function
