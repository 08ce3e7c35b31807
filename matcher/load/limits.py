"""What an ONNX model may ask of the loader. Each limit is far above real use."""

MAX_FILE_BYTES = 2**31 - 1  # protobuf's own; larger models keep their weights as external data
MAX_TEXT_BYTES = 2**29
MAX_NODES = 10_000_000  # bodies included
MAX_INLINED_NODES = 1_000_000  # that expanding every function call adds
MAX_NESTING = 30  # If, Loop and Scan bodies within one another; protobuf reads no deeper
MAX_CALL_DEPTH = 64  # functions that call functions
MAX_RANK = 64  # numpy's own
MAX_SPARSE_BYTES = 2**30  # all sparse constants together, once dense
