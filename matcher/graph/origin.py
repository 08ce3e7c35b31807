"""Where a node came from in the user's file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from matcher.graph.fields import Field


class Origin(NamedTuple):
    """A node of the user's file. The main graph counts from 0, and nested nodes follow it."""

    order: int
    op: str
    name: str


_ORIGINS = Field[tuple[Origin, ...]]("origins", ())
_ABSORBED = Field[tuple[Origin, ...]]("absorbed", ())
_BYPASSED = Field[list[Origin] | None]("bypassed", None)
_NAME_IN_FILE = Field[str | None]("name_in_file", None)

# The file's nodes that a node stands for: its own first, then twins merged into it.
origins_of = _ORIGINS.of
# Those that the rewrite which made a node replaced.
absorbed_by, set_absorbed = _ABSORBED.of, _ABSORBED.set


def set_origins(node: ir.Node, *origins: Origin) -> None:
    _ORIGINS.set(node, origins)


def name_in_file(value: ir.Value) -> str:
    return _NAME_IN_FILE.of(value) or value.name or ""


def stand_in_for(new: ir.Value, old: ir.Value) -> None:
    if _NAME_IN_FILE.of(new) is None:
        _NAME_IN_FILE.set(new, name_in_file(old))


def bypassed_at(value: ir.Value) -> list[Origin]:
    """The file's no-ops that lay between `value` and its readers."""
    return _BYPASSED.of(value) or []


def note_bypassed(value: ir.Value, origins: tuple[Origin, ...]) -> None:
    _BYPASSED.set(value, bypassed := bypassed_at(value))
    bypassed += origins


@dataclass
class Source:
    """A loaded model. Its graphs are sorted and its nodes have origins, which several may share."""

    model: ir.Model
    label: str  # how messages name the file
    nodes: list[Origin]  # every node of the file, by order
    notes: list[str] = field(default_factory=list)  # for stderr, such as what was dropped
    missing: list[str] = field(default_factory=list)  # ops and weights without which it cannot run
    file: Path | None = None  # one that onnxruntime runs as it would the model, until that is changed
    imported: bool = False  # from TensorFlow
