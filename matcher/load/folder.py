"""What a folder of models holds, such as a Hugging Face repository or an onnxruntime-genai build."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from matcher.load.external import cache_folders
from matcher.load.overwrite import external_data_of
from matcher.support.errors import InputError

_NOT_CONTENT = (".git", ".cache", ".fusematch-*.tmp")  # the records of git and of downloads, and our drafts


@dataclass(frozen=True)
class Contents:
    """Paths are relative to `root`."""

    root: Path
    models: list[Path]
    files: list[Path]  # all others, except data that only `models` need
    links: list[Path]  # to folders, to nothing, or to files elsewhere, which may be private


def is_folder_of_models(path: Path) -> bool:
    return path.is_dir() and not any(path.glob("saved_model.pb*"))


def read_folder(root: Path, only: Sequence[str] = ()) -> Contents:
    """`only` has patterns for the models' paths or names. Other models count as ordinary files."""
    if (root / "snapshots").is_dir() and (root / "blobs").is_dir():
        snapshot = min((root / "snapshots").iterdir(), default=root / "snapshots/REVISION")
        raise InputError(f"{root}: a repository in Hugging Face's cache; name a snapshot, such as {snapshot}")
    try:
        entries = sorted(path.relative_to(root) for path in _entries(root))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read: {error.strerror}") from None
    every_model = [path for path in entries if path.suffix.lower() == ".onnx"]
    if not every_model:
        raise InputError(f"{root}: a folder with no .onnx file, and not a TensorFlow SavedModel")
    for pattern in only:
        if not any(_fits(path, pattern) for path in every_model):
            raise InputError(f"{root}: no model fits {pattern!r}; it has {', '.join(map(str, every_model))}")
    models = [path for path in every_model if not only or any(_fits(path, pattern) for pattern in only)]
    replaced = _data_of(root, models) - _data_of(root, [path for path in every_model if path not in models])
    rest = [path for path in entries if path not in models and path not in replaced]
    own = [root.resolve(), *(folder for path in every_model for folder in cache_folders(root / path))]
    files = [p for p in rest if (root / p).is_file() and any(map((root / p).resolve().is_relative_to, own))]
    return Contents(root, models, files, sorted(set(rest) - set(files)))


def _entries(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if any(fnmatchcase(path.name, pattern) for pattern in _NOT_CONTENT):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _entries(path)


def _fits(model: Path, pattern: str) -> bool:
    return fnmatchcase(model.as_posix(), pattern) or fnmatchcase(model.name, pattern)


def _data_of(root: Path, models: list[Path]) -> set[Path]:
    return {Path(os.path.relpath(data, root)) for model in models for data in external_data_of(root / model)}
