"""Write a folder that takes the place of another, with fused models and copies of all else."""

import itertools
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matcher.export.data_files import move_data
from matcher.export.genai import LIBRARY_PATTERN
from matcher.export.save import data_names
from matcher.load.folder import Contents
from matcher.load.overwrite import external_data_of
from matcher.support.errors import InputError
from matcher.support.files import draft_folder, is_stdout, lies_in, move, reported
from matcher.support.permissions import copy_permissions, keep_private
from matcher.support.progress import announce
from matcher.support.system import is_link


@contextmanager
def staged_folder(source: Contents, output: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a folder that lacks only the models, and that becomes `output` on a clean exit."""
    target = Path(os.path.realpath(output))
    with reported(output):
        _refuse_unfit(source, output, target)
    with draft_folder(target, output) as scratch:
        with reported(output):
            _copy_the_rest(source, draft := scratch / "new")
        yield draft
        with reported(output):
            _refuse_unfit(source, output, target)  # it has been a while
            _restore_data_names(source, draft)
            _restore_permissions(source, draft, target)
            _swap(draft, target, scratch / "old")


def _refuse_unfit(source: Contents, output: str | os.PathLike[str], target: Path) -> None:
    root = source.root.resolve()
    if is_stdout(output) or not os.fspath(output) or (target.exists() and not target.is_dir()):
        raise OSError("the output for a folder must be a folder")
    if lies_in(target, root) or lies_in(root, target):
        raise OSError(f"it overlaps {source.root}, which is only read")
    if not target.parent.is_dir():
        raise OSError("its folder does not exist")
    if os.path.ismount(target) or lies_in(Path.cwd(), target):
        raise OSError("it is a mount point or holds the working directory; name a new folder inside it")
    read = (*source.models, *source.files, *source.links)
    if link := next((path for path in read if lies_in((root / path).resolve(), target)), None):
        raise OSError(f"{source.root / link} is a link into it")
    if stranger := next(_not_written_again(source, target), None):
        raise InputError(f"{output}: will not be overwritten: it holds {stranger}, which would be lost")


def _not_written_again(source: Contents, target: Path) -> Iterator[Path]:
    written = {*source.models, *source.files, *source.links, *itertools.chain(*source.data.values())}
    for file in sorted(target.rglob("*")):
        path = file.relative_to(target)
        if (file.is_dir() and not is_link(file)) or path in written:
            continue
        ours = [
            LIBRARY_PATTERN,
            *(data_names(model) for model in source.models if model.parent == path.parent),
        ]
        if not any(re.fullmatch(pattern, path.name) for pattern in ours):
            yield path


def _copy_the_rest(source: Contents, draft: Path) -> None:
    root = source.root.resolve()
    for path in (Path(), *source.folders):
        (draft / path).mkdir()
    for path in source.files:
        announce(f"Copying {path}")
        try:
            shutil.copyfile(root / path, draft / path)
        except PermissionError as error:
            raise InputError(f"{source.root / path}: cannot be copied: {error.strerror}") from None
    for path in source.links:
        real = Path(os.path.realpath(root / path))
        leads_to = os.path.relpath(real, (root / path).parent) if real.is_relative_to(root) else real
        try:
            (draft / path).symlink_to(leads_to, target_is_directory=real.is_dir())
        except OSError as error:
            raise OSError(
                f"{source.root / path} is a link, and none can be made there ({error.strerror}; Windows "
                "needs Developer Mode). Put a copy in its place"
            ) from None


def _restore_data_names(source: Contents, draft: Path) -> None:
    for model, paths in source.data.items():
        files = [draft / path for path in paths]
        for data in external_data_of(draft / model):  # there is one at most
            if files != [data] and not any(os.path.lexists(file) for file in files if file != data):
                move_data(draft / model, data, files, [(source.root / path).stat().st_size for path in paths])


def _restore_permissions(source: Contents, draft: Path, target: Path) -> None:
    for path in (
        *source.models,
        *source.files,
        *source.links,
        *source.folders,
        *itertools.chain(*source.data.values()),
    ):
        if not (draft / path).is_symlink():
            copy_permissions(source.root / path, draft / path)
    copy_permissions(target if target.exists() else source.root, draft)
    keep_private(draft, [source.root])


def _swap(draft: Path, target: Path, retired: Path) -> None:
    try:
        if target.exists():
            move(target, retired)
        move(draft, target)
    finally:
        if retired.exists() and not target.exists():
            move(retired, target)
