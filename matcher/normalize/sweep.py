"""One walk over a graph that applies every local pass to each node.

One is enough: a pass looks only at a node's inputs, which are already final. A node whose readers have
been led elsewhere stays in the graph, dead, until dead code is removed in one go.
"""

from collections.abc import Hashable

import onnx_ir as ir

from matcher.graph.facts import known_elements
from matcher.graph.nesting import LOSES_TYPES, bodies_of
from matcher.graph.origin import note_bypassed, origins_of, stand_in_for
from matcher.normalize.branches import inline_taken_branch
from matcher.normalize.broadcasts import leave_to_broadcasting
from matcher.normalize.cse import Twins, key_of
from matcher.normalize.einsums import restore_einsum
from matcher.normalize.folding import folded, literal, note_constant, parts_of_weight
from matcher.normalize.inference import declare_inputs, forget_unproven_inputs, forget_unproven_lengths, infer
from matcher.normalize.kept_axes import keeping_reduction
from matcher.normalize.no_ops import passed_through
from matcher.normalize.shape_arithmetic import rebuild_shape_arithmetic
from matcher.normalize.switches import settle_switches
from matcher.ops import Op, op_named, op_of


class Sweep:
    def __init__(
        self, graph: ir.Graph, opset: int, outer: "Sweep | None" = None, einsums: bool = False
    ) -> None:
        self.graph = graph
        self.opset = opset
        self._twins = Twins()
        self._constants: dict[Hashable, ir.Value] = {}  # what nodes folded to, by their key
        self._kept: list[ir.Node] = []
        self._bodies: list[Sweep] = []
        # Shared with the sweeps of bodies, which read outer values.
        self._lengths: set[ir.Value] = outer._lengths if outer else set()  # results of shape arithmetic
        self._skipped: dict[ir.Node, ir.Value | None] = outer._skipped if outer else {}  # with their inputs
        self._einsums: bool = outer._einsums if outer else einsums
        self._is_body = outer is not None

    def run(self) -> None:
        declare_inputs(self.graph, self._is_body)
        for node in self.graph:
            self.visit(node)

    def visit(self, node: ir.Node) -> None:
        """Nodes that this adds lie right after `node`, and must be visited next."""
        op, outputs = op_of(node), node.outputs
        replaceable = len(outputs) == 1 and not outputs[0].is_graph_output()
        settle_switches(node, op)
        if op.name == "Constant":
            note_constant(node)
            if replaceable and (constant := literal(self.graph, outputs[0])):
                return _replace(outputs[0], constant)
        elif not op.name:
            if inline_taken_branch(node):
                return None
            for body in bodies_of(node):
                LOSES_TYPES.set(body, node.op_type == "SequenceMap" or LOSES_TYPES.of(self.graph))
                self._bodies.append(Sweep(body, self.opset, self))
                self._bodies[-1].run()
                forget_unproven_inputs(node, body)
        elif op.elementwise and len(node.inputs) > 1:
            for spreading in leave_to_broadcasting(node, self.opset, op):
                self._skipped[spreading] = spreading.inputs[0]
        elif op.name == "Squeeze" and self._einsums and restore_einsum(node, self.opset):
            op = op_named("Einsum")
        elif op.name == "CastLike":
            op = _as_cast(node, op)

        if (key := key_of(node, op)) is not None:
            if replaceable and (constant := self._constants.get(key)):
                return _replace(outputs[0], constant)
            if self._twins.merge(node, key):
                return None
        infer(node, self.opset, op)
        if replaceable and (constant := folded(self.graph, node, self.opset, op)):
            self._constants[key] = constant
            return _replace(outputs[0], constant)
        if op.name == "Split":
            for result, part in parts_of_weight(self.graph, node, self.opset).items():
                _replace(result, part)
        if not outputs or outputs[0].is_graph_output() or not self._bypass(node, op):
            self._keep(node, key)
        return None

    def has_twin(self, node: ir.Node) -> bool:
        """For a node that needs no visit otherwise. Later twins will merge into it."""
        key = key_of(node, op_of(node))
        return key is not None and self._twins.first.setdefault(key, node) is not node

    def _bypass(self, node: ir.Node, op: Op) -> bool:
        if (source := passed_through(node, self.opset, op)) is not None:
            note_bypassed(source, origins_of(node))
        elif op.name == "Reshape" and (keeping := keeping_reduction(node, self.opset)):
            self.graph.insert_after(node, keeping)
            stand_in_for(source := keeping.outputs[0], node.outputs[0])
        else:
            return False
        node.outputs[0].replace_all_uses_with(source)
        return True

    def _keep(self, node: ir.Node, key: Hashable | None) -> None:
        if key is not None:
            self._twins.first.setdefault(key, node)
        self._kept.append(node)
        for output in node.outputs:
            if output.shape is not None:
                forget_unproven_lengths(output)
            if known_elements(output) is not None:
                self._lengths.add(output)

    def finish(self) -> None:
        """The passes that need every node visited."""
        for body in self._bodies:
            body.finish()
        self._twins.hand_over_origins()
        readers = [node for node in self._kept if not self._lengths.isdisjoint(node.inputs)]
        rebuild_shape_arithmetic(self.graph, readers, self.opset)

    def note_skipped(self) -> None:
        """Call this once dead code is gone: an Expand that nothing reads any more counts as a no-op."""
        for spreading, source in self._skipped.items():
            if spreading.graph is None and source is not None:
                note_bypassed(source, origins_of(spreading))


def _replace(result: ir.Value, constant: ir.Value) -> None:
    stand_in_for(constant, result)
    result.replace_all_uses_with(constant)


def _as_cast(node: ir.Node, op: Op) -> Op:
    like = node.inputs[1] if len(node.inputs) == 2 else None
    if (dtype := (like and like.dtype) or node.outputs[0].dtype) is None:
        return op
    node.op_type = "Cast"
    node.attributes["to"] = ir.AttrInt64("to", int(dtype))
    node.resize_inputs(1)
    return op_named("Cast")
