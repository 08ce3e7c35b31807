"""What no replacement may do, whatever its rule says. Each check raises BuildError."""

from collections.abc import Callable, Collection, Iterator, Sequence

import onnx
import onnx_ir as ir

from matcher.engine.search.match import Match
from matcher.engine.search.operands import uniform_of
from matcher.graph import dims
from matcher.graph.builder import BuildError
from matcher.graph.facts import Shape, shape_of
from matcher.graph.nesting import bodies_of
from matcher.graph.region import escapes
from matcher.ops import op_of
from matcher.rewrite.contrib import kernel_types
from matcher.rewrite.spelling import formal_types


def _type_name(dtype: ir.DataType) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(dtype).lower()})"


def _lacks_a_kernel(node: ir.Node, opset: int) -> bool:
    """onnxruntime runs float16 on float32 kernels, and an op with no kernel at all by its definition."""
    types = {
        formal_types("", node.op_type, position, opset)[0]: value.dtype
        for position, value in enumerate(() if node.domain else node.inputs)
        if value is not None and value.dtype not in (None, ir.DataType.FLOAT, ir.DataType.FLOAT16)
    }
    if set(types.values()) <= {ir.DataType.INT64} and node.outputs[0].dtype != ir.DataType.INT64:
        return False  # spares most models the import of onnxruntime
    kernels = kernel_types(node.op_type, opset)
    names = {variable: _type_name(dtype) for variable, dtype in types.items() if dtype}
    return bool(kernels) and not any(
        all(name in kernel.get(variable, [name]) for variable, name in names.items()) for kernel in kernels
    )


def check_still_runs(match: Match, computed: Collection[ir.Node], opset: int) -> None:
    lacking = next((node for node in computed if _lacks_a_kernel(node, opset)), None)
    if lacking and not any(_lacks_a_kernel(node, opset) for node in match.core):
        raise BuildError(f"onnxruntime has no {lacking.op_type} for these types at opset {opset}")


def check_types(node: ir.Node, opset: int) -> None:
    chosen: dict[str, ir.DataType] = {}
    for position, value in enumerate(node.inputs):
        variable, types = formal_types(node.domain, node.op_type, position, opset)
        if types and value is not None and value.dtype is not None and isinstance(value.type, ir.TensorType):
            name = _type_name(value.dtype)
            if name not in types or chosen.setdefault(variable, value.dtype) != value.dtype:
                raise BuildError(f"{node.op_type} cannot take a {name} as its input {position + 1} here")


def check_same_form(
    match: Match, old: ir.Value, new: ir.Value, nodes: Sequence[ir.Node], strict: bool
) -> None:
    """A `strict` check also refuses sizes that are known as formulas, but not known to be equal."""
    before, after = shape_of(old), shape_of(new)
    what = node.op_type if (node := new.producer()) in nodes and node else "the replacement"
    differs = new.dtype is not None and old.dtype is not None and new.dtype != old.dtype
    strict = strict and not any(node.domain for node in nodes)
    if before is not None and after is not None:
        own = {*match.core, *nodes}
        differs |= len(before) != len(after) or any(
            dims.as_usual(a) != dims.as_usual(b)
            and _is_formula(a, own, strict)
            and _is_formula(b, own, strict)
            for a, b in zip(before, after, strict=False)
        )
    elif before is not None and strict:  # with all its inputs known, only an invalid op has no shape
        differs |= all(shape_of(value) is not None for value in inputs_of(nodes))
    if differs:
        raise BuildError(f"{what} would give another type or shape than the matched nodes")
    if before is None or before != after:
        _check_no_broadcast_lost(match, {*inputs_of(nodes), new}, what)


def _is_formula(size: dims.Dim, own: Collection[ir.Node], symbolic: bool) -> bool:
    """Whether shape inference followed the size through the old or the new nodes."""
    return isinstance(size, int) or (
        symbolic
        and all(
            atom.axis_of[0].producer() not in own
            if atom.axis_of
            else atom.function == "broadcast" and all(_is_formula(x, own, True) for x in atom.operands)
            for atom in dims.atoms_of(size)
        )
    )


def _check_no_broadcast_lost(match: Match, kept: Collection[ir.Value], what: str) -> None:
    """There are no shapes to compare. But a literal of shape [1, 1, 1] or [8] can enlarge a result."""
    for node in (node for node in match.core if op_of(node).elementwise):
        operands = [value for value in node.inputs if value is not None]
        literals = [value for value in operands if value not in kept and uniform_of(value) is not None]
        others = [shape_of(value) or () for value in operands if value not in literals]
        if others and not all(_fits_into(shape_of(value), others) for value in literals):
            raise BuildError(f"a constant of {node.op_type} adds axes or elements, which {what} would not")


def _fits_into(shape: Shape | None, others: Sequence[Shape]) -> bool:
    return shape is not None and all(
        any(len(other) >= back and size in (1, other[-back]) for other in others)
        for back, size in enumerate(reversed(shape), 1)
    )


def inputs_of(nodes: Collection[ir.Node]) -> Iterator[ir.Value]:
    inside = set(nodes)
    return (value for node in nodes for value in node.inputs if value and value.producer() not in inside)


def upstream(values: Collection[ir.Value], follows: Callable[[ir.Node], bool]) -> set[ir.Value]:
    """The values, and all that they depend on through the nodes that `follows` accepts."""
    reached, pending = set(values), list(values)
    while pending:
        if (node := pending.pop().producer()) is not None and follows(node):
            readers = [node, *(inner for body in bodies_of(node) for inner in body.all_nodes())]
            fresh = {value for reader in readers for value in reader.inputs if value} - reached
            reached |= fresh
            pending += fresh
    return reached


def check_no_cycle(
    old: Sequence[ir.Value], read: Collection[ir.Value], may_follow_a_root: Callable[[ir.Node], bool]
) -> None:
    if not upstream(read, may_follow_a_root).isdisjoint(old):
        raise BuildError("the replacement would depend on a value that it replaces")


def _is_costly(node: ir.Node) -> bool:
    op = op_of(node)
    return not (op.elementwise or op.moves or op.reduces or op.reads_shape or op.fills or op.name == "Pad")


def check_no_work_repeated(match: Match, read: Collection[ir.Value], computed: Collection[ir.Node]) -> None:
    """`read` are the replacement's inputs, and `computed` its nodes that will not be folded."""
    if not any(map(_is_costly, computed)):
        return
    inside = set(match.core)
    inner = [value for node in inside for value in node.outputs if value not in match.roots]

    def needed_for(values: Collection[ir.Value]) -> set[ir.Node | None]:
        found = upstream(values, lambda node: node in inside)
        return {value.producer() for value in found if value not in match.roots}

    staying = needed_for([value for value in inner if escapes(value, inside | set(computed))]) - needed_for(
        read
    )
    if costly := sorted(node.op_type for node in inside if node in staying and _is_costly(node)):
        raise BuildError(f"other nodes read its {costly[0]}, which would then be computed twice")
