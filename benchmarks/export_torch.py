"""Export a published model for the speed suite: python export_torch.py NAME OUT.onnx.

This needs torch, transformers and onnxscript, and nothing of the project.
"""

import sys
from collections.abc import Callable
from typing import Any

import torch
import transformers as hf

Axes = dict[int, str]
Call = Callable[..., Any]  # takes the model, then the tensors

TOKENS = {0: "batch", 1: "sequence"}


class Positional(torch.nn.Module):
    """Tensors in and out, as the exporters want."""

    def __init__(self, model: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.call(self.model, *tensors)


def export(
    path: str,
    model: torch.nn.Module,
    call: Call,
    inputs: dict[str, tuple[torch.Tensor, Axes]],
    outputs: dict[str, Axes],
    dynamo: bool = False,
) -> None:
    """`inputs` maps a name to an example and its dynamic axes, and `outputs` to its axes."""
    axes = {name: dynamic for name, (_, dynamic) in inputs.items()}
    if dynamo:
        options = {"opset_version": 18, "dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        options = {"opset_version": 17, "dynamic_axes": axes | outputs}
    examples = tuple(example for example, _ in inputs.values())
    names = {"input_names": list(inputs), "output_names": list(outputs)}
    torch.onnx.export(Positional(model, call).eval(), examples, path, dynamo=dynamo, **names, **options)


def ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.int64)


def bert(path: str, dynamo: bool) -> None:
    def call(model: torch.nn.Module, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> Any:
        return model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state

    model = hf.AutoModel.from_pretrained("google-bert/bert-base-uncased")
    inputs = {name: (ones(2, 9), TOKENS) for name in ("input_ids", "attention_mask", "token_type_ids")}
    inputs["attention_mask"][0][1, -2:] = 0  # tracing drops a mask that hides nothing
    export(path, model, call, inputs, {"last_hidden_state": TOKENS}, dynamo)


def whisper_encoder(path: str) -> None:
    model = hf.AutoModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": (torch.zeros(2, 80, 3000), {0: "batch"})}
    export(
        path, model, lambda model, x: model(x).last_hidden_state, inputs, {"last_hidden_state": {0: "batch"}}
    )


def distilgpt2(path: str, past: int) -> None:
    def call(
        model: torch.nn.Module,
        ids: torch.Tensor,
        mask: torch.Tensor,
        positions: torch.Tensor,
        *cached: torch.Tensor,
    ) -> Any:
        cache = hf.DynamicCache()
        for layer, pair in enumerate(zip(cached[::2], cached[1::2], strict=True)):
            cache.update(*pair, layer)
        result = model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache, use_cache=True
        )
        return result.logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    model = hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", attn_implementation="eager")
    slots = [f"{layer}.{part}" for layer in range(model.config.n_layer) for part in ("key", "value")]
    total = "total" if past else "sequence"
    inputs = {
        "input_ids": (ones(2, 3), TOKENS),
        "attention_mask": (ones(2, 3 + past), {0: "batch", 1: total}),
        "position_ids": (ones(2, 3), TOKENS),
    }
    if past:
        inputs |= {f"past.{slot}": (torch.zeros(2, 12, past, 64), {0: "batch", 2: "past"}) for slot in slots}
    outputs = {"logits": TOKENS} | {f"present.{slot}": {0: "batch", 2: total} for slot in slots}
    export(path, model, call, inputs, outputs)


EXPORTS = {
    "bert_torchscript": lambda path: bert(path, dynamo=False),
    "bert_dynamo": lambda path: bert(path, dynamo=True),
    "whisper_encoder": whisper_encoder,
    "distilgpt2_prompt": lambda path: distilgpt2(path, past=0),
    "distilgpt2_cached": lambda path: distilgpt2(path, past=5),
}

if __name__ == "__main__":
    EXPORTS[sys.argv[1]](sys.argv[2])
