"""Random mixes of views, rows and products: however the planner groups them, the results stay."""

import random

import numpy as np
import pytest

from matcher.runtime.session import library_path
from tests.runtime.graphs import Sketch, fused_whole
from tests.support import assert_same, run_plain

SIZES = [1, 2, 3, 4, 6, 16, 17, 32, 100]


def random_group(seed):
    rng, g = random.Random(seed), Sketch(seed=seed)
    first = [rng.choice(sizes) for sizes in (SIZES[:5], SIZES, SIZES)][rng.randint(0, 2) :]
    values = [(g.input(*first), first)]

    def partner(shape):
        known = [name for name, other in values if other in (shape, shape[1:], [*shape[:-1], 1])]
        stretched = [size if rng.random() < 0.6 else 1 for size in shape[rng.randint(0, len(shape)) :]]
        return rng.choice(known) if rng.random() < 0.6 else g.input(*stretched)

    def grown(x, shape):
        axis = rng.choice([len(shape) - 1, rng.randrange(len(shape))])
        size, before, after = shape[axis], shape[:axis], shape[axis + 1 :]
        kind = rng.choice(
            [
                "map",
                "map",
                "binary",
                "binary",
                "reduce",
                "softmax",
                "transpose",
                "reshape",
                "slice",
                "concat",
                "dense",
                "product",
            ]
        )
        if kind == "map":
            return rng.choice([g.Tanh, g.Neg, g.Relu])(x), shape
        if kind == "binary":
            operands = rng.sample([x, partner(shape)], 2)
            return rng.choice([g.Add, g.Sub, g.Max, lambda a, b: g.Mul(g.Tanh(a), b)])(*operands), shape
        if kind == "reduce":
            return rng.choice([g.ReduceMean, g.ReduceMax])(x, [axis]), [*before, 1, *after]
        if kind == "softmax":
            return g.Softmax(x, axis=axis), shape
        if kind == "transpose":
            order = rng.sample(range(len(shape)), len(shape))
            return g.Transpose(x, perm=order), [shape[i] for i in order]
        if kind == "reshape":
            part = rng.choice([n for n in range(1, size + 1) if size % n == 0])
            merged = [*before, size * after[0], *after[1:]] if after else shape
            target = rng.choice([shape[::-1], merged, [*before, part, size // part, *after]])
            return g.Reshape(x, target), target
        if kind == "slice":
            start, step = rng.randrange(size), rng.choice([1, 1, 2, -1])
            sliced = g.Slice(x, [start], [10**6 * step], [axis], [step])
            return sliced, [*before, len(range(size)[start::step]), *after]
        if kind == "concat":
            return g.Concat(x, rng.choice([x, g.input(*shape)]), axis=axis), [*before, 2 * size, *after]
        cols = rng.choice(SIZES)
        if kind == "dense":
            return g.MatMul(x, g.weight(shape[-1], cols)), [*shape[:-1], cols]
        right = g.normal(*shape[:-2], shape[-1], cols) / np.float32(np.sqrt(shape[-1]))
        return g.MatMul(x, g.feed(right)), [*shape[:-1], cols]

    for _ in range(rng.randint(2, 12)):
        small = [value for value in values if np.prod(value[1]) < 20_000] or values[:1]
        values.append(grown(*(small[-1] if rng.random() < 0.75 else rng.choice(small))))
    read = {name for node in g.nodes for name in node.input}
    outputs = [name for name, _ in values[1:] if name not in read or rng.random() < 0.15]
    return g.model(outputs), g.feeds


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_a_random_group_gives_onnxruntimes_results(first_seed):
    for seed in range(first_seed, first_seed + 50):
        model, feeds = random_group(seed)
        assert_same(run_plain(fused_whole(model), feeds, library_path()), run_plain(model, feeds))
