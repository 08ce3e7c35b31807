"""Formats told by content, text however it was saved, damaged files and limits."""

import codecs
import contextlib
import random

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from google.protobuf import text_format

from matcher.load.tensorflow import load_tensorflow, messages, recognizes
from matcher.support.errors import InputError
from tests.support import TRAPS, ZOO, run_plain
from tests.tensorflow_import.graphs import (
    DATA,
    checked,
    constant,
    function,
    library,
    names,
    node,
    placeholder,
    write,
)

X = placeholder("x", -1)
TEXT = "# größe {\n" + X + constant("倍率", 2) + node("résultat", "Mul", "x", "倍率")
SAVED_AS = {
    "plain": TEXT.encode(),
    "BOM": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "tabs": TEXT.replace(" ", "\t").encode(),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 unmarked": TEXT.encode("utf-16-le"),
    "one line": TEXT.partition("\n")[2].replace("\n", " ").encode(),
    "angle brackets": TEXT.replace(" {", ": <").replace("}", ">").encode(),
    "MetaGraph": f'meta_info_def {{ tensorflow_version: "1" }}\ngraph_def {{\n{TEXT}}}'.encode(),
    "SavedModel": f"saved_model_schema_version: 1\nmeta_graphs {{ graph_def {{\n{TEXT}}} }}".encode(),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_a_text_graph_reads_the_same_however_it_was_saved(tmp_path, way):
    path = tmp_path / "model.onnx"
    path.write_bytes(SAVED_AS[way])
    source = load_tensorflow(path)
    assert source.notes == []
    assert run_plain(checked(source), {"x": np.float32([3])})["résultat"].tolist() == [6]


@pytest.mark.parametrize(
    "original", [ZOO / "tf1_bert.pb", DATA / "tf1_checkpoint.meta", DATA / "keras3_block/saved_model.pb"]
)
def test_a_binary_file_is_recognized_under_any_name_and_refused_when_cut(tmp_path, original):
    path = tmp_path / "model.onnx"
    path.write_bytes(original.read_bytes()[:3001])
    assert recognizes(path)
    with pytest.raises(InputError, match=r"model\.onnx: .*cut short"):
        load_tensorflow(path)


def test_onnx_is_never_taken_for_tensorflow(tmp_path):
    path = tmp_path / "saved_model.pb"
    for original in [*ZOO.glob("*.onnx"), *TRAPS.glob("*.onnx")]:
        assert not recognizes(original)
        path.write_bytes(original.read_bytes()[:300])
        assert not recognizes(path)
    model = onnx.load(next(TRAPS.glob("*.onnx")))
    path.write_text(text_format.MessageToString(model), encoding="utf-8")
    assert not recognizes(path)
    model.doc_string = TEXT
    onnx.save(model, path)
    assert not recognizes(path)


def test_other_things_are_not_recognized(tmp_path):
    (tmp_path / "empty").touch()
    assert not any(map(recognizes, [tmp_path, tmp_path / "empty", tmp_path / "absent", DATA / "generate.py"]))


def test_a_cut_binary_graph_gives_its_whole_nodes(tmp_path):
    path = tmp_path / "cut.pb"
    path.write_bytes((ZOO / "tf1_bert.pb").read_bytes()[:60_001])
    source, whole = load_tensorflow(path, partial=True), load_tensorflow(ZOO / "tf1_bert.pb")
    assert len(source.nodes) > 50 and source.nodes == whole.nodes[: len(source.nodes)]
    assert "dropped the last" in source.notes[0]


def test_text_cut_anywhere_in_a_web_page_gives_the_nodes_before_the_cut(tmp_path):
    last = node("z", "Cast", "y", DstT="type: DT_INT32")
    for length in range(1, len(last) - 2):
        path = write(
            tmp_path, "Skip to content\n", X, node("y", "Neg", "x"), last[:length], "\nSign in, it's free"
        )
        with pytest.raises(InputError, match=r"graph\.pbtxt: line \d+: .*--partial"):
            load_tensorflow(path)
        source = load_tensorflow(path, partial=True)
        assert names(source.model.graph.outputs) == ["y"]
        assert [note.startswith("dropped lines") for note in source.notes] == [True, True]


def test_a_node_whose_input_was_cut_off_is_opaque(tmp_path):
    path = write(tmp_path, X, node("y", "Add", "x", "later"), 'node { name: "later')
    assert load_tensorflow(path, partial=True).missing == ["op Add (at y; an input was dropped)"]


def nest(depth, calls):
    """Functions that each call the next one `calls` times."""
    inner = [
        function(f"f{level}", "c0:r:0", *(node(f"c{index}", f"f{level + 1}", "a") for index in range(calls)))
        for level in range(depth)
    ]
    return node("y", "f0", "x") + library(*inner, function(f"f{depth}", "a"))


FAULTS = {
    "reads 'absent', which is not in the graph": node("y", "Neg", "absent"),
    "has a cycle": node("a", "Neg", "b") + node("b", "Add", "a", "x"),
    "two nodes are named 'x'": X,
    "line 10: 'inptu' is not a field of a node": node("y", "Neg", "x").replace("input", "inptu"),
    "line 11: .*DT_FLAOT": node("y", "Cast", "x", DstT="type: DT_FLAOT"),
    "node 'y' .*has 1 inputs, and needs 2": node("y", "Add", "x"),
    "node 'y' .*'DstT' is of the wrong kind": node("y", "Cast", "x", DstT="i: 1"),
    "node 'c' .*holds 3 values": constant("c", [1, 2, 3], 2) + node("y", "Add", "x", "c"),
    "'c', would take 4,000,000,000,000 bytes": constant("c", 1, 10**6, 10**6) + node("y", "Add", "x", "c"),
    "rank of 33": placeholder("deep", *[1] * 33) + node("y", "Neg", "deep"),
    "nested deeper than the limit": node("y", "Neg", "x", f="func { attr { value { " * 400),
    "function 'f' calls itself": node("y", "f", "x") + library(function("f", "c:r:0", node("c", "f", "a"))),
    "calls nest deeper than the limit": nest(100, 1),
    "over the limit of 1,000,000 nodes": nest(40, 2),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_graph_is_refused_with_the_file_and_the_cause(tmp_path, message):
    with pytest.raises(InputError, match=rf"graph\.pbtxt: .*{message}"):
        load_tensorflow(write(tmp_path, X, FAULTS[message]))


def test_a_saved_model_that_is_a_git_lfs_pointer_says_so(tmp_path):
    (tmp_path / "saved_model.pb").write_text("version https://git-lfs.github.com/spec/v1\n", encoding="utf-8")
    with pytest.raises(InputError, match="Git LFS pointer"):
        load_tensorflow(tmp_path)


def mutate(graph, rng):
    """Damage that still parses, so that it reaches the conversions."""
    for target in rng.choices(graph.node, k=rng.randint(1, 4)):
        donor, change = rng.choice(graph.node), rng.randrange(6)
        attribute = target.attr[rng.choice(sorted(target.attr) or ["T"])]
        if change == 0:
            target.op = donor.op
        elif change == 1 and target.input:
            target.input[rng.randrange(len(target.input))] = donor.name + rng.choice(["", "", ":1"])
        elif change == 2:
            del target.input[-1:]
        elif change == 3:
            attribute.CopyFrom(donor.attr[rng.choice(sorted(donor.attr) or ["T"])])
        elif attribute.HasField("tensor"):
            tensor = attribute.tensor
            numbers = rng.choices(
                [-(2**31), -5, -1, 0, 1, 2, 7, 2**31 - 1], k=len(tensor.tensor_content) // 4 or 1
            )
            tensor.tensor_content = np.int32(numbers).tobytes()
        else:
            attribute.i = rng.choice([-(2**63), -3, -1, 0, 5, 2**40])


def needed_for(graph, output):
    by_name = {made.name: made for made in graph.node}
    wanted = [output]
    for name in wanted:
        wanted += [before for text in by_name[name].input if (before := text.split(":")[0]) not in wanted]
    part = messages.new("Graph")
    part.node.extend(by_name[name] for name in dict.fromkeys(wanted))
    return part


def test_a_damaged_graph_is_imported_or_refused_and_never_crashes(tmp_path, rounds=600):
    whole = messages.new("Graph").FromString((DATA / "ops.pb").read_bytes())
    parts = [needed_for(whole, output) for output in np.load(DATA / "ops.expected.npz")]
    rng, path, imported = random.Random(0), tmp_path / "damaged.pb", 0
    for _ in range(rounds):
        graph = messages.new("Graph")
        graph.CopyFrom(rng.choice(parts))
        mutate(graph, rng)
        path.write_bytes(graph.SerializeToString())
        with contextlib.suppress(InputError):
            ir.to_proto(load_tensorflow(path, inference=rng.random() < 0.5).model)
            imported += 1
    assert rounds / 10 < imported < rounds
