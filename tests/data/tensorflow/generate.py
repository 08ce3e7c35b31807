"""Write the fixtures in this folder, each with TensorFlow's own outputs.

python generate.py    # tensorflow-cpu 2.22.0, keras 3.16.0, tf-keras 2.22.0
"""

import contextlib
import os
import shutil
from pathlib import Path

import keras
import numpy as np
import op_cases
import tensorflow as tf
import tf_keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

tf1 = tf.compat.v1
rng = np.random.default_rng(0)
WIDTH = 8
SEQUENCE = tf.TensorSpec([None, None, WIDTH], tf.float32, "x")


def noise(*shape):
    return rng.standard_normal(shape).astype(np.float32)


X = noise(2, 5, WIDTH)


def save_arrays(name, inputs, expected):
    np.savez_compressed(f"{name}.inputs.npz", **inputs)
    np.savez_compressed(f"{name}.expected.npz", **expected)


def save_graph(name, graph_def):
    graph_def.ClearField("debug_info")
    for node in [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]:
        node.ClearField("experimental_debug_info")
    Path(f"{name}.pb").write_bytes(graph_def.SerializeToString(deterministic=True))


def ops():
    feeds = {name: value for name, (_, value) in op_cases.INPUTS.items()}

    def build():
        inputs = {n: tf1.placeholder(v.dtype, shape, n) for n, (shape, v) in op_cases.INPUTS.items()}
        for family in op_cases.FAMILIES:
            for name, value in family(**inputs):
                names.append(tf.identity(value, f"{family.__name__}/{name}").op.name)

    names = []
    graph_def = tf1.wrap_function(build, []).graph.as_graph_def()
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.import_graph_def(graph_def, name="")
        expected = session.run({n: f"{n}:0" for n in names}, {f"{n}:0": v for n, v in feeds.items()})
    save_graph("ops", graph_def)
    save_arrays("ops", feeds, expected)


def block(library, x):
    """Two norms, one causal attention and one GELU, with dropout in three places."""
    layers = library.layers
    normed = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(2, 4, dropout=0.1)(normed, normed, use_causal_mask=True)
    hidden = layers.Dense(16, activation="gelu")(layers.LayerNormalization()(layers.Dropout(0.2)(x)))
    return x + layers.Dropout(0.3, noise_shape=[None, 1, WIDTH])(layers.Dense(WIDTH)(hidden))


def model_of(library, shape, network):
    x = library.Input(shape, name="x")
    model = library.Model(x, network(x))
    for weight in model.trainable_weights:
        weight.assign(0.4 * noise(*weight.shape) + ("gamma" in weight.name))
    return model


def freeze(name, model, spec, x):
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(spec)
    save_graph(name, convert_variables_to_constants_v2(function).graph.as_graph_def())
    save_arrays(name, {"x": x}, {"Identity": model(x).numpy()})


def export(name, model):
    """A SavedModel whose signature `train` has the dropout in it."""
    module = tf.Module()
    module.state = [v if isinstance(v, tf.Variable) else v.value for v in model.variables]
    signatures = {
        key: tf.function(lambda x, on=on: {"y": model(x, training=on)}).get_concrete_function(SEQUENCE)
        for key, on in (("serving_default", False), ("train", True))
    }
    shutil.rmtree(name, ignore_errors=True)
    tf.saved_model.save(module, name, signatures)
    shutil.rmtree(f"{name}/assets")
    os.remove(f"{name}/fingerprint.pb")
    save_arrays(name, {"x": X}, {"y": model(X).numpy()})


def keras_models():
    for name, library in (("keras2", tf_keras), ("keras3", keras)):
        model = model_of(library, [None, WIDTH], lambda x, library=library: block(library, x))
        export(f"{name}_block", model)

    def vision(x):
        patches = tf_keras.layers.Conv2D(WIDTH, 4, strides=4)(x)
        return block(tf_keras, tf_keras.layers.Reshape([-1, WIDTH])(patches))

    spec = tf.TensorSpec([None, 8, 8, 3], tf.float32, "x")
    freeze("keras2_vit", model_of(tf_keras, [8, 8, 3], vision), spec, noise(2, 8, 8, 3))


