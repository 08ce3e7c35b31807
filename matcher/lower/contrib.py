"""onnxruntime's own norms, GELUs and products, from the instructions of ONNX's."""

import onnx_ir as ir

from matcher.graph.facts import shape_of
from matcher.graph.operands import schema_of
from matcher.lower import products, rows
from matcher.lower.context import Lowering, Site, rank_of
from matcher.lower.program import Instruction
from matcher.ops import name_of


def lacks_a_schema(node: ir.Node, opset: int) -> bool:
    """onnxruntime has some ops of its own in ONNX's domain. In a function they crash it, or fail to load."""
    return not node.domain and ((schema := schema_of(node.op_type, opset)) is None or schema.deprecated)


def gives_the_embedded_sum(node: ir.Node) -> bool:
    """onnxruntime infers a wrong type for it, and lets that pass in a graph but not in a function."""
    return name_of(node) == "com.microsoft.EmbedLayerNormalization" and len(node.outputs) > 2


def require_standard_form(site: Site) -> None:
    """Behind a native node, export/norms.py spells out such a norm."""
    if gives_the_embedded_sum(site.node):
        raise site.unsupported("with its sum")
    if not lacks_a_schema(site.node, site.opset):
        return
    if site.node.op_type not in ("LayerNormalization", "SimplifiedLayerNormalization"):
        raise site.unsupported(f"at opset {site.opset}")
    if site.setting("axis") >= 0 and rank_of(site.value(0)) is None:
        raise site.unsupported("on a tensor of unknown rank")


def _skip(site: Site) -> Instruction:
    """onnxruntime goes through the skip's sequences in turn, however many there are."""
    shape, of_skip = (shape_of(value) for value in filter(None, site.node.inputs[:2]))
    if not shape or not of_skip:
        raise site.unsupported("on a tensor of unknown rank")
    skip = site.operand(1)
    if len(of_skip) < 3 or of_skip[0] in (1, shape[0]):
        return skip
    return site(
        "take", skip, site("fmod", site("positions", site.x, numbers=[0]), site("size", skip, numbers=[0]))
    )


def _skip_norm(op: str, shift_at: int | None, bias_at: int) -> Lowering:
    def lower(site: Site) -> list[Instruction]:
        if site.wants(1) or site.wants(2):  # onnxruntime leaves them unwritten
            raise site.unsupported("with its statistics")
        total = site.plus(site("add", site.x, _skip(site)), bias_at)
        normal = site.along(op, total, parameter=site.setting("epsilon"))
        result = site("mul", normal, site.operand(2))
        result = result if shift_at is None else site.plus(result, shift_at)
        return [result, result, result, total]

    return lower


def _fused_operand(site: Site, position: int, letter: str) -> list[int]:
    """The order of axes in which FusedMatMul reads an operand."""
    batch_first, flipped = (site.setting(f"{name}{letter}", 0) for name in ("transBatch", "trans"))
    rank = rank_of(site.value(position))
    if rank is None and (batch_first or flipped):
        raise site.unsupported("that transposes a tensor of unknown rank")
    if flipped and rank != 1 and letter == "A" and (rank_of(site.value(1 - position)) or 1) == 1:
        raise site.unsupported("of a transposed matrix and a vector")  # onnxruntime misreads it
    order = list(range(rank or 0))
    if batch_first and len(order) > 2:
        order = [*order[1:-1], 0, order[-1]]
    return [*order[:-2], *order[:-3:-1]] if flipped else order


def _fused_matmul(site: Site) -> Instruction:
    product = products.product(site, _fused_operand(site, 0, "A"), _fused_operand(site, 1, "B"))
    return site.scaled(product, site.setting("alpha"))


LOWERINGS: dict[str, Lowering] = {
    "SimplifiedLayerNormalization": rows.rms_norm,
    "com.microsoft.SkipLayerNormalization": _skip_norm("layer_norm", 3, 4),
    "com.microsoft.SkipSimplifiedLayerNormalization": _skip_norm("rms_norm", None, 3),
    "com.microsoft.BiasGelu": lambda site: site("gelu_erf", site.plus(site.x, 1)),
    "com.microsoft.FastGelu": lambda site: site("gelu_tanh", site.plus(site.x, 1)),
    "com.microsoft.FusedMatMul": _fused_matmul,
}
