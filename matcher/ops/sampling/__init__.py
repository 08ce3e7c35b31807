"""How the fuzzer generates an op's operands and settings: the column `sampler` of the op table."""
