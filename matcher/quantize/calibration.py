"""Show each weight what its products get. A decoder's int4 is then rounded with error feedback."""

from collections.abc import Sequence

import numpy as np

from matcher.graph.facts import Array
from matcher.quantize.activations import activations_in
from matcher.quantize.ladder import Ladder
from matcher.quantize.simulation import Simulation
from matcher.support.progress import announce
from matcher.verify.inputs.arrays import Feeds

_MIN_ROWS = 256  # fewer say too little about how the inputs go together


def calibrate(model: Simulation, ladders: Sequence[Ladder], samples: Sequence[Feeds], feedback: bool) -> None:
    """A weight is rounded as soon as its last product has been seen, so that few moments are held at once."""
    ladder_of = {reader: ladder for ladder in ladders for reader in ladder.weight.products}
    unseen = {ladder: set(ladder.weight.products) for ladder in ladders}
    moments: dict[Ladder, Array] = {}
    total, done = sum(ladder.weight.size for ladder in ladders), 0
    for readers, rows in activations_in(model, samples):
        raw, rows, own = rows, _of_unit_size(rows), None
        for ladder in dict.fromkeys(ladder_of[reader] for reader in readers if reader in ladder_of):
            ladder.see(rows)
            ladder.see_pixels(raw[: len(raw) // 2])  # the loss is then measured on others too
            unseen[ladder].difference_update(readers)
            if feedback and ladder.scheme and ladder.scheme.bits == 4 and len(rows) >= _MIN_ROWS:
                ladder.consider_centring(raw)
                own = rows.T @ rows if own is None else own
                moments[ladder] = moments[ladder] + own if ladder in moments else own
            if not unseen[ladder] and ladder in moments:
                ladder.round_with_feedback(moments.pop(ladder))
            done += ladder.weight.size
        work = "Rounding with error feedback" if feedback else "Measuring activations"
        announce(f"{work}: {min(done / total, 1):.0%}")
    for ladder, moment in moments.items():
        ladder.round_with_feedback(moment)


def _of_unit_size(rows: Array) -> Array:
    """Each row counts alike, though a few tokens may have values a thousand times those of the others."""
    sizes = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64) / rows.shape[1])
    scaled: Array = (rows / sizes[:, None]).astype(np.float32)
    return scaled
