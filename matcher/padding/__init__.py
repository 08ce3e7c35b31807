"""Padded batches: the proof that rows are dead, and the zeros of `--skip-padding` (docs/kernels.md)."""
