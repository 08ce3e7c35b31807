"""Errors, progress, safe writing and the other small things that every layer needs."""
