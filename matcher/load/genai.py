"""The configuration of an onnxruntime-genai folder, and the models that it names."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matcher.support.errors import InputError

CONFIGURATION = "genai_config.json"


@contextmanager
def configuration_in(file: Path) -> Iterator[dict[str, Any]]:
    """Whatever the caller misses in it is reported as a fault of the file."""
    try:
        yield json.loads(file.read_bytes())
    except InputError:
        raise
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, OSError | ValueError) else "it does not describe a model"
        raise InputError(f"{file}: not a usable configuration: {cause}") from None


def parts_of(section: Any) -> Iterator[dict[str, Any]]:
    """The decoder, an encoder, the stages of a pipeline: whatever names a file."""
    if isinstance(section, dict):
        if section.get("filename"):
            yield section
        section = list(section.values())
    if isinstance(section, list):
        for inner in section:
            yield from parts_of(inner)


def named_file(root: Path, configuration: Path, part: dict[str, Any]) -> Path | None:
    """Relative to `root`, with the links to folders followed. None if a copy of `root` would not hold it."""
    name = Path(part["filename"])
    folder = (root / configuration.parent / name.parent).resolve()
    leaves = name.is_absolute() or name.parts.count("..") > len(configuration.parent.parts)
    if leaves or not folder.is_relative_to(root.resolve()):
        return None
    return folder.relative_to(root.resolve()) / name.name
