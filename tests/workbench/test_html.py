import json
import random
import re
import shlex

import onnx
import pytest

from benchmarks import synthetic
from matcher.load import load
from matcher.report.html import html_report
from tests.graphs import model, rules
from tests.support import TRAPS, ZOO
from tests.workbench.browser import Reader, chromium

HOSTILE = "</script><!--<script>document.title='x'</script><img src=x onerror=alert(1)>\"'&amp;$data\u2028名"
RELU = "rule relu(x) { yield Relu(x) }"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium() as browser:
        yield Reader(browser, tmp_path_factory.mktemp("html") / "page.html")


@pytest.fixture
def reader(tab):
    yield tab
    complaints, tab.complaints = tab.complaints, []
    assert complaints == []


@pytest.fixture(scope="module")
def gpt2():
    return page_of(ZOO / "gpt2_eager_ts14.onnx")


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


def test_a_reader_can_click_search_step_through_layers_and_unfold(reader, tmp_path):
    text = (
        "rule norm(x) { yield layer_norm(x, ...) }\nrule block(x) { yield gelu_erf(x @ _ + _) @ _ + _ + _ }"
    )
    reader.open(page_of(synthetic.blocks(tmp_path / "blocks.onnx", 6), text))
    assert reader.text(".coverage tr:nth-child(2) td")[:3] == ["block", "6", "6"]
    assert (reader.text(".repeat b"), reader.text(".box b")) == (["× 6"], ["norm", "block"])
    reader.click(".box", 1)
    assert reader.text(".nodes td:last-child") == [f"n{n}" for n in range(9, 19)]
    assert reader.text(".rule") == [text.partition("\n")[2] + "\n"]
    reader.click(".repeat button", 1)
    assert (reader.text(".repeat span"), reader.text(".nodes td:last-child")[0]) == (["layer 2"], "n28")
    reader.search(" N88")
    reader.click("#results button")
    assert (reader.text("#results h2"), reader.text(".repeat span")) == (["1 found"], ["layer 5"])
    assert (reader.text(".nodes .chosen td"), reader.text(".dimmed b")) == (["88", "Erf", "n88"], ["norm"])
    reader.search("")
    reader.click("#fold")
    assert [reader.count(selector) for selector in (".repeat", ".box", ".box.chosen")] == [0, 12, 1]


def test_a_rewritten_box_shows_its_new_ops_its_old_nodes_and_its_rule(reader):
    text = "rule flip(x) { yield Abs(Neg(x))  rewrite Abs(x) }\nrule undo(x) { yield Log(Exp(x))  rewrite x }"
    proto = model("e = Exp(x) l = Log(e) s = Sin(l) n = Neg(s) y = Abs(n)", "float[2,4] x")
    reader.open(page_of(proto, text), "#node=0")
    assert (reader.text(".box b"), reader.text(".rewritten")) == (["Sin", "Abs"], ["Rewritten by undo."])
    assert "4 rewritten, 0 removed before matching, 1 left" in reader.text("#headline")[0]
    reader.click(".box", 1)
    assert reader.text(".rewritten") == ["Rewritten by flip."]
    assert reader.text(".nodes td:last-child") == ["n", "y"]


def test_a_near_miss_names_its_constant_and_hostile_names_stay_text(reader):
    proto = onnx.load(TRAPS / "gelu_wrong_constant.onnx")
    proto.graph.node[0].name = proto.graph.node[0].input[0] = HOSTILE
    for node in proto.graph.node:
        node.input[:] = [HOSTILE if name == proto.graph.input[0].name else name for name in node.input]
    proto.graph.input[0].name = HOSTILE
    reader.open(page_of(proto), "#node=0")
    assert [reader.text(".nodes td")[2], reader.text("dd")[0]] == [HOSTILE, HOSTILE]
    assert any("gelu_erf" in text and "found the constant 1.45" in text for text in reader.text(".entry"))
    reader.search("</script>")
    assert reader.text("#results b")[0].endswith(HOSTILE)
    assert [reader.count("img"), reader.count("script")] == [0, 2]


