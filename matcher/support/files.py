"""Write a file so that a failure, Ctrl-C or SIGTERM leaves the earlier one whole."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from matcher.support.errors import InputError
from matcher.support.permissions import copy_permissions, keep_private
from matcher.support.signals import unwinding_on_termination
from matcher.support.system import DRAFT_FOLDER_MODE, allow_deleting, closed_pipe_named, once_released

__all__ = ["atomic_write", "check_writable", "is_stdout", "temporary_folder"]

_MAX_LINKS = 40
_STDOUT = 1


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` on a clean exit. Pipes and devices are written directly."""
    with unwinding_on_termination(), reported(path):
        _refuse_unfit(path)
        if is_stream(path):
            descriptor = _descriptor(path)  # opening it anew would empty a file that is appended to
            with (
                closed_pipe_named(),
                open(path if descriptor is None else os.dup(descriptor), "wb") as stream,
            ):
                yield stream
            return
        target = Path(os.path.realpath(path))
        draft = draft_beside(target)
        try:
            with draft.open("xb") as file:
                keep_private(draft, [target])
                yield file
            publish(draft, target)
        finally:
            remove(draft)


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the InputError that writing `path` would raise after long work."""
    with reported(path):
        _refuse_unfit(path)
        if not is_stream(path):
            probe = draft_beside(Path(os.path.realpath(path)))
            try:
                probe.touch(exist_ok=False)
            finally:
                remove(probe)


@contextmanager
def reported(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn a failure to write into an InputError. A closed pipe is no fault, and passes."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: cannot be written: {error.strerror or error}") from None


def is_stream(path: str | os.PathLike[str]) -> bool:
    return _descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path))


def is_stdout(path: str | os.PathLike[str]) -> bool:
    return _descriptor(path) == _STDOUT


def draft_beside(target: Path) -> Path:
    """A free name on the same file system, from which a rename is atomic."""
    return target.with_name(f".fusematch-{secrets.token_hex(6)}.tmp")


def publish(
    draft: Path, target: Path, permissions_of: Path | None = None, made_from: Iterable[Path] = ()
) -> None:
    """Rename a finished file. It keeps the earlier one's permissions, less what its sources deny."""
    with draft.open("r+b") as file:
        os.fsync(file.fileno())
    copy_permissions(permissions_of or target, draft)
    keep_private(draft, made_from)
    move(draft, target)


def move(source: Path, target: Path) -> None:
    once_released(lambda: source.replace(target))


def remove(file: Path) -> None:
    once_released(lambda: file.unlink(missing_ok=True))


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with unwinding_on_termination():
        folder = Path(tempfile.mkdtemp(prefix="fusematch-"))
        try:
            yield folder
        finally:
            _remove_folder(folder)


@contextmanager
def draft_folder(target: Path, output: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary folder beside `target`, which the user calls `output`."""
    folder = draft_beside(target)
    with unwinding_on_termination():
        try:
            with reported(output):
                folder.mkdir(DRAFT_FOLDER_MODE)
            yield folder
        finally:
            _remove_folder(folder)


def _remove_folder(folder: Path) -> None:
    """What is left over must not hide the outcome of the work."""
    with suppress(OSError):
        allow_deleting(folder)
        once_released(lambda: shutil.rmtree(folder))
    shutil.rmtree(folder, ignore_errors=True)


def lies_in(path: Path, folder: Path) -> bool:
    """Or is it. Both are resolved, but a file system may ignore the case of their letters."""
    with suppress(OSError):
        status = folder.stat()
        for above in (path, *path.parents):
            if above.exists() and status.st_ino and os.path.samestat(above.stat(), status):
                return True
    return path.is_relative_to(folder)


def _refuse_unfit(path: str | os.PathLike[str]) -> None:
    name = os.fspath(path)
    if not name or "\0" in name:
        raise OSError("that is not a file name")
    if _descriptor(name) is not None:
        return
    if os.path.isdir(name) or name.endswith((os.sep, "/")):
        raise OSError("it is a folder")
    if not is_stream(name) and not os.path.isdir(os.path.dirname(os.path.realpath(name))):
        raise OSError("its folder does not exist")
    with suppress(FileNotFoundError):
        os.stat(name)
        if not os.access(name, os.W_OK):
            raise OSError("it is read-only")


def _descriptor(path: str | os.PathLike[str]) -> int | None:
    """The open file that a name such as -, /dev/stdout or /dev/fd/3 stands for."""
    if os.fspath(path) == "-":
        return _STDOUT
    link = Path(path)
    for _ in range(_MAX_LINKS):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
        if not os.path.islink(link):
            break
        link = link.parent / link.readlink()
    return None
