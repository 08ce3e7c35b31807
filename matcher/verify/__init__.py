"""Hold a fused model against its original: inputs, the bound, and the first group that diverges."""
