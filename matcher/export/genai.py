"""Make onnxruntime-genai, which opens its own sessions, load the kernel library."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from matcher.load.folder import Contents
from matcher.support.errors import InputError

LIBRARY_PATTERN = r"libfusematch\.\w+"
_CONFIGURATION = "genai_config.json"
_LIBRARY_KEY = "custom_ops_library"


def configure_genai(source: Contents, draft: Path, library: Path, entries: Mapping[str, str]) -> None:
    """The library goes beside each configuration, where genai looks first, so the folder can be moved."""
    for path in (path for path in (*source.files, *source.links) if path.name == _CONFIGURATION):
        fused = {os.path.relpath(model, path.parent) for model in source.models}
        try:
            configuration = json.loads((source.root / path).read_bytes())
            parts = list(_parts(configuration["model"], fused))
            inherited = dict(configuration["model"].get("decoder", {}).get("session_options", {}))
            for part in parts:
                options = part.setdefault("session_options", dict(inherited))
                if Path(other := options.get(_LIBRARY_KEY, library)).name != library.name:
                    raise InputError(
                        f"{source.root / path}: it names the library {other}, and genai loads only one"
                    )
                part["session_options"] = {**entries, **options, _LIBRARY_KEY: library.name}
        except InputError:
            raise
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            cause = error if isinstance(error, OSError | ValueError) else "it does not describe a model"
            raise InputError(f"{source.root / path}: not a usable configuration: {cause}") from None
        if parts:
            for file in (draft / path, (draft / path).with_name(library.name)):
                file.unlink(missing_ok=True)  # which may be a link
            (draft / path).write_text(json.dumps(configuration, indent=4, ensure_ascii=False) + "\n", "utf-8")
            shutil.copy(library, (draft / path).with_name(library.name))


def _parts(section: Any, files: set[str]) -> Iterator[dict[str, Any]]:
    """The decoder, an encoder, the stages of a pipeline: whatever names one of these files."""
    if isinstance(section, dict):
        if "filename" in section and os.path.normpath(section["filename"]) in files:
            yield section
        section = list(section.values())
    if isinstance(section, list):
        for inner in section:
            yield from _parts(inner, files)