def tf1_variables():
    """Both kinds of variable and a training step, as a SavedModel and as a checkpoint."""
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, SEQUENCE.shape, "features")
        kernel = tf1.get_variable("kernel", initializer=noise(WIDTH, 4), use_resource=False)
        bias = tf1.get_variable("bias", initializer=noise(4), use_resource=True)
        table = tf1.get_variable("table", initializer=noise(9, 4), use_resource=True)
        positions = tf.gather(table, tf.range(tf.shape(x)[1]))
        y = tf.tanh(tf.tensordot(x, kernel, 1) + bias + positions, "result")
        tf1.summary.histogram("bias_summary", bias)
        session.run(tf1.global_variables_initializer())
        tf1.train.Saver().save(session, "./tf1_checkpoint", write_state=False, strip_default_attrs=True)
        shutil.rmtree("tf1_savedmodel", ignore_errors=True)
        tf1.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y))
        tf1.saved_model.simple_save(session, "tf1_savedmodel", {"x": x}, {"y": y})
        result = session.run(y, {x: X})
    save_arrays("tf1_checkpoint", {"features": X}, {"result": result})
    save_arrays("tf1_savedmodel", {"x": X}, {"y": result})


def sliced_variable():
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 4], "x")
        y = x @ tf1.get_variable("kernel", [4, 2], partitioner=tf1.fixed_size_partitioner(2))
        session.run(tf1.global_variables_initializer())
        shutil.rmtree("sliced_savedmodel", ignore_errors=True)
        tf1.saved_model.simple_save(session, "sliced_savedmodel", {"x": x}, {"y": y})


def main_op():
    """Loading runs the main op after restoring: it sets one variable and adds to another."""
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [2], "x")
        kept, reset, raised = (tf1.Variable([2.0, 3.0], name=name) for name in ("kept", "reset", "raised"))
        local = tf1.Variable([7.0, 8.0], name="local", collections=[tf1.GraphKeys.LOCAL_VARIABLES])
        main = tf.group(local.initializer, reset.assign([5.0, 6.0]), raised.assign_add([1.0, 1.0]))
        outputs = {"y": x * kept * reset + local, "z": x * raised}
        signature = tf1.saved_model.predict_signature_def({"x": x}, outputs)
        session.run(tf1.global_variables_initializer())
        shutil.rmtree("main_op_savedmodel", ignore_errors=True)
        builder = tf1.saved_model.Builder("main_op_savedmodel")
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature}, main_op=main)
        builder.save()
    feeds = {"x": np.float32([1, -2])}
    with tf.Graph().as_default(), tf1.Session() as session:
        tf1.saved_model.load(session, ["serve"], "main_op_savedmodel")
        save_arrays("main_op_savedmodel", feeds, {"y": session.run(outputs["y"].name, {"x:0": feeds["x"]})})


def gelu(x):
    return tf.nn.gelu(x, approximate=True)


def control_flow():
    """Dropout under a learning phase, and a loop with a GELU inside it and one after it."""
    for name, switch in (("v1", tf1.disable_control_flow_v2), ("v2", tf1.enable_control_flow_v2)):
        switch()
        with tf.Graph().as_default() as graph, tf1.Session() as session:
            x = tf1.placeholder(tf.float32, SEQUENCE.shape, "x")
            phases = tf1.placeholder_with_default(False, [], "phase"), tf1.placeholder(tf.bool, [], "fed")
            keep = tf1.placeholder(tf.float32, [], "keep")
            y = tf.cond(phases[0], lambda x=x: tf.nn.dropout(x, 0.5), lambda x=x: x)
            y = tf.cond(phases[1], lambda y=y, keep=keep: tf1.nn.dropout(y, keep), lambda y=y: y)
            y = tf.cond(tf.constant(True), lambda y=y: y * 2, lambda y=y: y - 1)
            y = tf.identity(gelu(y), "y")
            looped = tf.while_loop(lambda i, _: i < 3, lambda i, h: (i + 1, gelu(h)), [0, x])[1]
            tf.identity(gelu(looped), "looped")
            save_graph(f"control_{name}", graph.as_graph_def())
            expected = session.run(y, {x: X, phases[1]: False, keep: 1})
            save_arrays(f"control_{name}", {"x": X}, {"y": expected})


if __name__ == "__main__":
    with contextlib.chdir(Path(__file__).parent):
        for write in (ops, keras_models, tf1_variables, sliced_variable, main_op, control_flow):
            write()
