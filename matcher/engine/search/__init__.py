"""Find every binding of a rule."""
