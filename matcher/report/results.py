"""A model's results, one line each."""

from collections.abc import Mapping

import numpy as np

from matcher.graph.facts import Array
from matcher.support.printable import printable

_SHOWN = 4


def results_text(results: Mapping[str, Array]) -> str:
    return "".join(f"{printable(name)}: {_described(array)}\n" for name, array in results.items())


def _described(array: Array) -> str:
    numbers = array.dtype.kind == "f"
    first = [f"{item:.6g}" if numbers else repr(item) for item in array.ravel()[:_SHOWN].tolist()]
    text = f"{array.dtype} {list(array.shape)} = [{', '.join(first + ['...'] * (array.size > _SHOWN))}]"
    if numbers and (unfit := int(array.size - np.isfinite(array).sum())):
        text += f", {unfit} not finite"
    return text
