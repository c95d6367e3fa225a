"""From an entry to a stored model."""
