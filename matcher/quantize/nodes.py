"""Write a quantized weight with the ops that quantized files use, which stock onnxruntime runs."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from matcher.graph.builder import Builder, add_initializer
from matcher.graph.facts import FITS_FLOAT16, RESHAPE_OF, Array
from matcher.graph.products import FLOAT_ACTIVATIONS, INT8_ACTIVATIONS, NO_ROUNDING, ROUNDING_KEY, sizes_of
from matcher.normalize import opset_of
from matcher.normalize.inference import infer
from matcher.ops import has_stored_weight, is_float_product, op_of
from matcher.ops.rounding import Quantized
from matcher.quantize.schemes import Scheme, as_float16
from matcher.quantize.weights import Weight
from matcher.rewrite.analysis import Analysis

_CONTRIB = "com.microsoft"
_FIRST_OPSET_WITH_CHANNELS = 13


def store(weight: Weight, scheme: Scheme, quantized: Quantized, model: ir.Model) -> None:
    (_in_blocks if scheme.block else _by_channel)(weight, scheme, quantized, model)


def store_halves(weight: Weight, model: ir.Model) -> None:
    """Of a convolution."""
    halves = _initializer(model, weight, "halves", weight.as_filters(weight.columns()).astype(np.float16))
    for node, *_ in weight.products:
        _read_through(node, model, "Cast", [halves], {"to": ir.DataType.FLOAT})


def _read_through(
    node: ir.Node,
    model: ir.Model,
    op_type: str,
    inputs: Sequence[ir.Value],
    settings: Mapping[str, int],
    domain: str = "",
) -> None:
    """The product's weight becomes the result of that op."""
    assert node.graph is not None
    builder = Builder(node.graph, opset_of(model))
    node.replace_input_with(1, builder.op(op_type, inputs, settings, domain))
    node.graph.insert_before(node, builder.nodes)
    infer(builder.nodes[0], builder.opset)


def centre(weight: Weight, mean: Array, quantized: Quantized, analysis: Analysis) -> None:
    """Take `mean` off the products' inputs, and add what it would have given as their bias."""
    model = analysis.source.model
    shift = _initializer(model, weight, "mean", mean)
    bias = _initializer(model, weight, "bias", quantized.restored() @ mean)
    for node, *_ in weight.products:
        assert node.graph is not None
        builder = Builder(node.graph, opset_of(model))
        node.replace_input_with(0, builder.op("Sub", [node.inputs[0], shift]))
        node.resize_inputs(3)
        node.replace_input_with(2, bias)
        node.graph.insert_before(node, builder.nodes)
        infer(builder.nodes[0], builder.opset)
        for group in (group for group in analysis.groups if node in group.nodes):
            group.nodes.insert(group.nodes.index(node), builder.nodes[0])


def allow_rounded_attention(nodes: Iterable[ir.Node]) -> None:
    """In int16 beside projections in int8, and in bfloat16 beside those in bfloat16."""
    for node in nodes:
        is_computed = is_float_product(node) and not has_stored_weight(node)
        if is_computed or op_of(node).attends:
            node.metadata_props[ROUNDING_KEY] = "attention"


def keep_float32(nodes: Iterable[ir.Node]) -> None:
    """Under bfloat16, which lowering gives to every other product."""
    for node in nodes:
        if op_of(node).multiplies:
            node.metadata_props[ROUNDING_KEY] = NO_ROUNDING


def _by_channel(weight: Weight, scheme: Scheme, quantized: Quantized, model: ir.Model) -> None:
    domain = "" if opset_of(model) >= _FIRST_OPSET_WITH_CHANNELS else _imported(model)
    scales = _initializer(model, weight, "scales", quantized.scales[:, 0])
    codes: dict[bool, ir.Value] = {}
    for node, _, by_columns in weight.products:
        if by_columns not in codes:
            array = quantized.codes if by_columns else np.ascontiguousarray(quantized.codes.T)
            array = weight.as_filters(array) if weight.order else array
            codes[by_columns] = _initializer(model, weight, "codes", array)
        axis = weight.order[0] if weight.order else int(not by_columns)
        _read_through(node, model, "DequantizeLinear", [codes[by_columns], scales], {"axis": axis}, domain)
        node.metadata_props[ROUNDING_KEY] = scheme.activations


def _in_blocks(weight: Weight, scheme: Scheme, quantized: Quantized, model: ir.Model) -> None:
    n, k = weight.shape
    array: Array = quantized.codes.view(np.uint8)
    array += np.uint8(2 ** (scheme.bits - 1))
    if scheme.bits == 4:
        array = array[:, 0::2] | array[:, 1::2] << 4
    shape = (n, quantized.scales.shape[1], scheme.block * scheme.bits // 8)
    codes = _initializer(model, weight, "table", array)  # what nothing reads is not written
    blocks = _initializer(model, weight, "codes", array.reshape(shape))
    RESHAPE_OF.set(blocks, codes)
    # Not halves behind a Cast: unless that is folded, onnxruntime's MatMulNBits gives zeros.
    scales = _initializer(model, weight, "scales", quantized.scales)
    FITS_FLOAT16.set(scales, np.array_equal(as_float16(quantized.scales), quantized.scales))
    settings = {"bits": scheme.bits, "block_size": scheme.block}

    for node, *_ in weight.products:
        bias = [None, None, node.inputs[2]] if len(node.inputs) > 2 and node.inputs[2] else []
        level = INT8_ACTIVATIONS if scheme.activations == "blocks" else FLOAT_ACTIVATIONS
        attributes = {**settings, "K": k, "N": n, "accuracy_level": level}
        _become(node, model, "MatMulNBits", [node.inputs[0], blocks, scales, *bias], attributes)
        if scheme.activations == "fine":
            node.metadata_props[ROUNDING_KEY] = scheme.activations
    for lookup in weight.lookups:
        if len(entries := (sizes_of(lookup.operand) or ())[:-1]) != len(codes.shape or ()) - 1:
            codes = _initializer(model, weight, "table", array.reshape(*entries, -1))
            scales = _initializer(model, weight, "scales", quantized.scales.reshape(*entries, -1))
        attributes = {**settings, "gather_axis": 0, "quantize_axis": len(entries)}
        _become(
            lookup.node, model, "GatherBlockQuantized", [codes, lookup.node.inputs[1], scales], attributes
        )


def _imported(model: ir.Model) -> str:
    model.opset_imports.setdefault(_CONTRIB, 1)
    return _CONTRIB


def _initializer(model: ir.Model, weight: Weight, part: str, array: Array) -> ir.Value:
    """In the main graph, where every body can see it."""
    return add_initializer(model.graph, ir.Tensor(array), f"{weight.value.name}_{part}")


def _become(
    node: ir.Node,
    model: ir.Model,
    op_type: str,
    inputs: Sequence[ir.Value | None],
    attributes: Mapping[str, int],
) -> None:
    node.domain, node.op_type = _imported(model), op_type
    node.resize_inputs(len(inputs))
    for position, value in enumerate(inputs):
        node.replace_input_with(position, value)
    node.attributes.clear()
    node.attributes.update({name: ir.AttrInt64(name, number) for name, number in attributes.items()})
