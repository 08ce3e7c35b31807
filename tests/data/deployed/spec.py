"""The operators of the trap models in numpy float64, written from their definitions.

Parameters are an operator's inputs in order, then its attributes. `round` is no attribute: it
lets a caller try another rounding.
"""

import math

import numpy as np

Add, Mul, Div, MatMul = np.add, np.multiply, np.divide, np.matmul
Neg, Sqrt, Where = np.negative, np.sqrt, np.where


def Relu(x):
    return np.maximum(x, 0)


def Sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def Softmax(x, axis=-1):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def ReduceMean(x, axes=(-1,)):
    return x.mean(tuple(axes), keepdims=True)


def Cast(x, to):
    return x.astype(np.float64)


def Reshape(x, shape):
    return x.reshape([size or x.shape[i] for i, size in enumerate(shape)])


def Transpose(x, perm):
    return x.transpose(perm)


def Concat(a, b, axis):
    return np.concatenate([a, b], axis)


def Split(x, axis, num_outputs):
    return tuple(np.split(x, num_outputs, axis))


def Gather(x, indices):
    return x[indices]


def Unsqueeze(x, axes):
    return np.expand_dims(x, tuple(axes))


def Expand(x, shape):
    return x * np.ones(shape)


# Quantization


def wide(x):
    return np.asarray(0 if x is None else x).astype(np.float64)


def spread(parameter, x, axis, block_size):
    """A scale or zero point, laid out so that it broadcasts against `x`."""
    parameter, axis = wide(parameter), axis % x.ndim
    if parameter.ndim == 0:
        return parameter
    if block_size:
        return parameter.take(np.arange(x.shape[axis]) // block_size, axis)
    return parameter.reshape([-1 if i == axis else 1 for i in range(x.ndim)])


def unpack(packed, bits):
    """The fields of each byte along the last axis, lowest bits first."""
    fields = packed[..., None] >> np.arange(0, 8, bits) & 2**bits - 1
    return fields.reshape(*packed.shape[:-1], -1)


def QuantizeLinear(x, scale, zero, axis=1, round=np.rint):
    limits = np.iinfo(zero.dtype)
    steps = round(x / spread(scale, x, axis, 0)) + spread(zero, x, axis, 0)
    return steps.clip(limits.min, limits.max).astype(zero.dtype)


def DequantizeLinear(x, scale, zero=None, axis=1, block_size=0):
    return (wide(x) - spread(zero, x, axis, block_size)) * spread(scale, x, axis, block_size)


def DynamicQuantizeLinear(x, round=np.rint, round_zero=np.rint):
    low, high = min(x.min(), 0), max(x.max(), 0)
    scale = np.float64((high - low) / 255 or 1)  # the definition leaves an empty range open
    zero = np.uint8(round_zero(-low / scale))
    return QuantizeLinear(x, scale, zero, round=round), scale, zero


def MatMulInteger(a, b, a_zero=None, b_zero=None):
    return ((wide(a) - wide(a_zero)) @ (wide(b) - wide(b_zero))).astype(np.int32)


def MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero=None, b_zero=None, bias=None):
    return MatMulInteger(a, b, a_zero, b_zero) * a_scale * b_scale + wide(bias)


def DynamicQuantizeMatMul(a, b, b_scale, b_zero=None, bias=None, round=np.rint):
    a, a_scale, a_zero = DynamicQuantizeLinear(a, round)
    return MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero, bias)


def QLinearMatMul(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero, round=np.rint):
    product = MatMulIntegerToFloat(a, b, a_scale, b_scale, a_zero, b_zero)
    return QuantizeLinear(product, scale, zero, round=round)


def MatMulNBits(a, b, scales, zero=None, g_idx=None, bias=None, *, K, N, bits, block_size):
    if zero is None:
        zero = np.full(scales.shape, 2 ** (bits - 1))
    elif zero.dtype == np.uint8:
        zero = unpack(zero, bits)
    block = np.arange(K) // block_size if g_idx is None else g_idx
    weight = (wide(unpack(b, bits)).reshape(N, -1)[:, :K] - zero[:, block]) * scales[:, block]
    return a @ weight.T + wide(bias)


def GatherBlockQuantized(
    data, indices, scales, zero=None, *, block_size, bits=4, gather_axis=0, quantize_axis=1
):
    if data.dtype == np.uint8:
        data, zero = unpack(data, bits), 2 ** (bits - 1) if zero is None else unpack(zero, bits)
    table = DequantizeLinear(data, scales, zero, quantize_axis, block_size)
    return table.take(indices, gather_axis)


# Norms and activations


def SkipSimplifiedLayerNormalization(x, skip, gamma, bias=None, epsilon=1e-12):
    total = x + skip + wide(bias)
    return total / np.sqrt(ReduceMean(total**2) + epsilon) * gamma, None, None, total


def SkipLayerNormalization(x, skip, gamma, beta=None, bias=None, epsilon=1e-12):
    total = x + skip + wide(bias)
    centred = total - ReduceMean(total)
    normal = centred / np.sqrt(ReduceMean(centred**2) + epsilon)
    return normal * gamma + wide(beta), None, None, total


def EmbedLayerNormalization(
    ids, segment_ids, words, places, segments, gamma, beta, mask, positions=None, epsilon=1e-12
):
    positions = np.arange(ids.shape[1]) if positions is None else positions
    rest = places[positions] + (0 if segments is None else segments[segment_ids])
    y, _, _, total = SkipLayerNormalization(words[ids], rest, gamma, beta, epsilon=epsilon)
    return y, mask.cumprod(1).sum(1), total


