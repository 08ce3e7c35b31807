"""The numbers that constants and inputs take."""
