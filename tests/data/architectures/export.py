"""Export tiny models of further architectures with both PyTorch exporters. See README.md."""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import torch
import transformers as hf
import yaml

WIDTH, HEADS, WORDS = 32, 4, 50
MAX_BYTES = 200_000
SAVED = {"batch": 2, "sequence": 9, "source": 7, "past": 5, "total": 14, "samples": 170}
OTHER = {"batch": 3, "sequence": 6, "source": 10, "past": 4, "total": 10, "samples": 230}

TOKENS = {"input_ids": ("batch", "sequence"), "attention_mask": ("batch", "sequence")}
PLACED = TOKENS | {"position_ids": ("batch", "sequence")}
STATES = {"encoder_hidden_states": ("batch", "source", WIDTH)}
CACHE = dict.fromkeys(["past_key", "past_value"], ("batch", 2, "past", WIDTH // HEADS))
IMAGE = {"pixel_values": ("batch", 3, 16, 16)}

BLOCK = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "num_hidden_layers": 1, "intermediate_size": 48}
IDS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = BLOCK | IDS | {"max_position_embeddings": 48}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": WIDTH // HEADS}


@dataclass
class Architecture:
    config: Callable
    inputs: dict
    counts: dict  # from the architecture's definition
    part: str = ""  # the submodule to export
    sdpa: bool = True  # whether the dynamo export uses scaled_dot_product_attention
    opsets: dict = field(default_factory=lambda: {"ts": 14, "dynamo": 18})
    other_tanh: int = 0  # Tanh nodes outside any GELU


def has(layer_norm=0, rms_norm=0, gelu=0, attention=0):
    return {"layer_norm": layer_norm, "rms_norm": rms_norm, "gelu": gelu, "attention": attention}


ONE_BLOCK = has(layer_norm=3, gelu=1, attention=1)  # two norms in the block, and one outside
TWO_BLOCKS = has(layer_norm=5, gelu=2, attention=2)
PARALLEL_BLOCK = has(layer_norm=2, gelu=1, attention=1)  # attention and feed-forward share a norm

# fmt: off
ARCHITECTURES = {
    "albert": Architecture(
        lambda: hf.AlbertConfig(**TEXT | {"num_hidden_layers": 2}, embedding_size=16), TOKENS, TWO_BLOCKS),
    "bloom": Architecture(  # a norm after the embeddings too
        lambda: hf.BloomConfig(**IDS, hidden_size=WIDTH, n_head=HEADS, n_layer=1),
        TOKENS, has(layer_norm=4, gelu=1, attention=1), sdpa=False),
    "clip_text": Architecture(  # quick GELU is a sigmoid
        lambda: hf.CLIPTextConfig(**TEXT), TOKENS, has(layer_norm=3, attention=1)),
    "convnext": Architecture(  # norms in the stem, in each block and before the downsampling
        lambda: hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1], patch_size=2),
        IMAGE, has(layer_norm=4, gelu=2), sdpa=False),
    "deberta_v2": Architecture(  # the relative positions have a norm
        lambda: hf.DebertaV2Config(**TEXT, relative_attention=True, pos_att_type=["p2c", "c2p"],
                                   position_buckets=8, norm_rel_ebd="layer_norm", share_att_key=True),
        TOKENS, has(layer_norm=4, gelu=1, attention=1), sdpa=False),
    "dinov2": Architecture(
        lambda: hf.Dinov2Config(**BLOCK, mlp_ratio=2, image_size=16, patch_size=4), IMAGE, ONE_BLOCK),
    "falcon": Architecture(
        lambda: hf.FalconConfig(**IDS, hidden_size=WIDTH, num_attention_heads=HEADS, num_hidden_layers=1),
        PLACED, PARALLEL_BLOCK),
    "gemma2": Architecture(  # the scores are capped by a Tanh
        lambda: hf.Gemma2Config(**GROUPED, sliding_window=4, query_pre_attn_scalar=8,
                                attn_logit_softcapping=3.0),
        PLACED, has(rms_norm=5, gelu=1, attention=1), sdpa=False, other_tanh=1),
    "gpt_neox": Architecture(
        lambda: hf.GPTNeoXConfig(**TEXT), PLACED, ONE_BLOCK, opsets={"ts": 17, "dynamo": 20}),
    "modernbert": Architecture(  # one global and one local block; the first has no norm of its own
        lambda: hf.ModernBertConfig(**TEXT | {"num_hidden_layers": 2}, local_attention=8,
                                    global_attn_every_n_layers=2, cls_token_id=1, sep_token_id=2),
        TOKENS, TWO_BLOCKS),
    "mpnet": Architecture(lambda: hf.MPNetConfig(**TEXT), TOKENS, ONE_BLOCK, sdpa=False),
    "opt": Architecture(
        lambda: hf.OPTConfig(**TEXT, ffn_dim=48, word_embed_proj_dim=WIDTH),
        TOKENS, has(layer_norm=3, attention=1)),
    "phi": Architecture(lambda: hf.PhiConfig(**TEXT), PLACED, PARALLEL_BLOCK),
    "qwen2_past": Architecture(
        lambda: hf.Qwen2Config(**GROUPED),
        PLACED | {"attention_mask": ("batch", "total")} | CACHE, has(rms_norm=3, attention=1)),
    "qwen3": Architecture(  # queries and keys have norms
        lambda: hf.Qwen3Config(**GROUPED), PLACED, has(rms_norm=5, attention=1),
        opsets={"ts": 17, "dynamo": 23}),
    "swin": Architecture(  # a plain and a shifted window; norms after the patches and at the end
        lambda: hf.SwinConfig(image_size=16, patch_size=2, embed_dim=16, depths=[2], num_heads=[2],
                              window_size=4),
        IMAGE, has(layer_norm=6, gelu=2, attention=2), sdpa=False),
    "t5_decoder": Architecture(
        lambda: hf.T5Config(vocab_size=WORDS, d_model=WIDTH, d_kv=8, d_ff=48, num_layers=1, num_heads=HEADS),
        TOKENS | STATES | {"encoder_attention_mask": ("batch", "source")},
        has(rms_norm=4, attention=2), part="decoder", sdpa=False),
    "wav2vec2": Architecture(  # a norm and a GELU after each convolution, and a GELU on the positions
        lambda: hf.Wav2Vec2Config(**BLOCK, conv_dim=[8, 8], conv_kernel=[10, 3], conv_stride=[5, 2],
                                  num_conv_pos_embeddings=4, num_conv_pos_embedding_groups=4,
                                  feat_extract_norm="layer", do_stable_layer_norm=True),
        {"input_values": ("batch", "samples")}, has(layer_norm=6, gelu=4, attention=1)),
    "whisper_decoder": Architecture(
        lambda: hf.WhisperConfig(**IDS, d_model=WIDTH, encoder_layers=1, encoder_attention_heads=HEADS,
                                 decoder_layers=1, decoder_attention_heads=HEADS, decoder_ffn_dim=48,
                                 max_target_positions=48, decoder_start_token_id=1),
        TOKENS | STATES, has(layer_norm=4, gelu=1, attention=2), part="decoder"),
}
# fmt: on


