"""The error bounds that docs/kernels.md states, against float64."""

import math

import numpy as np

from tests.runtime.graphs import sketch

erfc = np.vectorize(math.erfc)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def gelu_tanh(x):
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


# name: op, settings, exact function, range, relative error, absolute error
BOUNDS = {
    "exp": ("Exp", {}, np.exp, (-104, 88.7), 2e-7, 2e-45),
    "log": ("Log", {}, np.log, (1e-44, 3e38), 2e-7, 0),
    "tanh": ("Tanh", {}, np.tanh, (-30, 30), 3e-7, 0),
    "erf": ("Erf", {}, np.vectorize(math.erf), (-30, 30), 4e-7, 0),
    "sigmoid": ("Sigmoid", {}, sigmoid, (-100, 100), 4e-6, 2e-38),
    "softplus": ("Softplus", {}, lambda x: np.logaddexp(0, x), (-100, 100), 4e-6, 2e-38),
    "gelu_erf": ("Gelu", {}, lambda x: x * erfc(-x / math.sqrt(2)) / 2, (-100, 100), 2e-7, 1e-7),
    "gelu_tanh": ("Gelu", {"approximate": "tanh"}, gelu_tanh, (-100, 100), 3e-7, 1e-7),
    "sin": ("Sin", {}, np.sin, (-1e4, 1e4), 0, 2e-7),
    "cos": ("Cos", {}, np.cos, (-1e4, 1e4), 0, 2e-7),
    "far_sin": ("Sin", {}, np.sin, (-4e8, 3e38), 0, 2e-7),
    "far_cos": ("Cos", {}, np.cos, (-4e8, 4e8), 0, 2e-7),
}


def bound_case(name):
    op, settings, _, (low, high), _, _ = BOUNDS[name]
    sizes = np.geomspace(1e-36 if low < 0 else low, 3e38, 5000)
    x = np.concatenate([np.linspace(low, high, 10000), np.linspace(-6, 6, 10000), sizes, -sizes])
    return sketch(lambda g: getattr(g, op)(g.feed(x[(x >= low) & (x <= high)], np.float32), **settings))


def assert_within_bound(name, feeds, actual):
    _, _, exact, _, relative, absolute = BOUNDS[name]
    [x] = feeds.values()
    np.testing.assert_allclose(actual, exact(x.astype(np.float64)), rtol=relative, atol=absolute)
