"""Make onnxruntime-genai, which opens its own sessions, load the kernel library."""

import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matcher.export.save import needs_library
from matcher.load.folder import Contents
from matcher.load.genai import CONFIGURATION, configuration_in, named_file, parts_of
from matcher.support.errors import InputError

LIBRARY_PATTERN = r"libfusematch\.\w+"
_LIBRARY_KEY = "custom_ops_library"
_NESTED_ENTRIES = "config_entries"  # where older releases of genai keep them

_Entries = Callable[[Mapping[str, Any]], dict[str, str]]


def configure_genai(source: Contents, draft: Path, library: Path, safe_entries: _Entries) -> None:
    """The library goes beside each configuration, where genai looks first, so the folder can be moved."""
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
                if is_native and Path(other := options.get(_LIBRARY_KEY) or library).name != library.name:
                    raise InputError(
                        f"{source.root / path}: it names the library {other}, and genai loads only one"
                    )
                options |= {_LIBRARY_KEY: library.name} if is_native else {}
        if fused:
            (draft / path).unlink()  # which may be a link
            (draft / path).write_text(json.dumps(configuration, indent=4, ensure_ascii=False) + "\n", "utf-8")
        if any(is_native for _, is_native in fused):
            (copy := (draft / path).with_name(library.name)).unlink(missing_ok=True)
            shutil.copy(library, copy)
