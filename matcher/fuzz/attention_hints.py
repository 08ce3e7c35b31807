"""Operands for onnxruntime's attention ops, whose inputs have the same names in all of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from matcher.fuzz.formula import Shape, Value
from matcher.fuzz.schemas import schema

_WIDTH = 48  # splits into heads of a multiple of 8, also if it holds the keys and values
PAST = 3  # the length of a cache


def takes_heads(op: str, domain: str) -> bool:
    return bool(domain) and "num_heads" in schema(op, domain).required


def queries(op: str, domain: str, rows: Shape) -> Shape:
    grouped = "kv_num_heads" in schema(op, domain).attributes
    return (*rows[:2], _WIDTH if grouped else rows[2])


def later_operand(name: str, earlier: Sequence[Value], known: Mapping[str, Any]) -> Shape | None:
    """None if the name says nothing."""
    if len(earlier[0].shape) != 3:
        return None
    batch, length, width = earlier[0].shape
    heads = max(known.get("num_heads", 1), 1)
    shared = known.get("kv_num_heads", heads)
    depth = width // (heads + 2 * shared * bool(known.get("packed")))
    if name in ("key", "value"):
        return (batch, length, shared * depth)
    if name in ("past_key", "past_value"):
        return (batch, shared, PAST, depth)
    if name in ("cos_cache", "sin_cache"):
        return (length + PAST, depth // 2)
    if name.endswith(("_scale", "_zero_point")):
        return ()
    return {
        **dict.fromkeys(("weight", "weights"), (width, 3 * width)),
        **dict.fromkeys(("mask_index", "key_padding_mask"), (batch, length)),
        "bias": (3 * width,),
        "attention_bias": (batch, heads, length, length + known.get("cached", 0)),
    }.get(name)


def lengths(name: str, first: Shape, known: Mapping[str, Any]) -> tuple[int, ...] | None:
    """The contents of an input that says how much of the cache is filled."""
    if len(first) != 3:
        return None
    total = first[1] + known.get("cached", 0)
    return {"seqlens_k": (total - 1,) * first[0], "total_sequence_length": (total,)}.get(name)
