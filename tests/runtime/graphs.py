"""Small models that are fused whole, as one group, whatever the rules would say."""

from dataclasses import dataclass, field

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from matcher.export.functions import FAMILY
from matcher.export.fusion import replace_groups
from matcher.graph.region import Region
from matcher.lower import Lowerer
from matcher.lower.formats import PRECISIONS
from matcher.normalize import annotate


@dataclass
class Sketch:
    """Builds a model and its feeds: `g.Add(g.input(2, 3), 1.0)`. Floats and lists become constants."""

    opset: int = 23
    seed: int = 0
    nodes: list = field(default_factory=list)
    constants: list = field(default_factory=list)
    feeds: dict = field(default_factory=dict)

    def __post_init__(self):
        self.random = np.random.default_rng(self.seed)

    def normal(self, *shape):
        return np.array(self.random.standard_normal(shape), np.float32)

    def feed(self, array, dtype=None):
        name = f"input{len(self.feeds)}"
        self.feeds[name] = np.array(array, dtype)
        return name

    def input(self, *shape):
        return self.feed(self.normal(*shape))

    def weight(self, *shape):
        return self.constant(self.normal(*shape) / np.float32(np.sqrt(shape[0] if len(shape) > 1 else 1)))

    def constant(self, data):
        array = np.asarray(data)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*operands, outputs=1, **attributes):
            names = [item if isinstance(item, str) else self.constant(item) for item in operands]
            results = [f"value{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def model(self, outputs):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in self.feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "sketch", inputs, results, self.constants)
        opsets = {node.domain: 1 for node in self.nodes} | {"": self.opset}
        imports = [helper.make_opsetid(*item) for item in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=7)
        model = onnx.shape_inference.infer_shapes(model)
        for output in model.graph.output:  # sizes are the kernel's to find
            for size in output.type.tensor_type.shape.dim:
                size.Clear()
        del model.graph.value_info[:]
        return model


def sketch(build, opset=23, seed=0):
    g = Sketch(opset, seed)
    return g.model(build(g)), g.feeds


def annotated(proto):
    model = ir.from_proto(onnx.ModelProto.FromString(proto.SerializeToString()))
    annotate(model.graph, model.opset_imports[""])
    return model


def rewrite(model, regions, precision="float32"):
    """Fuse the regions, whether or not that pays."""
    lowerer = Lowerer(model.opset_imports[""], PRECISIONS[precision], {})
    groups = [lowerer.lower(region) for region in regions]
    replace_groups(model, groups, {})
    return groups


def fused_whole(proto, native=True, **options):
    model = annotated(proto)
    rewrite(model, [Region.of(list(model.graph), "whole")], **options)
    fused = ir.to_proto(model)
    assert not native or [node.op_type in FAMILY for node in fused.graph.node] == [True]
    return fused


def program_of(fused):
    return helper.get_node_attr_value(fused.graph.node[0], "program").decode()


def ops_of(fused):
    return [line.split()[0] for line in program_of(fused).splitlines()]
