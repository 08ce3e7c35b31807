"""Apply what rules say of a match: `~` and `emit`."""
