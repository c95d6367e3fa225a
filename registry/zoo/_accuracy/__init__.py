"""How near a model in lower precision comes to its float32 parent."""
