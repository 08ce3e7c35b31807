"""Groups and their programs become the fused file."""
