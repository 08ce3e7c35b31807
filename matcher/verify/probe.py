"""Look at every value of one run."""

import onnx
from onnx import helper

from matcher.runtime.isolated import OnnxruntimeError
from matcher.runtime.ways import Way
from matcher.verify.branches import open_branches
from matcher.verify.dataflow import Dataflow
from matcher.verify.inputs.arrays import Feeds
from matcher.verify.runnable import Runnable
from matcher.verify.writer import NodeWriter


def probed(source: Runnable, feeds: Feeds, op: str) -> Feeds:
    """An op's result for each value of a run, by that value's name. Empty if the run fails."""
    try:
        flow = open_branches(Dataflow(source), feeds)[0]
        names = [name for name in flow.types if name in flow.variables]
        piece = flow.piece(names, feeds)
        model = flow.model_of(piece, feeds)
        del model.graph.output[:]
        writer = NodeWriter(model)
        probes = {name: writer.new_name() for name in names}
        model.graph.node.extend(helper.make_node(op, [name], [probe]) for name, probe in probes.items())
        model.graph.output.extend(onnx.ValueInfoProto(name=probe) for probe in probes.values())
        with source.open_piece(model, Way.PLAIN) as run:
            found = run({name: feeds[name] for name in piece.inputs if name in feeds})
    except OnnxruntimeError:
        return {}
    return {name: found[probe] for name, probe in probes.items()}
