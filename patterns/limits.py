"""Bounds on rule files, far above real use, that keep a mistake from hanging the tool."""

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 192  # of a formula, with its calls and names written out
MAX_LIST_LENGTH = 65_536  # of a list that is computed
MAX_INSTANCES = 256  # of a rule whose parameters stand for ops
MAX_PATTERN_SIZE = 50_000  # parts of one rule, with its calls written out
