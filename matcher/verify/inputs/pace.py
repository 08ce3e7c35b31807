"""On random tokens a speech model can drone on, and every check pays for that. A higher speed cuts it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from matcher.runtime.runner import Outputs
from matcher.support.errors import InputError
from matcher.verify.inputs.arrays import Feeds, flatten
from matcher.verify.inputs.roles import InputSpec, Role

_SPEEDUPS = (16, 8, 4, 2)
_LONG_ENOUGH = 2**14  # about a second of sound


def paced(specs: Sequence[InputSpec], run: Callable[[Feeds], Outputs], feeds: Feeds) -> tuple[Feeds, Outputs]:
    """The fastest feeds whose result is long enough, and that result. The short runs come first.

    A divisor that changes no length, such as a temperature, stays as it is.
    """
    speeds = [spec.name for spec in specs if spec.role == Role.DIVISOR and spec.name in feeds]
    previous = 0
    with suppress(InputError):
        for times in _SPEEDUPS if speeds else ():
            faster = feeds | {name: np.asarray(feeds[name] * times) for name in speeds}
            arrays = flatten(outputs := run(faster)).values()
            length = max((size for array in arrays for size in array.shape), default=0)
            if length <= previous or not all(np.isfinite(a).all() for a in arrays if a.dtype.kind == "f"):
                break
            if previous and length >= _LONG_ENOUGH:
                return faster, outputs
            previous = length
    return feeds, run(feeds)
