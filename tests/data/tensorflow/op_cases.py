"""One small expression for each place where TensorFlow's ops differ from ONNX's."""

import numpy as np
import tensorflow as tf

raw = tf.raw_ops
_rng = np.random.default_rng(0)


def noise(*shape):
    return _rng.standard_normal(shape).astype(np.float32)


UNARY = """
    Abs Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor LeakyRelu LogSoftmax Neg Reciprocal Relu
    Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Square Tan Tanh
""".split()  # noqa: SIM905

# name: (the declared shape, the value fed)
INPUTS = {
    "x": ([None, None, 4], noise(2, 3, 4)),
    "y": ([None, None, 4], noise(2, 3, 4)),
    "unranked": (None, noise(2, 3, 4)),
    "empty": ([None, None], noise(3, 0)),
    "image": ([None, 7, 6, 2], noise(1, 7, 6, 2)),
    "any_image": ([None, None, None, 2], noise(1, 7, 6, 2)),
    "ints": ([None], np.int32([-7, -6, -1, 0, 5, 7])),
    "ids": ([None, None], np.int32([[0, 2], [1, 0]])),
    "halves": ([None], np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 4])),
    "special": ([None], np.float32([np.nan, np.inf, -np.inf, 0, 1e-9, 3])),
    "minus_one": ([], np.int32(-1)),
    "one": ([], np.int32(1)),
    "no_axes": ([None], np.int32([])),
    "holed": ([None, None], np.float32([[np.nan, 1, 2], [1, np.nan, 2], [1, 2, np.nan], [3, 1, -np.inf]])),
    "rows": ([None], np.array([True, False])),
}


def elementwise(x, y, ints, halves, special, rows, **_):
    for name in UNARY:
        yield name, _apply(name, x)
    for name in ("Acos", "Asin", "Atanh", "Log", "Log1p", "Rsqrt", "Sqrt"):
        yield name, _apply(name, tf.sigmoid(x))
    for name in ("IsFinite", "IsInf", "IsNan", "Log1p", "Expm1"):
        yield f"{name}_special", _apply(name, special)
    for name in ("Maximum", "Minimum", "SquaredDifference", "Less", "GreaterEqual", "NotEqual", "Mod"):
        yield name, getattr(raw, name)(x=x, y=y)
    for name in ("FloorDiv", "FloorMod", "Div", "TruncateMod"):
        for sign, divisor in (("positive", 3), ("negative", -3)):
            yield f"{name}_int_{sign}", getattr(raw, name)(x=ints, y=divisor)
            yield f"{name}_float_{sign}", getattr(raw, name)(x=halves, y=divisor / 2)
    yield "Log1p_tiny", tf.math.log1p(x * 1e-9) * 1e9
    yield "Expm1_tiny", tf.math.expm1(x * 1e-9) * 1e9
    yield "Round", tf.round(halves)
    yield "Relu6", tf.nn.relu6(x * 6)
    yield "Pow", tf.pow(x, 3.0)
    yield "AddN", tf.add_n([x, y, x])
    yield "DivNoNan", tf.math.divide_no_nan(1.0, halves)
    yield "MulNoNan", raw.MulNoNan(x=special, y=0.0)
    yield "ClipByValue", raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.3)
    yield "Cast_to_int", tf.cast(halves, tf.int32)
    yield "Cast_to_bool", tf.cast(halves, tf.bool)
    yield "half_constant", tf.cast(tf.constant([1.5, -2, -2], tf.float16), tf.float32) + x[0, 0, 0]
    yield "BiasAdd", tf.nn.bias_add(x, noise(4))
    yield "BiasAdd_NCHW", tf.nn.bias_add(x, noise(3), "NCHW")
    yield "Select_rows", raw.Select(condition=rows, x=x, y=y)
    yield "Select", raw.Select(condition=x > 0, x=x, y=y)
    yield "SelectV2", tf.where(x[0, 0] > 0, x, 0.5)
    yield "SelectV2_bool", tf.where(x > 0, y > 0, y < 1)


