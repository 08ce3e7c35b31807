"""All that differs between Linux, macOS and Windows."""

import ctypes
import errno
import gc
import mmap
import os
import re
import shlex
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

WINDOWS = sys.platform == "win32"
LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")

# Files

HAS_MODES = not WINDOWS  # there a file inherits its folder's access list
# On Windows, what is made in a private folder stays private after it has moved out.
DRAFT_FOLDER_MODE = 0o700 if HAS_MODES else 0o777
_PAUSES = (0, 0.01, 0.05, 0.2, 0.5, 1, 2)  # in seconds


def view_of(file: BinaryIO, offset: int, size: int) -> memoryview:
    """Read-only, and valid after the file is closed."""
    if WINDOWS:  # where any array that still used a map would keep its file from being replaced
        file.seek(offset)
        return memoryview(file.read(size))
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    pages = mmap.mmap(file.fileno(), skipped + size, access=mmap.ACCESS_READ, offset=offset - skipped)
    return memoryview(pages)[skipped:]


def drop_pages(pages: mmap.mmap) -> None:
    if sys.platform != "win32":
        pages.madvise(mmap.MADV_DONTNEED)


def once_released(change: Callable[[], object]) -> None:
    """Windows renames and deletes no file in use: by a virus scanner, say, or a session that is garbage."""
    for pause in _PAUSES if WINDOWS else ():
        with suppress(PermissionError):
            change()
            return
        gc.collect()
        time.sleep(pause)
    change()


def allow_deleting(folder: Path) -> None:
    """Windows deletes no read-only file."""
    for parent, folders, files in os.walk(folder) if WINDOWS else ():
        folders[:] = [name for name in folders if not is_link(Path(parent, name))]
        for path in (Path(parent, name) for name in (*folders, *files)):
            if not is_link(path):
                path.chmod(stat.S_IRWXU)


def is_link(path: Path) -> bool:
    """A symbolic link, or one of Windows' junctions."""
    if sys.platform == "win32" and os.path.lexists(path):
        return path.lstat().st_reparse_tag in (stat.IO_REPARSE_TAG_SYMLINK, stat.IO_REPARSE_TAG_MOUNT_POINT)
    return path.is_symlink()


# Streams and commands

_STDIN, _STDERR = 0, 2


@contextmanager
def closed_pipe_named() -> Iterator[None]:
    """Around a write to a stream. Windows calls a pipe without a reader an invalid argument."""
    try:
        yield
    except OSError as error:
        if WINDOWS and error.errno == errno.EINVAL:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


@contextmanager
def _standard_streams_taken() -> Iterator[None]:
    """A daemon closes them. A pipe that then got one's number would receive whatever is printed."""
    with ExitStack() as stack:
        descriptor = 0
        while descriptor < _STDERR:
            stack.callback(os.close, descriptor := os.open(os.devnull, os.O_RDWR))
        yield


def take_stdin() -> BinaryIO:
    """For a thread to wait on. On Windows, a library that looks at stdin as it loads would wait with it."""
    stream = os.fdopen(os.dup(_STDIN), "rb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), _STDIN)
    return stream


def command_line(words: Iterable[str]) -> str:
    """To paste into a shell. On Windows that is PowerShell, or cmd unless a word needs single quotes."""
    return " ".join(map(_quoted_for_windows, words)) if WINDOWS else shlex.join(words)


def _quoted_for_windows(word: str) -> str:
    if re.fullmatch(r"(--)?[\w./\\][\w./\\:=-]*", word):
        return word
    if not re.search(r'["\u201c-\u201e$`%!]|\\$', word):
        return f'"{word}"'
    return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


# Processes


def with_lean_allocator() -> dict[str, str]:
    """Variables for a child: glibc then gives large blocks back at once, and fills them by huge pages."""
    tunables = ("glibc.malloc.mmap_threshold=2097152", "glibc.malloc.trim_threshold=16777216")
    own = os.environ.get("GLIBC_TUNABLES")  # the last of a name counts
    return {"GLIBC_TUNABLES": ":".join(filter(None, (*tunables, "glibc.malloc.hugetlb=1", own)))}


def start_python(
    *arguments: str, variables: Mapping[str, str] | None = None, **options: Any
) -> "subprocess.Popen[Any]":
    """A child with pipes, which imports what this process would, and opens no console window."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    with _standard_streams_taken():
        return subprocess.Popen(
            [sys.executable, "-P", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(variables or {}), "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            **options,
        )


def cause_of_death(status: int) -> str:
    if WINDOWS and status > 0xFF:
        return f"exception {status:#x}"
    return (status < 0 and signal.strsignal(-status)) or f"exit status {status}"


if sys.platform == "win32":
    from ctypes.wintypes import DWORD, HANDLE
    from functools import cache

    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateJobObjectW.restype = HANDLE
    _THIS_PROCESS = HANDLE(-1)
    _NO_DIALOGS = 0x8003  # SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX and SEM_NOOPENFILEERRORBOX
    _EXTENDED_LIMITS, _LIMIT_PROCESS_MEMORY = 9, 0x100

    class _Memory(ctypes.Structure):  # PROCESS_MEMORY_COUNTERS
        _fields_ = (
            ("head", DWORD * 2),
            ("peak_resident", ctypes.c_size_t),
            ("resident", ctypes.c_size_t),
            ("quotas", ctypes.c_size_t * 4),
            ("committed", ctypes.c_size_t),
            ("peak_committed", ctypes.c_size_t),
        )

    class _Limits(ctypes.Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", DWORD),
            ("other_limits_and_counters", ctypes.c_uint64 * 11),
            ("process_memory", ctypes.c_size_t),
            ("job_memory_and_peaks", ctypes.c_size_t * 3),
        )

    def _memory() -> _Memory:
        _kernel.K32GetProcessMemoryInfo(_THIS_PROCESS, ctypes.byref(found := _Memory()), ctypes.sizeof(found))
        return found

    @cache
    def _job() -> HANDLE:
        _kernel.AssignProcessToJobObject(job := HANDLE(_kernel.CreateJobObjectW(None, None)), _THIS_PROCESS)
        return job

    def _set_limits(limits: _Limits) -> None:
        _kernel.SetInformationJobObject(_job(), _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))

else:
    import resource

    _RESIDENT, _DATA = 1, 5  # fields of /proc/self/statm

    def _memory(field: int) -> int:
        return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


def resident_bytes() -> int:
    if sys.platform == "win32":
        return int(_memory().resident)
    if sys.platform == "linux":
        return _memory(_RESIDENT)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS tells only the peak


@contextmanager
def growing_by_at_most(size: int | None) -> Iterator[None]:
    """Allocations past `size` more bytes fail. macOS has no such limit."""
    with ExitStack() as stack:
        if sys.platform == "win32" and size is not None:
            stack.callback(_set_limits, _Limits())
            _set_limits(_Limits(flags=_LIMIT_PROCESS_MEMORY, process_memory=_memory().committed + size))
        if sys.platform == "linux" and size is not None:
            before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
            stack.callback(resource.setrlimit, resource.RLIMIT_DATA, before)
            limit = _memory(_DATA) + size
            resource.setrlimit(
                resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(soft, limit), hard)
            )
        yield


def crash_quietly() -> None:
    """With no core dump, and no dialog that waits for a click."""
    if sys.platform == "win32":
        _kernel.SetErrorMode(_NO_DIALOGS)
    else:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
