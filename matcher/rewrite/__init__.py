"""Apply what rules say of a match: `~`, `emit` and `rewrite`. `analysis.analyse` runs all the stages."""