def _apply(name, value):
    argument = {"Softmax": "logits", "LogSoftmax": "logits"}.get(name, "x")
    if name in ("Elu", "LeakyRelu", "Relu", "Selu", "Softplus", "Softsign"):
        argument = "features"
    return getattr(raw, name)(**{argument: value})


def reductions(x, unranked, ints, empty, no_axes, one, holed, **_):
    for name in ("Mean", "Sum", "Max", "Min", "Prod", "EuclideanNorm"):
        yield name, getattr(raw, name)(input=x, axis=[0, -1], keep_dims=name < "N")
    for axis in (0, 1):
        yield f"Max_with_nan_{axis}", tf.reduce_max(holed, axis)
        yield f"Min_with_nan_{axis}", tf.reduce_min(holed, axis)
    yield "Maximum_with_nan", tf.maximum(holed, holed[::-1])
    yield "Minimum_with_nan", tf.minimum(holed, holed[::-1])
    yield "Max_of_nothing", tf.reduce_max(empty, 1)
    powers = tf.exp(holed - tf.stop_gradient(tf.reduce_max(holed, 1, keepdims=True)))
    yield "softmax_with_nan", powers / tf.reduce_sum(powers, 1, keepdims=True)
    yield "powers_with_nan", tf.exp(holed - tf.reduce_max(holed, 1, keepdims=True))
    yield "Sum_no_axes", raw.Sum(input=x, axis=tf.constant([], tf.int32))
    yield "Sum_no_axes_at_run_time", raw.Sum(input=x, axis=no_axes)
    yield "Sum_axis_at_run_time", raw.Sum(input=x, axis=one)
    yield "Sum_of_nothing", tf.reduce_sum(empty, 1)
    yield "Mean_unranked", tf.reduce_mean(unranked)
    yield "Mean_int", tf.reduce_mean(ints[:3])
    yield "All", tf.reduce_all(x > -1, 1)
    yield "Any", tf.reduce_any(x > 1, -1, keepdims=True)
    yield "ArgMax", tf.argmax(x, 1, tf.int32)
    yield "ArgMin", tf.argmin(x, -1)
    yield "Cumsum", tf.cumsum(x, 1, exclusive=True, reverse=True)
    yield "TopK_indices", tf.math.top_k(x, 2).indices
    yield "moments", tf.nn.moments(x, [2])[1]
    yield "softmax_inner_axis", tf.nn.softmax(x, 1)


def products(x, y, unranked, **_):
    yield "MatMul_a", tf.matmul(x[0], y[0], transpose_a=True)
    yield "MatMul_b", tf.matmul(x[0], y[0], transpose_b=True)
    yield "BatchMatMul_x", raw.BatchMatMul(x=x, y=y, adj_x=True)
    yield "BatchMatMulV2_broadcast", raw.BatchMatMulV2(x=x[:, None], y=y, adj_y=True)
    yield "BatchMatMulV2_unranked", raw.BatchMatMulV2(x=x, y=unranked, adj_y=True)
    yield "BatchMatMulV3", raw.BatchMatMulV3(x=x, y=y, Tout=tf.float32, adj_y=True)
    yield "Einsum_both_cases", tf.einsum("bAa,bBa->bBA", x, y)
    yield "Einsum_ellipsis", tf.einsum("...c,cd->...d", x, noise(4, 2))
    yield "tensordot", tf.tensordot(x, noise(4, 2, 3), [[2], [0]])
    yield "tensordot_inner", tf.tensordot(x, y, [[1], [1]])


