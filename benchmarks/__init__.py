"""Speed and scale benchmarks. See README.md."""
