"""llama.cpp as a peer: its files, written from Hugging Face's weights, and its C interface."""

import ctypes
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (it teaches numpy the bfloat16 of the weights)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import safe_open

from matcher.graph.facts import Array

_ARCHITECTURES = {"llama": gguf.MODEL_ARCH.LLAMA, "gpt2": gguf.MODEL_ARCH.GPT2}


def write_gguf(repository: str, path: Path) -> None:
    """In float32, and without a tokenizer, since the benchmark gives tokens."""
    config = json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())
    kind = config["model_type"]
    writer = gguf.GGUFWriter(path, kind)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    layers = (_describe_llama if kind == "llama" else _describe_gpt2)(writer, config)
    writer.add_block_count(layers)
    names = gguf.get_tensor_name_map(_ARCHITECTURES[kind], layers)
    for name, weight in _weights(repository, config):
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), np.ascontiguousarray(weight))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_llama(writer: gguf.GGUFWriter, config: dict[str, Any]) -> int:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    return config["num_hidden_layers"]


def _describe_gpt2(writer: gguf.GGUFWriter, config: dict[str, Any]) -> int:
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return config["n_layer"]


def _weights(repository: str, config: dict[str, Any]) -> Iterator[tuple[str, Array]]:
    with safe_open(hf_hub_download(repository, "model.safetensors"), "numpy") as file:
        for name in file.keys():  # noqa: SIM118  (it is no mapping)
            if name.endswith((".attn.bias", ".attn.masked_bias")):  # GPT-2's causal mask
                continue
            weight = file.get_tensor(name).astype(np.float32)
            if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, not halves
                half = config["hidden_size"] // config["num_attention_heads"] // 2
                weight = weight.reshape(-1, 2, half, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
            yield name, weight.T if ".c_" in name else weight  # GPT-2 stores inputs by outputs


@cache
def _library() -> Any:
    import llama_cpp
    from llama_cpp._logger import set_verbose

    set_verbose(False)
    llama_cpp.llama_backend_init()
    return llama_cpp


def quantize(source: Path, kind: str, path: Path) -> None:
    llama = _library()
    settings = llama.llama_model_quantize_default_params()
    settings.ftype = getattr(llama, f"LLAMA_FTYPE_MOSTLY_{kind}")
    if llama.llama_model_quantize(bytes(source), bytes(path), ctypes.byref(settings)):
        raise RuntimeError(f"llama.cpp cannot quantize {source}")


class LlamaDecoder:
    """One sequence, whose cache is llama.cpp's default of float16."""

    def __init__(self, file: Path, threads: int, capacity: int, flash: bool) -> None:
        llama = self._llama = _library()
        self._model = llama.llama_model_load_from_file(bytes(file), llama.llama_model_default_params())
        if not self._model:
            raise RuntimeError(f"llama.cpp cannot load {file}")
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = capacity
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash)
        self._context = llama.llama_init_from_model(self._model, settings)
        self._batch = llama.llama_batch_init(capacity, 0, 1)
        self._vocabulary = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(self._model))

    def close(self) -> None:
        self._llama.llama_batch_free(self._batch)
        self._llama.llama_free(self._context)
        self._llama.llama_model_free(self._model)

    def decode(self, tokens: Array, past: int, all_logits: bool) -> Array:
        """It first forgets all but `past` positions. The result is a view, good until the next call."""
        llama, batch = self._llama, self._batch
        llama.llama_memory_seq_rm(llama.llama_get_memory(self._context), 0, past, -1)
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens.tolist()):
            batch.token[index], batch.pos[index] = token, past + index
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
            batch.logits[index] = all_logits or index == len(tokens) - 1
        if status := llama.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")
        shape = (len(tokens) if all_logits else 1, self._vocabulary)
        return np.ctypeslib.as_array(llama.llama_get_logits(self._context), shape)
