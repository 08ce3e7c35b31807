"""A file that is made from private files stays private."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from matcher.support.system import HAS_MODES

_ACCESS = stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO  # and no set-user-ID, since the owner changes


def copy_permissions(source: Path, copy: Path) -> None:
    """The owner may always change a folder, which could not be replaced otherwise."""
    with suppress(OSError):  # no such file, or a file system without permissions
        copy.chmod(source.stat().st_mode & _ACCESS | (stat.S_IRWXU if copy.is_dir() else 0))
    keep_private(copy, [source])


def keep_private(file: Path, sources: Iterable[Path]) -> None:
    """Shut out those who cannot read all of `sources`."""
    if not HAS_MODES:
        return
    groups, denied = set(), 0
    for source in sources:
        with suppress(OSError):
            status = source.stat()
            may_read = status.st_mode & (0o555 if source.is_dir() else 0o444)
            denied |= 0 if may_read & stat.S_IRWXG else stat.S_IRWXG
            if not may_read & stat.S_IRWXO:
                denied |= stat.S_IRWXO
                groups.add(status.st_gid)
    with suppress(OSError):
        if groups and not denied & stat.S_IRWXG:
            os.chown(file, -1, min(groups))
    with suppress(OSError):
        status = file.stat()
        denied |= stat.S_IRWXG if groups - {status.st_gid} else 0
        file.chmod(stat.S_IMODE(status.st_mode) & ~denied)
