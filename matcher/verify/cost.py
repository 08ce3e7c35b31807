"""Run a model in a lower precision beside its original."""

import zlib
from collections.abc import Iterator, Sequence

import onnx

from matcher.ops import op_named
from matcher.runtime.runner import Outputs
from matcher.runtime.ways import Way
from matcher.support.progress import announce
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.loss import Loss, new_losses
from matcher.verify.protos import nodes_within, op_name
from matcher.verify.reference import open_original
from matcher.verify.runnable import Runnable


def cost_of(before: Runnable, after: Runnable, feeds: Sequence[Feeds]) -> dict[str, Loss]:
    """Each output's loss in `matcher.session`."""
    announce("Measuring the loss")
    losses: dict[str, Loss] = {}
    results = zip(_results(before, Way.PLAIN, feeds), _results(after, Way.LIBRARY, feeds), strict=True)
    for expected, actual in results:
        losses = losses or new_losses(before.inputs, expected)
        for name, loss in losses.items():
            loss.add(actual[name], expected[name])
    return losses


def _results(model: Runnable, way: Way, feeds: Sequence[Feeds]) -> Iterator[Outputs]:
    """A random op gets a seed by its result's name, and starts anew for each sample, so both draw alike."""
    seeded = onnx.ModelProto()
    seeded.CopyFrom(model.skeleton)
    random = [node for node in nodes_within(seeded.graph.node) if op_named(op_name(node)).random]
    random = [node for node in random if node.op_type != "Dropout"]
    for node in random:
        if all(attribute.name != "seed" for attribute in node.attribute):
            seed = float(zlib.crc32(node.output[0].encode()) >> 8)
            node.attribute.append(onnx.helper.make_attribute("seed", seed))
    for batch in [[each] for each in feeds] if random else [feeds]:
        with model.open_piece(seeded, way) if random or way is Way.LIBRARY else open_original(model) as run:
            yield from map(run, batch)
