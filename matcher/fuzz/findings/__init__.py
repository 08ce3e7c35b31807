"""What becomes of an outcome: a failure is shrunk, saved and printed."""