def test_ten_thousand_nodes_that_do_not_fold_put_only_the_visible_ones_in_the_document(reader):
    proto, choose = model("y = Relu(v10000)", "float[4] v0", "float[4] y"), random.Random(0).choice
    last = proto.graph.node.pop()
    for n in range(10_000):
        op = choose(["Exp", "Sin", "Cos", "Abs"])
        proto.graph.node.append(onnx.helper.make_node(op, [f"v{n}"], [f"v{n + 1}"], f"n{n}"))
    proto.graph.node.append(last)
    reader.open(page_of(proto, RELU))
    reader.search("n")
    assert reader.count("*") < 1000
    reader.click("#results .more")
    assert reader.count("#results .entry") == 400
    reader.search("relu", enter=True)
    [place] = reader.places(".box.chosen")
    assert place["top"] > 0 and place["bottom"] < 800


@pytest.mark.parametrize("width", [390, 800, 1280])
def test_nothing_is_cut_off_and_a_narrow_window_stacks_its_panels(reader, gpt2, width):
    reader.open(gpt2, "#box=0", width)
    overview, view, details = (reader.places(name)[0] for name in ("#overview", "#view", "#details"))
    assert all(view["left"] <= box["left"] and box["right"] <= view["right"] for box in reader.places(".box"))
    assert reader.page.evaluate("document.documentElement.scrollWidth") <= width
    assert all(name["height"] < 25 for name in reader.places(".coverage .link"))
    is_stacked = overview["bottom"] <= view["top"] and view["bottom"] <= details["top"]
    assert is_stacked == (width == 390)


def test_the_headline_adds_up_and_added_nodes_say_so(reader, gpt2):
    data = data_of(gpt2)
    reader.open(gpt2, f"#box={next(at for at, box in enumerate(data['boxes']) if not box['nodes'])}")
    total, grouped, _, _, removed, left, added = map(int, re.findall(r"\d+", reader.text("#headline")[0]))
    assert total == grouped + removed + left == len(onnx.load(ZOO / "gpt2_eager_ts14.onnx").graph.node)
    assert left + added == sum("group" not in box for box in data["boxes"])
    assert reader.text(".box.chosen small") == ["added"]
    assert "Not in your file" in reader.text("#details")[0] and "0 nodes" not in reader.text("#details")[0]


def test_an_exact_name_comes_first(reader):
    reader.open(
        page_of(model("view_1 = Exp(x) preview = Sin(view_1) view = Cos(preview) y = Abs(view)"), RELU)
    )
    reader.search("view", enter=True)
    assert reader.text("#results b") == ["Cos view", "Exp view_1", "Sin preview"]
    assert reader.text(".nodes .chosen td")[2] == "view"


def test_every_counted_instance_and_a_value_inside_a_group_can_be_found(reader, gpt2):
    reader.open(gpt2)
    counted = {rule["name"]: rule["instances"] for rule in data_of(gpt2)["rules"] if rule["instances"]}
    for name, count in counted.items():
        reader.search(name)
        assert sum(text.startswith(f"{name} ") for text in reader.text("#results b")) == count
    reader.search("gelu_tanh", enter=True)
    assert reader.text("#details h2")[0] == "gelu_tanh, 1 of 2"
    assert "Tanh" in reader.text(".nodes td") and reader.count(".box.group.chosen") == 1
    tanh = next(node for node in onnx.load(ZOO / "gpt2_eager_ts14.onnx").graph.node if node.op_type == "Tanh")
    reader.search(tanh.output[0], enter=True)
    assert reader.text(".nodes .chosen td")[1:] == ["Tanh", tanh.name]


def test_what_is_left_is_listed_costliest_first_with_a_command_that_works(reader, match, tmp_path):
    body = "e = Exp(x) r = Relu(e) y = MatMul(r, z)"
    onnx.save(model(body, "float[64,64] x, float[64,64] z"), tmp_path / "my model.onnx")
    (tmp_path / "test.fuse").write_text(RELU)
    reader.open(page_of(tmp_path / "my model.onnx", RELU))
    assert reader.text("#overview .entry b") == ["1 × MatMul", "1 × Exp"]
    reader.click("#overview .entry")
    for command in (reader.text("#overview .command")[0], reader.text("#details .command")[0]):
        status, printed = match(*shlex.split(command)[1:])
        assert status == 0 and " @ " in printed


