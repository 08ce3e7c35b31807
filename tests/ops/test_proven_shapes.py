"""What inference claims, against what onnxruntime computes."""

from functools import reduce

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from matcher.graph import dims
from matcher.graph.facts import known_elements, shape_of
from matcher.load import load
from matcher.normalize import annotate, opset_of
from tests.graphs import model
from tests.support import ROOT, arrays_beside, run_plain

FUNCTIONS = {
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    "quotient": lambda a, b: a // max(b, 1),
}
# From format version 2 on, only the samples of whole models run without the library.
MODELS = sorted(
    path
    for path in (ROOT / "tests/data").glob("*/*.onnx")
    if path.with_suffix(".inputs.npz").exists()
    and (path.parent.name not in ("format_2", "format_3") or path.stem.startswith("model"))
)


def length(dim, arrays):
    def of(atom):
        if atom.axis_of:
            value, axis = atom.axis_of
            return arrays[value.name].shape[axis]
        operands = [length(operand, arrays) for operand in atom.operands]
        if atom.function == "if_zero":
            return operands[2 if operands[0] else 1]
        return reduce(FUNCTIONS[atom.function], operands)

    return sum(factor * dims.product(map(of, atoms)) for atoms, factor in dims.terms_of(dim))


def checked_values(proto, feeds):
    """Each interior value of the main graph, once its type, shape and elements are found true."""
    annotated = load(proto).model
    annotate(annotated.graph, opset_of(annotated))
    values = [
        value
        for node in annotated.graph
        for value in node.outputs
        if value.name and shape_of(value) is not None and value.const_value is None
        if value.dtype is None or (value.dtype.bitwidth >= 8 and value.dtype != ir.DataType.BFLOAT16)
    ]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(proto)
    names = {value.name for value in values} - {output.name for output in proto.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(names))
    arrays = {t.name: onnx.numpy_helper.to_array(t) for t in proto.graph.initializer}
    arrays |= feeds | run_plain(exposed, feeds)
    for value in values:
        array, place = arrays[value.name], f"{value.name} of {value.producer().op_type}"
        assert tuple(length(size, arrays) for size in shape_of(value)) == array.shape, place
        assert value.dtype in (None, ir.DataType.from_numpy(array.dtype)), place
        for claimed, element in zip(known_elements(value) or (), array.flat, strict=False):
            assert claimed is None or length(claimed, arrays) == element, place
    return values


@pytest.mark.parametrize("path", MODELS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_proven_shapes_are_those_of_a_real_run(path):
    proto = onnx.load(path)
    values = checked_values(proto, arrays_beside(path))
    if path.parent.name == "deployed":
        firsts = {node.output[0] for node in proto.graph.node if node.op_type != "Constant"}
        atoms = [atom for value in values for size in shape_of(value) for atom in dims.atoms_of(size)]
        hinted = [a for a in atoms if a.declared is not None and a.axis_of and a.axis_of[0].producer()]
        assert not hinted and firsts & {value.name for value in values if value.dtype}


def one_node(text, shapes, constants="", opset=18):
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in zip("xzw", shapes, strict=False))
    proto = model(f"y = {text}", inputs, "float y", constants, opset)
    proto.graph.output[0].ClearField("type")
    proto.opset_import.add(domain="com.microsoft", version=1)
    feeds = {name: np.ones(shape, np.float32) for name, shape in zip("xzw", shapes, strict=False)}
    return shape_of(checked_values(proto, feeds)[0])


def test_windows_are_counted_as_onnxruntime_counts_them():
    random, proven = np.random.default_rng(0), 0
    for _ in range(150):
        size, stride, dilation = random.integers(1, 4, 3)
        op = random.choice(["Conv", "MaxPool", "AveragePool"])
        settings = f"kernel_shape=[{size}], strides=[{stride}], dilations=[{dilation}]"
        padding = random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
        if padding == "NOTSET":
            settings += f", pads={random.integers(0, size, 2).tolist()}"
        elif dilation == 1 and size >= stride:
            settings += f', auto_pad="{padding}"'
        settings += "" if op == "Conv" else f", ceil_mode={random.integers(2)}"
        shapes = [(1, 2, int(random.integers(7, 12))), (3, 2, int(size))]
        shape = one_node(f"{op}<{settings}>({'x, z' if op == 'Conv' else 'x'})", shapes, opset=19)
        proven += isinstance(shape[2], int)
    assert proven > 120


@pytest.mark.parametrize(
    ("text", "shapes", "expected"),
    [
        ('Einsum<equation="b...qd,b...kd->b...qk">(x, z)', [(2, 3, 4, 5), (2, 1, 6, 5)], (2, 3, 4, 6)),
        ('Einsum<equation="kj,ji">(x, z)', [(2, 3), (3, 4)], (4, 2)),
        ("Gemm<transA=1, transB=1>(x, z)", [(3, 2), (4, 3)], (2, 4)),
        ("com.microsoft.FusedMatMul<transB=1>(x, z)", [(2, 3, 4), (5, 4)], (2, 3, 5)),
        ("com.microsoft.FusedMatMul<transBatchA=1>(x, z)", [(2, 3, 4), (3, 4, 5)], (3, 2, 5)),
        (
            "com.microsoft.MultiHeadAttention<num_heads=2>(x, z, w)",
            [(1, 3, 8), *[(1, 2, 5, 4)] * 2],
            (1, 3, 8),
        ),
        ('Resize(x, "", halves)', [(1, 1, 5, 4)], (1, 1, 2, 6)),
        ("Slice(x, last, huge, first, last)", [(5,)], (5,)),
    ],
)
def test_a_rule_proves_the_whole_shape(text, shapes, expected):
    constants = f"""float[4] halves = {{1, 1, 0.5, 1.5}}, int64[1] last = {{-1}}, int64[1] first = {{0}},
                    int64[1] huge = {{{2**63 - 1}}}"""
    assert one_node(text, shapes, constants) == expected


def test_gemm_keeps_leading_axes_at_the_newest_opset():
    graph = load(model("y = Gemm<transA=1>(x, z)", "float[5,3,2] x, float[3,4] z", opset=29)).model.graph
    annotate(graph, 29)
    assert shape_of(graph.outputs[0]) == (5, 2, 4)
