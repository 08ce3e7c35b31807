"""What each product gets in the float model. The graph runs in stages, so that little is held at once."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from matcher.graph.facts import Array
from matcher.quantize.simulation import Simulation
from matcher.quantize.weights import Reader
from matcher.verify.branches import open_branches
from matcher.verify.dataflow import Dataflow
from matcher.verify.inputs.arrays import Feeds

_MAX_SAMPLES = 64
_STAGE = 4  # values that are computed together


def activations_in(model: Simulation, samples: Sequence[Feeds]) -> Iterator[tuple[list[Reader], Array]]:
    """Rows, and the products that read them. Those in a Loop, or in a branch not taken, are missing."""
    readers: dict[str, list[Reader]] = {}
    for reader, name in model.activations.items():
        readers.setdefault(name, []).append(reader)
    paths: dict[object, tuple[Dataflow, list[Feeds]]] = {}
    for feeds in samples[:: -(-len(samples) // _MAX_SAMPLES)]:
        flow, choices = open_branches(model.flow, feeds | model.exact)
        paths.setdefault(tuple(choices.items()), (flow, []))[1].append(feeds | model.exact)
    for flow, values in paths.values():
        for name, arrays in _in_stages(model, flow, values, readers):
            for axis in (-1, 1):  # of the channels
                own = [reader for reader in readers[name] if (axis == 1) == bool(reader.order)]
                images = [
                    np.moveaxis(array, axis, -1) for array in arrays if own and array.size and array.ndim
                ]
                if parts := [image.reshape(-1, image.shape[-1]) for image in images]:
                    rows = np.concatenate([part for part in parts if part.shape[1] == parts[0].shape[1]])
                    yield own, rows[np.isfinite(rows).all(1) & rows.any(1)]  # padding may be zeros


def _in_stages(
    model: Simulation, flow: Dataflow, samples: list[Feeds], wanted: Mapping[str, object]
) -> Iterator[tuple[str, list[Array]]]:
    names = [
        name for name in (*samples[0], *(n for step in flow.steps for n in step.writes)) if name in wanted
    ]
    pending = set(flow.piece(names, samples[0]).steps)
    for start in range(0, len(names), _STAGE):
        stage = names[start : start + _STAGE]
        steps = flow.piece(stage, samples[0]).steps
        pending.difference_update(steps)
        later = {*(name for step in pending for name in step.reads), *names[start:]}
        if made := [name for step in steps for name in step.writes if name in later and name in flow.types]:
            piece = flow.piece(made, samples[0])
            run = model.start(flow.model_of(piece, samples[0]))
            for values in samples:
                values |= run({name: values[name] for name in piece.inputs if name in values})
        yield from ((name, [values[name] for values in samples]) for name in stage if name in samples[0])
        for values in samples:
            for name in values.keys() - later - flow.inputs.keys():
                del values[name]
