"""The ways in which a model can be opened on onnxruntime."""

import enum
from dataclasses import dataclass
from pathlib import Path

import onnxruntime as ort

from matcher.runtime.runner import cpu_session, quiet_options
from matcher.runtime.session import session_options, without_unsafe_rewrites

_MAX_FOLDED_BYTES = 2**16


class Way(enum.Enum):
    LIBRARY = enum.auto()  # `matcher.session`
    KERNELS = enum.auto()  # the library, and none of onnxruntime's rewrites
    STOCK = enum.auto()  # onnxruntime's defaults
    SAFE = enum.auto()  # the same without its unsafe rewrites
    FOLDED = enum.auto()  # only the basic ones. MatMulNBits rounds its input only if its weight is constant
    PLAIN = enum.auto()  # the model as it is written

    @property
    def has_library(self) -> bool:
        return self in (Way.LIBRARY, Way.KERNELS)

    @property
    def is_optimized(self) -> bool:
        return self not in (Way.KERNELS, Way.PLAIN)


@dataclass(frozen=True)
class Opening:
    """What makes a session, in a form that can be sent to another process."""

    model: Path | bytes
    way: Way
    data_folder: Path | None = None  # of a model given as bytes
    threads: int | None = None
    frugal: bool = False  # save memory at the cost of speed

    def start(self) -> ort.InferenceSession:
        options = quiet_options(self.way.is_optimized, self.threads)
        if self.way.has_library:
            session_options(options=options)
        elif self.way in (Way.SAFE, Way.FOLDED):
            without_unsafe_rewrites(options)
        if self.way is Way.FOLDED:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        entries = {"session.intra_op.allow_spinning": "0"}
        if self.data_folder:
            entries["session.model_external_initializers_file_folder_path"] = str(self.data_folder)
        if self.frugal:
            options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        if self.frugal and not self.way.is_optimized:
            # The default order can leave a Shape to the end, and hold its operand until then.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        if self.frugal and self.way is not Way.FOLDED:  # folding what unpacks weights holds each three times
            entries["optimization.constant_folding_max_output_size_in_bytes"] = str(_MAX_FOLDED_BYTES)
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        return cpu_session(self.model, options)
