"""Say where a rule almost matches."""
