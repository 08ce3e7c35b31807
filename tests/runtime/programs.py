"""Kernel programs written out, with what they must give. They cover each weight format and the cache."""

import itertools
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto, helper

from tests.support import assert_same

PROGRAMS = {}
FLOAT32, BFLOAT16, FLOAT16, INT8, INT8_BLOCKS, INT4_BLOCKS = range(1, 7)
EXACT, GIVEN, TENSOR, ROW, BLOCKS, FINE = range(6)


@dataclass
class Program:
    """`p("add", x, y)` adds a line. Inputs may come at any time."""

    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    arrays: list = field(default_factory=list)
    lines: list = field(default_factory=list)
    expected: list = field(default_factory=list)

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def input(self, array):
        self.arrays.append(np.asarray(array, order="C"))
        return "input", len(self.arrays) - 1

    def __call__(self, op, *operands, numbers=()):
        operands = [
            self.input(item) if isinstance(item, np.ndarray | np.generic) else item for item in operands
        ]
        words = [np.float32(n).view(np.uint32) if isinstance(n, float) else int(n) for n in numbers]
        self.lines.append((op, operands, words))
        return "line", len(self.lines) - 1

    def output(self, value, expected, dtype=np.float32):
        self("output", value, numbers=[helper.np_dtype_to_tensor_dtype(np.dtype(dtype))])
        self.expected.append(expected.astype(dtype))

    @property
    def text(self):
        lines = [f"input : {helper.np_dtype_to_tensor_dtype(array.dtype)}" for array in self.arrays]
        for op, operands, numbers in self.lines:
            places = [number + (kind == "line") * len(self.arrays) for kind, number in operands]
            lines.append(" ".join(map(str, [op, *places, ":", *numbers])))
        return "\n".join(lines)

    @property
    def feeds(self):
        return {f"input{i}": array for i, array in enumerate(self.arrays)}

    @property
    def results(self):
        return {f"output{i}": array for i, array in enumerate(self.expected)}

    def model(self):
        """One node, which only the library can run."""

        def declared(arrays):
            types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in arrays.items()}
            return [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types.items()]

        node = helper.make_node(
            "Fused0", list(self.feeds), list(self.results), domain="fusematch", version=3, program=self.text
        )
        graph = helper.make_graph([node], "program", declared(self.feeds), declared(self.results))
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("fusematch", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def programs(*rows):
    def register(build):
        for row in rows:

            def made(row=row):
                build(
                    program := Program(),
                    *([] if isinstance(row, dict) else row),
                    **(row if isinstance(row, dict) else {}),
                )
                return program

            words = [f"{k}={v}" for k, v in row.items()] if isinstance(row, dict) else map(str, row)
            PROGRAMS["-".join([build.__name__, *words]).replace(" ", "")] = made
        return build

    return register


# Weights


def in_panels(matrix, rows=1, per_step=1):
    """[K, N] as [panels, steps, 16, per_step], with K padded to a multiple of `rows`."""
    k, n = matrix.shape
    padded = np.pad(matrix, [(0, -k % rows), (0, -n % 16)])
    return padded.reshape(-1, per_step, padded.shape[1] // 16, 16).transpose(2, 0, 3, 1)


def to_bfloat16(x):
    return x.astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)).astype(np.float32)


