"""What users read: group listings, stops, JSON and YAML, HTML and explanations."""
