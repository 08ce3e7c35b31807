"""Hold a fused model against its original."""