class Positional(torch.nn.Module):
    """Tensors in and out, as the exporters want."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, *tensors):
        named = dict(zip(self.names, tensors, strict=True))
        if "past_key" not in named:
            return (self.model(**named).last_hidden_state,)
        cache = hf.DynamicCache()
        cache.update(named.pop("past_key"), named.pop("past_value"), 0)
        states = self.model(**named, past_key_values=cache, use_cache=True).last_hidden_state
        return states, cache.layers[0].keys, cache.layers[0].values


def build(architecture, attention):
    """Seeded weights that are far from the identity, so that a wrong rewrite shows."""
    torch.manual_seed(0)
    config = architecture.config()
    config.use_cache = False
    model = hf.AutoModel.from_config(config, attn_implementation=attention)
    model = model.get_submodule(architecture.part)
    with torch.no_grad():
        for weight in model.parameters():
            noise = torch.randn_like(weight)
            weight.copy_(weight + 0.25 * noise if weight.ndim == 1 else noise * weight[0].numel() ** -0.5)
    return Positional(model, architecture.inputs).eval()


def sample(inputs, sizes):
    random = np.random.default_rng(0)
    arrays = {}
    for name, axes in inputs.items():
        shape = [sizes.get(axis, axis) for axis in axes]
        if name == "input_ids":
            arrays[name] = random.integers(3, WORDS, shape)
        elif name == "position_ids":
            arrays[name] = np.tile(np.arange(shape[1]), (shape[0], 1)) + sizes["past"] * (
                "past_key" in inputs
            )
        elif name.endswith("mask"):
            arrays[name] = np.ones(shape, np.int64)
            arrays[name][1, -2:] = 0
        else:
            arrays[name] = random.standard_normal(shape, np.float32)
    return arrays


def export(model, inputs, exporter, opset):
    axes = {name: {i: a for i, a in enumerate(shape) if isinstance(a, str)} for name, shape in inputs.items()}
    outputs = ["last_hidden_state"] + ["present_key", "present_value"] * ("past_key" in inputs)
    if exporter == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        varying = {0: "batch"} if "pixel_values" in inputs else {0: "batch", 1: "length"}
        axes |= {name: {0: "batch", 2: "total"} for name in outputs} | {outputs[0]: varying}
        options = {"dynamo": False, "dynamic_axes": axes}
    example = tuple(map(torch.from_numpy, sample(inputs, SAVED).values()))
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        names = {"input_names": list(inputs), "output_names": outputs}
        torch.onnx.export(model, example, path, opset_version=opset, verbose=False, **names, **options)
        return onnx.load(path)


def scrub(message):
    """Doc strings and metadata quote stack traces and local paths."""
    for descriptor, content in message.ListFields():
        if descriptor.name in ("doc_string", "metadata_props"):
            message.ClearField(descriptor.name)
        elif descriptor.message_type:
            for inner in [content] if hasattr(content, "ListFields") else content:
                scrub(inner)


def check(proto, model, architecture):
    """The export computes what PyTorch does at two sizes, and holds the ops that the counts imply."""
    onnx.checker.check_model(proto)
    assert proto.ByteSize() < MAX_BYTES, f"{proto.ByteSize()} bytes"
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(proto.SerializeToString(), options)
    for sizes in (SAVED, OTHER):
        feeds = sample(architecture.inputs, sizes)
        wanted = model(*map(torch.from_numpy, feeds.values()))
        for actual, expected in zip(session.run(None, feeds), wanted, strict=True):
            np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-4, equal_nan=False)

    ops = Counter(node.op_type for node in proto.graph.node)
    squares = {name for node in proto.graph.node if node.op_type in ("Pow", "Mul") for name in node.output}
    variances = sum(node.op_type == "ReduceMean" and node.input[0] in squares for node in proto.graph.node)
    counts = architecture.counts
    norms = variances + ops["LayerNormalization"] + ops["RMSNormalization"]
    assert norms == counts["layer_norm"] + counts["rms_norm"], ops
    assert ops["Erf"] + ops["Gelu"] + ops["Tanh"] - architecture.other_tanh == counts["gelu"], ops
    assert ops["Softmax"] + ops["Attention"] == counts["attention"], ops


def write(name, exporter, folder):
    architecture = ARCHITECTURES[name]
    attention = "sdpa" if architecture.sdpa and exporter == "dynamo" else "eager"
    opset = architecture.opsets[exporter]
    model = build(architecture, attention)
    proto = export(model, architecture.inputs, exporter, opset)
    scrub(proto)
    check(proto, model, architecture)

    path = folder / f"{name}_{attention}_{exporter}{opset}.onnx"
    onnx.save(proto, path)
    np.savez(path.with_suffix(".inputs.npz"), **sample(architecture.inputs, SAVED))
    manifest = folder / "manifest.yaml"
    entries = yaml.safe_load(manifest.read_text()) if manifest.exists() else {}
    route = "dynamo" if exporter == "dynamo" else "torchscript"
    made_by = f"torch {torch.__version__.split('+')[0]} {route}, transformers {hf.__version__} {attention}"
    entries[path.name] = {"exporter": made_by, "opset": opset, "counts": architecture.counts}
    ordered = dict(sorted(entries.items()))
    manifest.write_text(yaml.safe_dump(ordered, sort_keys=False, default_flow_style=None))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="architectures (default: all)")
    parser.add_argument("--exporter", choices=["ts", "dynamo"], action="append")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    failures = 0
    for exporter in arguments.exporter or ["ts", "dynamo"]:
        for name in arguments.names or ARCHITECTURES:
            try:
                print("wrote", write(name, exporter, arguments.out).name, flush=True)
            except Exception as error:  # one exporter's failure should not cost the other exports
                print("FAILED", name, exporter, repr(error)[:600], flush=True)
                failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
