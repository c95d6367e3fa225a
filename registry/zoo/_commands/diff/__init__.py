"""`zoo diff`."""
