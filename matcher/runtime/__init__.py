"""Sessions and timing."""
