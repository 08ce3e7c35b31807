"""Models and rules of any size, for the scale benchmarks."""

import itertools
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NODES_PER_BLOCK = 19
_SCALARS = {"two": 2.0, "eps": 1e-5, "root2": 2**0.5, "one": 1.0, "half": 0.5}
_UNARY = ("Tanh", "Sigmoid", "Exp", "Erf", "Relu", "Softplus", "Abs", "Sin")


def _save(
    path: Path, nodes: list[onnx.NodeProto], inputs: list[str], constants: list[TensorProto], width: int
) -> Path:
    def typed(name: str) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", "sequence", width])

    graph = helper.make_graph(
        nodes, path.stem, [*map(typed, inputs)], [typed(nodes[-1].output[0])], constants
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    path.write_bytes(model.SerializeToString())
    return path


def blocks(path: Path, count: int, width: int = 8, external: bool = False) -> Path:
    """`count` feed-forward blocks in one chain: norm, projection, GELU, projection and residual."""
    random = np.random.default_rng(0)
    nodes: list[onnx.NodeProto] = []
    constants = [
        numpy_helper.from_array(np.array(value, np.float32), name) for name, value in _SCALARS.items()
    ]
    data = path.with_suffix(".weights")
    data.unlink(missing_ok=True)

    def op(op_type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(op_type, inputs, [f"v{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def weight(*shape: int) -> str:
        array = (random.random(shape, np.float32) - 0.5) * width**-0.5
        name = f"w{len(constants)}"
        if not external:
            constants.append(numpy_helper.from_array(array, name))
            return name
        tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape, data_location="EXTERNAL")
        with data.open("ab") as file:
            for key, value in {"location": data.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.data)
        constants.append(tensor)
        return name

    x = "x"
    for _ in range(count):
        centred = op("Sub", x, op("ReduceMean", x, axes=[-1]))
        spread = op("Sqrt", op("Add", op("ReduceMean", op("Pow", centred, "two"), axes=[-1]), "eps"))
        normed = op("Add", op("Mul", op("Div", centred, spread), weight(width)), weight(width))
        h = op("Add", op("MatMul", normed, weight(width, width)), weight(width))
        h = op("Mul", op("Mul", h, op("Add", op("Erf", op("Div", h, "root2")), "one")), "half")
        x = op("Add", op("Add", op("MatMul", h, weight(width, width)), weight(width)), x)
    return _save(path, nodes, ["x"], constants, width)


def chain(path: Path, op_type: str, terms: int) -> Path:
    """One sum or product of `terms` inputs, whose first term is a MatMul so that rules take an interest."""
    inputs = [f"x{index}" for index in range(terms)]
    nodes = [helper.make_node("MatMul", ["x0", "w"], ["v0"])]
    nodes += (helper.make_node(op_type, [f"v{i - 1}", inputs[i]], [f"v{i}"]) for i in range(1, terms))
    return _save(path, nodes, inputs, [numpy_helper.from_array(np.eye(8, dtype=np.float32), "w")], 8)


def recurrence(path: Path, count: int) -> Path:
    """An unrolled recurrence of `count` nodes, whose steps all read one weight, bias and scale."""
    random = np.random.default_rng(0)
    shapes = {"w": (8, 8), "b": (8,), "s": (8,)}
    constants = [numpy_helper.from_array(random.random(shapes[name], np.float32), name) for name in shapes]
    step = itertools.cycle([("MatMul", "w"), ("Add", "b"), ("Mul", "s"), ("Tanh",)])
    nodes = [
        helper.make_node(op_type, [f"v{index}", *operands], [f"v{index + 1}"])
        for index, (op_type, *operands) in zip(range(count), step, strict=False)
    ]
    return _save(path, nodes, ["v0"], constants, 8)


def irregular(path: Path, count: int) -> Path:
    """Random projections and arithmetic on recent values, so that no layer repeats."""
    random = np.random.default_rng(0)
    constants = [
        numpy_helper.from_array(np.array(value, np.float32), name) for name, value in _SCALARS.items()
    ]
    constants += [
        numpy_helper.from_array(random.random(shape, np.float32), name)
        for name, shape in (("w", (8, 8)), ("b", (8,)))
    ]
    values, nodes = ["x"], []
    for index, op_type in enumerate(random.choice(["MatMul", "Add", "Add", "Mul", "Div", "unary"], count)):
        other = str(random.choice(["b", *_SCALARS, *values[-8:]]))
        inputs = {"unary": values[-1:], "MatMul": [values[-1], "w"]}.get(op_type, [values[-1], other])
        name = random.choice(_UNARY) if op_type == "unary" else op_type
        nodes.append(helper.make_node(str(name), inputs, [f"v{index}"]))
        values.append(f"v{index}")
    return _save(path, nodes, ["x"], constants, 8)


def rules(path: Path, count: int) -> Path:
    """Different rules that all start at Add or Mul, the commonest ops of a transformer."""
    shapes = itertools.product(_UNARY, _UNARY, ("+", "*"), ("+", "*"), ("2", "0.5"))
    lines = (
        f"rule made_{index}(x, y) {{ yield {outer}({inner}(x) {first} {number}) {second} y }}\n"
        for index, (outer, inner, first, second, number) in enumerate(itertools.islice(shapes, count))
    )
    path.write_text("".join(lines), encoding="utf-8")
    return path
