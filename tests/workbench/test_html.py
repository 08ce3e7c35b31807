import json
import random
import re

import onnx
import pytest

from benchmarks import synthetic
from matcher.load import load
from matcher.report.html import html_report
from tests.graphs import model, rules
from tests.support import TRAPS, ZOO
from tests.workbench.browser import observe

HOSTILE = "</script><!--<script>document.title='x'</script><img src=x onerror=alert(1)>\"'&amp;$data\u2028名"
RELU = "rule relu(x) { yield Relu(x) }"


def page_of(source, text=None):
    return html_report(load(source), rules(text))[1]


def data_of(page):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def test_the_command_writes_a_page_that_needs_no_other_file(match, tmp_path):
    status, printed = match(ZOO / "vit_eager_ts14.onnx", "--format", "html", "-o", "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert (status, "2 attention" in printed) == (0, True)
    assert re.findall(r"\b(?:src|href)=|url\(|@import|innerHTML", page) == []
    assert str(ZOO) not in page


@pytest.mark.parametrize(
    "name", ["ln_interior_captured_by_if", "function_named_like_standard_op", "odd_sizes"]
)
def test_each_group_is_one_box_below_those_it_reads(name):
    report, page = html_report(load(TRAPS / f"{name}.onnx"), rules())
    boxes = data_of(page)["boxes"]
    drawn = sorted((box["group"], box["nodes"]) for box in boxes if "group" in box)
    assert drawn == [(group.id, [node.order for node in group.nodes]) for group in report.groups]
    assert all(source < position for position, box in enumerate(boxes) for source in box["sources"])


def test_layers_with_the_same_ops_but_other_edges_do_not_fold():
    def repeats(second_operands):
        layers = [
            f"a{n} = Exp(v{n}) b{n} = Sin(a{n}) c{n} = Cos(b{n}) v{n + 1} = Sub(c{n}, {operand}{n})"
            for n, operand in enumerate(second_operands)
        ]
        return data_of(page_of(model(" ".join(layers), "float[4] v0", "float[4] v4"), RELU))["repeats"]

    assert repeats("aaaa") == [{"start": 0, "period": 4, "times": 4}]
    assert repeats("abbb") == []


def test_a_stop_remains_only_while_its_value_leaves_a_group():
    proto = model("h = MatMul(x, z) s = Sigmoid(h) y = Mul(h, s)", "float[4,4] x, float[4,4] z")
    assert [stop["places"] for stop in data_of(page_of(proto, RELU))["stops"]] == [[0]]
    assert data_of(page_of(proto))["stops"] == []


def test_a_model_that_fuses_well_shows_no_near_misses():
    assert data_of(page_of(ZOO / "llama_sdpa_dynamo18.onnx"))["misses"] == []


def test_a_reader_can_click_search_step_through_layers_and_unfold(tmp_path):
    steps = """
        seen.coverage = text(".coverage tr:nth-child(2) td");
        seen.folded = [text(".repeat b"), text(".box b")];
        all(".box")[1].click();
        seen.clicked = [text(".nodes td:last-child"), text(".rule")[0]];
        all(".repeat button")[1].click();
        seen.stepped = [text(".repeat span"), text(".nodes td:last-child")[0]];
        type(" N88");
        all("#results button")[0].click();
        seen.searched = [text("#results h2"), text(".repeat span"), text(".nodes .chosen td")];
        seen.dimmed = text(".dimmed b");
        type("");
        all("#fold")[0].click();
        seen.unfolded = [all(".repeat").length, all(".box").length, all(".box.chosen").length];
    """
    text = (
        "rule norm(x) { yield layer_norm(x, ...) }\nrule block(x) { yield gelu_erf(x @ _ + _) @ _ + _ + _ }"
    )
    seen = observe(page_of(synthetic.blocks(tmp_path / "blocks.onnx", 6), text), steps, tmp_path)
    assert seen["coverage"][:3] == ["block", "6", "6"]
    assert seen["folded"] == [["× 6"], ["norm", "block"]]
    assert seen["clicked"] == [[f"n{n}" for n in range(9, 19)], text.partition("\n")[2] + "\n"]
    assert seen["stepped"] == [["layer 2"], "n28"]
    assert seen["searched"] == [["1 node found"], ["layer 5"], ["88", "Erf", "n88"]]
    assert seen["dimmed"] == ["norm"]
    assert seen["unfolded"] == [0, 12, 1]


def test_a_rewritten_box_shows_its_new_ops_its_old_nodes_and_its_rule(tmp_path):
    text = "rule flip(x) { yield Abs(Neg(x))  rewrite Abs(x) }\nrule undo(x) { yield Log(Exp(x))  rewrite x }"
    proto = model("e = Exp(x) l = Log(e) s = Sin(l) n = Neg(s) y = Abs(n)", "float[2,4] x")
    steps = """
        seen.boxes = text(".box b");
        seen.removed = text(".rewritten");
        all(".box")[1].click();
        seen.clicked = [text(".rewritten"), text(".nodes td:last-child")];
    """
    seen = observe(page_of(proto, text), steps, tmp_path, "#node=0")
    assert seen["boxes"] == ["Sin", "Abs"]
    assert seen["removed"] == ["Rewritten by undo."]
    assert seen["clicked"] == [["Rewritten by flip."], ["n", "y"]]


def test_a_near_miss_names_its_constant_and_hostile_names_stay_text(tmp_path):
    proto = onnx.load(TRAPS / "gelu_wrong_constant.onnx")
    proto.graph.node[0].name = proto.graph.node[0].input[0] = HOSTILE
    for node in proto.graph.node:
        node.input[:] = [HOSTILE if name == proto.graph.input[0].name else name for name in node.input]
    proto.graph.input[0].name = HOSTILE
    steps = """
        seen.opened = [text(".nodes td")[2], text("dd")[0]];
        seen.miss = text("#overview .entry")[0];
        type("</" + "script>");
        seen.found = text("#results b")[0];
        seen.elements = [all("img").length, all("script").length];
    """
    seen = observe(page_of(proto), steps, tmp_path, "#node=0")
    assert seen["opened"] == [HOSTILE, HOSTILE]
    assert "gelu_erf" in seen["miss"] and "found the constant 1.45" in seen["miss"]
    assert seen["found"].endswith(HOSTILE)
    assert seen["elements"] == [0, 3]


def test_ten_thousand_nodes_that_do_not_fold_put_only_the_visible_ones_in_the_document(tmp_path):
    proto, choose = model("y = Relu(v10000)", "float[4] v0", "float[4] y"), random.Random(0).choice
    last = proto.graph.node.pop()
    for n in range(10_000):
        op = choose(["Exp", "Sin", "Cos", "Abs"])
        proto.graph.node.append(onnx.helper.make_node(op, [f"v{n}"], [f"v{n + 1}"], f"n{n}"))
    proto.graph.node.append(last)
    steps = """
        type("n");
        seen.elements = all("*").length;
        type("relu");
        all("#results button")[0].click();
        const place = all(".box.chosen")[0].getBoundingClientRect();
        seen.inView = place.top > 0 && place.bottom < innerHeight;
    """
    seen = observe(page_of(proto, RELU), steps, tmp_path)
    assert seen["elements"] < 1000
    assert seen["inView"]
