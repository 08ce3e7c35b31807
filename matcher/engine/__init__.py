"""Compiled matchers, guards, legality and the choice of groups. `analysis.analyse` runs them all."""