def layout(x, y, unranked, empty, one, minus_one, **_):
    yield "Reshape_zero", tf.reshape(empty, [0, 5])
    yield "Reshape_zero_at_run_time", tf.reshape(empty, [tf.shape(empty)[1], 7])
    yield "Reshape_scalar", tf.reshape(x[0, 0, :1], [])
    yield "Shape_int64", tf.shape(x, tf.int64)
    yield "ShapeN", tf.shape_n([empty, empty[:1]])[1]
    yield "Size", tf.size(x)
    yield "Rank", tf.rank(unranked)
    yield "Transpose_default", tf.transpose(x)
    yield "ExpandDims", tf.expand_dims(unranked, -2)
    yield "Squeeze_all", tf.squeeze(x[:1, :1])
    yield "Pack", tf.stack([x, y], -2)
    yield "Unpack", tf.unstack(x, axis=-1)[2]
    yield "Concat", tf.concat([x, y], -2)
    yield "Concat_v1", raw.Concat(concat_dim=1, values=[x, y])
    yield "Split", tf.split(x, 2, -1)[1]
    yield "SplitV", tf.split(x, [1, -1], 2)[1]
    yield "SplitV_unknown_rest", tf.split(x, [-1, 1], 1)[0]
    yield "Tile", tf.tile(x, [1, one + 1, 1])
    yield "BroadcastTo", tf.broadcast_to(x[0, 0], tf.shape(y))
    yield "Fill", tf.fill(tf.shape(x)[:2], x[0, 0, 0])
    yield "ZerosLike", raw.ZerosLike(x=x)
    yield "OnesLike", raw.OnesLike(x=x > 0)
    for name, bounds in {
        "rounded": (0.0, 0.3, 0.1),
        "down": (1.0, -0.2, -0.3),
        "long": (0.1, 70.0, 0.7),
    }.items():
        yield f"Range_{name}", raw.Range(start=bounds[0], limit=bounds[1], delta=bounds[2])
    yield "Range", tf.range(7, minus_one, -3)
    yield "Reverse", tf.reverse(x, [0, -1])
    yield "Pad", tf.pad(x, [[0, 1], [2, 0], [0, 0]])
    yield "PadV2_at_run_time", tf.pad(x, [[0, one], [2, 0], [0, 0]], constant_values=3.0)
    yield "MirrorPad", tf.pad(x, [[0, 1], [2, 0], [0, 0]], "REFLECT")


def slicing(x, unranked, empty, one, minus_one, **_):
    yield "Slice", tf.slice(x, [1, 0, 1], [1, -1, 2])
    yield "Slice_at_run_time", tf.slice(x, [one, one, 0], [minus_one, one, tf.shape(x)[0]])
    yield "last_at_run_time", x[:, minus_one]
    yield "index_at_run_time", unranked[..., one, None, one:]
    yield "backwards_at_run_time", x[:, one:minus_one - 9:-1, minus_one::-2]  # fmt: skip
    yield "backwards_from_before_the_start", x[:, -9::-1]
    yield "backwards_over_nothing", empty[:, ::-1]
    rng, made = np.random.default_rng(1), 0
    while made < 60:  # any mixture of masks that TensorFlow accepts, not only Python's
        count = rng.integers(1, 5)
        begin, end = rng.integers(-5, 5, (2, count)).tolist()
        strides = rng.choice([1, 1, 1, 2, -1, -2], count).tolist()
        masks = (rng.integers(0, 2**count, 5) & rng.integers(0, 2**count, 5)).tolist()
        masks[:2] = rng.integers(0, 2**count, 2).tolist()
        try:
            with tf.init_scope():
                tf.strided_slice(INPUTS["x"][1], begin, end, strides, *masks)
        except tf.errors.InvalidArgumentError:
            continue
        made += 1
        yield f"StridedSlice_{made}", tf.strided_slice(unranked, begin, end, strides, *masks)


def indexing(x, y, ids, ints, one, minus_one, **_):
    yield "Gather", tf.gather(x, ids, axis=-1)
    yield "Gather_batch", tf.gather(x, ids, batch_dims=1)
    yield "Gather_batch_later_axis", raw.GatherV2(params=x, indices=ids, axis=2, batch_dims=1)
    pairs = tf.reshape(ids, [-1, 2])
    for name, indices in {"rows": pairs[:, :1] * 3 - 1, "cells": pairs * 2 - 1, "good": pairs}.items():
        yield (
            f"GatherNd_ignoring_{name}",
            raw.GatherNd(params=x, indices=indices, bad_indices_policy="IGNORE"),
        )
    yield "GatherNd", tf.gather_nd(x, ids)
    yield "ScatterNd_adds_repeats", tf.scatter_nd([[1], [1]], x, [3, 3, 4])
    yield "TensorScatterUpdate", tf.tensor_scatter_nd_update(x, ids, y[0, :2])
    yield "Where", tf.where(x > 0)
    yield "OneHot_out_of_range", tf.one_hot(ints, 6)
    yield "OneHot_inner_axis", tf.one_hot(ids, one + 2, 5, -1, axis=1)
    for lower, upper in ((-1, 0), (0, -1), (1, 1), (-1, -1)):
        yield f"band_{lower}_{upper}", tf.linalg.band_part(x, lower, upper)
    yield "band_at_run_time", tf.linalg.band_part(x, minus_one, one)
    yield "band_bool", tf.linalg.band_part(x > 0, -1, 0)
    yield "band_int", tf.linalg.band_part(tf.cast(x * 9, tf.int32), -1, 0)
    yield "sequence_mask", tf.sequence_mask(ids, 3)


