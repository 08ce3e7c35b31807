"""What the speed suite runs: a model, an input size and a number of threads."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort

from benchmarks.models import MODELS, Model
from matcher.runtime.runner import reference_session
from matcher.runtime.timing import profile
from matcher.verify.inputs.arrays import Feeds

# The error, as a share of an output's largest value, above which an engine's time does not count.
MAX_ERRORS = {"float32": 1e-3, "bfloat16": 0.1, "minilm_float16": 0.02, "minilm_quantized": 0.5}
_TYPES = {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(float)": np.float32}


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    batch: int
    tokens: int = 0  # where the model leaves it open
    headline: bool = False
    threads: int = 2
    padded: bool = False  # the rows are from full length down to an eighth of it
    past: int = 0

    def reference(self) -> tuple[Feeds, dict[str, Any]]:
        """Seeded inputs, and the original's outputs with onnxruntime's rewrites off."""
        session = reference_session(self.model.original())
        random = np.random.default_rng(0)
        feeds = {arg.name: self._input(arg, random).astype(_TYPES[arg.type]) for arg in session.get_inputs()}
        names = [arg.name for arg in session.get_outputs()]
        return feeds, dict(zip(names, session.run(None, feeds), strict=True))

    def _input(self, arg: ort.NodeArg, random: np.random.Generator) -> Any:
        sizes = {"past": self.past, "total": self.past + self.tokens}
        shape = [
            self.batch,
            *(dim if isinstance(dim, int) else sizes.get(dim, self.tokens) for dim in arg.shape[1:]),
        ]
        if arg.type == "tensor(float)":
            return random.standard_normal(shape)
        if "mask" in arg.name:
            lengths = np.linspace(shape[1], shape[1] // 8 if self.padded else shape[1], self.batch)
            return np.arange(shape[1]) < lengths[:, None]
        if "position" in arg.name:
            return np.tile(self.past + np.arange(shape[1]), (self.batch, 1))
        if "type" in arg.name or "segment" in arg.name:
            return np.zeros(shape)
        return random.integers(1000, 20000, shape)

    def flops(self, feeds: Feeds) -> float | None:
        """Of the original's matrix products, whether or not an engine does them all. None if not float32."""
        if self.model.name in MAX_ERRORS:
            return None

        def start(options: ort.SessionOptions) -> ort.InferenceSession:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Packed weights have no shape in the profile.
            options.add_session_config_entry("session.disable_prepacking", "1")
            return ort.InferenceSession(str(self.model.original()), options, ["CPUExecutionProvider"])

        return sum(_flops_of(event["args"]) for event in profile(start, feeds, runs=1))


def _flops_of(node: dict[str, Any]) -> float:
    if node["op_name"] not in ("MatMul", "Gemm", "Conv"):
        return 0
    left, right, *_ = (shape for entry in node["input_type_shape"] for shape in entry.values())
    [result] = node["output_type_shape"][0].values()
    summed = {"MatMul": left[-1], "Gemm": math.prod(left) // result[0], "Conv": math.prod(right[1:])}
    return 2.0 * math.prod(result) * summed[node["op_name"]]


WORKLOADS = (
    Workload("MiniLM 1x16", MODELS["minilm"], 1, 16, headline=True),
    Workload("MiniLM 1x128", MODELS["minilm"], 1, 128, headline=True),
    Workload("MiniLM 8x128", MODELS["minilm"], 8, 128, headline=True),
    Workload("MiniLM 1x512", MODELS["minilm"], 1, 512, headline=True),
    Workload("text_classifier 4x512", MODELS["text_classifier"], 4, 512, headline=True),
    Workload("roberta 1x128", MODELS["roberta"], 1, 128, headline=True),
    Workload("vit 1x197", MODELS["vit"], 1, headline=True),
    Workload("tf_bert 1x256", MODELS["tf_bert"], 1, headline=True),
    Workload("MiniLM 8x128, padded", MODELS["minilm"], 8, 128, padded=True),
    Workload("MiniLM 1x128, one thread", MODELS["minilm"], 1, 128, threads=1),
    Workload("bert-base 1x128, TorchScript", MODELS["bert_torchscript"], 1, 128),
    Workload("bert-base 1x128, dynamo", MODELS["bert_dynamo"], 1, 128),
    Workload("whisper-tiny encoder", MODELS["whisper_encoder"], 1),
    Workload("distilgpt2 prompt of 128", MODELS["distilgpt2_prompt"], 1, 128),
    Workload("distilgpt2 token after 128", MODELS["distilgpt2_cached"], 1, 1, past=128),
    Workload("MiniLM 1x128, quantized", MODELS["minilm_quantized"], 1, 128),
    Workload("MiniLM 1x128, float16", MODELS["minilm_float16"], 1, 128),
)
