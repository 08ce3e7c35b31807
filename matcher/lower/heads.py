"""Heads, as [batch, heads, tokens, head size], and their rotation to a position."""

from matcher.graph.facts import Shape, shape_of
from matcher.lower.context import Lowering, Rotation, Site, rank_of
from matcher.lower.program import Instruction
from matcher.lower.views import never_from_the_end

_HEADS_FIRST = (0, 2, 1, 3)
_END = 2**62


def to_heads(site: Site, x: Instruction, heads: int) -> Instruction:
    if (known := site.context.heads.get((x, heads))) is not None:
        return known
    return site("transpose", site("split_axis", x, numbers=[2, heads]), numbers=_HEADS_FIRST)


def from_heads(site: Site, x: Instruction) -> Instruction:
    return site("merge_axes", site("transpose", x, numbers=_HEADS_FIRST), numbers=[2])


def last_size(site: Site, position: int) -> int | None:
    value = site.value(position)
    size = ((shape_of(value) if value else None) or (None,))[-1]
    return size if isinstance(size, int) else None


def stretches(operand: Shape, other: Shape) -> bool:
    """Whether broadcasting may widen an axis of `other` that is known to have size 1."""
    return any(theirs == 1 and own != 1 for own, theirs in zip(operand, other, strict=True))


def rotated(site: Site, x: Instruction, rotation: Rotation) -> Instruction:
    """Spelled out. An `attend` that reads the result turns the heads itself, and leaves this unused."""
    size = rotation.width or _END

    def pair(of: Instruction) -> list[Instruction]:
        if rotation.interleaved:
            return [site("slice", of, numbers=[3, i, _END, 2]) for i in (0, 1)]
        return [site("split", of, numbers=[3, i, 2]) for i in (0, 1)]

    real, imaginary = pair(site("slice", x, numbers=[3, 0, size, 1]))
    cos, sin = ([table] * 2 if rotation.by_pairs else pair(table) for table in (rotation.cos, rotation.sin))
    parts = [
        site("sub", site("mul", real, cos[0]), site("mul", imaginary, sin[0])),
        site("add", site("mul", real, sin[1]), site("mul", imaginary, cos[1])),
    ]
    if rotation.interleaved:
        pairs = site("concat", *(site("unsqueeze", part, numbers=[4]) for part in parts), numbers=[4])
        parts = [site("merge_axes", pairs, numbers=[3])]
    result = site("concat", *parts, site("slice", x, numbers=[3, size, _END, 1]), numbers=[3])
    site.context.rotations[result] = (x, rotation)
    return result


def _rotary_op(site: Site, tables: list[Instruction], heads: int, columns: int | None) -> Instruction:
    """`tables` are [batch, tokens, columns]."""
    cos, sin = (site("unsqueeze", table, numbers=[1]) for table in tables)
    width = site.setting("rotary_embedding_dim", 0) or 2 * (columns or 0)
    if width % 2:
        raise site.unsupported("that turns an odd number of elements")
    if columns and width != 2 * columns:  # onnxruntime reads a wider table as if it had shorter rows
        raise site.unsupported("whose tables are not as wide as what turns")
    rotation = Rotation(cos, sin, width, bool(site.setting("interleaved", 0)))
    if (rank := rank_of(site.value(0))) is None and heads:
        raise site.unsupported("on a tensor of unknown rank")
    if rank != 3:
        return rotated(site, site.x, rotation)
    result = rotated(site, to_heads(site, site.x, heads), rotation)
    flat = from_heads(site, result)
    site.context.heads[flat, heads] = result
    return flat


def _standard_rotary(site: Site) -> Instruction:
    tables = [site.operand(i) for i in (1, 2)]
    if site.value("position_ids") is not None:
        positions = never_from_the_end(site, site.operand("position_ids", any_type=True))
        tables = [site("take", table, positions) for table in tables]
    return _rotary_op(site, tables, site.setting("num_heads", 0), last_size(site, 1))


def _onnxruntimes_rotary(site: Site) -> Instruction:
    rank, hidden, columns = rank_of(site.value(0)), last_size(site, 0), last_size(site, 2)
    if rank is None or not hidden or not columns or rank_of(site.value(1)) is None:
        raise site.unsupported("on tensors of unknown sizes")
    if site.setting("scale") != 1 or site.setting("is_packed_batching"):
        raise site.unsupported("with a scale or packed batches")
    positions = never_from_the_end(site, site.operand(1, any_type=True))
    if rank_of(site.value(1)) != 2:  # the position of the first token
        steps = site("unsqueeze", site("positions", site.x, numbers=[-2]), numbers=[0])
        positions = site("add", steps, positions)
    heads = site.setting("num_heads") if site.setting("rotary_embedding_dim") else hidden // (2 * columns)
    return _rotary_op(site, [site("take", site.operand(i), positions) for i in (2, 3)], heads, columns)


def _emitted_rotation(site: Site) -> Instruction:
    x, *tables = (shape_of(value) or () for value in filter(None, site.node.inputs))
    if any(stretches(table, x) for table in tables):
        raise site.unsupported("whose tables stretch the heads")
    return rotated(
        site, site.x, Rotation(site.operand(1), site.operand(2), site.setting("width"), by_pairs=False)
    )


LOWERINGS: dict[str, Lowering] = {
    "RotaryEmbedding": _standard_rotary,
    "com.microsoft.RotaryEmbedding": _onnxruntimes_rotary,
    "kernel.Rotate": _emitted_rotation,
}
