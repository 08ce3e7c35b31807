"""The outputs that have padded rows, and the ops that say which rows those are.

A row is padded if every attention's mask hides it. The user asks for zeros there, so no proof is needed.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass

import onnx_ir as ir

from matcher.graph.products import Quantizer
from matcher.ops import Conversion, op_of, product_of
from matcher.padding.axes import FLOATS, dims_of, grows_a_cache
from matcher.padding.masks import FIRST_OPSET, Masking, MaskWriter, deepest_fill, masking_of
from matcher.padding.peaks import Peaks, ancestors_of
from matcher.padding.streams import Flow

_HIDDEN = 1000  # how far below 0 a padded key's bias lies
_HIDDEN_IN_A_CACHE = 6e4  # the keys themselves become zeros, so no score may bridge this


@dataclass(frozen=True)
class Padded:
    """Outputs that have the same tokens."""

    outputs: list[ir.Value]  # with the tokens on axis 1
    caches: list[ir.Node]  # each appends new keys or values to a past
    maskings: list[Masking]
    shares_scales: bool  # a quantization goes by whole tensors, padding included, so no work can be saved

    @property
    def depth(self) -> float:
        return _HIDDEN_IN_A_CACHE if self.zeroed_caches else _HIDDEN

    @property
    def zeroed_caches(self) -> list[ir.Node]:
        is_deep = not any(0 < deepest_fill(each) < _HIDDEN_IN_A_CACHE for each in self.maskings)
        return [node for node in self.caches if is_deep and node.outputs[0].is_graph_output()]

    @property
    def names(self) -> list[str]:
        return [value.name or "" for value in (*self.outputs, *(n.outputs[0] for n in self.zeroed_caches))]

    def past_length(self, writer: MaskWriter) -> ir.Value:
        past = self.caches[0].inputs[0]
        assert past is not None
        return writer.op("Slice", writer.op("Shape", past), starts=[2], ends=[3])

    def real_rows(self, writer: MaskWriter) -> ir.Value:
        """[batch, tokens]. A soft value of the model's own mask is no padding, however low its bias."""
        biases = writer.biases(self.maskings)
        flags = [writer.op("Greater", writer.highest(bias), -self.depth) for bias in biases]
        for given in dict.fromkeys(value for each in self.maskings for value in _inputs_behind(each)):
            if given.dtype in FLOATS and len(dims_of(given)) == 2:
                soft = writer.cast(given)
                flags.append(writer.op("And", writer.op("Greater", soft, 0), writer.op("Less", soft, 1)))
        real = writer.either(flags)
        if self.caches:
            real = writer.op("Slice", real, starts=self.past_length(writer), ends=[2**62], axes=[1])
        # With its keys as they were, a real query that sees none of them clearly is still right.
        return writer.or_whole(real, biases if self.zeroed_caches else [], least=-self.depth)


def padded_outputs(model: ir.Model, opaque: Container[ir.Node] = ()) -> list[Padded]:
    flow = Flow(model, opaque, exact=False)
    if flow.opset < FIRST_OPSET or not flow.attentions:
        return []
    peak, found = Peaks(flow.opset, {}), dict[object, Padded]()
    for output in dict.fromkeys(model.graph.outputs):
        if output.dtype not in FLOATS or not (node := output.producer()) or grows_a_cache(node):
            continue
        if not (stream := next((s for s in flow.streams({output: 1}) if output in s.axes), None)):
            continue
        attentions = [each for each in stream.attentions if each.result in stream.axes]
        maskings = [each for each in (masking_of(a, peak) for a in attentions) if _may_hide(each)]
        nodes = [node for value in stream.axes if (node := value.producer())]
        caches = [node for node in nodes if grows_a_cache(node)]
        if maskings and len(caches) in (0, 2 * len(attentions)):
            padded = Padded([], caches, maskings, any(map(_scales_by_tensor, nodes)))
            found.setdefault(frozenset(attentions), padded).outputs.append(output)
    return list(found.values())


def _scales_by_tensor(node: ir.Node) -> bool:
    product = product_of(node)
    return op_of(node).conversion is Conversion.DYNAMIC or bool(
        product and product.quantizer is Quantizer.TENSOR
    )


def _inputs_behind(masking: Masking) -> Iterator[ir.Value]:
    """Those of the model whose contents the mask depends on."""
    masks = [step.value for step in masking.steps]
    readers = (node for node in ancestors_of(masks) if not op_of(node).reads_shape)
    values = {value for node in readers for value in node.inputs}.union(masks)
    graph = masking.attention.nodes[0].graph
    return (value for value in graph.inputs if value in values) if graph else iter(())


def _may_hide(masking: Masking) -> bool:
    inputs = list(_inputs_behind(masking))
    return bool(inputs) and not 1 < deepest_fill(masking) < _HIDDEN
