"""Groups become kernel programs and fused models; sessions run them."""
