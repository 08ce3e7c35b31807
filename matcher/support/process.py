"""What a process can learn about itself and limit, where its operating system allows."""

import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

if sys.platform != "win32":
    import resource

_RESIDENT, _DATA = 1, 5  # fields of /proc/self/statm
_STDERR = 2


def resident_bytes() -> int:
    """0 where that is not known."""
    return _memory(_RESIDENT)


def _memory(field: int) -> int:
    if sys.platform != "linux":
        return 0
    return int(Path("/proc/self/statm").read_text().split()[field]) * mmap.PAGESIZE


@contextmanager
def growing_by_at_most(size: int | None) -> Iterator[None]:
    """Allocations past `size` more bytes fail. Only Linux enforces that."""
    with ExitStack() as stack:
        if sys.platform == "linux" and size is not None:
            before = soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
            stack.callback(resource.setrlimit, resource.RLIMIT_DATA, before)
            limit = _memory(_DATA) + size
            resource.setrlimit(
                resource.RLIMIT_DATA, (limit if soft == resource.RLIM_INFINITY else min(soft, limit), hard)
            )
        yield


def leave_no_core_dump() -> None:
    if sys.platform != "win32":
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@contextmanager
def standard_streams_taken() -> Iterator[None]:
    """A daemon closes them. A pipe that then got one's number would receive whatever is printed."""
    with ExitStack() as stack:
        descriptor = 0
        while descriptor < _STDERR:
            stack.callback(os.close, descriptor := os.open(os.devnull, os.O_RDWR))
        yield
