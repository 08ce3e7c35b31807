"""Bounds on what a file may ask for. docs/tensorflow.md states them."""

MAX_BINARY_BYTES = 2**31 - 1  # protobuf's own bound
MAX_TEXT_BYTES = 2**29
MAX_TEXT_NESTING = 64
MAX_NODES = 1_000_000  # once every call is inlined
MAX_CALL_DEPTH = 64
MAX_RANK = 32
MAX_OUTPUTS = 65_536  # of one node
MAX_SPLAT_BYTES = 2**31  # all constants that are stored as one repeated value, expanded
MAX_INDEX_BYTES = 2**28  # of a bundle's index, and of its keys once their prefixes are spelled out
EAGER_CHECK_BYTES = 2**28  # a larger bundle is checked tensor by tensor, as each is read
