"""The models of the speed suite, each made once and kept in a cache folder.

`python -m benchmarks.models` fills the cache.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.paths import CACHE, LISTINGS, ROOT
from benchmarks.peer_files import float16


class UnavailableError(Exception):
    """A model that cannot be made on this machine."""


@dataclass(frozen=True)
class Model:
    name: str
    make: Callable[[str, Path], None]
    family: str  # these three are the hints that onnxruntime's transformers optimizer needs
    heads: int
    width: int

    def original(self) -> Path:
        return cached(f"{self.name}.onnx", lambda path: self.make(self.name, path))

    def optimized(self) -> Path:
        """After onnxruntime's transformers optimizer."""
        import onnxruntime

        name = f"{self.name}.optimizer-{onnxruntime.__version__}.onnx"
        return cached(name, lambda path: self.optimize(self.original(), path))

    def optimize(self, source: Path, path: Path) -> None:
        hints = (f"--model_type={self.family}", f"--num_heads={self.heads}", f"--hidden_size={self.width}")
        _with_torch(
            "-m", "onnxruntime.transformers.optimizer", f"--input={source}", f"--output={path}", *hints
        )

    def fused(self, precision: str = "float32") -> Path:
        """Made again whenever the project's Python or rules are newer."""
        import matcher

        path = CACHE / f"{self.name}.fused-{precision}.onnx"
        patterns = ("matcher/**/*.py", "patterns/**/*.py", "patterns/*.yaml", "rules/*.fuse")
        sources = [self.original(), *(file for pattern in patterns for file in ROOT.glob(pattern))]
        if not path.exists() or path.stat().st_mtime < max(file.stat().st_mtime for file in sources):
            print(f"making {path}", file=sys.stderr)
            matcher.fuse(self.original(), path, precision=precision, verify=False)  # the suite checks it
        return path


def cached(name: str, make: Callable[[Path], None]) -> Path:
    path = CACHE / name
    if not path.exists():
        print(f"making {path}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            make(Path(folder, name))
            Path(folder, name).replace(path)
    return path


def _run(*command: str | Path, hint: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UnavailableError(f"{(result.stderr.splitlines() or ['failed'])[-1]} ({hint})")


def _published(file: str) -> Callable[[str, Path], None]:
    def download(_name: str, path: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", file), path)

    return download


def _listing(name: str, path: Path) -> None:
    _run(sys.executable, "-B", LISTINGS / "build.py", name, path, "--full", hint="needs ../shared/listings")


def _with_torch(*arguments: str | Path) -> None:
    hint = "FUSEMATCH_TORCH_PYTHON may name a Python that has torch, transformers, onnxscript and onnxruntime"
    _run(os.environ.get("FUSEMATCH_TORCH_PYTHON", sys.executable), *arguments, hint=hint)


def _exported(name: str, path: Path) -> None:
    _with_torch(ROOT / "benchmarks/export_torch.py", name, path)


def _float16(_name: str, path: Path) -> None:
    float16(MODELS["minilm"].original(), path)


MODELS = {
    model.name: model
    for model in (
        Model("minilm", _published("onnx/model.onnx"), "bert", 12, 384),
        Model("minilm_quantized", _published("onnx/model_quantized.onnx"), "bert", 12, 384),
        Model("minilm_float16", _float16, "bert", 12, 384),
        Model("text_classifier", _listing, "bert", 8, 128),
        Model("roberta", _listing, "bert", 12, 768),
        Model("vit", _listing, "vit", 12, 768),
        Model("tf_bert", _listing, "bert_tf", 12, 768),
        Model("bert_torchscript", _exported, "bert", 12, 768),
        Model("bert_dynamo", _exported, "bert", 12, 768),
        Model("whisper_encoder", _exported, "bart", 6, 384),
        Model("distilgpt2_prompt", _exported, "gpt2", 12, 768),
        Model("distilgpt2_cached", _exported, "gpt2", 12, 768),
    )
}


def main() -> int:
    failures = 0
    for name in sys.argv[1:] or MODELS:
        try:
            print(MODELS[name].original(), MODELS[name].optimized(), sep="\n", flush=True)
        except UnavailableError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failures += 1
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
