"""Turn sorted TensorFlow nodes into an ONNX model."""

from collections import defaultdict

import onnx_ir as ir

from matcher.load.tensorflow.builder import OPAQUE_DOMAIN, OPSET, Builder, UnsupportedError
from matcher.load.tensorflow.endpoints import Endpoints
from matcher.load.tensorflow.limits import MAX_SPLAT_BYTES
from matcher.load.tensorflow.missing import describe_missing
from matcher.load.tensorflow.nodes import IDENTITIES, VARIABLES, Node, Ref, blaming, source
from matcher.load.tensorflow.ops import CONVERSIONS, Op, Scope
from matcher.load.tensorflow.tensors import (
    Constant,
    StaticShape,
    element_type,
    numeric_type,
    static_shape,
    type_name,
)
from matcher.support.errors import InputError

_IR_VERSION = 8  # the first with model-local functions
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_RESULT_TYPE_ATTRIBUTES = ("dtype", "DstT", "out_type", "output_type", "Tparams", "T")


class Converter:
    def __init__(self, weights: dict[Node, ir.TensorProtocol]) -> None:
        self.notes: list[str] = []
        self._weights = weights
        self._builder = Builder()
        self._scope = Scope(self._builder)
        self._inputs: dict[ir.Value, Node] = {}
        self._opaque: dict[ir.Node, tuple[Node, str]] = {}
        self._splats: dict[ir.Value, tuple[int, str]] = {}

    def convert(self, ordered: list[Node], endpoints: Endpoints) -> None:
        ports: dict[Node, set[int]] = defaultdict(set)
        for ref in [*endpoints.outputs.values(), *(ref for node in ordered for ref in node.inputs)]:
            ports[ref.node].add(ref.port)
        self._scope.note_readers(ordered, endpoints.outputs.values())
        for node in ordered:
            with blaming(node):
                self._convert_node(node, sorted(ports[node]) or [0])

    def _convert_node(self, node: Node, ports: list[int]) -> None:
        try:
            values, converted = self._known(node, ports[-1] + 1), True
        except UnsupportedError as reason:
            values, converted = self._make_opaque(node, ports, str(reason)), False
        recorded = node.listed("_output_shapes", "shape")
        for port, value in values.items():
            ref = Ref(node, port)
            self._scope.values[ref] = value
            forwards = converted and (node.op in IDENTITIES or node.op == "IdentityN")
            if node.op == "VarHandleOp" or (forwards and node.inputs[port] in self._scope.handles):
                self._scope.handles.add(ref)  # it carries the variable's shape, not a handle's
            elif port < len(recorded):
                self._builder.refine(value, static_shape(recorded[port]))
            if value.dtype in _INDEX_TYPES:
                self._scope.tracker.record(ref, converted)

    def _known(self, node: Node, count: int) -> dict[int, ir.Value]:
        if node.defect:
            raise UnsupportedError(node.defect)
        if node.op in CONVERSIONS and not (node.op == "PlaceholderWithDefault" and _has_fixed_default(node)):
            return dict(enumerate(self._apply_conversion(node, count)))
        if count > 1 and node.op in ("Const", "Placeholder", "PlaceholderWithDefault", *VARIABLES):
            raise InputError(f"it has no output {count - 1}")
        if node.op == "Const":
            return {0: self._constant(node, f"{node.name}:0")}
        if node.op in ("Placeholder", "PlaceholderWithDefault"):
            return {0: self._placeholder(node)}
        if node in self._weights:
            return {0: self._builder.stored(f"{node.name}:0", self._weights[node])}
        raise UnsupportedError

    def _apply_conversion(self, node: Node, count: int) -> list[ir.Value]:
        conversion = CONVERSIONS[node.op]
        if len(node.inputs) < conversion.arity:
            raise InputError(f"it has {len(node.inputs)} inputs, and needs {conversion.arity}")
        op = Op(self._scope, node)
        op.adopt_declared_type(conversion.typed)
        first_new = len(self._builder.nodes)
        result = conversion.convert(op)
        values = [result] if isinstance(result, ir.Value) else list(result)
        if len(values) < count:
            raise UnsupportedError(f"output {count - 1}")
        own = {value for made in self._builder.nodes[first_new:] for value in made.outputs}
        for port, value in enumerate(values):
            if value not in own:
                values[port] = value = op.emit("Identity", value)
            own.discard(value)
            value.name = self._builder.unique(f"{node.name}:{port}")
        return values

    def _constant(self, node: Node, name: str) -> ir.Value:
        tensor = node.need("value", "tensor")
        if numeric_type(tensor.dtype) is None:
            raise UnsupportedError(f"of type {type_name(tensor.dtype)}")
        constant = Constant(tensor)
        value = self._builder.stored(name, constant.lazy())
        self._splats[value] = constant.splat_bytes, node.name
        return value

    def _placeholder(self, node: Node) -> ir.Value:
        if (dtype := element_type(number := node.need("dtype", "type"))) is None:
            raise UnsupportedError(f"of type {type_name(number)}")
        value = self._builder.value(f"{node.name}:0", dtype, _declared_shape(node))
        if node.op == "PlaceholderWithDefault":  # in ONNX, an input that is an initializer too
            default = self._constant(source(node.inputs[0]).node, f"{node.name}:default")
            value.const_value, self._splats[value] = default.const_value, self._splats[default]
        self._inputs[value] = node
        return value

    def _make_opaque(self, node: Node, ports: list[int], reason: str) -> dict[int, ir.Value]:
        listed = node.listed("output_types", "type") or node.listed("Tout", "type")
        shapes = node.listed("output_shapes", "shape")
        values = {}
        for port in ports:
            dtype = element_type(listed[port] if port < len(listed) else _guess_type(node))
            shape = static_shape(shapes[port]) if port < len(shapes) else None
            if node.op in VARIABLES:
                shape = _declared_shape(node)
            values[port] = self._builder.value(f"{node.name}:{port}", dtype, shape)
        self._scope.guessed.update(values.values())
        inputs = [self._scope.values[ref] for ref in node.inputs]
        # The name keeps two nodes with the same inputs from being taken for one.
        made = self._builder.add(
            node, OPAQUE_DOMAIN, node.origin.op, inputs, list(values.values()), {"name": node.name}
        )
        self._opaque[made] = node, reason
        return values

    def finish(self, endpoints: Endpoints, keep_unused_inputs: bool) -> tuple[ir.Model, list[str]]:
        """The model, and what keeps it from running."""
        outputs = self._distinct_outputs(endpoints)
        nodes, read = self._drop_unneeded(outputs)
        declared = set(endpoints.inputs.values()) if keep_unused_inputs else set()
        inputs = {value: node for value, node in self._inputs.items() if value in read or node in declared}
        self._name_endpoints(inputs, dict(zip(endpoints.outputs, outputs, strict=True)), read)
        initializers = [value for value in read if value.const_value is not None]
        self._check_splats(initializers)
        opaque = [self._opaque[node] for node in nodes if node in self._opaque]
        graph = ir.Graph(
            list(inputs),
            outputs,
            nodes=nodes,
            initializers=initializers,
            opset_imports={"": OPSET, OPAQUE_DOMAIN: 1} if opaque else {"": OPSET},
            name="tensorflow",
        )
        return ir.Model(graph, ir_version=_IR_VERSION, producer_name="fusematch"), describe_missing(opaque)

    def _distinct_outputs(self, endpoints: Endpoints) -> list[ir.Value]:
        outputs: dict[ir.Value, None] = {}
        for name, ref in endpoints.outputs.items():
            value = self._scope.values[ref]
            is_itself = value in self._inputs and ref.node.name == name
            if value in outputs or (value.producer() is None and not is_itself):
                [value] = self._builder.standard(ref.node, "Identity", [value], 1, {})
            outputs[value] = None
        return list(outputs)

    def _drop_unneeded(self, outputs: list[ir.Value]) -> tuple[list[ir.Node], dict[ir.Value, None]]:
        """Conversions leave behind what they turned into attributes, or gave up on."""
        read = dict.fromkeys(outputs)
        kept = []
        for node in reversed(self._builder.nodes):
            if any(value in read for value in node.outputs):
                kept.append(node)
                read.update(dict.fromkeys(value for value in node.inputs if value is not None))
            else:
                for position in range(len(node.inputs)):
                    node.replace_input_with(position, None)
        return kept[::-1], read

    def _name_endpoints(
        self, inputs: dict[ir.Value, Node], outputs: dict[str, ir.Value], read: dict[ir.Value, None]
    ) -> None:
        names = {node.name: value for value, node in inputs.items()}
        for name, value in outputs.items():
            if names.setdefault(name, value) is not value:
                names[fresh := self._builder.unique(f"{name}_output")] = value
                self.notes.append(f"output {name!r} is named {fresh!r}, because an input has its name")
        for value in read:
            if value.name in names:
                value.name = self._builder.unique(f"{value.name}")
        for name, value in names.items():
            value.name = name

    def _check_splats(self, initializers: list[ir.Value]) -> None:
        splats = [self._splats[value] for value in initializers if value in self._splats]
        if (total := sum(size for size, _ in splats)) > MAX_SPLAT_BYTES:
            raise InputError(
                f"constants of one repeated value, such as {max(splats)[1]!r}, would take {total:,} bytes; "
                f"the limit is {MAX_SPLAT_BYTES:,}"
            )


def _has_fixed_default(node: Node) -> bool:
    return bool(node.inputs) and source(node.inputs[0]).node.op == "Const"


def _declared_shape(node: Node) -> StaticShape | None:
    shape = node.get("shape", "shape")
    return None if shape is None else static_shape(shape)


def _guess_type(node: Node) -> int:
    """An unknown op's likely result type. A known op that reads the result has the last word."""
    attributes = (node.attributes[name] for name in _RESULT_TYPE_ATTRIBUTES if name in node.attributes)
    return next((attribute.type for attribute in attributes if attribute.type), 0)
