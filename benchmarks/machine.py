"""Facts about this machine, and measurements that need a process of their own."""

import json
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.models import ROOT


def _field(file: str, name: str) -> str:
    text = Path(file).read_text(encoding="utf-8") if Path(file).exists() else ""
    found = re.search(rf"^{name}\s*:\s*(.*)$", text, re.MULTILINE)
    return found[1] if found else ""


def has_bfloat16() -> bool:
    return "avx512_bf16" in _field("/proc/cpuinfo", "flags").split()


def description() -> str:
    flags = _field("/proc/cpuinfo", "flags").split()
    vectors = [flag for flag in ("avx2", "avx512f", "avx512_bf16") if flag in flags] or [platform.machine()]
    name = _field("/proc/cpuinfo", "model name") or platform.processor()
    return f"{name} ({', '.join(vectors)}), {os.cpu_count()} cores"


@cache
def fma_peak(threads: int) -> float:
    """GFLOP/s in float32."""
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "fma_peak")
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=fast", "-pthread"]
        source = Path(__file__).with_name("fma_peak.cpp")
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
        return float(subprocess.check_output([probe, str(threads)]))


def peak_bytes() -> int:
    """The most that this process has had resident, mapped files included."""
    if kilobytes := _field("/proc/self/status", "VmHWM"):  # getrusage would count the parent's peak too
        return int(kilobytes.split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts bytes


def in_fresh_process(*arguments: object) -> Any:
    """The JSON that `python -m benchmarks.probes ARGUMENTS` prints."""
    command = [sys.executable, "-m", "benchmarks.probes", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT))
