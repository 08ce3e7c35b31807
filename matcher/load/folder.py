"""What a folder of models holds, such as a Hugging Face repository or an onnxruntime-genai build."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from matcher.load.external import cache_folders
from matcher.load.genai import CONFIGURATION, configuration_in, named_file, parts_of
from matcher.load.overwrite import external_data_of, is_onnx
from matcher.support.errors import InputError
from matcher.support.system import is_link

_NOT_CONTENT = (".git", ".cache", ".fusematch-*.tmp")  # the records of git and of downloads, and our drafts
_MAX_SHARDS = 100


@dataclass(frozen=True)
class Contents:
    """Paths are relative to `root`."""

    root: Path
    models: list[Path]
    files: list[Path]  # all others, except data that only `models` need
    links: list[Path]  # to folders, to nothing, or to files elsewhere, which may be private
    folders: list[Path]
    data: dict[Path, list[Path]]  # of each model, the files whose names its fused form takes over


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
    folders = [path for path in entries if (root / path).is_dir() and not is_link(root / path)]
    entries = sorted(set(entries) - set(folders))
    named = set(_named_by_genai(root, entries, must_be_inside=not only))
    every_model = [p for p in entries if p.suffix.lower() == ".onnx" or (p in named and is_onnx(root / p))]
    if not every_model:
        raise InputError(f"{root}: a folder with no .onnx file, and not a TensorFlow SavedModel")
    for pattern in only:
        if not any(_fits(path, pattern) for path in every_model):
            raise InputError(f"{root}: no model fits {pattern!r}; it has {', '.join(map(str, every_model))}")
    models = [path for path in every_model if not only or any(_fits(path, pattern) for pattern in only)]
    data = _data_of(root, models)
    replaced = data - _data_of(root, [path for path in entries if path not in models and path not in data])
    rest = [path for path in entries if path not in models and path not in replaced]
    own = [root.resolve(), *(folder for path in every_model for folder in cache_folders(root / path))]
    files = [p for p in rest if (root / p).is_file() and any(map((root / p).resolve().is_relative_to, own))]
    names = _data_names(root, models, replaced.intersection(entries))
    return Contents(root, models, files, sorted(set(rest) - set(files)), folders, names)


def _named_by_genai(root: Path, entries: list[Path], must_be_inside: bool) -> Iterator[Path]:
    for path in (path for path in entries if path.name == CONFIGURATION):
        with configuration_in(root / path) as configuration:
            for part in parts_of(configuration["model"]):
                if file := named_file(root, path, part):
                    yield file
                elif must_be_inside:
                    raise InputError(
                        f"{root / path}: its model {part['filename']} is found outside the folder, so genai "
                        "would not run a fused one; move it in, or name the models to fuse with --only"
                    )


def _data_names(root: Path, models: list[Path], free: set[Path]) -> dict[Path, list[Path]]:
    """Of models that share a file, the one that it is named after gets the name, or else the first.

    Several files are shards, such as model.onnx_data_1, unless each is named after a tensor.
    """
    data = {model: _data_of(root, [model]) for model in models}
    names = {}
    for model in sorted(models, key=lambda model: not _are_named_after(model, data[model])):
        files = sorted(data[model], key=lambda file: (len(file.name), file))
        if files and free.issuperset(files) and (len(files) == 1 or _are_shards(files)):
            names[model] = files
            free = free.difference(files)
    return names


def _are_shards(files: list[Path]) -> bool:
    return len(files) <= _MAX_SHARDS and len({re.sub(r"[\W\d_]", "", file.name) for file in files}) == 1


def _are_named_after(model: Path, files: Iterable[Path]) -> bool:
    return all(file.name.startswith(model.name) for file in files)


def _entries(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if any(fnmatchcase(path.name, pattern) for pattern in _NOT_CONTENT):
            continue
        if is_link(path) or path.is_file():
            yield path
        elif path.is_dir():
            yield path
            yield from _entries(path)


def _fits(model: Path, pattern: str) -> bool:
    return fnmatchcase(model.as_posix(), pattern) or fnmatchcase(model.name, pattern)


def _data_of(root: Path, models: list[Path]) -> set[Path]:
    return {Path(os.path.relpath(data, root)) for model in models for data in external_data_of(root / model)}
