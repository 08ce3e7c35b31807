"""Facts about this machine, and measurements that need a process of their own."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.paths import ROOT

_SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(10**6))"  # never outlives us
_WITHOUT = {"avx2": ["-mno-avx512f", "-mno-avxvnni"], "avx512": ["-mno-avx512vnni", "-mno-avxvnni"]}
_STREAM_BYTES, _STREAM_TRIALS = 2**30, 7


def _field(file: str, name: str) -> str:
    text = Path(file).read_text(encoding="utf-8") if Path(file).exists() else ""
    found = re.search(rf"^{name}\s*:\s*(.*)$", text, re.MULTILINE)
    return found[1] if found else ""


def _our_kernels() -> str:
    from matcher.runtime.session import active_instruction_set  # late: a probe of a peer must not load them

    return active_instruction_set()


def has_bfloat16() -> bool:
    return _our_kernels() in ("avx512bf16", "amx")


def saturates_int8() -> bool:
    """Without VNNI, x86 adds pairs of byte products in 16 bits."""
    return _our_kernels() in ("avx2", "avx512")


def description() -> str:
    flags = _field("/proc/cpuinfo", "flags").split()
    notable = ("avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_tile")
    vectors = [flag for flag in notable if flag in flags] or [platform.machine()]
    name = _field("/proc/cpuinfo", "model name") or platform.processor()
    return f"{name} ({', '.join(vectors)}), {os.cpu_count()} cores"


@cache
def fma_peak(threads: int, int8: bool = False) -> float:
    """GFLOP/s in float32, or GOP/s in int8, which is 0 where it cannot be measured."""
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "fma_peak")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
        flags += _WITHOUT.get(_our_kernels(), [])
        source = Path(__file__).with_name("fma_peak.cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
        return float(subprocess.check_output([probe, str(threads), *["int8"] * int8]))


@cache
def memory_bandwidth(threads: int) -> float:
    """Bytes a second, when each thread reads its share of an array that is far larger than the caches."""
    import numpy as np

    shares, best = np.array_split(np.ones(_STREAM_BYTES // 4, np.int32), threads), 0.0
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_STREAM_TRIALS):
            start = time.perf_counter()
            list(pool.map(np.max, shares))
            best = max(best, _STREAM_BYTES / (time.perf_counter() - start))
    return best


@contextmanager
def busy_cores() -> Iterator[None]:
    """One spinning process for each core."""
    with ExitStack() as stack:
        for _ in range(os.cpu_count() or 1):
            child = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN, str(os.getpid())]))
            stack.callback(child.kill)
        yield


def peak_bytes() -> int:
    """The most that this process has had resident, mapped files included."""
    if kilobytes := _field("/proc/self/status", "VmHWM"):  # getrusage would count the parent's peak too
        return int(kilobytes.split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes


def in_fresh_process(*arguments: object) -> Any:
    """The JSON that `python -m benchmarks.probes ARGUMENTS` prints."""
    command = [sys.executable, "-m", "benchmarks.probes", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))
