"""The custom-op library, and onnxruntime sessions that use it."""

import ctypes
import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

from matcher.support.errors import InputError
from matcher.support.system import LIBRARY_SUFFIX

if TYPE_CHECKING:  # a server that only runs models is spared the memory
    import onnx

__all__ = ["active_instruction_set", "instruction_sets", "library_path", "session", "session_options"]

_LIBRARY = f"libfusematch{LIBRARY_SUFFIX}"

ISA_VARIABLE = "FUSEMATCH_ISA"

_DISABLED_KEY, _SEPARATOR = "optimization.disable_specified_optimizers", ";"
# Each of these rewrites of onnxruntime's changes the results of some valid models.
_UNSAFE_OPTIMIZERS = (
    "LayerNormFusion",  # these match loosely
    "LayerNormFusionL1",
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion",
    "DivMulFusion",  # (1 / n) * m becomes m / n, for integers too
    "DoubleQDQPairsRemover",  # a coarse rounding is lost in a finer one
    "MatmulTransposeFusion",  # wrong for a product with a vector
    "WeightBiasQuantization",  # quantizes float weights
)
# onnxruntime serves another layout by transposing around each GroupQueryAttention that it can see.
_LAYOUT_KEY, _LAYOUT = "session.gqa_value_layout", "BNSH"
_SAFE_SETTINGS = {
    "session.qdq_matmulnbits_accuracy_level": "1",  # else the activations of DQ(w) are quantized too
}


@cache
def library_path() -> Path:
    """The shared library to give to `SessionOptions.register_custom_ops_library`."""
    # An editable install keeps what it built apart from the sources.
    folders = [Path(__file__).parent, *(Path(entry, "matcher", "runtime") for entry in sys.path)]
    for folder in folders:
        if (path := folder / _LIBRARY).is_file():
            return path.resolve()
    raise InputError(f"{_LIBRARY} is not built: install fusematch with pip, which compiles it")


@cache
def instruction_sets() -> tuple[str, ...]:
    """Those whose kernels this machine can run, best first. Those that must be asked for come last."""
    names = ctypes.CDLL(str(library_path())).fusematch_instruction_sets
    names.restype = ctypes.c_char_p
    return tuple(names().decode().split(", "))


def active_instruction_set() -> str:
    """What a session that is made now will use: the best, unless FUSEMATCH_ISA names another."""
    wanted = os.environ.get(ISA_VARIABLE) or instruction_sets()[0]
    if wanted not in instruction_sets():
        raise InputError(
            f"{ISA_VARIABLE} is {wanted!r}, but this machine runs only {', '.join(instruction_sets())}"
        )
    return wanted


def with_threads(options: ort.SessionOptions, threads: int | None) -> ort.SessionOptions:
    if threads is not None:
        if threads < 1:
            raise InputError(f"the number of threads is {threads}, but it must be at least 1")
        options.intra_op_num_threads = threads
    return options


def without_unsafe_rewrites(options: ort.SessionOptions) -> ort.SessionOptions:
    """As config entries, which outlast `set_providers`. The caller's own entries are kept."""
    theirs = {key: value for key in safe_config_entries({}) if (value := _entry(options, key)) is not None}
    for key, value in safe_config_entries(theirs).items():
        if value != theirs.get(key):
            options.add_session_config_entry(key, value)
    return options


def safe_config_entries(theirs: Mapping[str, str]) -> dict[str, str]:
    """The entries that turn the unsafe rewrites off, merged with those that a user has set."""
    disabled = dict.fromkeys([*theirs.get(_DISABLED_KEY, "").split(_SEPARATOR), *_UNSAFE_OPTIMIZERS])
    settings = {key: theirs.get(key, value) for key, value in _SAFE_SETTINGS.items()}
    return {_DISABLED_KEY: _SEPARATOR.join(filter(None, disabled)), **settings}


def _entry(options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:  # which is how onnxruntime says that there is none
        return None


def session_options(
    threads: int | None = None, options: ort.SessionOptions | None = None
) -> ort.SessionOptions:
    """`options`, or new ones, with the library registered and onnxruntime's unsafe rewrites off."""
    active_instruction_set()
    options = without_unsafe_rewrites(with_threads(options or ort.SessionOptions(), threads))
    if (layout := _entry(options, _LAYOUT_KEY)) not in (None, _LAYOUT):
        raise InputError(f"{_LAYOUT_KEY} is {layout!r}, but native nodes keep their caches as {_LAYOUT}")
    options.register_custom_ops_library(str(library_path()))
    return options


def session(
    model: "str | os.PathLike[str] | onnx.ModelProto",
    threads: int | None = None,
    options: ort.SessionOptions | None = None,
) -> ort.InferenceSession:
    """A CPU session with `session_options`."""
    options = session_options(threads, options)
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])