def convolution(image, any_image, one, **_):
    for size, value in (("fixed", image), ("any", any_image)):
        yield f"Conv2D_patches_{size}", tf.nn.conv2d(value, noise(2, 2, 2, 3), 2, "VALID")
        yield f"Conv2D_same_{size}", tf.nn.conv2d(value, noise(4, 3, 2, 3), 2, "SAME")
        yield f"Conv2D_long_stride_{size}", tf.nn.conv2d(value, noise(1, 1, 2, 3), 4, "SAME")
        yield f"MaxPool_{size}", tf.nn.max_pool2d(value, 3, 2, "SAME")
        yield f"AvgPool_{size}", tf.nn.avg_pool2d(value, 3, 2, "SAME")
    yield "Conv2D_dilated", tf.nn.conv2d(image, noise(2, 2, 2, 1), 1, "SAME", dilations=3)
    yield "Conv2D_explicit", tf.nn.conv2d(image, noise(2, 2, 2, 1), 1, [[0, 0], [1, 0], [0, 2], [0, 0]])
    yield "Conv2D_groups", tf.nn.conv2d(image, noise(2, 2, 1, 4), 1, "VALID")
    doubled = tf.tile(tf.concat([image, -image], 0), [1, 1, 1, 2 * one])
    doubled = tf.cumsum(doubled, 3)
    for reads in (1, 2, 4):
        filters = noise(2, 2, reads, 8)
        yield (
            f"Conv2D_{reads}_of_unknown_channels",
            raw.Conv2D(input=doubled, filter=filters, strides=[1, 2, 2, 1], padding="SAME"),
        )
    yield "Conv3D", tf.nn.conv3d(image[None], noise(1, 2, 2, 2, 1), [1] * 5, "SAME")
    yield "conv1d", tf.nn.conv1d(image[0], noise(3, 2, 2), 1, "SAME")
    yield "Depthwise", tf.nn.depthwise_conv2d(image, noise(3, 3, 2, 2), [1, 2, 2, 1], "SAME")
    yield "patches", tf.image.extract_patches(image, [1, 3, 2, 1], [1, 3, 2, 1], [1] * 4, "VALID")


def normalization(x, image, **_):
    norm = tf.compat.v1.nn.fused_batch_norm
    for order, size in (("NHWC", 2), ("NCHW", 7)):
        scale, shift, mean, variance = noise(size), noise(size), noise(size), noise(size) ** 2
        yield f"batch_norm_{order}", norm(image, scale, shift, mean, variance, 0.1, order, False)[0]
        yield f"batch_norm_training_{order}", norm(image, scale, shift, data_format=order)[0]
    for name, rows, width, shape in (
        ("last_axis", 6, 4, [2, 3, 4]),
        ("two_axes", 2, 12, [2, 3, 4]),
        ("other_shape", 6, 4, [6, 2, 2]),
        ("across_rows", 4, 6, [2, 3, 4]),
    ):
        flat = tf.reshape(x, [1, rows, width, 1])
        normed = norm(flat, tf.ones([rows]), tf.zeros([rows]), data_format="NCHW")[0]
        yield f"rows_{name}", tf.reshape(normed, shape)


FAMILIES = [elementwise, reductions, products, layout, slicing, indexing, convolution, normalization]