def BiasGelu(x, bias):
    x = x + bias
    return 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))


def FastGelu(x, bias=None):
    x = x + wide(bias)
    return 0.5 * x * (1 + np.tanh(0.797885 * x + 0.035677 * x**3))


def QuickGelu(x, alpha=1.702):
    return x * Sigmoid(alpha * x)


# Attention. Heads are [batch, head, token, width].


def to_heads(x, count):
    return x.reshape(*x.shape[:2], count, -1).transpose(0, 2, 1, 3)


def from_heads(x):
    return x.transpose(0, 2, 1, 3).reshape(x.shape[0], x.shape[2], -1)


def rotate(x, positions, cos, sin, interleaved):
    """Turns as many leading pairs of each head as the tables have columns."""
    pair = np.arange(cos.shape[1])
    i, j = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + len(pair))
    cos, sin, y = cos[positions][:, None], sin[positions][:, None], x.copy()
    y[..., i], y[..., j] = x[..., i] * cos - x[..., j] * sin, x[..., j] * cos + x[..., i] * sin
    return y


def attend(q, k, v, scale=None, bias=0, visible=True, softcap=0, sink=None):
    k, v = (np.repeat(t, q.shape[1] // t.shape[1], 1) for t in (k, v))
    scores = q @ k.swapaxes(2, 3) * (scale or q.shape[3] ** -0.5)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    scores = np.where(visible, scores + bias, -np.inf)
    sink = np.full(q.shape[1], -np.inf) if sink is None else sink
    scores = Concat(scores, np.broadcast_to(sink[:, None, None], (*q.shape[:3], 1)), 3)
    return from_heads(Softmax(scores)[..., :-1] @ v)


def RotaryEmbedding(x, positions, cos, sin, interleaved=0, num_heads=0, rotary_embedding_dim=0):
    heads = x if x.ndim == 4 else to_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if positions.ndim == 1:
        positions = positions + np.arange(heads.shape[2])[None]
    y = rotate(heads, positions, cos, sin, interleaved)
    return y if x.ndim == 4 else from_heads(y)


def MultiHeadAttention(
    q, k, v, bias=None, mask=None, attention_bias=None, past_k=None, past_v=None,
    *, num_heads, scale=None, unidirectional=0, mask_filter_value=-10000.0,
):  # fmt: skip
    if bias is not None:
        parts = np.split(bias, [q.shape[2], 2 * q.shape[2]])
        q, k, v = q + parts[0], k + parts[1], v + parts[2]
    q, k, v = (to_heads(t, num_heads) for t in (q, k, v))
    if past_k is not None:
        k, v = Concat(past_k, k, 2), Concat(past_v, v, 2)
    batch, key, added = len(q), np.arange(k.shape[2]), wide(attention_bias)
    if mask is not None:
        if mask.ndim == 1:  # ends, and perhaps starts
            starts = mask[batch:, None] if len(mask) > batch else 0
            mask = (starts <= key) & (key < mask[:batch, None])
        added = added + np.where(mask, 0, mask_filter_value).reshape(batch, 1, -1, len(key))
    visible = key <= key[-q.shape[2] :, None] if unidirectional else True
    return attend(q, k, v, scale, added, visible), k, v


def Attention(x, w, bias, mask=None, past=None, attention_bias=None, qkv_hidden_sizes=None, **rest):
    cuts = np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3
    past = (None, None) if past is None else past
    y, k, v = MultiHeadAttention(*np.split(x @ w + bias, cuts, 2), None, mask, attention_bias, *past, **rest)
    return y, np.stack([k, v]) if k.shape == v.shape else None


def QAttention(x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past=None, **rest):
    x, w = DequantizeLinear(x, x_scale, x_zero), DequantizeLinear(w, w_scale, w_zero)
    return Attention(x, w, bias, mask, past, **rest)


def GroupQueryAttention(
    q, k, v, past_k, past_v, last, total, cos=None, sin=None, position_ids=None, bias=None,
    sink=None, *, num_heads, kv_num_heads, scale=None, softcap=0, local_window_size=-1,
    do_rotary=0, rotary_interleaved=0,
):  # fmt: skip
    """`last` is each sequence's length less one. Rows and cache slots past it mean nothing."""
    if k is None:
        width = q.shape[2] // (num_heads + 2 * kv_num_heads)
        q, k, v = np.split(q, [num_heads * width, (num_heads + kv_num_heads) * width], 2)
    q, k, v = to_heads(q, num_heads), to_heads(k, kv_num_heads), to_heads(v, kv_num_heads)
    new = q.shape[2]
    places = np.maximum(last[:, None] + 1 - new, 0) + np.arange(new)
    if do_rotary:
        turns = places if position_ids is None else position_ids
        q, k = (rotate(t, turns, cos, sin, rotary_interleaved) for t in (q, k))

    def stored(past, fresh):
        past = fresh[:, :, :0] if past is None else past
        cache = np.pad(past, [(0, 0), (0, 0), (0, max(total - past.shape[2], 0)), (0, 0)])
        np.put_along_axis(cache, places[:, None, :, None], fresh, 2)
        return cache

    k, v = stored(past_k, k), stored(past_v, v)
    age = places[:, None, :, None] - np.arange(k.shape[2])
    visible = (age >= 0) & (age < (local_window_size if local_window_size > 0 else np.inf))
    return attend(q, k, v, scale, wide(bias), visible, softcap, sink), k, v
