"""Where a node came from in the user's file."""

from dataclasses import dataclass, field
from typing import NamedTuple

import onnx_ir as ir


class Origin(NamedTuple):
    """A node of the user's file. The main graph counts from 0, and nested nodes follow it."""

    order: int
    op: str
    name: str


def origins_of(node: ir.Node) -> tuple[Origin, ...]:
    """The file's nodes that `node` stands for: its own first, then twins merged into it."""
    origins: tuple[Origin, ...] = node.meta.data.get("origins", ())
    return origins


def set_origins(node: ir.Node, *origins: Origin) -> None:
    node.meta.data["origins"] = origins


def absorbed_by(node: ir.Node) -> tuple[Origin, ...]:
    """The file's nodes that the rewrite which made `node` replaced."""
    origins: tuple[Origin, ...] = node.meta.get("absorbed", ())
    return origins


def set_absorbed(node: ir.Node, origins: tuple[Origin, ...]) -> None:
    node.meta["absorbed"] = origins


def name_in_file(value: ir.Value) -> str:
    name: str = value.meta.data.get("name_in_file") or value.name or ""
    return name


def stand_in_for(new: ir.Value, old: ir.Value) -> None:
    if "name_in_file" not in new.meta.data:
        new.meta.data["name_in_file"] = name_in_file(old)


def bypassed_at(value: ir.Value) -> list[Origin]:
    """The file's no-ops that lay between `value` and its readers."""
    origins: list[Origin] = value.meta.data.get("bypassed", [])
    return origins


def note_bypassed(value: ir.Value, origins: tuple[Origin, ...]) -> None:
    value.meta.data.setdefault("bypassed", []).extend(origins)


@dataclass
class Source:
    """A loaded model. Its graphs are sorted and its nodes have origins, which several may share."""

    model: ir.Model
    label: str  # how messages name the file
    nodes: list[Origin]  # every node of the file, by order
    notes: list[str] = field(default_factory=list)  # for stderr, such as what was dropped
    missing: list[str] = field(default_factory=list)  # ops and weights without which it cannot run
