"""Which models and operators run on which backends."""
