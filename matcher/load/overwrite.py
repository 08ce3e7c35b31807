"""Keep an output from taking the place of a file that is still needed."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from matcher.load import formats
from matcher.load.skeleton import OWN_FILE, locations_in, read_skeleton
from matcher.support.errors import InputError
from matcher.support.files import check_writable, is_stream


def check_output(
    output: str | os.PathLike[str] | None,
    model: object,
    *,
    inputs: object = None,
    rules: Iterable[object] | None = None,
    in_place: bool = False,
) -> None:
    """Raise InputError before the work starts. With `in_place`, an ONNX model may be its own output."""
    if output is None:
        return
    check_writable(output)
    if is_stream(output) or not os.path.exists(output):
        return
    target = Path(output)
    rule_paths = [Path(path) for path in rules or () if isinstance(path, str | os.PathLike)]
    rule_files = [file for path in rule_paths for file in (path, *path.glob("*.fuse"))]
    read = [(file, "it holds rules that are being read") for file in rule_files]
    for source in inputs if isinstance(inputs, list | tuple) else [inputs]:
        if isinstance(source, str | os.PathLike):
            read += ((file, "it holds the inputs") for file in (Path(source), *Path(source).rglob("*.npz")))
    if isinstance(model, str | os.PathLike):
        if not (in_place and is_onnx(Path(model))):
            read.append((Path(model), "it is the model that is being read"))
        read += ((file, f"it is a part of {model}") for file in _parts_of(Path(model)))
    for file, role in read:
        if same_file(file, target):
            raise InputError(f"{output}: will not be overwritten: {role}")
    if not is_onnx(target) and (user := next(models_that_need(target), None)):
        raise InputError(f"{output}: will not be overwritten: it holds weights of {user}")


def same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samefile(first, second)
    return False


def models_that_need(data: Path) -> Iterator[Path]:
    """The ONNX files in its folder, whatever their names, that refer to it."""
    with suppress(OSError):
        for file in sorted(data.parent.iterdir()):
            if any(same_file(data, each) for each in external_data_of(file)):
                yield file


def external_data_of(model: Path) -> list[Path]:
    with suppress(OSError):
        if formats.starts_like_onnx(model):
            locations = locations_in(read_skeleton(model)) - {OWN_FILE}
            return [model.parent / location for location in locations if not Path(location).drive]
    return []


def is_onnx(path: Path) -> bool:
    with suppress(OSError):
        return formats.starts_like_onnx(path) and formats.read_binary(path) is not None
    return False


def files_of(model: object) -> list[Path]:
    """All that a model is read from. One in memory has none."""
    return [Path(model), *_parts_of(Path(model))] if isinstance(model, str | os.PathLike) else []


def _parts_of(model: Path) -> Iterable[Path]:
    """External data, the files of a SavedModel, and the checkpoint beside a MetaGraph."""
    folder = model if model.is_dir() else model.parent
    prefix = glob.escape(model.stem)
    patterns = [f"{prefix}.index", f"{prefix}.data-*-of-*"]
    if model.is_dir() or model.stem == "saved_model":
        patterns += ["saved_model.pb*", "fingerprint.pb", "variables/*", "assets/*"]
    return [*external_data_of(model), *(file for pattern in patterns for file in folder.glob(pattern))]
