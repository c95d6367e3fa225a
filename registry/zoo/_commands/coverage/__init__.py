"""`zoo coverage`."""
