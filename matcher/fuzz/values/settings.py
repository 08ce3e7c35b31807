"""Values for the settings that a rule leaves open: by the op's row, by their name, or by their kind."""

import re
from functools import cache
from typing import Any

from matcher.fuzz.graphs.schemas import newest_opset, newest_schema, schema
from matcher.ops import defaults, op_named
from matcher.ops.sampling.settings import BY_NAME
from matcher.ops.sampling.site import Site


def is_setting(op: str, name: str) -> bool:
    """Whether an input of this name holds axes or sizes, and not just any numbers."""
    return name in BY_NAME or name in op_named(op).sampler.settings


def draw_setting(op: str, name: str, site: Site) -> Any:
    """`op` is named as in rules. None if nothing is known of the setting."""
    domain, _, plain = op.rpartition(".")
    if draw := op_named(op).sampler.settings.get(name, None if domain else BY_NAME.get(name)):
        return draw(site)
    kind = schema(plain, domain).attributes.get(name, "" if name in BY_NAME else "FLOAT")
    default = defaults(op, newest_opset()).get(name)
    if kind in ("FLOAT", "TENSOR"):
        return site.scalar()
    if kind == "STRING" and (options := _strings(plain, name, default)):
        return site.choices.vary(name, options)
    if kind != "INT" or name in ("training_mode", "stash_type"):  # the first needs more results
        return default if kind == "INT" else None
    return site.choices.vary(name, (default, 1 - default) if default in (0, 1) else (default or 1, 2, 3, -1))


@cache
def _strings(op: str, name: str, default: str | None) -> tuple[str, ...]:
    """The words that the attribute's documentation quotes. `build.make` turns away any that is no option."""
    declared = newest_schema(op)
    text = declared.attributes[name].description if declared and name in declared.attributes else ""
    quoted = re.findall(r"[`\"']([A-Za-z_]+)[`\"']|\b([A-Z][A-Z_]{2,})\b", text)
    words = [word for pair in quoted for word in pair if word and word != name]
    alike = [word for word in words if default is None or word.isupper() == default.isupper()]
    return tuple(dict.fromkeys([*filter(None, [default]), *alike]))
