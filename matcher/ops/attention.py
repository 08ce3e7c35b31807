"""Attention and rotary embeddings as single ops."""

from functools import partial

import onnx_ir as ir

from matcher.graph import dims
from matcher.graph.dims import Dim
from matcher.graph.products import Ports
from matcher.ops import shapes
from matcher.ops.row import Op, Rounding, Sketch
from matcher.ops.sampling import operands as o
from matcher.ops.shapes import input_shape, optional_input

_row = partial(Op, rounding=Rounding.SUMMED)
_attention = partial(_row, attends=True)


def _heads(node: ir.Node, name: str = "num_heads") -> int:
    return node.attributes[name].as_int()


def _projected_width(node: ir.Node, part: int) -> Dim:
    widths = node.attributes.get_ints("qkv_hidden_sizes")
    return widths[part] if widths else dims.quotient(input_shape(node, 1)[1], 3)


def _projected(node: ir.Node, opset: int) -> Sketch:
    return [*input_shape(node)[:2], _projected_width(node, 2)]


def _stacked_cache(node: ir.Node, opset: int, past_at: int) -> Sketch:
    if node.attributes.get_int("past_present_share_buffer"):
        return input_shape(node, past_at)
    batch, length, _ = input_shape(node)
    if optional_input(node, past_at) is not None:
        length += input_shape(node, past_at)[3]
    return [2, batch, _heads(node), length, dims.quotient(_projected_width(node, 1), _heads(node))]


def _multi_head(node: ir.Node, opset: int) -> Sketch:
    query = input_shape(node)
    if len(query) == 5:  # packed with the key and the value
        return [*query[:2], query[2] * query[4]]
    if optional_input(node, 2) is None:
        return query
    value = input_shape(node, 2)
    return [*query[:2], value[2] if len(value) == 3 else value[1] * value[3]]


def _multi_head_cache(node: ir.Node, opset: int, new_at: int) -> Sketch:
    new, past_at, heads = input_shape(node, new_at), new_at + 5, _heads(node)
    if len(new) != 3 or optional_input(node, 8) is not None:  # ready-made, or one buffer with the past
        return [None] * 4
    past = 0 if optional_input(node, past_at) is None else input_shape(node, past_at)[2]
    return [new[0], heads, past + new[1], dims.quotient(new[2], heads)]


def _grouped_head_size(node: ir.Node) -> Dim:
    packed = optional_input(node, 1) is None
    return dims.quotient(input_shape(node)[2], _heads(node) + packed * 2 * _heads(node, "kv_num_heads"))


def _grouped(node: ir.Node, opset: int) -> Sketch:
    query = input_shape(node)
    return query if optional_input(node, 1) else [*query[:2], _grouped_head_size(node) * _heads(node)]


def _grouped_cache(node: ir.Node, opset: int) -> Sketch:
    """Its length is the larger of the past's and of an input's value."""
    size = None if node.attributes.get_int("kv_cache_bit_width") else _grouped_head_size(node)
    return [input_shape(node)[0], _heads(node, "kv_num_heads"), None, size]


def _grouped_cache_type(node: ir.Node) -> ir.DataType | None:
    typed = optional_input(node, 3) or node.inputs[0]
    return None if typed is None else typed.dtype


def _scores(node: ir.Node, opset: int) -> Sketch:
    batch, length = input_shape(node)[:2]
    return [batch, _heads(node), length, None]


_MASKED = {"num_heads": None, "scale": 0.0, "unidirectional": 0, "mask_filter_value": -10000.0}
_PROJECTING = _MASKED | {"do_rotary": 0, "past_present_share_buffer": 0}

# A scale of 0 stands for one over the root of the head size.
# fmt: off
ROWS = [
    _attention("Attention", trusts_onnx=True, sampler=o.ATTENTION),
    _row("RotaryEmbedding", shape=shapes.like_input(0), sampler=o.ROTARY),
    _row("com.microsoft.RotaryEmbedding", shape=shapes.like_input(0),
         defaults={"interleaved": 0, "num_heads": 0, "rotary_embedding_dim": 0, "is_packed_batching": 0,
                   "scale": 1.0}, sampler=o.ROTARY_BY_TABLE),
    _attention("com.microsoft.Attention", shape=_projected,
         more_results=((partial(_stacked_cache, past_at=4), 0),),
         defaults=_PROJECTING | {"qkv_hidden_sizes": (), "rotary_embedding_dim": 0}, sampler=o.HEADS),
    _attention("com.microsoft.QAttention", shape=_projected, dtype=3, quantizes=True,
         projection=Ports((0, 3, 6), (1, 4, 7)),
         more_results=((partial(_stacked_cache, past_at=8), 3),),
         defaults=_PROJECTING, sampler=o.HEADS),
    _attention("com.microsoft.MultiHeadAttention", shape=_multi_head,
         more_results=((partial(_multi_head_cache, new_at=1), 0), (partial(_multi_head_cache, new_at=2), 0),
                       (_scores, shapes.unknown_type)),
         defaults=_MASKED, sampler=o.HEADS),
    _attention("com.microsoft.GroupQueryAttention", shape=_grouped,
         more_results=((_grouped_cache, _grouped_cache_type),) * 2 + ((_scores, 0),),
         defaults={"num_heads": None, "kv_num_heads": None, "scale": 0.0, "softcap": 0.0, "causal": 1,
                   "local_window_size": -1, "sliding_window_cache": 0, "do_rotary": 0,
                   "rotary_interleaved": 0, "smooth_softmax": -1, "qk_output": 0, "kv_cache_bit_width": 0,
                   "k_quant_type": "NONE", "v_quant_type": "NONE", "qk_norm_epsilon": 1e-6,
                   "q_norm_epsilon": 1e-6, "k_norm_epsilon": 1e-6}, sampler=o.GROUPED_HEADS),
]
# fmt: on
