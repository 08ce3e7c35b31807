"""Typed fields on the values, nodes, graphs and models of `onnx_ir`, whose classes take no new attributes."""

from collections.abc import Callable
from typing import Generic, TypeVar

import onnx_ir as ir

T = TypeVar("T")
Holder = ir.Value | ir.Node | ir.Graph | ir.Model


class Field(Generic[T]):
    """It lies in the holder's `meta`, and so goes with its clones. `meta.data` is the plain, fast dict."""

    __slots__ = ("_default", "_key")

    def __init__(self, name: str, default: T) -> None:
        self._key, self._default = f"fusematch.{name}", default

    def of(self, holder: Holder) -> T:
        return holder.meta.data.get(self._key, self._default)  # type: ignore[no-any-return]

    def set(self, holder: Holder, content: T) -> None:
        holder.meta.data[self._key] = content

    def cached(self, value: ir.Value, compute: Callable[[ir.Value], T]) -> T:
        """The field's content, which is computed if it was never set."""
        data = value.meta.data
        if self._key not in data:
            data[self._key] = compute(value)
        return data[self._key]  # type: ignore[no-any-return]


def copy_fields(source: Holder, target: Holder) -> None:
    target.meta.data.update(source.meta.data)
