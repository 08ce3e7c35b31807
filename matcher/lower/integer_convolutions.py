"""ConvInteger, with the quantization before it and the bias after it.

Both operands keep the file's codes. Their products are summed in float32, where the kernels need fewer of
them than onnxruntime does in integers.
"""

import onnx_ir as ir

from matcher.lower.context import FLOAT, Grid, Lowering, Site, rank_of
from matcher.lower.formats import T
from matcher.lower.program import Instruction
from matcher.lower.quantized import centred
from matcher.lower.windows import convolved
from matcher.ops import name_of

_INT32_END = 2.0**31


def lowering_for(node: ir.Node) -> Lowering | None:
    """Only for the nodes that serve such a convolution. Other integers have no kernels."""
    if not node.outputs or node.outputs[0].dtype not in (T.INT32, T.UINT8):
        return None
    name, readers = name_of(node), node.outputs[0].consumers()
    if name == "DynamicQuantizeLinear":
        return _quantize if any(lowering_for(reader) is _convolve for reader in readers) else None
    if name == "ConvInteger":
        return _convolve if _becomes_floats(node) or (readers and all(map(_adds_a_bias, readers))) else None
    if name == "Add":
        return _add if _adds_a_bias(node) else None
    if name in ("Cast", "Reshape"):
        serves = readers and all(lowering_for(reader) in (_add, _reshape) for reader in readers)
        return (_cast if name == "Cast" else _reshape) if serves else None
    return None


def rounds_a_bias(node: ir.Node) -> bool:
    """Whether it is a part of Reshape(Cast(Floor(bias / step))), on the way to such a convolution's sums."""
    if name_of(node) not in ("Div", "Floor"):
        return lowering_for(node) in (_cast, _reshape)
    return bool(readers := node.outputs[0].consumers()) and all(map(rounds_a_bias, readers))


def _becomes_floats(node: ir.Node) -> bool:
    sums = node.outputs[0]
    casts = (name_of(reader) == "Cast" and reader.outputs[0].dtype == FLOAT for reader in sums.consumers())
    return not sums.is_graph_output() and all(casts)


def _adds_a_bias(node: ir.Node) -> bool:
    sources = (source for value in node.inputs if value and (source := value.producer()))
    return name_of(node) == "Add" and "ConvInteger" in map(name_of, sources) and _becomes_floats(node)


def _quantize(site: Site) -> list[Instruction]:
    if (rank_of(site.value(0)) or 0) < 3:
        raise site.unsupported("on a tensor of unknown rank")

    def extreme(op: str) -> Instruction:  # over the channels first, which are neighbours in memory
        by_pixels = site.along(f"reduce_{op}", site.x, [1])
        return site(op, site.along(f"reduce_{op}", by_pixels, [0], onwards=True, keepdims=False), 0)

    low = extreme("min")
    span = site("sub", extreme("max"), low)
    scale = site("where", span, site("div", span, 255), 1)
    zero = site("round", site("min", site("div", site("abs", low), scale), 255))
    rounded = site("requantize", site.x, scale, zero)
    codes = site("add", site("round", site("div", rounded, scale)), zero)
    site.context.grids[codes] = Grid(scale, zero)
    site.context.rounded[codes] = (rounded, site.node.outputs[1], site.node.outputs[2])
    return [codes, scale, zero]


def _convolve(site: Site) -> Instruction:
    product = site.product()
    if product.weight is None or rank_of(product.left.zero):
        raise site.unsupported("unless its weight is a constant, and it is not depthwise")
    codes = site.operand(product.left.value, any_type=True)
    rounded, _, zero = site.context.rounded.get(codes, (None, None, None))
    if rounded and zero is product.left.zero and codes in site.context.grids:  # so the codes are never made
        return site("div", convolved(site, product, rounded), site.context.grids[codes].scale)
    return convolved(site, product, centred(site, product.left))


def _add(site: Site) -> Instruction:
    return site("add", site.operand(0, any_type=True), site.operand(1, any_type=True))


def _cast(site: Site) -> Instruction:
    """Towards zero. What int32 cannot hold becomes its lowest number, as on x86."""
    size = site("floor", site("abs", site.x))
    return site("where", site("less", size, _INT32_END), site("mul", size, site("sign", site.x)), -_INT32_END)


def _reshape(site: Site) -> Instruction:
    x = site.operand(0, any_type=True)
    return site("reshape", x, site.shape_operand(1), numbers=[site.setting("allowzero", 0)])
