"""The zoo, the traps and the listings, from file to fused result."""

import numpy as np
import onnx
import pytest

import matcher
from matcher.report.text import listing as listing_text
from matcher.runtime.timing import profile
from matcher.verify.saturation import make_products_exact
from tests.support import ROOT, TRAPS, ZOO, arrays_beside, assert_same, listing, manifest, require, run_plain

ONNX_ZOO = {name: entry for name, entry in manifest(ZOO).items() if name.endswith(".onnx")}
INSTANCES = {
    "text_classifier": (12, 0, 0, 6, 12),
    "vit": (25, 12, 0, 12, 12),
    "roberta": (25, 12, 0, 12, 24),
    "tf_bert": (25, 0, 12, 12, 24),
}


def kinds(counts):
    plain = {name: counts[name] for name in ("layer_norm", "rms_norm", "attention")}
    return {**plain, "gelu": counts["gelu_erf"] + counts["gelu_tanh"]}


def fuse_and_compare(path, output, expected=None, rules=None):
    report = matcher.fuse(path, output, rules, verify=False)
    onnx.checker.check_model(output, full_check=True)
    before, after = onnx.load(path), onnx.load(output)
    for field in ("input", "output"):
        assert getattr(after.graph, field) == getattr(before.graph, field)
    assert (after.metadata_props, after.producer_name) == (before.metadata_props, before.producer_name)
    feeds = arrays_beside(path)
    assert_same(run_plain(output, feeds), expected or run_plain(path, feeds))
    make_products_exact(before)
    expected = expected or run_plain(before, feeds)
    native = run_plain(output, feeds, matcher.library_path())
    if any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in before.graph.initializer):
        # A group rounds its outputs to float16, as the file says. onnxruntime keeps float32 between its ops.
        for name, wanted in expected.items():
            bound = 2 * np.finfo(np.float16).eps * abs(wanted).max()
            np.testing.assert_allclose(native[name], wanted, rtol=0, atol=bound, strict=True)
    else:
        assert_same(native, expected)
    return report, feeds, expected


@pytest.mark.parametrize("name", ONNX_ZOO)
def test_a_zoo_model_gives_its_counts_and_its_results(name, tmp_path):
    report, _, _ = fuse_and_compare(ZOO / name, tmp_path / name)
    assert kinds(report.counts) == ONNX_ZOO[name]["counts"]
    assert {group.kernel for group in report.groups} == {"native"}
    assert not {"Softmax", "Attention"} & {node.op for _, node in report.ungrouped}


@pytest.mark.parametrize("name", manifest(TRAPS))
def test_a_trap_meets_its_manifest_and_keeps_its_results(name, tmp_path):
    entry, output = manifest(TRAPS)[name], tmp_path / name
    report, feeds, expected = fuse_and_compare(TRAPS / name, output, arrays_beside(TRAPS / name, "expected"))
    found = {kind for kind, count in kinds(report.counts).items() if count}
    assert found >= set(entry["kinds"])
    assert not found & set(entry["not_kinds"])
    assert_same(
        dict(zip(expected, matcher.session(output, 1).run(list(expected), feeds), strict=True)), expected
    )


@pytest.mark.parametrize("name", INSTANCES)
def test_a_listed_model_has_its_instances_and_runs_on_our_kernels(name, tmp_path):
    report, feeds, _ = fuse_and_compare(listing(f"{name}.onnx"), tmp_path / "fused.onnx")
    rules = ("layer_norm", "gelu_erf", "gelu_tanh", "attention", "bias_residual")
    assert tuple(report.counts[rule] for rule in rules) == INSTANCES[name]
    events = profile(lambda options: matcher.session(tmp_path / "fused.onnx", 1, options), feeds, 1)
    executed = {event["args"]["op_name"] for event in events}
    pooling = {"ReduceMean"} if name == "text_classifier" else set()
    assert executed & {"MatMul", "Gemm", "Softmax", "Erf", "ReduceMean"} == pooling


@pytest.mark.parametrize(
    ("name", "policy"), [("vit", "chain"), ("roberta", "chain"), ("text_classifier", "region")]
)
def test_a_policy_gives_the_reference_listing_and_fuses(name, policy, tmp_path):
    rules = [ROOT / f"rules/policies/{policy}.fuse"]
    report, _, _ = fuse_and_compare(listing(f"{name}.onnx"), tmp_path / "fused.onnx", rules=rules)
    assert listing_text(report).encode() == listing(f"{name}.groups.txt").read_bytes()
    assert {group.kernel for group in report.groups} == {"native"}


def test_fusing_a_fused_model_changes_nothing(tmp_path):
    path = ZOO / "gpt2_eager_ts14.onnx"
    matcher.fuse(path, tmp_path / "once.onnx", verify=False)
    assert matcher.fuse(tmp_path / "once.onnx", tmp_path / "twice.onnx").groups == []
    feeds = arrays_beside(path)
    assert_same(run_plain(tmp_path / "twice.onnx", feeds, matcher.library_path()), run_plain(path, feeds))


def test_the_published_minilm_gives_the_same_embeddings(tmp_path):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    try:
        path, words = (
            hf_hub_download("Xenova/all-MiniLM-L6-v2", name) for name in ("onnx/model.onnx", "tokenizer.json")
        )
    except OSError as error:
        require(False, f"the model cannot be downloaded: {error}")
    assert matcher.fuse(path, tmp_path / "fused.onnx", verify=False).counts["attention"] == 6
    tokenizer, session = Tokenizer.from_file(words).compile(), matcher.session(tmp_path / "fused.onnx")
    sentences = [
        "Yes.",
        "The ferry leaves at nine.",
        "Rain fell on the harbour all week, and nobody minded. " * 9,
    ]
    for batch in (sentences[:1], sentences[:2], sentences * 2):
        rows = [[word for word in tokenizer.encode(sentence).ids if word] for sentence in batch]
        ids = np.array([row + [0] * (max(map(len, rows)) - len(row)) for row in rows])
        feeds = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": np.zeros_like(ids)}
        assert_same({"last_hidden_state": session.run(None, feeds)[0]}, run_plain(path, feeds))
