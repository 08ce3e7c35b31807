"""Make one of the published models: python make_published.py NAME FOLDER. It needs the exporters."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
CALIBRATION = (
    "The quick brown fox jumps over the lazy dog.",
    "Graph fusion joins several operators into one kernel, so that values stay in cache.",
    "Where is the nearest railway station?",
)

Recipe = Callable[[Path], None]


def _python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True)


def _minilm(file: str) -> Recipe:
    def download(path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)

    return download


def _files(repository: str, *files: str) -> Recipe:
    def download(folder: Path) -> None:
        from huggingface_hub import hf_hub_download

        folder.mkdir()
        for file in files:
            shutil.copyfile(hf_hub_download(repository, file), folder / Path(file).name)

    return download


def _exported(repository: str, task: str) -> Recipe:
    command = ("-m", "optimum.commands.optimum_cli", "export", "onnx", "--library-name", "transformers")
    return lambda folder: _python(*command, "-m", repository, "--task", task, folder)


def _minilm_qdq(path: Path) -> None:
    from onnxruntime.quantization import CalibrationDataReader, quantize_static
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    batches = (dict(tokenizer([sentence], return_tensors="np")) for sentence in CALIBRATION)

    class Sentences(CalibrationDataReader):
        def get_next(self) -> object:
            return next(batches, None)

    original = path.with_name("float32.onnx")
    RECIPES["minilm.onnx"](original)
    quantize_static(original, path, Sentences(), op_types_to_quantize=["MatMul"])


def _smollm2_q4(path: Path) -> None:
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    RECIPES["smollm2"](folder := path.with_name("float32"))
    model = onnx.load(folder / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def _smollm2_genai(precision: str) -> Recipe:
    def build(folder: Path) -> None:
        files = ("-m", SMOLLM2, "-o", folder, "-c", folder.with_name("cache"))
        options = ("-p", precision, "-e", "cpu", "--extra_options", "hf_token=false")
        _python("-m", "onnxruntime_genai.models.builder", *files, *options)

    return build


RECIPES: dict[str, Recipe] = {
    "minilm.onnx": _minilm("onnx/model.onnx"),
    "minilm_int8.onnx": _minilm("onnx/model_quantized.onnx"),
    "minilm_qdq.onnx": _minilm_qdq,
    "smollm2": _exported(SMOLLM2, "text-generation-with-past"),
    "smollm2_q4.onnx": _smollm2_q4,
    "smollm2_genai": _smollm2_genai("int4"),
    "smollm2_genai_float32": _smollm2_genai("fp32"),
    "distilgpt2": _exported("distilbert/distilgpt2", "text-generation-with-past"),
    "gpt2": _exported("openai-community/gpt2", "text-generation-with-past"),
    "t5-small": _exported("google-t5/t5-small", "text2text-generation-with-past"),
    "whisper-tiny": _exported("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
    "minilm": _files("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json"),
    "piper": _files("rhasspy/piper-voices", PIPER_VOICE, PIPER_VOICE + ".json"),
    "kokoro": _files(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        "onnx/model_quantized.onnx",
        "tokenizer.json",
    ),
    "wav2vec2": _exported("facebook/wav2vec2-base-960h", "automatic-speech-recognition"),
    "flan-t5-small": _exported("google/flan-t5-small", "text2text-generation-with-past"),
    "ms-marco": _exported("cross-encoder/ms-marco-MiniLM-L6-v2", "text-classification"),
    "mpnet": _exported("sentence-transformers/all-mpnet-base-v2", "feature-extraction"),
    "dinov2": _exported("facebook/dinov2-small", "feature-extraction"),
    "resnet-50": _exported("microsoft/resnet-50", "image-classification"),
}

if __name__ == "__main__":
    name, destination = sys.argv[1:]
    with tempfile.TemporaryDirectory(dir=destination) as scratch:
        RECIPES[name](Path(scratch, name))
        Path(scratch, name).replace(Path(destination, name))
