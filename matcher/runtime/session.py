"""The custom-op library, and onnxruntime sessions that use it."""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import onnxruntime as ort

from matcher.support.errors import InputError

if TYPE_CHECKING:  # a server that only runs models is spared the memory
    import onnx

__all__ = ["active_instruction_set", "instruction_sets", "library_path", "session", "session_options"]

_LIBRARY = "libfusematch.dylib" if sys.platform == "darwin" else "libfusematch.so"

# These match loosely, and change the results of some valid models.
_UNSAFE_OPTIMIZERS = (
    "LayerNormFusion",
    "LayerNormFusionL1",
    "LayerNormFusionL2",
    "SimplifiedLayerNormFusion",
    "SkipLayerNormFusion",
)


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
    """Those whose kernels this machine can run, best first."""
    names = ctypes.CDLL(str(library_path())).fusematch_instruction_sets
    names.restype = ctypes.c_char_p
    return tuple(names().decode().split(", "))


def active_instruction_set() -> str:
    """What a session that is made now will use: the best, unless FUSEMATCH_ISA names another."""
    wanted = os.environ.get("FUSEMATCH_ISA") or instruction_sets()[0]
    if wanted not in instruction_sets():
        raise InputError(
            f"FUSEMATCH_ISA is {wanted!r}, but this machine runs only {', '.join(instruction_sets())}"
        )
    return wanted


def session_options(
    threads: int | None = None, options: ort.SessionOptions | None = None
) -> ort.SessionOptions:
    """`options`, or new ones, with the thread count set."""
    options = options or ort.SessionOptions()
    if threads is not None:
        if threads < 1:
            raise InputError(f"the number of threads is {threads}, but it must be at least 1")
        options.intra_op_num_threads = threads
    return options


def session(
    model: "str | os.PathLike[str] | onnx.ModelProto",
    threads: int | None = None,
    options: ort.SessionOptions | None = None,
) -> ort.InferenceSession:
    """A CPU session with the library registered in `options`, and without onnxruntime's unsafe fusions."""
    active_instruction_set()
    options = session_options(threads, options)
    options.register_custom_ops_library(str(library_path()))
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
    return ort.InferenceSession(
        source, options, ["CPUExecutionProvider"], disabled_optimizers=set(_UNSAFE_OPTIMIZERS)
    )