def test_a_near_miss_is_marked_in_each_layer_that_has_it(reader):
    layer = "s{n} = Mul(v{n}, {k}) g{n} = Sigmoid(s{n}) a{n} = Mul(v{n}, g{n}) v{next} = Hardmax(a{n})"
    body = " ".join(layer.format(n=n, next=n + 1, k="k") for n in range(5))
    reader.open(page_of(model(body, "float[4] v0", "float[4] v5", "float k = {1.7}")), "#node=0")
    marked = []
    for _ in range(5):
        marked.append((*reader.text(".repeat span"), reader.count(".box.missed")))
        reader.page.locator("#view").press("PageDown")
    assert marked == [(f"layer {n}", 1) for n in range(1, 6)]


@pytest.mark.parametrize("choice", [".box.group", ".box.added", ".coverage .link", "#results .entry"])
def test_a_selection_survives_a_reload(reader, gpt2, choice):
    reader.open(gpt2)
    reader.search("layer_norm" if "results" in choice else "")
    reader.click(choice, -1)
    chosen = reader.text("#details"), reader.text(".box.chosen")
    reader.page.reload()
    assert (reader.text("#details"), reader.text(".box.chosen")) == chosen and len(chosen[1]) == 1


def test_by_keyboard_the_details_are_a_key_away_and_the_focus_shows(reader, gpt2):
    reader.open(gpt2)
    reader.press("Tab")
    assert reader.focus() == ("to-graph", True)
    reader.press("Enter", "ArrowDown")
    first = reader.page.url
    reader.press("ArrowDown")
    assert reader.focus() == ("view", True) and reader.page.url != first
    reader.press("Tab")
    assert reader.focus() == ("details", True)
    reader.page.locator(".coverage .link").first.press("Enter")
    assert reader.focus() == ("details", True)
    reader.press("Escape")
    assert reader.text(":focus") == reader.text(".coverage .link")[:1] and reader.focus()[1]


def test_tab_leaves_the_details_in_both_directions(reader, gpt2):
    reader.open(gpt2, "#rule=attention")
    reader.page.focus("#details")
    reader.press("Tab")
    assert reader.count("#details .entry:focus") == 1
    reader.press("Shift+Tab", "Shift+Tab")
    assert reader.focus()[0] == "view"


def test_the_page_says_what_runs_natively_and_finds_a_node_by_its_number(reader, gpt2):
    reader.open(gpt2, "#rule=attention")
    assert reader.text("#details p")[0].startswith("2 instances, 2 native, 0 as a group")
    assert "of the model's work runs natively" in reader.text("#share")[0]
    reader.search("#15", enter=True)
    assert reader.page.url.endswith("#node=15")


@pytest.mark.parametrize("width", [390, 1280])
def test_a_chosen_box_shows_with_its_details_and_no_label_is_cut(reader, width):
    reader.open(page_of(ZOO / "roberta_sdpa_ts14.onnx"), width=width)
    reader.search("linear_residual_norm", enter=True)
    reader.click(".box.group", -1)
    shown = reader.places(".box.chosen, #details h2")[:2]
    assert all(place["top"] >= 0 and place["bottom"] <= 800 for place in shown)
    is_cut = "all => all.some((e) => e.scrollWidth > e.clientWidth || e.scrollHeight > e.clientHeight)"
    assert not reader.page.eval_on_selector_all(".box.group, .box.group b", is_cut)


LEAST_CONTRAST = """() => {
    const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => (part < 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4))
        .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = (e, colour = getComputedStyle(e).backgroundColor) =>
        colour.startsWith("rgba") ? behind(e.parentElement) : colour;
    const contrast = (e) => Math.abs(Math.log(light(getComputedStyle(e).color) / light(behind(e))));
    return Math.exp(Math.min(...[...document.querySelectorAll("p, th, dt, b, small, .faint")].map(contrast)));
}"""


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_muted_text_has_enough_contrast(reader, gpt2, scheme):
    reader.page.emulate_media(color_scheme=scheme)
    reader.open(gpt2, "#rule=attention")
    for query in ("", "gelu"):
        reader.search(query)
        assert reader.page.evaluate(LEAST_CONTRAST) >= 4.5