def weight(p, form, k, n, block=32, zeros=False, extreme=False, run=0):
    """Its line, and the float64 matrix that it stands for."""
    if form in (FLOAT32, FLOAT16):
        matrix = (p.normal(k, n) / np.sqrt(k)).astype(np.float32 if form == FLOAT32 else np.float16)
        data = in_panels(matrix, 1 if form == FLOAT32 else 2)
        return p("weight", data, numbers=[form, k, n, 0]), matrix.astype(np.float64)
    if form == BFLOAT16:
        matrix = to_bfloat16(p.normal(k, n) / np.sqrt(k))
        bits = (matrix.view(np.uint32) >> 16).astype(np.uint16)
        return p("weight", in_panels(bits, 2, 2), numbers=[form, k, n, 0]), matrix.astype(np.float64)
    levels, block = 16 if form == INT4_BLOCKS else 256, k if form == INT8 else block
    codes = p.random.integers(0, levels, (k, n), np.uint8)
    if extreme:
        codes[:] = np.arange(n) % 2 * (levels - 1)
    if run:  # half of the columns are at the bound, on either side
        each = 256 // run
        signed = np.where(np.arange(n) % 4 < 2, p.random.integers(-each, each + 1, (k, n)), each)
        codes = (128 + signed * (-1) ** np.arange(n)).astype(np.uint8)
    cells = (-(-k // block), n)
    scales = (p.random.uniform(1, 4, cells) / levels / np.sqrt(k)).astype(np.float16 if k % 2 else np.float32)
    points = p.random.integers(0, levels, cells, np.uint8) if zeros else np.full(cells, levels // 2)
    if form == INT8:
        signed = (codes ^ 128).view(np.int8)
        parts = [
            in_panels(signed, 4, 4),
            in_panels(scales),
            in_panels(signed.sum(0, np.int32, keepdims=True)),
        ]
    else:
        padded = np.pad(codes, [(0, -k % block), (0, 0)])
        data = padded if form == INT8_BLOCKS else padded[0::2] | padded[1::2] << 4
        parts = [in_panels(data, 4, 4), in_panels(scales)]
    line = p(
        "weight", *parts, *[in_panels(points)] * zeros, numbers=[form, k, n, run if form == INT8 else block]
    )
    rows = np.arange(k) // block
    return line, (codes.astype(np.float64) - points[rows]) * scales[rows]


def snapped(x, scale, zero, steps=None):
    steps = x / scale if steps is None else steps
    return (np.clip(np.rint(steps) + zero, 0, 255) - zero).astype(np.float64) * scale


def rounded(x, rounding, block):
    """In float32 up to the rounding itself, so that it falls the same way."""
    if rounding == GIVEN:
        return snapped(x, np.float32(0.02), 101)
    if rounding in (TENSOR, ROW):
        axis = None if rounding == TENSOR else -1
        low, high = x.min(axis, keepdims=True, initial=0), x.max(axis, keepdims=True, initial=0)
        scale = (high - low) / np.float32(255)
        return snapped(x, scale, np.rint(-low / scale), x * (1 / scale) if rounding == ROW else None)
    if rounding in (BLOCKS, FINE):
        k, most = x.shape[-1], np.float32(127 if rounding == BLOCKS else 32767)
        blocks = np.pad(x, [(0, 0), (0, -k % block)]).reshape(len(x), -1, block)
        peak = abs(blocks).max(-1, keepdims=True)
        steps = np.rint(blocks * (most / np.maximum(peak, np.float32(1e-30))))
        return (steps.astype(np.float64) * (peak / most)).reshape(len(x), -1)[:, :k]
    return x.astype(np.float64)


def project(p, x, line, rounding):
    return p("project", x, line, *[np.float32(0.02), np.uint8(101)] * (rounding == GIVEN), numbers=[rounding])


WAYS = [(FLOAT32, EXACT), (FLOAT16, EXACT), *((INT8, rounding) for rounding in (EXACT, GIVEN, TENSOR, ROW))]
WAYS += itertools.product((INT8_BLOCKS, INT4_BLOCKS), (EXACT, BLOCKS))
WAYS += [(INT8_BLOCKS, FINE)]
SIZES = [(1, 96, 80, 32, False), (2, 7, 3, 16, True), (3, 130, 64, 128, False), (4, 64, 33, 32, True)]
SIZES += [(5, 33, 64, 16, False), (13, 403, 70, 64, True), (60, 128, 64, 32, False)]


@programs(*((*way, *size) for way in WAYS for size in SIZES))
def product(p, form, rounding, m, k, n, block, zeros):
    line, matrix = weight(p, form, k, n, block, zeros)
    x, bias, residual = p.normal(m, k), p.normal(n), p.normal(m, n)
    result = p("add", p("tanh", p("add", project(p, x, line, rounding), bias)), residual)
    p.output(result, np.tanh(rounded(x, rounding, block) @ matrix + bias) + residual)


@programs(*((*way, m) for way in WAYS if way[1] != EXACT for m in (1, 7)))
def operands_of_the_full_range(p, form, rounding, m):
    line, matrix = weight(p, form, 256, 32, 128, extreme=True)
    x = np.full((m, 256), 9, np.float32) * np.float32(-1) ** np.arange(m, dtype=np.float32)[:, None]
    p.output(project(p, x, line, rounding), rounded(x, rounding, 128) @ matrix)


@programs(*(size[:3] for size in SIZES))
def product_in_bfloat16(p, m, k, n):
    line, matrix = weight(p, BFLOAT16, k, n)
    x = p.normal(m, k)
    p.output(project(p, x, line, EXACT), to_bfloat16(x) @ matrix)


# Rows that end within a first or a second tile, or in a band of their own, and K within a tile or a block.
TILE_SIZES = [
    (12, 64, 16, 16, False),
    (17, 200, 48, 64, True),
    (41, 70, 33, 32, True),
    (98, 260, 20, 128, False),
]
TILE_WAYS = [(BFLOAT16, EXACT), (INT8, ROW), (INT8_BLOCKS, BLOCKS), (INT4_BLOCKS, BLOCKS)]


@programs(*((*way, *size) for way in TILE_WAYS for size in TILE_SIZES))
def product_on_tiles(p, form, rounding, m, k, n, block, zeros):
    line, matrix = weight(p, form, k, n, block, zeros)
    x, residual = p.normal(m, k), p.normal(m, n)
    left = to_bfloat16(x) if form == BFLOAT16 else rounded(x, rounding, block)
    p.output(p("add", project(p, x, line, rounding), residual), left @ matrix + residual)


@programs((GIVEN, 3, 70_001, False), (TENSOR, 1, 40_000, True), (ROW, 2, 70_000, True))
def sums_beyond_int32(p, rounding, m, k, zeros):
    line, matrix = weight(p, INT8, k, 18, zeros=zeros, extreme=True)
    x = np.full((m, k), 9, np.float32)
    given = [np.float32(9 / 255), np.uint8(0)] * (rounding == GIVEN)
    p.output(p("project", x, line, *given, numbers=[rounding]), x @ matrix)


@programs(*(way for way in WAYS if way[1] not in (GIVEN, TENSOR)))
def rows_of_any_size(p, form, rounding):
    """Integers that fill the rounding's range lose nothing, whatever power of two scales them."""
    line, matrix = weight(p, form, 64, 16)
    most = 32767 if rounding == FINE else 127
    x = p.random.integers(-3, 4, (4, 64)) * (most // 127)
    x[:, ::32], x[:, 1] = most, -most - (rounding == ROW)
    sizes = 2.0 ** np.array([[-112], [-100], [0], [125]]) / (most + 1)
    result = project(p, (x * sizes).astype(np.float32), line, rounding)
    p.output(p("div", result, (sizes * most).astype(np.float32)), x @ matrix / most)


@programs((1, False), (1, True), (1e9, False))
def one_row_by_a_wide_weight(p, outlier, zeros):
    """It is multiplied digit by digit, unless its elements differ too much in size."""
    line, matrix = weight(p, INT8, 150, 528 + zeros, zeros=zeros)
    x, bias = p.normal(1, 150), p.normal(528 + zeros)
    x[0, 7] *= outlier
    p.output(p("add", project(p, x, line, EXACT), bias), x @ matrix + bias)


@programs(*itertools.product((4, 16), (GIVEN, ROW), [(1, 256, 64), (7, 8, 20), (13, 150, 80)]))
def bounded_weights(p, run, rounding, sizes):
    """The first row's codes are all 255. A second product, without a bound, reads the same rows."""
    m, k, n = sizes
    x = np.concatenate([np.full((1, k), 9, np.float32), p.normal(m - 1, k)])
    operand = p.input(x)
    for own, zeros in ((run, False), (run, True), (0, False)):
        line, matrix = weight(p, INT8, k, n, zeros=zeros, run=own)
        p.output(project(p, operand, line, rounding), rounded(x, rounding, 0) @ matrix)


@programs(*((*way, m) for way in WAYS if way[1] != EXACT for m in (3, 700)))
def quantized_in_an_epilogue(p, form, rounding, m):
    """The first product is exact, so that the second rounds the same numbers as the reference."""
    x, up = (p.random.integers(-9, 9, shape).astype(np.float32) / 16 for shape in [(m, 8), (8, 150)])
    hidden = p("relu", project(p, x, p("weight", in_panels(up), numbers=[FLOAT32, 8, 150, 0]), EXACT))
    for zeros in (False, False, True):
        line, matrix = weight(p, form, 150, 16, 32, zeros)
        p.output(project(p, hidden, line, rounding), rounded(np.maximum(x @ up, 0), rounding, 32) @ matrix)


@programs(*((form, zeros) for form in range(FLOAT32, INT4_BLOCKS + 1) for zeros in (0, 1)))
def columns_of_a_weight(p, form, zeros):
    line, matrix = weight(p, form, 300 + zeros, 37, 32, zeros)
    indices = np.array([[0, 36, -1], [17, -37, 17]], np.int32 if zeros else np.int64)
    p.output(p("neg", p("take", line, indices)), -matrix.T[indices])


@programs(("float32",), ("uint8",), ("float16",))
def entries_of_a_table(p, dtype):
    table, indices = abs(p.normal(9, 3, 7) * 50).astype(dtype), np.array([8, -9, 3, 3])
    p.output(p("take", table, indices), table[indices])


@programs(())
def entries_of_a_computed_table(p):
    table, indices = p.normal(1200, 3), np.arange(1200)[::-1]
    p.output(p("take", p("neg", table), indices), -table[indices])


@programs(())
def ties_of_a_requantization(p):
    x = np.arange(-300, 300, dtype=np.float32) / 4
    p.output(p("requantize", x, np.float32(0.5), np.uint8(7)), snapped(x, 0.5, 7))


@programs(())
def float16_in_and_out(p):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)[::7].reshape(3, -1)
    with np.errstate(all="ignore"):
        p.output(p("transpose", every), every.T)
        p.output(p("mul", every, np.float32(1.5)), every.astype(np.float32) * 1.5, np.float16)


@programs(*itertools.product((24, 31), ("whole", "halves", "steps")))
def measured_runs(p, m, limit):
    """Each lane's sums are just under or over what int16 holds, with activations that fill the window."""
    k, n = 300, 40
    signed = p.random.integers(-2, 3, (k, n))
    period = {"whole": 48, "halves": 8, "steps": 4}[limit]
    signed[::period], signed[1::period] = 127, p.random.integers(100, 128, n)
    signed = (signed * (-1) ** np.arange(n)).astype(np.int8)
    signed[:2, 1] = -128
    scales, sums = np.full((1, n), 2**-14, np.float32), signed.sum(0, np.int32, keepdims=True)
    line = p("weight", in_panels(signed, 4, 4), in_panels(scales), in_panels(sums), numbers=[INT8, k, n, 0])
    x = p.random.choice(np.float32([0, 127, 128, 128, 128, 129, 255]), (m, k))
    p.output(p("project", x, line, np.float32(1), np.uint8(0), numbers=[GIVEN]), x @ signed * scales)


@programs((3, 1, 1), (3, 2, 1), (5, 1, 2), (2, 3, 0))
def expansion_before_a_depthwise_convolution(p, size, stride, pad):
    """The wide image is too large for the cache, so each task makes its own part."""
    x, (up, wide), (down, narrow) = (
        p.normal(2, 70, 26, 2),
        weight(p, FLOAT32, 2, 64),
        weight(p, FLOAT32, 64, 3),
    )
    plain, taps = [EXACT, 1, 0, *[1, 1, 1, 0, 0] * 2], p.normal(64, size, size)
    hidden = p("relu", p("convolve", p("channels_first", x), up, numbers=plain))
    pooled = p("pool", hidden, taps, numbers=[3, 0, *[size, stride, 1, pad, pad] * 2])
    padded = np.pad(np.maximum(x @ wide, 0), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    expected = np.einsum("nyxcij,cij->nyxc", windows, taps) @ narrow
    p.output(p("convolve", pooled, down, numbers=plain), np.moveaxis(expected, 3, 1))


# Codes


def codes(p, dtype, *shape):
    return p.random.integers(0, 256, shape, np.uint8).view(dtype)


@programs(*itertools.product(("uint8", "int8"), ((3, 5), (40, 70), (1, 200))))
def conversions_of_codes(p, dtype, shape):
    """With ties, beyond the range, transposed, and both stored and read on."""
    x = p.random.integers(-700, 700, shape).astype(np.float32) / 4
    x.flat[:3] = np.inf, -np.inf, 1e30
    limits, zero = np.iinfo(dtype), np.array(7, dtype)
    expected, grid = np.clip(np.rint(x * 2) + 7, limits.min, limits.max), (np.float32(0.5), zero)
    p.output(p(f"to_{dtype}", x, *grid), expected, dtype)
    p.output(p("transpose", p(f"to_{dtype}", x, *grid)), expected.T, dtype)
    p.output(p("dequantize", made := p(f"to_{dtype}", x, *grid), *grid), (expected - 7) / 2)
    p.output(p("concat", made, made, numbers=[1]), np.tile(expected, 2), dtype)
    given = codes(p, dtype, *shape)
    p.output(p("add", p("neg", p("dequantize", given, *grid)), x), x - (given - 7.0) / 2)
    p.output(p("dequantize", p("transpose", given), *grid), (given.T - 7.0) / 2)


@programs(
    *(("uint8", 0, 3, 3, 2, False, 0), ("int8", -128, 20, 3, 1, False, 0), ("int8", 5, 18, 1, 1, True, 0)),
    *(("uint8", 200, 64, 1, 2, False, 16), ("int8", 0, 7, 2, 1, True, 4), ("uint8", 90, 33, 3, 1, True, 0)),
)  # fmt: skip
def convolution_of_codes(p, dtype, zero, channels, size, stride, zeros, run):
    """With a residual. Both images come with their channels last, and the result leaves so."""
    line, matrix = weight(p, INT8, size * size * channels, 70, zeros=zeros, run=run)
    x, pad, grid = codes(p, dtype, 2, 5, 7, channels), size // 2, (np.float32(0.02), np.array(zero, dtype))
    padded = np.pad((x - float(zero)) * grid[0], [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]
    expected = np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], -1) @ matrix
    numbers = [6 + (dtype == "int8"), 1, 0, *[size, stride, 1, pad, pad] * 2]
    result = p("convolve", p("channels_first", x), line, *grid, numbers=numbers)
    residual = codes(p, dtype, *expected.shape)
    result = p("add", result, p("dequantize", p("channels_first", residual), *grid))
    p.output(p("transpose", result, numbers=[0, 2, 3, 1]), expected + (residual - float(zero)) * grid[0])


# Attention in int16

ROUNDED_ERROR = 0.01  # the RMS error of each row and each channel, as a share of it


@programs(
    *((32, 16, 2, 16, None), (40, 49, 32, 32, None), (130, 130, 64, 64, "padding")),
    *((33, 600, 38, 7, "padding"), (70, 70, 16, 40, "causal"), (50, 90, 8, 16, "hidden")),
)  # fmt: skip
def rounded_attention(p, queries, keys, depth, width, mask, spoil=None, form=()):
    """Two heads share their keys and values. A row that is all "hidden" needs floats."""
    q, k, v = p.normal(2, 2, queries, depth), p.normal(2, 1, keys, depth), p.normal(2, 1, keys, width)
    visible = {
        "padding": np.arange(keys) < np.array([keys, 21])[:, None, None, None],
        "causal": np.tri(queries, keys, dtype=bool),
        "hidden": np.arange(queries)[:, None] + np.zeros(keys) != 37,
    }
    bias = np.where(visible.get(mask, True), 0, np.finfo(np.float32).min).astype(np.float32)
    if spoil:
        spoil(q, k, v, bias)
    scores = p(
        "mul", p("matmul", q, p("transpose", k, numbers=[0, 1, 3, 2])), p("constant", numbers=[0.2, 0])
    )
    weights = p("softmax", p("add", scores, bias) if mask else scores, numbers=[0, 1, 0, -1])
    with np.errstate(invalid="ignore"):
        exact = q.astype(np.float64) @ k.swapaxes(2, 3) * 0.2 + bias
        powers = np.exp(exact - exact.max(-1, keepdims=True))
        p.output(p("matmul", weights, v), powers / powers.sum(-1, keepdims=True) @ v)
    p("round_attention", numbers=form)


@programs(
    *((16, 16, 2, 16, None), (40, 49, 32, 32, None), (100, 100, 64, 48, "padding")),
    *((33, 300, 37, 7, "padding"), (70, 70, 16, 40, "causal"), (50, 90, 8, 16, "hidden")),
)  # fmt: skip
def rounded_attention_on_tiles(p, *sizes, spoil=None):
    """Unless spoiled, the operands fit bfloat16, so that only the softmax's weights are rounded."""

    def shorten(q, k, v, bias):
        q[:], k[:], v[:] = map(to_bfloat16, (q, k, v))

    rounded_attention(p, *sizes, spoil or shorten, [BFLOAT16])


OUTLIERS = {
    "channel": lambda q, k, v, bias: np.add(v[..., 0], 1500, out=v[..., 0]),
    "token": lambda q, k, v, bias: np.multiply(v[:, :, 5], 1000, out=v[:, :, 5]),
    "element": lambda q, k, v, bias: v[:, :, 30, 3].fill(3000),
    "constant": lambda q, k, v, bias: (v.fill(1.3), v[:, :, -1].fill(900)),
    "faint": lambda q, k, v, bias: np.multiply(v[..., 1], 1e-20, out=v[..., 1]),
    "flat": lambda q, k, v, bias: (q.fill(0), v.fill(1)),  # the largest sums
    "key": lambda q, k, v, bias: (np.sign(q, out=q), k[:, :, -1].fill(600)),
    "query": lambda q, k, v, bias: (np.sign(k, out=k), q[:, :, 9, 0].fill(600)),
}


@programs(*((outlier,) for outlier in OUTLIERS))
def rounded_attention_beside_an_outlier(p, outlier):
    rounded_attention(p, 48, 48, 32, 32, "causal", OUTLIERS[outlier])


def assert_results(name, actual, expected):
    if not name.startswith("rounded_attention"):
        return assert_same(actual, expected)
    for own, wanted in zip(actual.values(), expected.values(), strict=True):
        np.testing.assert_equal(np.isnan(own), np.isnan(wanted))
        errors, sizes = (np.nan_to_num(x.astype(np.float64)) ** 2 for x in (own - wanted, wanted))
        for axis in (-1, -2):
            assert (errors.sum(axis) <= ROUNDED_ERROR**2 * sizes.sum(axis)).all(), name


# Attention over a cache


def turned(x, cos, sin, rotary, interleaved):
    pair = np.arange(rotary // 2)
    i, j = (2 * pair, 2 * pair + 1) if interleaved else (pair, pair + len(pair))
    own, other = (i, j) if cos.shape[-1] == rotary else (pair, pair)
    y = x.copy()
    y[..., i] = x[..., i] * cos[..., own] - x[..., j] * sin[..., own]
    y[..., j] = x[..., j] * cos[..., other] + x[..., i] * sin[..., other]
    return y


def mask_of(p, kind, batch, tokens, keys):
    visible = (np.arange(keys) <= np.arange(keys - tokens, keys)[:, None]) & (
        np.arange(keys) >= 2 * np.arange(batch)[:, None, None, None]  # padded on the left
    )
    hidden = {"lowest": np.finfo(np.float32).min, "infinite": -np.inf}
    if kind == "relative":
        return p.normal(1, 4, tokens, keys + 3)
    return visible if kind == "bool" else np.where(visible, 0, hidden[kind]).astype(np.float32)


OPTIONS = [
    {"mask": "lowest", "rotary": 16},
    {"mask": "bool", "floor": -np.inf, "rotary": 8, "halved": True, "interleaved": True},
    {"mask": "infinite", "key_heads": 4},
    {"mask": "relative", "causal": True, "depth": 5},
    {"causal": True, "window": 20, "cap": 2.0, "sinks": True, "key_heads": 1},
    {"rotary": 12, "interleaved": True},
]


@programs(
    *(
        {"past": past, "tokens": tokens} | options
        for options in OPTIONS
        for past, tokens in [(0, 1), (203, 1), (70, 5), (0, 61), (131, 30)]
    )
)
def cache(p, past, tokens, key_heads=2, depth=16, mask=None, rotary=0, halved=False, interleaved=False,
          causal=False, window=0, cap=0.0, floor=np.nan, sinks=False):  # fmt: skip
    batch, heads, keys = 2, 4, past + tokens
    q, k, v = (p.normal(batch, count, tokens, depth) for count in (heads, key_heads, key_heads))
    pasts = [p.normal(batch, key_heads, past, depth) for _ in range(2)]
    masks = [mask_of(p, mask, batch, tokens, keys)] if mask else []
    tables = [p.normal(batch, 1, tokens, rotary // (1 + halved)) for _ in range(2 * bool(rotary))]
    extra = p.normal(heads) if sinks else np.full(heads, -np.inf)
    numbers = [
        bool(mask) + 4 * bool(rotary) + 8 * sinks,
        0.25,
        cap,
        floor,
        causal,
        window,
        rotary,
        interleaved,
    ]
    line = p("attend", q, k, v, *pasts, *masks, *tables, *[extra] * sinks, numbers=[*numbers, -np.inf])

    q, k = (turned(x, *tables, rotary, interleaved) if rotary else x for x in (q, k))
    presents = [np.concatenate(parts, 2) for parts in zip(pasts, (k, v), strict=True)]
    k, v = (np.repeat(x, heads // key_heads, 1).astype(np.float64) for x in presents)
    scores = q @ k.swapaxes(2, 3) * 0.25
    scores = cap * np.tanh(scores / cap) if cap else scores
    for bias in masks:
        scores = np.where(bias, scores, -np.inf) if mask == "bool" else scores + bias[..., :keys]
    age = past + np.arange(tokens)[:, None] - np.arange(keys)
    scores = np.where((causal & (age < 0)) | (age >= (window or np.inf)), -np.inf, scores)
    peak = np.maximum(scores.max(-1, keepdims=True), extra[:, None, None])
    with np.errstate(invalid="ignore"):
        powers = np.exp(scores - peak)
        mixed = powers @ v / (powers.sum(-1, keepdims=True) + np.exp(extra[:, None, None] - peak))
    p.output(line, np.where(peak <= floor, 0, mixed))
    for which, present in enumerate(presents):
        p("present", line, numbers=[which])
        p.expected.append(present)
