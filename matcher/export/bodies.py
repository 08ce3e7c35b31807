"""The groups of rules that emit an op `with body`, as calls of model-local functions."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from matcher.export.functions import function_graph
from matcher.graph.builder import Builder
from matcher.graph.region import Region
from matcher.normalize import opset_of
from matcher.rewrite.analysis import Chosen
from matcher.rewrite.bodies import write_head
from matcher.rewrite.constants import release_inputs
from matcher.rewrite.replacement import import_domains, swap
from patterns import Rule


class Bodies:
    """Equal groups share a function. Further ones are numbered, as in Region_1.

    They are not overloads of one name, since some releases of onnxruntime inline the wrong overload.
    """

    def __init__(self, model: ir.Model, rules: Sequence[Rule]) -> None:
        self._model = model
        self._functions: dict[bytes, ir.Function] = {}
        self._numbers: dict[tuple[str, str], Iterator[int]] = defaultdict(itertools.count)
        # A function would give its body to any other node of its name.
        emitted = (rule.emit for rule in rules if not rule.with_body)
        self._taken = {(op.domain, op.op) for op in emitted if op} | {key[:2] for key in model.functions}
        if any(rule.with_body for rule in rules):
            self._taken |= {(node.domain, node.op_type) for node in model.graph.all_nodes()}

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
            function.name,
            operands,
            head.attributes.values(),
            num_outputs=len(region.outputs),
            name=group.match.rule.name,
        )
        builder.nodes.append(call)
        import_domains(builder.nodes, self._model)
        swap(region.outputs, call.outputs, builder, group.nodes[-1])

    def _shared(self, new: ir.Function) -> ir.Function:
        function = self._functions.setdefault(ir.serde.serialize_function(new).SerializeToString(), new)
        if function is new:
            stem, numbers = new.name, self._numbers[new.domain, new.name]
            names = (f"{stem}_{number}" if number else stem for number in numbers)
            new.name = next(name for name in names if (new.domain, name) not in self._taken)
            self._taken.add((new.domain, new.name))
            self._model.functions[new.identifier()] = new
        return function
