"""Make onnxruntime-genai, which opens its own sessions, load the kernel library."""

import json
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from matcher.export.save import needs_library
from matcher.load.folder import Contents
from matcher.load.genai import CONFIGURATION, configuration_in, named_file, parts_of
from matcher.support.errors import InputError
from matcher.support.files import remove

LIBRARY_PATTERN = r"libfusematch(\.\w+)?"
_LIBRARY_KEY = "custom_ops_library"
_NESTED_ENTRIES = "config_entries"  # where older releases of genai keep them

_Entries = Callable[[Mapping[str, Any]], dict[str, str]]


def configure_genai(source: Contents, draft: Path, library: Path, safe_entries: _Entries) -> None:
    """The library goes beside each configuration, where genai looks first, so the folder can be moved."""
    copies = _copies(library)
    name = min(copies)
    for path in (path for path in (*source.files, *source.links) if path.name == CONFIGURATION):
        with configuration_in(source.root / path) as configuration:
            named = [(part, named_file(source.root, path, part)) for part in parts_of(configuration["model"])]
            fused = [
                (part, needs_library(draft / file)) for part, file in named if file and file in source.models
            ]
            inherited = dict(configuration["model"].get("decoder", {}).get("session_options", {}))
            for part, is_native in fused:
                options = part.setdefault("session_options", dict(inherited))
                nested = options.get(_NESTED_ENTRIES, {})
                entries = safe_entries(nested | options)
                options |= entries
                nested |= {key: entries[key] for key in entries if key in nested}
                other = options.get(_LIBRARY_KEY) or name
                if is_native and not re.fullmatch(LIBRARY_PATTERN, PureWindowsPath(other).name):
                    raise InputError(
                        f"{source.root / path}: it names the library {other}, and genai loads only one"
                    )
                options |= {_LIBRARY_KEY: name} if is_native else {}
        if fused:
            remove(draft / path)  # which may be a link
            (draft / path).write_text(json.dumps(configuration, indent=4, ensure_ascii=False) + "\n", "utf-8")
        if any(is_native for _, is_native in fused):
            folder = (draft / path).parent
            for earlier in [file for file in folder.iterdir() if re.fullmatch(LIBRARY_PATTERN, file.name)]:
                remove(earlier)
            for copy, file in copies.items():
                shutil.copy(file, folder / copy)


def _copies(library: Path) -> dict[str, Path]:
    """genai takes one name, to which Windows adds .dll. So a wheel's two libraries can share it."""
    files = [file for file in library.parent.iterdir() if re.fullmatch(LIBRARY_PATTERN, file.name)]
    if not any(file.suffix == ".dll" for file in files) or len(files) == 1:
        return {library.name: library}
    return {file.name if file.suffix == ".dll" else file.stem: file for file in files}
