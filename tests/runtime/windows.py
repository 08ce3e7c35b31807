"""Random convolutions and pools. Each builds one on a Sketch, from its seed."""

import numpy as np


def _window(g, rank, kernels=(1, 1, 2, 3, 3, 4, 5, 7), strides=(1, 1, 1, 2, 3), dilations=(1, 1, 1, 2, 3)):
    def pick(choices):
        return [int(g.random.choice(choices)) for _ in range(rank)]

    return pick(kernels), pick(strides), pick(dilations)


def _image(g, channels, least, rank):
    batch = g.random.choice([0, 1, 1, 1, 1, 1, 2, 2, 3])
    longest = g.random.choice([3, 12, 150 if rank == 1 else 20])
    return g.input(batch, channels, *(max(1, size) + g.random.integers(longest) for size in least))


def filters(g, *shape):
    return g.constant(g.normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:]))))


def _bias(g, channels):
    return [g.weight(channels)] * int(g.random.integers(2))


def convolution(g, apply=None):
    """`apply` takes the operands and settings in place of Conv."""
    rank = g.random.integers(1, 3)
    kernel, strides, dilations = _window(g, rank)
    groups, channels, results = [
        (1, *g.random.choice([1, 3, 8, 16, 17, 40, 70], 2)),
        (1, *g.random.choice([16, 24, 33, 80], 2)),
        (g.random.choice([2, 3]), g.random.choice([2, 16]), g.random.choice([8, 16, 24])),
        (g.random.choice([2, 9, 40]), 1, g.random.choice([1, 1, 2])),
    ][g.random.integers(4)]
    mode = g.random.choice(["NOTSET", "NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    if mode.startswith("SAME"):
        dilations, strides = [1] * rank, np.minimum(strides, np.add(kernel, 1)).tolist()
    extents = (np.array(kernel) - 1) * dilations + 1
    pads = g.random.integers(0, np.tile(extents + 1, 2)) * (mode == "NOTSET")
    least = [1] * rank if mode.startswith("SAME") else extents - pads[:rank] - pads[rank:]
    padding = {"pads": pads.tolist()} if mode == "NOTSET" else {"auto_pad": str(mode)}
    return (apply or g.Conv)(
        _image(g, groups * channels, least, rank),
        filters(g, groups * results, channels, *kernel),
        *_bias(g, groups * results),
        group=int(groups),
        strides=strides,
        dilations=dilations,
        **padding,
    )


def transposed_convolution(g):
    rank = g.random.integers(1, 3)
    kernel, strides, dilations = _window(g, rank, strides=(1, 2, 2, 3, 4))
    channels, results = g.random.choice([1, 3, 16, 21], 2)
    groups = int(g.random.choice([1, 1, channels]))
    if g.random.integers(4):
        extents = (np.array(kernel) - 1) * dilations + 1
        pads = g.random.integers(0, np.tile((extents + 1) // 2, 2)).tolist()
        padding = {"pads": pads, "output_padding": g.random.integers(0, strides).tolist()}
    else:
        dilations, strides = [1] * rank, np.minimum(strides, kernel).tolist()
        padding = {"auto_pad": str(g.random.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))}
    return g.ConvTranspose(
        _image(g, channels, [1] * rank, rank),
        filters(g, channels, results, *kernel),
        *_bias(g, groups * results),
        group=groups,
        strides=strides,
        dilations=dilations,
        **padding,
    )


def pool(g):
    rank, op = g.random.integers(1, 3), g.random.choice(["MaxPool", "AveragePool"])
    kernel, strides, dilations = _window(g, rank, kernels=(2, 3, 3, 5), strides=(1, 2))
    pads = g.random.integers(0, np.tile(np.array(kernel) // 2 + 1, 2))
    own = {"dilations": dilations} if op == "MaxPool" else {"count_include_pad": 1}
    settings = [
        {"pads": pads.tolist()},
        {
            "pads": pads.tolist(),
            **own,
        },
        {"pads": [*pads[:rank].tolist(), *[0] * rank], "ceil_mode": 1},
        {"auto_pad": str(g.random.choice(["VALID", "SAME_UPPER", "SAME_LOWER"]))},
    ][g.random.integers(4)]
    extents = (np.array(kernel) - 1) * settings.get("dilations", 1) + 1
    x = _image(g, g.random.choice([1, 7, 16, 75]), extents, rank)
    return getattr(g, op)(x, kernel_shape=kernel, strides=strides, **settings)


def tiled(g, channels, results, kernel, sizes, dilation=1, batch=1):
    """Large enough for a Toom-Cook scheme, with a bias, a residual and an activation."""
    pads = [((size - 1) * dilation + after) // 2 for after in (0, 1) for size in kernel]
    x, weights = g.input(batch, channels, *sizes), filters(g, results, channels, *kernel)
    y = g.Conv(x, weights, g.weight(results), pads=pads, dilations=[dilation] * len(kernel))
    return g.LeakyRelu(g.Add(y, g.input(batch, results, *sizes)))


TILED = [
    (32, 32, [2], [301]),
    (32, 48, [3], [700], 2),
    (21, 40, [4], [90], 1, 2),
    (64, 70, [5], [130], 6),
    (48, 48, [6], [333]),
    (48, 32, [7], [1000], 12),
    (150, 32, [9], [200]),
    (64, 64, [11], [700], 3),
    (300, 32, [3], [400]),
    (300, 80, [3], [60]),
    (32, 32, [3, 3], [30, 29], 1, 2),
    (48, 80, [3, 3], [14, 13]),
    (64, 32, [3, 3], [19, 23], 2),
    (32, 32, [5, 5], [12, 17]),
    (32, 32, [1, 3], [5, 40]),
    (32, 32, [3, 1], [200, 1]),
    (64, 64, [2, 3], [16, 16]),
]


def network(g):
    """A residual block, squeeze and excite, both ways of resampling, and each norm."""
    x = g.Conv(g.Pad(g.input(2, 3, 13, 12), [0, 0, 1, 1, 0, 0, 1, 2]), filters(g, 24, 3, 3, 3))
    vectors = [g.weight(24) for _ in range(3)]
    x = g.Relu(g.BatchNormalization(x, *vectors, np.linspace(0.5, 2, 24)))
    y = g.Conv(g.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1], mode="reflect"), filters(g, 24, 1, 3, 3), group=24)
    gate = g.Conv(g.Relu(g.Conv(g.GlobalAveragePool(y), filters(g, 6, 24, 1, 1))), filters(g, 24, 6, 1, 1))
    x = g.InstanceNormalization(g.Add(x, g.Mul(y, g.Sigmoid(gate))), *vectors[:2])
    small = g.GroupNormalization(
        g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), *vectors[:2], num_groups=3
    )
    settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    large = g.Pad(
        g.Resize(small, "", [1.0, 1.0, 2.0, 2.0], **settings), [0, 0, 1, 0, 0, 0, 0, 1], mode="edge"
    )
    both = g.Conv(g.Concat(x, large, axis=1), filters(g, 16, 48, 1, 1))
    return [g.LayerNormalization(g.Transpose(both, perm=[0, 2, 3, 1]), g.weight(16)), g.ReduceSum(x, [3])]


def vocoder(g):
    """Upsampling, Snake, a gate, a residual block, and one channel at the end."""
    x = g.ConvTranspose(g.input(1, 12, 40), filters(g, 12, 32, 8), g.weight(32), strides=[4], pads=[2, 2])
    alpha = g.constant(g.normal(1, 32, 1))
    snake = g.Add(x, g.Mul(g.Pow(g.Sin(g.Mul(alpha, x)), 2.0), alpha))
    wide = g.Conv(snake, filters(g, 64, 32, 5), pads=[4, 4], dilations=[2])
    first, second = g.Split(wide, axis=1, num_outputs=2, outputs=2)
    x = g.Add(x, g.Conv(g.Mul(g.Tanh(first), g.Sigmoid(second)), filters(g, 32, 32, 1)))
    x = g.Pad(g.PRelu(x, g.constant(g.normal(32, 1))), [0, 0, 3, 0, 0, 3], mode="wrap")
    return g.Conv(x, filters(g, 1, 32, 7))


def resized_tables(g):
    table, sizes = g.weight(1, 5, 7, 6), [1, 5, 4, 11]
    return [
        g.Resize(table, "", "", given, mode=mode, coordinate_transformation_mode=coordinates)
        for mode, coordinates, given in [
            ("cubic", "half_pixel", sizes),
            ("cubic", "align_corners", sizes),
            ("linear", "asymmetric", sizes),
            ("linear", "pytorch_half_pixel", [1, 5, 1, 6]),
        ]
    ]
