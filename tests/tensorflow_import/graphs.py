"""Fixtures, and small text graphs written in place."""

import onnx
import onnx_ir as ir

from matcher.load.tensorflow import load_tensorflow
from tests.support import ROOT, arrays_beside, assert_same, run_plain

DATA = ROOT / "tests/data/tensorflow"


def node(name, op, *inputs, **attributes):
    fields = [f'name: "{name}"', f'op: "{op}"', *(f'input: "{source}"' for source in inputs)]
    fields += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attributes.items()]
    return "node {\n  " + "\n  ".join(fields) + "\n}\n"


def shape(*sizes):
    return "{ " + " ".join(f"dim {{ size: {size} }}" for size in sizes) + " }"


def placeholder(name, *sizes, dtype="FLOAT"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {shape(*sizes)}")


def constant(name, values, *sizes, dtype="FLOAT"):
    listed = f"{'float' if dtype == 'FLOAT' else 'int'}_val: {values}"
    return node(name, "Const", value=f"tensor {{ dtype: DT_{dtype} tensor_shape {shape(*sizes)} {listed} }}")


def function(name, result, *nodes, arguments=("a",), effects=()):
    inputs = " ".join(f'input_arg {{ name: "{argument}" }}' for argument in arguments)
    body = "".join(text.replace("node {", "node_def {") for text in nodes)
    body += "".join(f'control_ret {{ key: "{effect}" value: "{effect}" }}' for effect in effects)
    return (
        f'function {{ signature {{ name: "{name}" {inputs} output_arg {{ name: "r" }} }}\n'
        f'{body} ret {{ key: "r" value: "{result}" }} }}\n'
    )


def library(*functions):
    return "library {\n" + "".join(functions) + "}\n"


def write(folder, *parts):
    path = folder / "graph.pbtxt"
    path.write_text("".join(parts), encoding="utf-8")
    return path


def checked(source):
    assert source.missing == []
    model = ir.to_proto(source.model)
    onnx.checker.check_model(model, full_check=True)
    return model


def assert_gives_tensorflows_outputs(path, **options):
    source = load_tensorflow(path, **options)
    assert_same(run_plain(checked(source), arrays_beside(path)), arrays_beside(path, "expected"))
    return source


def ops_of(source):
    return [made.op_type for made in source.model.graph]


def names(values):
    return [value.name for value in values]
